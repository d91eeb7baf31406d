import pytest

from hint_lightning import ConfigurationError
from hint_lightning.language.vocabulary import MAX_TERMS, everyday_terms, read_vocabulary, with_everyday_terms

TERMS = ("tabby cat", "café", "black, white", "虎")


def test_the_default_has_a_few_thousand_words_of_every_kind_and_takes_the_runs_own():
    assert 3000 < len(everyday_terms()) < 4000
    assert {"dog", "wheel", "eye", "wood", "striped", "red", "white", "beach", "kitchen"} <= set(everyday_terms())
    terms = with_everyday_terms(["Dog", "melanoma", "class 3", "n01234567", "7"])
    assert terms[:2] == ("Dog", "melanoma")
    assert len(terms) == len(everyday_terms()) + 1


@pytest.mark.parametrize(
    "text",
    [
        "tabby cat\ncafé\nblack, white\n虎",
        "\ufefftabby cat\r\ncafé\r\nblack, white\r\n虎\r\n\r\n",
        "# my words\n  tabby\u00a0 cat \t\n\ncafé\nTabby_Cat\nblack, white\r虎\n",
    ],
)
def test_a_file_as_people_save_it_gives_the_same_terms(text, tmp_path):
    (path := tmp_path / "words.txt").write_bytes(text.encode())
    assert read_vocabulary(path) == read_vocabulary(str(path)) == read_vocabulary(TERMS) == TERMS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "No such file"),
        (b"# nothing\n", "from 1 to 20,000 terms"),
        ("café".encode("utf-16"), "not UTF-8"),
        (b"dog, " * 100, "one on each line"),
        ("\n".join(map(str, range(MAX_TERMS + 1))).encode(), "got 20,001"),
    ],
    ids=["missing", "empty", "utf-16", "one line", "too many"],
)
def test_a_bad_file_is_refused_by_name(content, message, tmp_path):
    if content is not None:
        (tmp_path / "words.txt").write_bytes(content)
    with pytest.raises(ConfigurationError, match=f"words.txt.*{message}"):
        read_vocabulary(tmp_path / "words.txt")
