"""A replay starts at the first watched layer, from the step's own activations, where that gives the same."""

import pytest
import torch
from torch import nn

from hint_lightning import explain
from hint_lightning.model.kernels import ChannelsLastKernels
from tests import tiny
from tests.step.steps import DATA, OPTIONS, Forwarding, hint, validate


class Counted(nn.Module):
    """Calls ``between(features, images)`` after the first watched layer, and counts the images that its stem gets."""

    def __init__(self, between):
        super().__init__()
        torch.manual_seed(0)
        self.between = between
        self.sizes = tiny.Spy()
        self.stem = nn.Conv2d(3, 4, 3, padding=1)
        self.first = nn.Conv2d(4, 5, 3, padding=1)
        self.second = nn.Conv2d(5, 6, 3, padding=1)
        self.head = nn.Linear(6, len(tiny.HIERARCHY.classes))

    def forward(self, images):
        self.sizes.seen.append(len(images))
        features = self.between(self.first(self.stem(images).relu()), images)
        return self.head(self.second(features).relu().mean((2, 3)))


def scaled_one_by_one(features, images):
    scales = torch.ones(len(features), 1, 1, 1)
    for row, image in enumerate(images.detach()):
        scales[row] = 1 + image.max()
    return features * scales


GOES_AROUND = {
    "a skip connection": lambda features, images: features + images[:, :1],
    "a mask": lambda features, images: features * (images[:, :1] > 0.2),
    "the number of images": lambda features, images: features.reshape(len(images), 5, 12, -1),
    "a loop": scaled_one_by_one,
}


def whole_passes(tmp_path, between, **options):
    """Check a validation against `explain`, which has no step to start from, and count the stem's whole batches."""
    net = Counted(between)
    layers = ["second", "first"]
    expected = explain(net, tiny.loader(DATA, 12), layers=layers, progress=False, **OPTIONS | options)
    net.sizes.seen.clear()
    callback = hint(layers=[f"net.{layer}" for layer in layers], **options)
    found = validate(tmp_path, Forwarding(lambda module, batch: module(batch[0]), net=net), callback, batch_size=12)
    for layer in layers:
        tiny.assert_same_result(found[f"net.{layer}"], expected[layer], 1e-3)
    return net.sizes.seen.count(12)


def test_the_layers_before_the_first_watched_one_run_once(tmp_path):
    assert whole_passes(tmp_path, lambda features, images: features.relu_()) == len(DATA) // 12


@pytest.mark.parametrize("what", GOES_AROUND)
def test_a_model_that_takes_anything_around_that_layer_is_replayed_whole(tmp_path, what):
    assert whole_passes(tmp_path, GOES_AROUND[what]) == 2 * len(DATA) // 12


def test_ablations_keep_the_whole_replay_whose_check_they_rest_on(tmp_path):
    assert whole_passes(tmp_path, lambda features, images: features, ablation=1) >= 2 * len(DATA) // 12


def test_a_convolution_gets_its_weights_as_they_are_now():
    convolution = nn.Conv2d(3, 4, 3).requires_grad_(False)
    images = torch.rand(2, 3, 5, 5)
    kernels = ChannelsLastKernels()
    for change in (lambda weight: None, lambda weight: weight[2].zero_(), lambda weight: weight.copy_(weight.flip(3))):
        change(convolution.weight.data)
        with kernels:
            found = convolution(images)
        assert found.is_contiguous(memory_format=torch.channels_last)
        assert convolution.weight.is_contiguous()
        torch.testing.assert_close(found, convolution(images))


@pytest.mark.parametrize("grid", [(1, 1), (1, 2), (2, 1), (2, 2), (3, 2)])
@pytest.mark.parametrize("options", [{}, {"bias": False}, {"stride": 2}, {"groups": 2}, {"padding_mode": "circular"}])
def test_a_convolution_on_a_tiny_grid_gives_torchs_values_and_gradients(grid, options):
    torch.manual_seed(0)
    convolution, kernels = nn.Conv2d(4, 6, 3, padding=1, **options).requires_grad_(False), ChannelsLastKernels()
    for size in ((2, 2), grid, grid):
        images = torch.randn(5, 4, *size, requires_grad=True)
        with kernels:
            found = convolution(images).relu_()
        expected = convolution(images).relu_()
        torch.testing.assert_close(found, expected)
        torch.testing.assert_close(*(torch.autograd.grad(own.square().sum(), images) for own in (found, expected)))
        convolution.weight.mul_(1.1)
