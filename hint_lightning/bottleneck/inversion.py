"""Stage 2: train the encoder to invert the generator, which is fine-tuned along with it."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.utilities.types import OptimizerLRSchedulerConfig
from torch import Tensor, nn
from torch.nn import functional

from hint_lightning.bottleneck.augmentation import Augment, augmented
from hint_lightning.bottleneck.batches import read_images, shape_or_type
from hint_lightning.bottleneck.pretrained import feature_list
from hint_lightning.core.errors import ConfigurationError
from hint_lightning.data.batches import BatchFn

_WARM_UP = 0.05  # the share of the steps over which the learning rate rises


class EncoderTraining(LightningModule):
    """Minimises the weighted pixel, perceptual and latent losses of ``generator(encoder(images))``.

    Args:
        encoder: Maps images to W+, ``(images, styles, latent_size)``. The latent loss pulls towards its
            ``mean_latent`` if it has one, and else towards the batch's mean.
        generator: Maps W+ to images. It runs in eval mode, which fixes its noise.
        perceptual: Maps images in [-1, 1] to a tensor, a list or a dict of features, and is frozen. Use
            `PretrainedFeatures`, or a trained `Discriminator`'s ``trunk``, which needs no download.
        learning_rate: The peak rate. The default suits this package's networks; use about 1e-4 for networks without
            equalized learning rates.
        pixel_weight: For the mean absolute error.
        perceptual_weight: For `perceptual_loss`.
        latent_weight: For the mean squared distance from the mean latent.
        tune_generator: False freezes the generator.
        augment: Changes each batch of training images, as `RandomViews` does.
        batch_fn: Turns a batch into images in [-1, 1].

    Example:
        >>> from hint_lightning.bottleneck import Discriminator, PyramidEncoder, StyleGenerator
        >>> stage = EncoderTraining(PyramidEncoder(), StyleGenerator(), Discriminator().trunk)
        >>> stage(torch.zeros(2, 3, 32, 32)).shape  # train it with Trainer().fit(stage, loader)
        torch.Size([2, 3, 32, 32])
    """

    def __init__(
        self,
        encoder: nn.Module,
        generator: nn.Module,
        perceptual: nn.Module,
        *,
        learning_rate: float = 0.005,
        pixel_weight: float = 1.0,
        perceptual_weight: float = 4.0,
        latent_weight: float = 0.005,
        tune_generator: bool = True,
        augment: Augment | None = None,
        batch_fn: BatchFn | None = None,
    ) -> None:
        super().__init__()
        self.save_hyperparameters(ignore=["encoder", "generator", "perceptual", "augment", "batch_fn"], logger=False)
        self.encoder = encoder.requires_grad_(True)
        self.generator = generator.requires_grad_(tune_generator)
        self.perceptual = perceptual.requires_grad_(False)
        if isinstance(mapping := getattr(generator, "mapping", None), nn.Module):
            mapping.requires_grad_(False)  # it takes no part, and DDP would wait for its gradients
        self.weights = {"pixel": pixel_weight, "perceptual": perceptual_weight, "latent": latent_weight}
        self.learning_rate = learning_rate
        self.augment = augment
        self.batch_fn = batch_fn

    def forward(self, images: Tensor) -> Tensor:
        """Reconstruct images."""
        return reconstruct(self.generator, self.encoder(images), like=images)

    def losses(self, images: Tensor) -> dict[str, Tensor]:
        """The three terms, unweighted."""
        latents = self.encoder(images)
        drawn = reconstruct(self.generator, latents, like=images)
        centre = getattr(self.encoder, "mean_latent", latents.detach().mean(0))
        return {
            "pixel": functional.l1_loss(drawn, images),
            "perceptual": perceptual_loss(self.perceptual.eval(), drawn, images),
            "latent": (latents - centre).square().mean(),
        }

    def on_fit_start(self) -> None:
        self.train()

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        return self._step(batch, "train")

    def validation_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> Tensor:
        return self._step(batch, "val")

    def configure_optimizers(self) -> OptimizerLRSchedulerConfig:
        return annealed_adam(self.parameters(), self.learning_rate, self.trainer)

    def _step(self, batch: Any, stage: str) -> Tensor:
        images = read_images(batch, self.batch_fn)
        if stage == "train":
            images = augmented(images, self.augment)
        losses = self.losses(images)
        total = torch.stack([self.weights[name] * loss for name, loss in losses.items()]).sum()
        values = {f"{stage}/{name}_loss": loss for name, loss in losses.items()}
        values[f"{stage}/reconstruction_loss"] = total
        self.log_dict(values, batch_size=len(images), sync_dist=stage != "train")
        return total


def annealed_adam(parameters: Iterable[nn.Parameter], rate: float, trainer: Trainer) -> OptimizerLRSchedulerConfig:
    """Adam, warmed up and then annealed along a cosine to the Trainer's last step; constant if it has none."""
    steps = trainer.estimated_stepping_batches

    def factor(step: int) -> float:
        if not 0 < steps < math.inf:
            return 1.0
        warm_up = min(1, (step + 1) / (_WARM_UP * steps))
        progress = min(1, step / steps)
        return warm_up * (1 + math.cos(math.pi * progress)) / 2

    trained = [parameter for parameter in parameters if parameter.requires_grad]
    optimizer = torch.optim.Adam(trained, rate, betas=(0.9, 0.99), foreach=True)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, factor)
    return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}


def reconstruct(generator: nn.Module, latents: Tensor, *, like: Tensor) -> Tensor:
    """Draw the latents with fixed noise, and check that the result is shaped like the images that they came from."""
    drawn = generator.eval()(latents)
    if not isinstance(drawn, Tensor) or drawn.shape != like.shape:
        raise ConfigurationError(
            f"The generator must return images of the data's shape, {tuple(like.shape)}; got {shape_or_type(drawn)}."
        )
    return drawn


def perceptual_loss(network: nn.Module, drawn: Tensor, images: Tensor) -> Tensor:
    """The features' mean squared error over their variance, averaged over the network's outputs.

    Dividing by the variance lets one weight serve any network.
    """
    pairs = zip(_features(network(drawn)), _features(network(images)), strict=True)
    return torch.stack([functional.mse_loss(got, wanted) / (wanted.var() + 1e-8) for got, wanted in pairs]).mean()


def _features(output: Any) -> list[Tensor]:
    return [features.float() for features in feature_list(output)]
