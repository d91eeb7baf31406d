import io
import warnings

import pytest

from hint_lightning import ConceptHierarchy, HintWarning, plot_history
from hint_lightning.reporting import fonts
from hint_lightning.reporting.drawing import label, text
from tests import tiny

NAMES = ["猫", "犬", "ねこ", "dog 犬", "wren", "tram"]


@pytest.fixture
def without_system_fonts(monkeypatch):
    monkeypatch.setattr(fonts, "_system_fonts", list)
    fonts.font_with.cache_clear()
    yield
    fonts.font_with.cache_clear()


@pytest.fixture
def with_a_cjk_font():
    with warnings.catch_warnings(action="ignore"):
        if not fonts.font_with("猫"):
            pytest.skip("needs a font with Chinese letters, such as Debian's fonts-droid-fallback")


def test_chinese_and_japanese_letters_are_no_boxes(with_a_cjk_font):
    """All missing letters look the same, and a code is wider than a letter."""
    drawn = [text(letter, bold=bold) for letter in "猫犬ねこ" for bold in (False, True)]
    assert len({image.tobytes() for image in drawn}) == 4
    assert {image.width for image in drawn} == {14}
    assert text("dog 犬").crop((0, 0, 26, 17)).tobytes() == text("dog ").crop((0, 0, 26, 17)).tobytes()
    assert label("猫" * 40, 60).width <= 61


def test_a_figure_has_those_letters_too(with_a_cjk_font, tmp_path):
    hint = tiny.hint(hierarchy=ConceptHierarchy.flat(NAMES))
    tiny.fit(tmp_path, [hint], max_epochs=1)
    figure = plot_history({"実験": hint.history}, "net.late")
    assert [panel.get_title() for panel in figure.axes] == NAMES
    with warnings.catch_warnings(action="error"):  # matplotlib warns of each missing letter
        figure.savefig(io.BytesIO(), format="png")


def test_without_such_a_font_the_code_is_drawn_with_a_warning(without_system_fonts):
    with warnings.catch_warnings(action="error"):
        assert fonts.drawable("naïve · Ω\n…") == "naïve · Ω …"
    with pytest.warns(HintWarning, match="fonts-noto-cjk"):
        assert fonts.drawable("a 猫") == "a [732B]"
