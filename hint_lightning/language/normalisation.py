"""Give the language model the images as they were before the user normalised them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hint_lightning.core.colours import channel_range
from hint_lightning.core.devices import from_host
from hint_lightning.core.errors import ConfigurationError
from hint_lightning.core.feed import wrapped_datasets
from hint_lightning.core.input_axes import as_pictures, is_picture

MeanAndStd = Sequence[Sequence[float] | float]

_SLACK = 0.25  # resizing after normalising overshoots black and white a little
_GUESSED = (
    "The images are not in [0, 1], and their data set shows no Normalize that fits, so the language model sees them "
    "with each channel stretched over the first batch's range. If you know better, pass normalisation=(mean, std)."
)
_NOT_YET = (
    "The images lie in [0, 1], as if nothing had normalised them yet, but a normalisation is undone for the language "
    "model. If the model normalises its own input, pass normalisation=(0, 1)."
)


@dataclass(frozen=True)
class Normalisation:
    """The mean and standard deviation, for all channels or for each, of ``(pixels in [0, 1] - mean) / std``."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    notes: tuple[str, ...] = ()

    @classmethod
    def given(cls, value: Any) -> "Normalisation":
        """Check the ``normalisation`` option."""
        try:
            mean, std = (np.asarray(part, dtype=float).ravel() for part in value)
        except (TypeError, ValueError):
            mean = std = np.zeros(0)
        if {len(mean), len(std)} - {1, 3} or not (np.isfinite([*mean, *std]).all() and (std > 0).all()):
            raise ConfigurationError(
                "normalisation must be (mean, std), as in torchvision's Normalize: each one number or three, and std "
                f"above 0; got {value!r:.120}."
            )
        return cls(tuple(mean.tolist()), tuple(std.tolist()))

    @classmethod
    def settle(cls, pictures: Tensor, loader: Any, given: "Normalisation | None") -> "Normalisation":
        """Take the user's word, or else the data set's own ``Normalize``, or else the first batch's range."""
        low, high = channel_range(pictures).double().cpu().numpy()
        if given is not None and not given._covers(low, high):
            raise ConfigurationError(
                f"normalisation={(given.mean, given.std)} does not fit the images: undoing it should give values from "
                f"0 to 1, and these run from {low.min():.3g} to {high.max():.3g} before it is undone."
            )
        for found in (given, *_declared(loader), cls((0.0,), (1.0,))):
            if found is not None and found._covers(low, high):
                looks_plain = low.min() >= 0 and high.max() <= 1 and any(found.mean)
                return replace(found, notes=(_NOT_YET,) if looks_plain else ())
        spread = np.maximum(high - low, 1e-6)
        return cls(tuple(-low / spread), tuple(1 / spread), (_GUESSED,))

    def undo(self, pictures: Tensor) -> Tensor:
        """Turn `three_channels` of normalised images back into bytes."""
        std, mean = (
            from_host(np.array(part, np.float32) * 255, pictures.device)[:, None, None]
            for part in (self.std, self.mean)
        )
        return torch.addcmul(mean, pictures.float(), std).nan_to_num_(0).clamp_(0, 255).round_().byte()

    def fits(self, pictures: Tensor) -> bool:
        """Whether undoing it gives values from about 0 to about 1."""
        return self._covers(*channel_range(pictures).double().cpu().numpy())

    def _covers(self, low: np.ndarray, high: np.ndarray) -> bool:
        return bool((low * self.std + self.mean >= -_SLACK).all() and (high * self.std + self.mean <= 1 + _SLACK).all())


def three_channels(images: Tensor, axes: str) -> Tensor:
    """A model's input as ``(images, 3, H, W)``, or an error if it is no grey or colour picture."""
    pictures = as_pictures(images, axes)
    pictures = pictures[:, None] if pictures.ndim == 3 else pictures
    if not is_picture(axes) or pictures.ndim != 4 or pictures.shape[1] not in (1, 3):
        raise ConfigurationError(
            f"Names and phrases need grey or colour pictures, and the model's input has shape {tuple(images.shape)}."
        )
    return pictures.expand(-1, 3, -1, -1)


def _declared(loader: Any) -> Iterator[Normalisation]:
    """Find steps with a mean and a std, as torchvision's, timm's and Albumentations' have, in the data's transforms."""
    steps = [getattr(dataset, key, None) for dataset in wrapped_datasets(loader) for key in ("transform", "transforms")]
    for step in steps:
        inner = getattr(step, "transforms", step if isinstance(step, list | torch.nn.Sequential) else ())
        steps += list(inner) if isinstance(inner, list | tuple | torch.nn.Sequential) else []
        try:
            yield Normalisation.given((step.mean, step.std))  # type: ignore[union-attr]
        except (AttributeError, ConfigurationError):
            continue
