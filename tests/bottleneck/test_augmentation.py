import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

from hint_lightning import ConfigurationError
from hint_lightning.bottleneck import (
    ConceptBottleneck,
    Discriminator,
    EncoderTraining,
    GeneratorTraining,
    PyramidEncoder,
    RandomViews,
    StyleGenerator,
    differentiable_augment,
)
from hint_lightning.synthetic.lesions import CLASSES, CONCEPTS, Lesions
from tests import tiny
from tests.bottleneck.test_networks import SMALL


@pytest.mark.parametrize(("upright", "width", "count"), [(False, 6, 8), (True, 6, 2), (False, 9, 4)])
def test_without_zoom_the_views_are_exactly_the_symmetries(upright, width, count):
    image = 2 * torch.rand(3, 6, width) - 1
    mirrored = [image, image.flip(2), image.flip(1), image.flip(1, 2)]
    symmetries = torch.stack([*mirrored, *(one.mT for one in mirrored)][:count])
    views = RandomViews(upright=upright, zoom=0)(image.expand(100, -1, -1, -1))
    errors, nearest = (views[:, None] - symmetries).abs().amax((2, 3, 4)).min(1)
    assert errors.max() < 1e-5
    assert len(nearest.unique()) == count


def test_a_crop_keeps_what_it_promises_and_colours_change_only_on_request():
    ramp = torch.linspace(-1, 1, 64).expand(200, 3, 64, 64)
    low, high = RandomViews(upright=True, zoom=0.5)(ramp).flatten(1).aminmax(dim=1)
    assert 0.49 < ((high - low) / 2).min() < 0.55
    grey = torch.zeros(200, 3, 8, 8)
    assert RandomViews()(grey).equal(grey)
    assert 0.3 < RandomViews(colour=0.3)(grey).abs().max() <= 0.4


def test_the_discriminators_augmentation_passes_gradients_from_what_it_shows():
    images = torch.rand(200, 3, 16, 16, requires_grad=True)
    shown = differentiable_augment(images)
    assert 0.2 < (shown == 0).float().mean() < 0.35  # a quarter that may overhang, and the shift's margins
    shown.sum().backward()
    torch.testing.assert_close(images.grad.sum((1, 2, 3)), (shown != 0).sum((1, 2, 3)).float())


def test_the_discriminator_sees_nothing_but_augmented_images(tmp_path):
    discriminator, seen = Discriminator(channels=8), []
    discriminator.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].detach()))
    generator = StyleGenerator(**SMALL)
    before = generator.constant.detach().clone()
    stage = GeneratorTraining(generator, discriminator, discriminator_augment=lambda images: images + 100)
    tiny.trainer(tmp_path, max_epochs=1).fit(stage, DataLoader(Lesions(4), 4))
    assert [bool(images.min() > 50) for images in seen] == [True] * 3
    assert not generator.constant.equal(before)


@pytest.mark.parametrize("stage", ["encoder", "concepts"])
def test_only_training_images_are_augmented(tmp_path, stage):
    encoder, generator, blank = PyramidEncoder(**SMALL), StyleGenerator(**SMALL), []
    encoder.register_forward_pre_hook(lambda _, inputs: blank.append(not inputs[0].any()))
    if stage == "encoder":
        module = EncoderTraining(encoder, generator, nn.Identity(), augment=torch.zeros_like)
    else:
        module = ConceptBottleneck(encoder, generator, concepts=CONCEPTS, classes=CLASSES, augment=torch.zeros_like)
    tiny.trainer(tmp_path, max_epochs=1, num_sanity_val_steps=0).fit(module, *[DataLoader(Lesions(4), 4)] * 2)
    assert blank == [True, False]
    assert "augment" not in module.hparams


def test_bad_augmentations_are_named(tmp_path):
    with pytest.raises(ConfigurationError, match="zoom must be at least 0 and below 1; got 20"):
        RandomViews(zoom=20)
    module = EncoderTraining(PyramidEncoder(**SMALL), StyleGenerator(**SMALL), nn.Identity(), augment=lambda x: x[0])
    with pytest.raises(ConfigurationError, match="must keep the images' shape"):
        tiny.trainer(tmp_path).fit(module, DataLoader(Lesions(4), 4))
