"""Boxes from maps, and the forms in which true boxes and masks may come."""

import pytest
import torch
from torchvision import tv_tensors
from torchvision.ops import box_convert

from hint_lightning import HintWarning, explain, find_shortcuts
from hint_lightning.hint.measures.boxes import boxes_from_maps, class_evidence, spread
from hint_lightning.model.layout.geometry import Geometry
from hint_lightning.model.layout.layouts import Layout
from hint_lightning.model.network import Network
from tests.hint.test_geometry import BOXES, IMAGES, LABELS, MASKS, SIDE, behind

pytestmark = pytest.mark.filterwarnings("ignore:These concepts")


@pytest.mark.parametrize("likeness", [0.0, 0.1, 0.2])
def test_a_telling_part_spreads_over_its_object_and_not_over_a_ground_that_is_a_little_like_it(likeness):
    thing, ground = torch.tensor([1.0, 0.0]), torch.tensor([likeness, (1 - likeness**2) ** 0.5])
    features, maps = ground[None, :, None, None].repeat(1, 1, 12, 12), torch.zeros(1, 1, 12, 12)
    features[0, :, 2:10, 3:9] = thing[:, None, None]
    maps[..., 2:4, 3:9] = 1
    found = spread(maps, features, torch.zeros(1, 3, 12, 12))[:, 0]
    expected = torch.zeros(1, 12, 12)
    expected[:, 2:10, 3:9] = 1
    torch.testing.assert_close(found, expected)
    assert boxes_from_maps(found, Geometry(), (12, 12)).tolist() == [[3, 2, 9, 10]]


def test_a_small_object_keeps_apart_from_a_neighbour_that_is_a_little_like_it():
    features, maps = torch.zeros(1, 3, 16, 16), torch.zeros(1, 1, 16, 16)
    features[0, 2] = 1
    features[0, :, 5:9, 4:8] = torch.tensor([1.0, 0, 0])[:, None, None]
    features[0, :, 5:9, 8:10] = torch.tensor([0.14, 0.99, 0])[:, None, None]
    maps[..., 5:9, 4:8] = 1
    found = spread(maps, features, torch.zeros(1, 3, 16, 16))[:, 0]
    assert boxes_from_maps(found, Geometry(), (16, 16)).tolist() == [[4, 5, 8, 9]]


def test_a_halo_is_trimmed_on_a_calm_ground_and_not_on_a_busy_one():
    maps, pictures = torch.zeros(2, 32, 32), torch.zeros(2, 3, 32, 32)
    maps[:, 6:20, 6:20] = 0.6
    maps[:, 10:16, 10:16] = 1
    pictures[1] = torch.rand(3, 8, 8).repeat_interleave(4, 1).repeat_interleave(4, 2)
    pictures[:, :, 10:16, 10:16] = 1
    assert boxes_from_maps(maps, Geometry(), (32, 32), pictures).tolist() == [[9, 9, 17, 17], [6, 6, 20, 20]]


def test_the_evidence_is_of_the_concepts_own_class():
    images = torch.zeros(1, 3, SIDE, SIDE)
    images[0, 0, :24] = 1
    images[0, 1, 24:] = 0.5
    network = Network(behind(lambda x: x))
    for classes, half in (([True, True, False], 0), ([False, True, True], 1)):
        found = class_evidence(network, images, "1", Layout("channels_first"), torch.tensor([classes]))
        assert found.view(2, -1).mean(1).round().tolist() == [1 - half, half]


def scores(annotation):
    batches = [(IMAGES[rows], LABELS[rows], annotation[rows]) for rows in (slice(48), slice(48, None))]
    found = explain(behind(lambda x: x), batches, layers="1", permutations=1, progress=False).result
    return torch.stack([found.scores[name] for name in ("box_accuracy", "mask_iou", "pointing_game")])


BORDER = MASKS.roll(1, 1) & ~MASKS
XYWH = box_convert(BOXES, "xyxy", "xywh")
ONE_MEANING = {
    "0 and 1": MASKS.long(),
    "0 and 255": MASKS.byte() * 255,
    "0 and 255 as floats": MASKS * 255.0,
    "the class's number": MASKS * (LABELS[:, None, None] + 1),
    "an unlabelled border": MASKS + 255 * BORDER,
    "soft bytes": (255 * MASKS + 40 * BORDER - 60 * (MASKS & ~MASKS.roll(1, 2))).byte(),
    "soft": 0.9 * MASKS + 0.2 * BORDER,
    "boxes that state their form": [
        tv_tensors.BoundingBoxes(box[None], format="XYWH", canvas_size=(SIDE, SIDE)) for box in XYWH
    ],
}
UNCLEAR = {
    "trimap": (2 - MASKS.long() + BORDER, "trimap"),
    "trimap from 0": (1 - MASKS.long() + BORDER, "trimap"),
    "trimap through ToTensor": ((2 - MASKS.long()) / 255, "trimap"),
    "xywh": (XYWH, "a width and a height"),
    "xywh that never runs backwards": (torch.tensor([2.0, 3, 20, 25]).expand(96, 4), "a width and a height"),
    "centres": (box_convert(BOXES, "xyxy", "cxcywh"), "a width and a height"),
    "shares": (BOXES / SIDE, "shares of the image"),
    "before resizing": (BOXES * 4, "beyond their images"),
}


@pytest.mark.parametrize("form", ONE_MEANING)
def test_forms_with_one_meaning_score_as_the_plain_ones(form):
    expected = scores(BOXES if "boxes" in form else MASKS)
    assert expected[2].min() == 1
    torch.testing.assert_close(scores(ONE_MEANING[form]), expected, equal_nan=True)


@pytest.mark.parametrize("form", UNCLEAR)
def test_other_forms_are_named_and_give_no_number(form):
    annotation, name = UNCLEAR[form]
    with pytest.warns(HintWarning, match=name):
        assert scores(annotation).isnan().all()
    with pytest.warns(HintWarning, match=name):
        suspects = find_shortcuts(behind(lambda x: x), [(IMAGES, LABELS, annotation)], "1")
    assert all(suspect.background_area != suspect.background_area for suspect in suspects)


def test_the_advice_for_a_trimap_works():
    batches = [(IMAGES, LABELS, UNCLEAR["trimap"][0])]
    options = {"layers": "1", "batch_fn": lambda batch: (*batch[:2], batch[2] == 1), "progress": False}
    assert explain(behind(lambda x: x), batches, **options).result.score("class 0").pointing_game == 1
