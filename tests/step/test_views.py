"""Several calls of one layer: crops, mirror images and sliding windows."""

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import TensorDataset

from hint_lightning import ConfigurationError, HintCallback, explain
from tests import tiny
from tests.step.steps import (
    IMAGES,
    LABELS,
    Forwarding,
    Stepping,
    averages,
    explained,
    hint,
    of_averages,
    scikit_readability,
    validate,
)

FAINT = 0.25 * IMAGES + torch.randn(IMAGES.shape, generator=torch.Generator().manual_seed(0))
DATA = TensorDataset(FAINT, LABELS)
MIRRORS = {
    "two calls": lambda m, b: (m(b[0]), m(b[0].flip(3))),
    "the mirror image first": lambda m, b: (m(b[0].flip(3)), m(b[0])),
    "one after the other": lambda m, b: m(torch.cat([b[0], b[0].flip(3)])),
    "side by side": lambda m, b: m(torch.stack([b[0].flip(3), b[0]], dim=1).flatten(0, 1)),
}


def mean_of_mirrors(net):
    return (averages(net, FAINT) + averages(net, FAINT.flip(3))) / 2


@pytest.mark.parametrize("regions", ["saliency", "image"])
@pytest.mark.parametrize("step", MIRRORS)
def test_readability_is_of_the_views_mean_and_maps_of_the_upright_one(tmp_path, step, regions):
    module = Forwarding(MIRRORS[step])
    found = validate(tmp_path, module, hint(regions=regions), DATA).result
    upright = explained(module.net, FAINT, regions=regions)
    torch.testing.assert_close(found.scores["readability"], of_averages(mean_of_mirrors(module.net)), atol=2e-3, rtol=0)
    assert (found.scores["readability"] - upright.scores["readability"]).abs().max() > 0.01
    torch.testing.assert_close(found.shapley, upright.shapley, atol=1e-4, rtol=0)
    assert found.gallery.images.equal(upright.gallery.images)


def test_crops_that_the_step_folds_into_the_batch_agree_with_scikit_learn(tmp_path):
    crops = torch.stack([FAINT[..., y : y + 9, x : x + 9] for y in (0, 3) for x in (0, 3)], dim=1)
    module = Forwarding(lambda m, b: m(b[0].flatten(0, 1)))
    found = validate(tmp_path, module, data=TensorDataset(crops, LABELS)).result
    rows = averages(module.net, crops.flatten(0, 1)).view(len(crops), 4, -1).mean(1)
    torch.testing.assert_close(found.scores["readability"], of_averages(rows), atol=2e-3, rtol=0)
    assert found.score("vehicle").readability == pytest.approx(scikit_readability(rows, LABELS > 3), abs=0.05)


def test_the_baseline_takes_the_same_mean(tmp_path):
    callback = hint()
    tiny.fit(tmp_path, [callback], Forwarding(MIRRORS["side by side"]), tiny.loader(DATA), max_epochs=1)
    found = callback.history.baseline.result.scores["readability"]
    torch.testing.assert_close(found, of_averages(mean_of_mirrors(tiny.network())), atol=2e-3, rtol=0)


class Mirroring(Stepping):
    def forward(self, images):
        return self.net(images) + self.net(images.flip(3))


@pytest.mark.parametrize("regions", ["saliency", "image"])
def test_views_inside_forward_count_together_with_or_without_a_trainer(tmp_path, regions):
    module = Mirroring(lambda m, b: m(b[0]))
    expected = of_averages(mean_of_mirrors(module.net))
    in_trainer = validate(tmp_path, module, hint(regions=regions), DATA).result
    for found in (in_trainer, explained(module, FAINT, layer=None, regions=regions)):
        assert found.layer == "net.late"
        torch.testing.assert_close(found.scores["readability"], expected, atol=2e-3, rtol=0)
    if regions == "saliency":
        apart = [explained(module, FAINT, layer=f"net.late#{view}").reliance for view in (0, 1)]
        torch.testing.assert_close(in_trainer.reliance, sum(apart), atol=2e-3, rtol=0)


def test_rows_of_no_known_image_are_refused_and_the_advice_works(tmp_path):
    module = Forwarding(lambda m, b: m(torch.randn(5, 3, 12, 12)))
    with pytest.raises(ConfigurationError, match=r"cannot be matched.*batch_fn"):
        validate(tmp_path, module)
    found = validate(tmp_path, module, hint(batch_fn=lambda batch: batch)).result
    tiny.assert_same_result(found, explained(module.net))


def scenes(shape):
    """Noise, brighter where the class is 1."""
    generator = torch.Generator().manual_seed(0)
    coarse = torch.rand(12, 1, *[side // 4 for side in shape], generator=generator) > 0.5
    masks = functional.interpolate(coarse.float(), shape)
    return masks + torch.randn(masks.shape, generator=generator), masks[:, 0].long()


def segmenter(dimensions):
    convolution = {2: nn.Conv2d, 3: nn.Conv3d}[dimensions]
    return nn.Sequential(convolution(1, 4, 2, 2), nn.Tanh(), convolution(4, 2, 1))


def sliding(module, batch):
    for start in (0, 4, 8):
        module.net(batch[0][:, :, start : start + 8])


@pytest.mark.parametrize("shape", [(16, 12), (16, 8, 8)])
def test_masks_are_cut_to_a_sliding_windows_places(tmp_path, shape):
    images, masks = scenes(shape)
    module, callback = Stepping(sliding, net=segmenter(len(shape))), HintCallback("net.1", strict=True)
    found = validate(tmp_path, module, callback, TensorDataset(images, masks), 2).result
    piled = [
        torch.cat([part[..., s : s + 8, *[slice(None)] * (len(shape) - 1)] for s in (0, 4, 8)], -len(shape))
        for part in (images, masks)
    ]
    expected = explain(module.net, [piled], layers="1", progress=False).result
    assert found.concepts == ["class 0", "class 1"]
    assert found.score("class 1").readability == pytest.approx(expected.score("class 1").readability, abs=1e-3)
    assert found.score("class 1").readability > 0.8
    shuffled = TensorDataset(images, masks.roll(1, 0))
    assert (
        validate(tmp_path / "null", module, HintCallback("net.1"), shuffled, 2).result.score("class 1").readability
        < 0.62
    )


def test_masks_follow_a_steps_padding_and_a_mirror_is_refused(tmp_path):
    images, masks = scenes((12, 12))
    data = TensorDataset(images, masks)
    module = Stepping(lambda m, b: m.net(functional.pad(b[0], (4, 0, 0, 4))), net=segmenter(2))
    found = validate(tmp_path, module, HintCallback("net.1", strict=True), data, 4).result
    expected = explain(module.net, [(images, masks)], layers="1", progress=False).result
    assert found.score("class 1").readability == pytest.approx(expected.score("class 1").readability, abs=0.02)
    module.step = lambda m, b: m.net(b[0].flip(3))
    with pytest.raises(ConfigurationError, match="masks do not lie on what the model sees"):
        validate(tmp_path, module, HintCallback("net.1"), data, 4)
    advised = HintCallback("net.1", batch_fn=lambda b: (b[0].flip(3), b[1].flip(2)))
    assert validate(tmp_path, module, advised, data, 4).result.score("class 1").readability > 0.8
