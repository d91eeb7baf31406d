"""Which axes are neurons and positions, of the layer and of the input, is found by evidence."""

from collections import OrderedDict

import pytest
import torch
from torch import nn

from hint_lightning import ConfigurationError, HintWarning, LayerResult, ablate, explain
from hint_lightning.causal import CausalResult, explain_causes
from hint_lightning.model.layout.layouts import Layout
from hint_lightning.reporting import causal, hint
from tests import tiny
from tests.hint.test_models import Apply, detour, run
from tests.tiny import placed, trace

pytestmark = pytest.mark.filterwarnings("ignore:These concepts", "ignore:The (autoencoded|causal|network)")
IMAGES, LABELS = tiny.patches(seed=1).tensors


@pytest.fixture(scope="module")
def expected():
    return run(tiny.network(), layers="late").result


def bursts(size):
    """Channel k is lit in one block of each input of class k. Gives the inputs, their labels and the blocks."""
    generator = torch.Generator().manual_seed(0)
    labels, blocks = torch.arange(48) % 3, torch.zeros(48, *size, dtype=torch.bool)
    for block in blocks:
        starts = [2 * int(torch.randint(side // 2 - 1, (), generator=generator)) for side in size]
        block[tuple(slice(start, start + 4) for start in starts)] = True
    inputs = 0.1 * torch.randn(48, 3, *size, generator=generator)
    inputs[torch.arange(48), labels] += blocks
    return inputs, labels, blocks


def burst_reader(dimensions, channel_axis=1, there=lambda z: z, back=lambda z: z):
    """Neuron k of 8 averages channel k over cells of side 2, and is class k's logit."""
    conv, head = getattr(nn, f"Conv{dimensions}d")(3, 8, 2, 2, bias=False), nn.Linear(8, 3, bias=False)
    conv.weight.data = torch.eye(8, 3).view(8, 3, *[1] * dimensions).expand_as(conv.weight) / 2**dimensions
    head.weight.data = 20 * torch.eye(3, 8)
    steps = {"enter": Apply(lambda x: x.movedim(channel_axis, 1)), "conv": conv, "relu": nn.ReLU()}
    steps |= {"odd": Apply(there), "pool": Apply(lambda z: back(z).flatten(2).mean(2)), "head": head}
    return nn.Sequential(OrderedDict(steps))


def tokens_of(grid):
    return lambda z: torch.cat([z.flatten(2).mean(2)[:, None], z.flatten(2).mT], 1), lambda t: t[:, 1:].mT.unflatten(
        2, grid
    )


FORMS = {  # the input's size, its channel axis, and the form of the layer's output
    "signal": ((40,), 1, ()),
    "signal, as long as the layer is wide": ((16,), 1, ()),
    "the same, transposed": ((16,), 1, (lambda z: z.mT, lambda z: z.mT)),
    "signal, time first": ((40,), 2, ()),
    "signal as tokens": ((40,), 1, tokens_of((20,))),
    "volume": ((8, 12, 10), 1, ()),
    "video, frames first": ((6, 8, 12), 2, ()),
    "video, channels last": ((6, 8, 12), 4, (lambda z: z.movedim(1, -1), lambda z: z.movedim(-1, 1))),
    "video as tokens": ((6, 8, 12), 1, tokens_of((3, 4, 6))),
}


@pytest.mark.parametrize("form", FORMS)
def test_signals_and_volumes_find_the_planted_neuron_and_place(form):
    size, axis, detours = FORMS[form]
    (inputs, labels, blocks), model = bursts(size), burst_reader(len(size), axis, *detours)
    inputs = inputs.movedim(1, axis).contiguous()
    with pytest.warns(HintWarning, match="no masks or crops are drawn"):
        snapshot = run(model, [(inputs, labels)], layers="odd", hierarchy=None, ablation=1)
    found = LayerResult.from_record(snapshot.result.to_record())
    assert (len(found.neurons), found.grid) == (8, tuple(side // 2 for side in size))
    assert [found.top_neurons(f"class {k}", 1) for k in range(3)] == [[0], [1], [2]]
    assert found.ablations["class 1"].lost == 1
    masks, truth = found.concept_maps(model, inputs, "class 1") > 0.5, blocks & (labels == 1).view(-1, *[1] * len(size))
    assert masks.shape == blocks.shape
    assert (masks & truth).sum() > 0.5 * (masks | truth).sum()
    assert (found.gallery, found.crops) == (None, None)
    assert "odd/masks" not in hint.report(snapshot).pictures
    with pytest.raises(ConfigurationError, match="Boxes need pictures"):
        found.locate(model, inputs, "class 1")


@pytest.mark.parametrize("dimensions", [1, 3])
def test_default_layers_of_signals_and_volumes_are_their_stages(dimensions):
    conv, pool = getattr(nn, f"Conv{dimensions}d"), getattr(nn, f"AdaptiveAvgPool{dimensions}d")
    stages = [nn.Sequential(conv(a, b, 3, 2, 1), nn.ReLU()) for a, b in ((3, 4), (4, 8))]
    model = nn.Sequential(*stages, pool(1), nn.Flatten(), nn.Linear(8, 3))
    with pytest.warns(HintWarning, match="signals or volumes"):
        found = run(model, [bursts((16,) * dimensions)[:2]], hierarchy=None)
    assert {name: (len(r.neurons), *r.grid) for name, r in found.items()} == {
        "0": (4, *[8] * dimensions),
        "1": (8, *[4] * dimensions),
    }


def test_a_pooled_signal_has_no_class_token_though_a_shorter_one_follows():
    model = nn.Sequential(nn.Conv1d(3, 4, 3), nn.MaxPool1d(2), Apply(lambda z: z.mT), Apply(lambda z: z.mT))
    model.extend([nn.Conv1d(4, 5, 3), Apply(lambda z: z.mean(2))])
    traced = trace(model, bursts((40,))[0])
    assert [traced[name].maps for name in "01234"] == [(4, 38), (4, 19), (4, 19), (4, 19), (5, 17)]


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
@pytest.mark.parametrize("batch_first", [True, False])
def test_a_recurrent_layer_lies_along_time(kind, batch_first):
    torch.manual_seed(0)
    enter = Apply(lambda x: x.mT if batch_first else x.permute(2, 0, 1))
    model = nn.Sequential(enter, kind(3, 7, batch_first=batch_first), Apply(lambda out: out[0].mean(int(batch_first))))
    info = trace(model, bursts((40,))[0])["1"]
    assert (info.maps, info.layout.inputs) == ((7, 40), "ct")
    assert placed(model, bursts((40,))[0], "1")[1] is None


@pytest.mark.parametrize(("size", "axis"), [((40,), 1), ((6, 8, 12), 2), ((8, 12), 3)])
@pytest.mark.filterwarnings("ignore:The inputs are signals")
def test_causal_concepts_lie_on_any_input(size, axis):
    (inputs, labels, blocks), model = bursts(size), burst_reader(len(size), axis)
    inputs = inputs.movedim(1, axis)
    found = explain_causes(model, [(inputs, labels)], layers="relu", n_concepts=None, trials=64, progress=False)
    found = CausalResult.from_record(found.to_record())
    masks = found.concept_maps(model, inputs[labels == 1], ("relu", 1)) > 0.4
    assert (masks & blocks[labels == 1]).sum() > 0.6 * (masks | blocks[labels == 1]).sum()
    assert found.thumbnails.shape[1:] == ((3, *size) if len(size) == 2 else (3, 1, 1))
    assert min(picture.draw().width for picture in causal.report(found).pictures.values()) > 100


@pytest.mark.parametrize("form", ["cube", "neurons before tokens"])
def test_evidence_settles_what_the_shape_cannot(form, expected):
    if form == "cube":
        cube = detour(lambda z: z[:, :6].movedim(1, -1), lambda z: z.movedim(-1, 1).repeat(1, 2, 1, 1))
        assert str(trace(cube, IMAGES)["odd"].layout) == "channels_last"
    else:
        model = detour(lambda z: z.flatten(2), lambda z: z.unflatten(2, (6, 6)))
        tiny.assert_same_result(run(model, layers="odd").result, expected)


def test_patches_that_are_not_square_keep_their_grid():
    model = nn.Sequential(nn.Conv2d(3, 5, (1, 4), (1, 4)), Apply(lambda z: z.flatten(2).mT), Apply(lambda t: t.mean(1)))
    info = trace(model, IMAGES)["1"]
    assert (info.maps, placed(model, IMAGES, "1")[1]) == ((5, 12, 3), None)
    assert Layout.parse(str(info.layout)) == info.layout


PLACES = torch.arange(36).view(6, 6)
ORDERS = {
    "windows": PLACES.view(2, 3, 2, 3).transpose(1, 2),
    "strided": PLACES.view(3, 2, 3, 2).permute(1, 3, 0, 2),
    "shifted": PLACES.roll((2, 2), (0, 1)),
    "out of order within each quarter": PLACES[[2, 0, 1, 5, 3, 4]][:, [1, 2, 0, 4, 5, 3]],
    **{f"random {seed}": torch.randperm(36, generator=torch.Generator().manual_seed(seed)) for seed in range(3)},
}


def reordered(order):
    order = order.flatten()
    return detour(lambda z: z.flatten(2).mT[:, order], lambda t: t[:, order.argsort()].mT.unflatten(2, (6, 6)))


@pytest.mark.parametrize("order", ORDERS)
def test_tokens_out_of_order_keep_their_neurons_and_are_never_drawn(order, expected):
    model = reordered(ORDERS[order])
    with pytest.warns(HintWarning, match="'odd' are not in the input's order"):
        snapshot = run(model, layers=["late", "odd"])
    found = LayerResult.from_record(snapshot["odd"].to_record())
    torch.testing.assert_close(found.shapley, expected.shapley, atol=1e-4, rtol=1e-3)
    assert (found.gallery, len(found.crops.of(found.top_neurons("dog")[0]))) == (None, 0)
    assert snapshot["late"].gallery is not None
    for method in (found.concept_maps, found.locate):
        with pytest.raises(ConfigurationError, match="not in the input's order"):
            method(model, IMAGES, "dog")


def test_tokens_in_order_get_no_warning_and_a_wrong_given_layout_does():
    assert run(reordered(PLACES), layers="odd").stamp.notes == run(tiny.network(), layers="late").stamp.notes
    _, note = placed(reordered(ORDERS["windows"]), IMAGES, "odd", layouts={"odd": "tokens:0"})
    assert "not in the input's order" in note


@pytest.mark.parametrize("tokens", [4, 9, 36])
def test_tokens_that_belong_to_no_place_are_doubted_however_few_they_are(tokens):
    """Among few tokens, some lean to their own side by chance."""
    for seed in range(40):
        torch.manual_seed(seed)
        latents = nn.Sequential(
            nn.Flatten(), nn.Linear(432, tokens * 32), nn.Unflatten(1, (tokens, 32)), Apply(lambda t: t.mean(1))
        )
        layout, note = placed(latents, IMAGES, "2")
        assert "could not be matched" in note
        assert layout.is_unordered  # so nothing is drawn
    assert not placed(latents, IMAGES, "2", layouts={"2": "tokens:0"})[0].is_unordered


def test_bytes_that_wrap_round_in_the_model_keep_their_order():
    torch.manual_seed(0)
    blocks = [nn.Sequential(nn.Conv2d(16, 16, 3, 2, 1), nn.ReLU()) for _ in range(3)]
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 6)
    model = nn.Sequential(Apply(lambda image: (image - 110) / 30), nn.Conv2d(3, 16, 3, 2, 1), *blocks, *head)
    images = torch.randint(256, (2, 3, 64, 64), dtype=torch.uint8)
    assert [placed(model, images, layer)[1] for layer in "1234"] == [None] * 4


def test_a_blur_keeps_the_order_before_it():
    for order, is_unordered in ((PLACES, False), (ORDERS["windows"], True)):
        model = reordered(order)
        model.odd = nn.Sequential(model.odd, Apply(lambda t: t.mean(1, keepdim=True).expand_as(t)))
        assert placed(model, IMAGES, "odd")[0].is_unordered == is_unordered


def test_causal_concepts_out_of_order_are_not_drawn():
    model = reordered(ORDERS["windows"])
    with pytest.warns(HintWarning, match="not in the input's order"):
        found = explain_causes(model, tiny.loader(), layers="odd", n_concepts=2, steps=2, trials=64, progress=False)
    assert len(found.thumbnails) == 0
    with pytest.raises(ConfigurationError, match="not in the input's order"):
        found.concept_maps(model, IMAGES, ("odd", 0))


def test_windows_in_the_batch_axis_are_named_as_the_cause():
    with pytest.raises(ConfigurationError, match="does not keep one row an image"):
        run(detour(lambda z: z.reshape(-1, 12, 3, 3), lambda z: z.reshape(-1, 12, 6, 6)), layers="odd")


@pytest.mark.parametrize(("last", "as_bytes"), [(True, False), (False, True), (True, True)])
def test_channels_last_and_bytes_give_what_plain_images_do(last, as_bytes, monkeypatch):
    if as_bytes:  # rounding may move a measured offset by an eighth of a cell; test_geometry.py has bytes too
        monkeypatch.setattr("hint_lightning.model.layout.placing._with_offset", lambda span, *_: span)
    data = tiny.patches(48, size=(12, 16))
    pixels = (data.tensors[0] * 50 + 40).clamp(20, 200).byte()
    masks, plain = pixels.amax(1) > 150, pixels / 255
    images = pixels if as_bytes else plain
    images = images.movedim(1, -1).contiguous() if last else images
    enter = Apply(lambda x: (x.movedim(-1, 1) if last else x) / (255 if as_bytes else 1))
    model, batch = nn.Sequential(enter, tiny.network()), (data.tensors[1], data.boxes, masks)
    snapshot, right = run(model, [(images, *batch)], layers="1.late"), run(model[1], [(plain, *batch)], layers="late")
    assert snapshot.stamp.notes == right.stamp.notes
    found, right = LayerResult.from_record(snapshot.result.to_record()), right.result
    tiny.assert_same_result(found, right)
    assert found.gallery.images.equal(right.gallery.images)
    for name in ("mask_iou", "box_accuracy"):
        torch.testing.assert_close(found.scores[name], right.scores[name], atol=0.01, rtol=0, equal_nan=True)
        assert found.scores[name].isfinite().sum() > 5
    for method in (LayerResult.concept_maps, LayerResult.locate):
        given, wanted = method(found, model, images, "dog"), method(right, model[1], plain, "dog")
        torch.testing.assert_close(given, wanted, atol=0.01, rtol=0)
    assert ablate(model, [(images, *batch)], found, "dog", progress=False)["dog"].images == 16


@pytest.mark.parametrize("saliency", ["smoothgrad", "integrated_gradients"])
def test_changed_bytes_stay_bytes_and_do_not_wrap_around(saliency):
    spy = tiny.Spy()
    seen = spy.seen
    model = nn.Sequential(Apply(lambda x: spy.seen.append(x) or x / 255), tiny.network())
    images = torch.zeros(12, 3, 12, 12, dtype=torch.uint8)
    images[:, :, :6] = 255
    explain(model, [(images, LABELS[:12])], layers="1.late", saliency=saliency, permutations=1, progress=False)
    assert {x.dtype for x in seen} == {torch.uint8}
    changed = torch.stack([x for x in seen if x.shape == images.shape and not x.equal(images)])
    assert changed[..., 6:, :].max() < 200
    assert saliency != "smoothgrad" or changed[..., :6, :].min() > 55


def test_bytes_that_nothing_scales_are_pointed_to_batch_fn():
    batches = [((IMAGES * 60).clamp(0, 255).byte(), LABELS)]
    with pytest.raises(ConfigurationError, match=r"torch\.uint8.*batch_fn"):
        run(tiny.network(), batches)
    with pytest.raises(ConfigurationError, match=r"permuted.*batch_fn"):
        run(tiny.network(), [(IMAGES.movedim(1, -1), LABELS)])
    casting = nn.Sequential(Apply(lambda x: x - 0.5), tiny.network())
    with pytest.raises(ConfigurationError, match=r"unscaled.*batch_fn"):
        run(casting, batches, layers="1.late")
    for advice in (lambda batch: (batch[0] / 255, batch[1]), lambda batch: (batch[0].float(), batch[1])):
        assert run(casting, batches, layers="1.late", batch_fn=advice).result.scores["readability"].max() > 0.7
