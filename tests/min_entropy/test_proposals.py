import sys

import pytest
import torch
from torchvision.ops import box_iou

from hint_lightning.core.errors import ConfigurationError
from hint_lightning.min_entropy import (
    CachedProposals,
    CombinedProposals,
    ComponentProposals,
    GridProposals,
    SegmentProposals,
    SelectiveSearch,
)

HALVES = torch.tensor([[10.0, 8, 30, 32], [30, 8, 44, 32]])
WHOLE = torch.tensor([[10.0, 8, 44, 32]])


@pytest.fixture
def image():
    """A two-coloured object on a plain ground."""
    image = torch.full((3, 48, 64), 0.2)
    image[0, 8:32, 10:30], image[1, 8:32, 30:44] = 1, 1
    return image


@pytest.fixture(params=[SegmentProposals, ComponentProposals, SelectiveSearch])
def kind(request):
    if request.param is SelectiveSearch:
        pytest.importorskip("cv2")
    return request.param


class Counting:
    calls = 0

    def __call__(self, image):
        self.calls += 1
        return [[0, 0, 1, image.sum().item()]]

    def __repr__(self):
        return "Counting()"


def test_grid_by_hand():
    boxes = GridProposals(scales=[0.5, 1], max_aspect=1, step=1)(torch.empty(3, 20, 40))
    assert boxes.tolist() == [[0, 0, 20, 10], [20, 0, 40, 10], [0, 10, 20, 20], [20, 10, 40, 20], [0, 0, 40, 20]]


@pytest.mark.parametrize("options", [{"scales": []}, {"scales": [32, 64]}, {"step": 0}, {"step": 1e-6}])
def test_impossible_grids_are_refused(options):
    with pytest.raises(ConfigurationError, match=r"must lie in|the limit is"):
        GridProposals(**options)


def test_the_whole_object_is_proposed_however_the_image_is_scaled(kind, image):
    boxes = kind()(image)
    assert box_iou(WHOLE, boxes).max() > 0.8
    assert torch.equal(kind()(4 * image - 2), boxes)
    assert torch.equal(kind(limit=1)(image), boxes[:1])


def test_segments_also_give_the_parts(image):
    assert (box_iou(HALVES, SegmentProposals()(image)).amax(1) > 0.75).all()


def test_grey_and_blank_images(kind, image):
    assert box_iou(HALVES[:1], kind()(image[:1])).max() > 0.75
    assert kind()(torch.zeros(3, 20, 30)).tolist() in ([], [[0, 0, 30, 20]])
    with pytest.raises(ConfigurationError, match="NaN"):
        kind()(image * torch.nan)


def test_kinds_combine(image):
    combined = CombinedProposals([GridProposals(scales=[1]), lambda _: WHOLE])
    assert combined(image).tolist() == [[0, 0, 64, 48], *WHOLE.tolist()]


def test_missing_scikit_image_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "skimage", None)
    with pytest.raises(ConfigurationError, match=r"hint-lightning\[proposals\]"):
        SegmentProposals()(torch.rand(3, 16, 16))


def test_missing_opencv_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "cv2", None)
    with pytest.raises(ConfigurationError, match=r"hint-lightning\[selective-search\]"):
        SelectiveSearch()


def test_the_cache_goes_by_content_and_is_bounded():
    finder, ones = Counting(), torch.ones(1, 2, 2)
    cache = CachedProposals(finder, max_images=2)
    for _ in range(2):
        assert [cache(ones * value).zero_().sum() + cache(ones * value)[0, 3] for value in (1, 2)] == [4, 8]
    assert finder.calls == 2
    assert [cache(ones * 3)[0, 3] for _ in range(2)] == [12, 12]
    assert finder.calls == 4


def test_the_folder_outlasts_the_cache_and_survives_damage(tmp_path, image):
    finder = Counting()
    first, again = (CachedProposals(finder, dirpath=tmp_path / "new")(image) for _ in range(2))
    assert (finder.calls, torch.equal(first, again)) == (1, True)
    (file,) = (tmp_path / "new").iterdir()
    file.write_bytes(file.read_bytes()[:20])
    assert torch.equal(CachedProposals(finder, dirpath=tmp_path / "new")(image), first)
    assert CachedProposals(GridProposals(scales=[1]), dirpath=tmp_path / "new")(image).tolist() == [[0, 0, 64, 48]]
