import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader

from hint_lightning import ConceptGroundingCallback, ConfigurationError
from hint_lightning.bottleneck import (
    ConceptBottleneck,
    Discriminator,
    EncoderTraining,
    GeneratorTraining,
    PyramidEncoder,
    StyleGenerator,
)
from hint_lightning.bottleneck.adversarial import discriminator_loss
from hint_lightning.bottleneck.layers import ModulatedConvolution
from hint_lightning.synthetic.lesions import CLASSES, CONCEPTS, Lesions
from tests import tiny

SMALL = {"channels": 8, "latent_size": 8}


@pytest.mark.parametrize(("size", "styles"), [(32, 8), (64, 10), (128, 12), (256, 14)])
def test_every_size_makes_the_round_trip_and_uses_every_style(size, styles):
    generator = StyleGenerator(size=size, **SMALL).eval()
    latents = generator.map(torch.randn(2, 8)).detach().clone().requires_grad_()
    images = generator(latents)
    assert images.shape == (2, 3, size, size)
    assert PyramidEncoder(size=size, **SMALL)(images).shape == latents.shape == (2, styles, 8)
    Discriminator(size=size, channels=8)(images).sum().backward()
    assert latents.grad.abs().sum((0, 2)).min() > 0


def test_modulation_equals_giving_each_image_its_own_weights():
    layer = ModulatedConvolution(4, 5, 6, kernel=3, demodulate=True)
    features, latents = torch.randn(3, 4, 7, 7), torch.randn(3, 6)
    for image, style, found in zip(features, layer.affine(latents) + 1, layer(features, latents), strict=True):
        weight = functional.normalize(layer.weight * style[:, None, None], dim=(1, 2, 3))
        torch.testing.assert_close(found, 2**0.5 * functional.conv2d(image, weight, padding=1), atol=1e-4, rtol=1e-4)


def test_r1_of_a_linear_discriminator_is_its_squared_weights():
    linear, (real, fake) = nn.Linear(5, 1), torch.randn(2, 7, 5)
    plain, penalised = (discriminator_loss(linear, real, fake, r1_weight=weight) for weight in (0, 10))
    torch.testing.assert_close(plain, -(linear(real).sigmoid().log() + (1 - linear(fake).sigmoid()).log()).mean())
    torch.testing.assert_close(penalised - plain, 5 * linear.weight.square().sum())


def build(stage):
    torch.manual_seed(0)
    generator, encoder, discriminator = StyleGenerator(**SMALL), PyramidEncoder(**SMALL), Discriminator(channels=8)
    if stage == "generator":
        return GeneratorTraining(generator, discriminator)
    if stage == "encoder":
        return EncoderTraining(encoder, generator, discriminator.trunk)
    return ConceptBottleneck(encoder, generator, concepts=CONCEPTS, classes=CLASSES)


TRAINED = {"generator": {"generator", "discriminator"}, "encoder": {"encoder", "generator"}, "concepts": {"head"}}


@pytest.mark.parametrize("stage", TRAINED)
def test_each_stage_trains_its_own_parts_and_resumes_exactly(stage, tmp_path):
    class Reseed(ModelCheckpoint):
        def on_train_batch_start(self, trainer, *args):
            torch.manual_seed(trainer.global_step)

    def fit(name, **options):
        module, saver = build(stage), Reseed(tmp_path / name, "{epoch}", save_top_k=-1)
        tiny.trainer(tmp_path, [saver], enable_checkpointing=True).fit(module, DataLoader(Lesions(16), 8), **options)
        return module

    whole, before = fit("whole"), build(stage).state_dict()
    assert {key.split(".")[0] for key, value in whole.state_dict().items() if not value.equal(before[key])} == TRAINED[
        stage
    ]
    tiny.assert_same_weights(fit("resumed", ckpt_path=tmp_path / "whole" / "epoch=0.ckpt"), whole)


def test_users_own_networks_learn_to_reconstruct(tmp_path):
    torch.manual_seed(0)
    encoder = nn.Sequential(nn.AvgPool2d(2), nn.Flatten(), nn.Linear(768, 32), nn.Unflatten(1, (2, 16)))
    generator = nn.Sequential(nn.Flatten(), nn.Linear(32, 3072), nn.Unflatten(1, (3, 32, 32)))
    module = EncoderTraining(encoder, generator, nn.Conv2d(3, 4, 3, 2), learning_rate=3e-3, perceptual_weight=0.1)
    loaders, callback = [DataLoader(Lesions(count, seed=count), 16) for count in (1024, 32)], ConceptGroundingCallback()
    tiny.trainer(tmp_path, [callback], max_epochs=16).fit(module, *loaders)
    assert callback.history[-1].result.fidelity > max(0.5, callback.history[0].result.fidelity)
    with pytest.raises(ConfigurationError, match="latent_shape="):
        ConceptBottleneck(encoder, generator, concepts=CONCEPTS, classes=CLASSES)
    model = ConceptBottleneck(encoder, generator, concepts=CONCEPTS, classes=CLASSES, latent_shape=(2, 16))
    assert model(Lesions(3).images).logits.shape == (3, 2)


def test_images_outside_the_range_are_refused():
    with pytest.raises(ConfigurationError, match=r"floats in \[-1, 1\]"):
        build("concepts").read({**next(iter(DataLoader(Lesions(2), 2))), "image": torch.full((2, 3, 32, 32), 255.0)})
