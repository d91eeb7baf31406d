"""Stage 1: train the generator against a discriminator."""

from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn
from torch.nn import functional

from hint_lightning.bottleneck.augmentation import Augment, augmented
from hint_lightning.bottleneck.batches import read_images
from hint_lightning.core.errors import ConfigurationError, check_count
from hint_lightning.data.batches import BatchFn


class GeneratorTraining(LightningModule):
    """Trains a style-based generator with the non-saturating loss, a lazy R1 penalty and style mixing.

    Args:
        generator: A `StyleGenerator`, or any module with its ``latent_size``, ``map`` and ``forward``.
        discriminator: Maps images to one logit each.
        learning_rate: For both networks.
        r1_weight: The penalty's gamma. It should grow with the number of pixels: 10 suits 256 px, 0.5 suits 32 px.
        r1_every: Apply the penalty on every n-th batch, n times as strongly.
        mixing: The share of generated images whose coarse and fine styles come from different latents.
        augment: Changes each batch of real images, as `RandomViews` does. The generator learns to draw the result.
        discriminator_augment: Changes all that the discriminator sees, as `differentiable_augment` does. Use it with
            fewer than some thousands of images.
        batch_fn: Turns a batch into images in [-1, 1].

    Example:
        >>> from hint_lightning.bottleneck import Discriminator, StyleGenerator, differentiable_augment
        >>> stage = GeneratorTraining(StyleGenerator(), Discriminator(), discriminator_augment=differentiable_augment)
        >>> stage(2).shape  # train it with Trainer().fit(stage, loader)
        torch.Size([2, 3, 32, 32])
    """

    def __init__(
        self,
        generator: nn.Module,
        discriminator: nn.Module,
        *,
        learning_rate: float = 0.002,
        r1_weight: float = 10.0,
        r1_every: int = 8,
        mixing: float = 0.5,
        augment: Augment | None = None,
        discriminator_augment: Augment | None = None,
        batch_fn: BatchFn | None = None,
    ) -> None:
        super().__init__()
        check_count("r1_every", r1_every)
        if not (hasattr(generator, "map") and hasattr(generator, "latent_size")):
            raise ConfigurationError(
                f"To be trained here, {type(generator).__name__} needs a latent_size and a map(noise) that returns W+. "
                f"A SketchGenerator, or one that is already trained, goes straight to EncoderTraining."
            )
        unsaved = ["generator", "discriminator", "augment", "discriminator_augment", "batch_fn"]
        self.save_hyperparameters(ignore=unsaved, logger=False)
        self.automatic_optimization = False
        self.generator: Any = generator.requires_grad_(True)
        self.discriminator = discriminator.requires_grad_(True)
        self.learning_rate = learning_rate
        self.r1_weight = r1_weight
        self.r1_every = r1_every
        self.mixing = mixing
        self.augment = augment
        self.discriminator_augment = discriminator_augment
        self.batch_fn = batch_fn

    def forward(self, count: int) -> Tensor:
        """Generate so many images."""
        first = self._random_latents(count)
        second = self._random_latents(count)
        layers = torch.arange(first.shape[1], device=self.device)
        crossover = torch.randint(1, max(2, len(layers)), (count, 1), device=self.device)
        mixed = (layers >= crossover) & (torch.rand(count, 1, device=self.device) < self.mixing)
        return self.generator(torch.where(mixed[..., None], second, first))

    def training_step(self, batch: Any, batch_idx: int) -> None:
        real = augmented(read_images(batch, self.batch_fn), self.augment)
        fake = self(len(real))
        if fake.shape != real.shape:
            raise ConfigurationError(
                f"The generator draws images of shape {tuple(fake.shape[1:])}, and the data's are "
                f"{tuple(real.shape[1:])}. Resize the data, or set the generator's size."
            )
        real = augmented(real, self.discriminator_augment)
        fake = augmented(fake, self.discriminator_augment)
        for_generator, for_discriminator = self.optimizers()  # type: ignore[attr-defined]
        penalised = self.global_step // 2 % self.r1_every == 0  # a batch takes two steps
        weight = self.r1_weight * self.r1_every if penalised else 0.0
        loss = discriminator_loss(self.discriminator, real, fake.detach(), r1_weight=weight)
        self._descend(for_discriminator, loss, "discriminator")
        self.toggle_optimizer(for_generator)
        self._descend(for_generator, functional.softplus(-self.discriminator(fake)).mean(), "generator")
        self.untoggle_optimizer(for_generator)

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        return [
            torch.optim.Adam(network.parameters(), self.learning_rate, betas=(0.0, 0.99), foreach=True)
            for network in (self.generator, self.discriminator)
        ]

    def _random_latents(self, count: int) -> Tensor:
        noise = torch.randn(count, self.generator.latent_size)
        return self.generator.map(noise.to(next(self.parameters())))

    def _descend(self, optimizer: Any, loss: Tensor, network: str) -> None:
        optimizer.zero_grad()
        self.manual_backward(loss)
        optimizer.step()
        self.log(f"train/{network}_loss", loss)


def discriminator_loss(discriminator: nn.Module, real: Tensor, fake: Tensor, *, r1_weight: float) -> Tensor:
    """softplus(D(fake)) + softplus(-D(real)) + r1_weight / 2 * |grad D(real)|^2, averaged over images."""
    real = real.detach().requires_grad_(r1_weight > 0)
    logits = discriminator(real)
    loss = functional.softplus(discriminator(fake)).mean() + functional.softplus(-logits).mean()
    if r1_weight > 0:
        (gradient,) = torch.autograd.grad(logits.sum(), real, create_graph=True)
        loss = loss + r1_weight / 2 * gradient.square().sum() / len(real)
    return loss
