"""Maps, masks, crops and boxes lie where the layer looks, whatever the model does to its input first."""

import random

import pytest
import torch
from torch import nn
from torch.nn import functional
from torchvision.io import decode_image
from torchvision.ops import box_iou
from torchvision.transforms import RandomCrop, RandomHorizontalFlip
from torchvision.transforms.functional import InterpolationMode, rotate

from hint_lightning import ConfigurationError, HintWarning, LayerResult, explain, find_shortcuts
from hint_lightning.causal import explain_causes
from hint_lightning.model.layout.geometry import Geometry, Span
from hint_lightning.model.layout.layouts import Layout
from hint_lightning.model.network import Network
from hint_lightning.synthetic.unet import UNet
from tests.hint.test_models import Apply
from tests.tiny import placed

pytestmark = pytest.mark.filterwarnings("ignore:These concepts")
SIDE = 48


def squares(count=96):
    """A square of 8 px in the class's colour, somewhere in the middle 32 px. Also its mask and its box."""
    generator = torch.Generator().manual_seed(0)
    labels = torch.arange(count) % 3
    images = 0.05 * torch.rand(count, 3, SIDE, SIDE, generator=generator)
    corners = torch.randint(10, 30, (count, 2), generator=generator)
    masks = torch.zeros(count, SIDE, SIDE, dtype=torch.bool)
    for image, mask, label, (left, top) in zip(images, masks, labels, corners.tolist(), strict=True):
        mask[top : top + 8, left : left + 8] = True
        image[label, mask] = 1
    return images, labels, masks, torch.cat([corners, corners + 8], dim=1).float()


IMAGES, LABELS, MASKS, BOXES = squares()


def blurs(strides=2, padding=1):
    """Strided blurs of each colour. With padding, cell k looks at pixel k x stride, and not at its tile's middle."""
    layers = [nn.Conv2d(3, 3, 3, 2, padding, bias=False, groups=3) for _ in range(strides)]
    for layer in layers:
        layer.weight.data[:] = torch.tensor([1.0, 2, 1]).outer(torch.tensor([1.0, 2, 1])) / 16
    return nn.Sequential(*layers, nn.ReLU())


def behind(change, layer=None):
    head = nn.Linear(3, 3, bias=False)
    head.weight.data = 200 * torch.eye(3)
    return nn.Sequential(Apply(change), layer or blurs(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), head)


CHANGES = {
    "nothing": lambda x: x,
    "crop": lambda x: x[:, :, 8:40, 4:44],
    "padding": lambda x: functional.pad(x, (16, 0, 0, 8)),
    "mirrored padding": lambda x: functional.pad(x, (0, 8, 0, 8), "reflect"),
    "mirror": lambda x: x.flip(3),
    "transpose": lambda x: x.mT,
    "quarter turn of a crop": lambda x: x[:, :, 4:, :40].rot90(1, (2, 3)),
    "zoom": lambda x: functional.interpolate(x[:, :, 8:40, 8:40], 64, mode="bilinear"),
}


def centres(masks):
    axis = torch.linspace(0, SIDE, 2 * masks.shape[1] + 1)[1::2]
    weights = masks.float()
    return torch.stack([weights.sum(2) @ axis, weights.sum(1) @ axis], 1) / weights.sum((1, 2))[:, None]


@pytest.mark.parametrize("change", CHANGES)
def test_everything_is_drawn_on_the_planted_square(change):
    model = behind(CHANGES[change])
    found = explain(model, [(IMAGES, LABELS, BOXES, MASKS)], layers="1", permutations=1, progress=False).result
    found = LayerResult.from_record(found.to_record())
    own = LABELS == 0
    offsets = centres(found.concept_maps(model, IMAGES[own], "class 0") > 0.5) - centres(MASKS[own])
    assert offsets.nanmean(0).abs().max() < 0.75  # drawn evenly, the strides alone would move it by 1.5
    assert offsets.abs().nanmean() < 1
    assert box_iou(found.locate(model, IMAGES[own], "class 0"), BOXES[own]).diag().median() > 0.5
    assert found.score("class 0").pointing_game == 1
    assert found.score("class 0").box_accuracy > 0.7
    shown = found.gallery.labels == 0
    in_gallery = centres(found.gallery.masks(0)[shown] > 0.5) - centres(found.gallery.images[shown, 0] > 128)
    assert in_gallery.abs().nanmean() < 1.25
    assert (found.crops.of(0)[:, 0, 14:18, 14:18] > 200).all()


def test_what_is_cropped_away_has_no_map_and_another_size_is_measured_anew():
    model = behind(lambda x: x[:, :, 8:40, 8:40])
    found = explain(model, [(IMAGES, LABELS)], layers="1", permutations=1, progress=False).result
    red = torch.zeros(1, 3, 96, 96)
    red[:, 0] = 1
    mask = found.concept_maps(model, red, "class 0")[0] > 0.5
    assert mask[10:38, 10:38].all()
    assert not mask[42:].any()
    assert not mask[:, :3].any()


@pytest.mark.parametrize("change", ["crop", "padding", "mirror", "quarter turn of a crop"])
def test_segments_label_the_cells_that_see_them(change):
    segments = MASKS * (LABELS[:, None, None] + 1)
    options = {"layers": "1", "segments": ["ground", "red", "green", "blue"], "permutations": 1, "progress": False}
    model = behind(CHANGES[change], nn.Sequential(nn.AvgPool2d(4), nn.Conv2d(3, 3, 1)))
    assert explain(model, [(IMAGES, segments)], **options).result.scores["average_precision"].min() > 0.9
    others = explain(model, [(IMAGES, segments.flip(1, 2).roll(3, 0))], **options).result
    assert others.score("red").average_precision < 0.3


@pytest.mark.filterwarnings("ignore:The (autoencoded|causal|network)")
def test_the_other_methods_draw_through_it_too():
    model = behind(CHANGES["quarter turn of a crop"])
    found = explain_causes(model, [(IMAGES, LABELS)], layers="1", n_concepts=None, trials=64, progress=False)
    own = LABELS == 1
    offsets = centres(found.concept_maps(model, IMAGES[own], ("1", 1)) > 0.5) - centres(MASKS[own])
    assert offsets.abs().mean() < 1
    examples = found.layers["1"].examples[1]
    shown = centres(found.layers["1"].example_maps[1] > 128) - centres(found.thumbnails[examples, 1] > 128)
    assert shown.abs().mean() < 1.25
    turned, plain = (find_shortcuts(one, [(IMAGES, LABELS, MASKS)], "1")[0] for one in (model, behind(lambda x: x)))
    assert turned.background_reliance == pytest.approx(plain.background_reliance, abs=0.1)
    assert turned.background_reliance < turned.background_area - 0.4


def centre_of_gradient(model, layer, cell):
    """By autograd, for one cell of one layer, over a few images."""
    images = torch.rand(8, 3, 96, 96, requires_grad=True)
    features = model[: int(layer) + 1](images)[:, :, cell[0], cell[1]]
    (gradient,) = torch.autograd.grad((features * torch.randn_like(features)).sum(), images)
    squares = gradient.square().sum((0, 1))
    return torch.stack([squares.sum(1), squares.sum(0)]) @ (torch.arange(96) + 0.5) / squares.sum()


@pytest.mark.parametrize(("kernel", "padding"), [(3, 1), (3, 0), (5, 0), (2, 0), (4, 1)])
def test_cells_lie_where_autograd_says(kernel, padding):
    widths = (3, 16), (16, 32), (32, 32)
    model = nn.Sequential(*(nn.Sequential(nn.Conv2d(a, b, kernel, 2, padding), nn.ReLU()) for a, b in widths))
    layout, _ = placed(model, torch.rand(2, 3, 96, 96), "2")
    grid = tuple(span.cells for span in layout.geometry.spans)
    for cell in ((2, 2), (4, 7), (7, 3)):
        found = torch.stack(layout.geometry.centres(torch.tensor(cell[0] * grid[1] + cell[1]), grid)) * 96
        torch.testing.assert_close(found, centre_of_gradient(model, "2", cell), atol=1.6, rtol=0)  # a fifth of a cell


def shuffled_anew(x):
    order = torch.rand(len(x), 1, 144).argsort().expand(-1, 3, -1)
    return functional.avg_pool2d(x, 4).flatten(2).gather(2, order).unflatten(2, (12, 12))


def around_the_brightest(x):
    rows = [int(image.sum((0, 2)).argmax().clamp(8, SIDE - 8)) for image in x]
    return torch.stack([image[:, row - 8 : row + 8] for image, row in zip(x, rows, strict=True)])


def turned(x):
    grid = functional.affine_grid(torch.tensor([[0.7, -0.7, 0], [0.7, 0.7, 0]]).expand(len(x), 2, 3), x.shape, False)
    return functional.grid_sample(x, grid, align_corners=False)


WITHOUT_MAPS = {
    "random crop": RandomCrop(32),
    "random mirror": RandomHorizontalFlip(),
    "mirror by Python's generator": lambda x: x.flip(2) if random.random() < 0.5 else x,
    "random order": shuffled_anew,
    "crop by content": around_the_brightest,
    "turned by 45 degrees": turned,
    "rolled": lambda x: x.roll(16, 3),
}


@pytest.mark.parametrize("change", WITHOUT_MAPS)
def test_no_maps_where_no_fixed_line_fits(change):
    random.seed(0)
    model = behind(WITHOUT_MAPS[change], nn.Sequential(nn.Conv2d(3, 16, 2, 2), nn.Conv2d(16, 3, 1)))
    with pytest.warns(HintWarning, match="scores but no maps"):
        found = explain(model, [(IMAGES, LABELS, BOXES)], layers="1", permutations=1, progress=False).result
    assert found.gallery is None
    assert found.scores["box_accuracy"].isnan().all()
    assert found.scores["readability"].isfinite().all()
    with pytest.raises(ConfigurationError, match="no maps"):
        found.concept_maps(model, IMAGES, "class 0")


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1, 2])
def test_training_puts_no_layer_of_a_u_net_out_of_place(seed, shared_data):
    """Trained cells answer to one side of what they see, and so scatter round their line."""
    folder = shared_data / "camvid" / "train"
    files = sorted((folder / "images").iterdir())[::6]
    images = torch.stack([decode_image(str(file), "RGB") for file in files]) / 64 - 2
    labels = torch.cat([decode_image(str(folder / "labels" / f"{file.stem}.png")) for file in files]).long()
    torch.manual_seed(seed)
    model = UNet(11, width=12)
    optimizer = torch.optim.AdamW(model.parameters(), 6e-3)
    for rows in torch.randint(len(images), (16, 2)):
        optimizer.zero_grad()
        model.training_step([images[rows], labels[rows]], 0).backward()
        optimizer.step()
    layouts = dict.fromkeys(["down2", "down3", "up3", "up2", "up1"], Layout("channels_first"))
    found, notes = Network(model.eval()).placed(images[:2], layouts)
    assert notes == {}
    assert all(layout.geometry.without_offsets().is_even for layout in found.values())
    model.up2.register_forward_hook(lambda module, inputs, output: output.roll(16, 3))
    assert "up2" in Network(model).placed(images[:2], layouts)[1]


@pytest.mark.parametrize("change", [lambda x: rotate(x, 20, InterpolationMode.BILINEAR), lambda x: x.roll(12, 3)])
def test_depth_does_not_hide_that_the_input_was_turned_or_rolled(change):
    blocks = [nn.Sequential(nn.Conv2d(16, 16, 5, 2 if depth < 2 else 1, 2), nn.ReLU()) for depth in range(4)]
    model = nn.Sequential(nn.Conv2d(3, 16, 3, 1, 1), *blocks)
    layouts = dict.fromkeys("1234", Layout("channels_first"))
    assert Network(model).placed(IMAGES[:2], layouts)[1] == {}
    model.register_forward_pre_hook(lambda _, inputs: change(inputs[0]))
    assert list(Network(model).placed(IMAGES[:2], layouts)[1]) == list("1234")


def test_noise_that_moves_nothing_keeps_the_maps():
    layout, note = placed(behind(lambda x: functional.dropout(x.flip(3), 0.2, training=True)), IMAGES, "1")
    assert note is None
    assert [round(span.stop - span.start) for span in layout.geometry.spans] == [1, -1]


@pytest.mark.parametrize("images", [IMAGES, (255 * IMAGES).byte()])
def test_a_crop_is_found_where_no_backward_pass_would_get_through(images):
    layout, _ = placed(behind(lambda x: x.detach()[:, :, 12:36].float(), nn.Conv2d(3, 8, 2, 2))[:2], images, "1")
    ends = [end for span in layout.geometry.spans for end in (span.start, span.stop)]
    assert ends == pytest.approx([0.25, 0.75, 0, 1], abs=0.01)


def test_drawing_equals_grid_sample():
    geometry = Geometry((20, 30), (Span(1, 5, 0.9, 0.1), Span(0, 4, -0.2, 1.1)))
    maps = torch.rand(2, 4, 5)
    y, x = torch.meshgrid(*((torch.arange(side) + 0.5) / side for side in (20, 30)), indexing="ij")
    places = 2 * torch.stack([(y - 0.9) / -0.8, (x + 0.2) / 1.3], dim=-1) - 1
    expected = functional.grid_sample(maps[None], places[None], padding_mode="border", align_corners=False)[0]
    torch.testing.assert_close(geometry.draw(maps, (20, 30)), expected)
    assert Geometry.from_json(geometry.to_json()) == geometry
