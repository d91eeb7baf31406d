"""The layer-wise bottleneck on W+."""

from typing import Any

import torch
from torch import Tensor, nn

_REFERENCE_SIZE = 1024


class LayerwiseHead(nn.Module):
    """Reads each concept from every layer of W+, adds up the layers, and classifies from the concepts alone.

    With x the centred and scaled latent, h[k, l] = A[k, l] . x[l] + a[k, l] and z[k] = sum_l u[k, l] h[k, l] + b[k].
    So z[k] is affine in W+, and its gradient is one direction for all images. The first ``skipped`` layers count
    as zero, so their part of A stays zero.

    The first 1024 training latents are kept, to measure spreads along directions that keep changing. Weight
    averaging blends each with the zeros that were there before it. ``filled`` is blended alike, which undoes that.
    """

    reference: Tensor
    filled: Tensor
    centre: Tensor
    scale: Tensor

    def __init__(self, latent_shape: tuple[int, int], *, concepts: int, classes: int, skipped: int = 0) -> None:
        super().__init__()
        styles, latent_size = latent_shape
        self.skipped = skipped
        self.projection = nn.Parameter(torch.zeros(concepts, styles, latent_size))  # A
        self.projection_bias = nn.Parameter(torch.zeros(concepts, styles))  # a
        self.aggregation = nn.Parameter(torch.ones(concepts, styles))  # u
        self.bias = nn.Parameter(torch.zeros(concepts))  # b
        self.classifier = nn.Linear(concepts, classes)
        self.register_buffer("reference", torch.zeros(_REFERENCE_SIZE, styles, latent_size))
        self.register_buffer("filled", torch.zeros(_REFERENCE_SIZE))
        self.register_buffer("centre", torch.zeros(styles, latent_size))
        self.register_buffer("scale", torch.tensor(1.0))

    @property
    def remembered(self) -> Tensor:
        """How many latents are kept."""
        return self.filled.count_nonzero()

    @torch.no_grad()
    def remember(self, latents: Tensor) -> None:
        """Add training latents to the reference sample, until it is full."""
        start = int(self.remembered)
        new = latents[: _REFERENCE_SIZE - start]
        if not len(new):
            return
        self.reference[start : start + len(new)] = new
        self.filled[start : start + len(new)] = 1
        # One scale for all entries: scaling each on its own would bend the directions towards the quiet ones.
        variance, centre = torch.var_mean(self.sample(), dim=0, correction=0)
        variance = variance[self.skipped :]
        self.centre.copy_(centre)
        self.scale.copy_(torch.where(variance.any(), variance.sum().sqrt(), 1))

    def layer_features(self, latents: Tensor) -> Tensor:
        """The per-layer concept features h, ``(images, concepts, styles)``."""
        standard = ((latents - self.centre) / self.scale).to(self.projection.dtype)
        standard[:, : self.skipped] = 0
        return torch.einsum("iln,kln->ikl", standard, self.projection) + self.projection_bias

    def forward(self, latents: Tensor) -> Tensor:
        """The concept logits z, ``(images, concepts)``."""
        return (self.layer_features(latents) * self.aggregation).sum(2) + self.bias

    def classify(self, concepts: Tensor) -> Tensor:
        """Class logits from concept probabilities, ``(images, concepts)``."""
        return self.classifier(2 * concepts - 1)

    def weights(self) -> Tensor:
        """u * A, ``(concepts, styles, latent_size)``, which does not depend on how the scale is split between them."""
        return self.aggregation[..., None] * self.projection

    @torch.no_grad()
    def directions(self) -> Tensor:
        """Each concept's direction in W+, as long as the training latents' standard deviation along it."""
        return self.scaled_to_spread(self.weights())

    @torch.no_grad()
    def scaled_to_spread(self, directions: Tensor) -> Tensor:
        """Make ``(directions, styles, latent_size)`` one standard deviation long; NaN before any training."""
        unit = nn.functional.normalize(directions.float().flatten(1), dim=1)
        spread = _variance(self.sample().flatten(1) @ unit.T).sqrt()
        return (unit * spread[:, None]).view(directions.shape)

    @torch.no_grad()
    def layer_shares(self) -> Tensor:
        """Each layer's share of a concept, ``(concepts, styles)``: the variance of u * h, scaled to sum to 1."""
        variance = _variance(torch.einsum("iln,kln->ikl", self.sample(), self.weights().float()))
        return variance / variance.sum(1, keepdim=True)

    def sample(self) -> Tensor:
        """The kept latents, with any weight averaging undone."""
        count = int(self.remembered)
        return self.reference[:count].float() / self.filled[:count, None, None]

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        if (count := state_dict.pop(f"{prefix}remembered", None)) is not None:  # earlier checkpoints hold a count
            state_dict[f"{prefix}filled"] = (torch.arange(_REFERENCE_SIZE) < int(count)).float()
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)


def _variance(values: Tensor) -> Tensor:
    """Over the first axis; NaN, and no warning, if it is empty."""
    return (values - values.mean(0)).square().mean(0)
