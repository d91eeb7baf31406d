"""Give the language model the images as they were before the user normalised them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hint_lightning.core.devices import from_host
from hint_lightning.core.errors import ConfigurationError
from hint_lightning.data.colours import channel_range
from hint_lightning.data.feed import wrapped_datasets
from hint_lightning.model.layout.axes import as_pictures, is_picture

MeanAndStd = Sequence[Sequence[float] | float]

_SLACK = 0.25  # resizing after normalising overshoots black and white a little
_USUAL = (
    ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),  # ImageNet's
    ((0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)),  # CLIP's
    ((0.5,), (0.5,)),
    ((0.0,), (1 / 255,)),
)
_FEWEST_LEVELS = 32  # a few values can be whole bytes by chance
_UNKNOWN = (
    "Cannot tell how the images were normalised: they are not in [0, 1], and their data set shows no Normalize that "
    "fits. The language model must see their true colours, so pass normalisation=(mean, std)."
)
_NOT_YET = (
    "The images lie in [0, 1], as if nothing had normalised them yet, so undoing normalisation= would wash them out. "
    "If the model normalises its own input, pass normalisation=(0, 1). If they are normalised, and just that bright, "
    "put the Normalize into the data set's transform."
)


@dataclass(frozen=True)
class Normalisation:
    """The mean and standard deviation, for all channels or for each, of ``(pixels in [0, 1] - mean) / std``."""

    mean: tuple[float, ...]
    std: tuple[float, ...]

    @classmethod
    def given(cls, value: Any) -> "Normalisation":
        """Check the ``normalisation`` option."""
        try:
            mean, std = (np.asarray(part, dtype=float).ravel() for part in value)
        except (TypeError, ValueError):
            mean = std = np.zeros(0)
        has_right_lengths = len(mean) in (1, 3) and len(std) in (1, 3)
        if not (has_right_lengths and np.isfinite([*mean, *std]).all() and (std > 0).all()):
            raise ConfigurationError(
                "normalisation must be (mean, std), as in torchvision's Normalize: each one number or three, and std "
                f"above 0; got {value!r:.120}."
            )
        return cls(tuple(mean.tolist()), tuple(std.tolist()))

    @classmethod
    def find(cls, pictures: Tensor, loader: Any, given: "Normalisation | None") -> "Normalisation":
        """Take the user's word, or else the data set's own ``Normalize``, or else one that gives whole bytes."""
        low, high = channel_range(pictures).cpu().double().numpy()
        if given is not None and not given._covers(low, high):
            raise ConfigurationError(
                f"normalisation={(given.mean, given.std)} does not fit the images: undoing it should give values from "
                f"0 to 1, and these run from {low.min():.3g} to {high.max():.3g} before it is undone."
            )
        declared = [found for found in _declared(loader) if found._covers(low, high)]
        if given is not None:
            looks_plain = low.min() >= 0 and high.max() <= 1 and any(given.mean)
            if looks_plain and not declared and not given._gives_bytes(pictures, _FEWEST_LEVELS):
                raise ConfigurationError(_NOT_YET)
            return given
        if declared:
            return declared[0]
        none_at_all = cls(mean=(0.0,), std=(1.0,))
        if none_at_all._covers(low, high):
            return none_at_all
        for mean, std in _USUAL:
            usual = cls(mean, std)
            if usual._covers(low, high) and usual._gives_bytes(pictures, _FEWEST_LEVELS):
                return usual
        spread = np.maximum(high - low, 1e-6)
        stretch = cls(tuple(-low / spread), tuple(1 / spread))
        if stretch._gives_bytes(pictures, 129):  # so many have neighbours: each channel runs from black to white
            return stretch
        raise ConfigurationError(_UNKNOWN)

    def _gives_bytes(self, pictures: Tensor, levels: int) -> bool:
        """Whether undoing it gives whole bytes, as an image file holds, of so many levels in each channel."""
        std = _in_bytes(self.std, pictures.device)
        mean = _in_bytes(self.mean, pictures.device)
        values = torch.addcmul(mean, pictures.float(), std).nan_to_num(0)
        if (values - values.round()).abs().max() > 0.02:
            return False
        return all(len(channel.round().unique()) >= levels for channel in values.unbind(1))

    def undo(self, pictures: Tensor) -> Tensor:
        """Turn `three_channels` of normalised images back into bytes."""
        std = _in_bytes(self.std, pictures.device)
        mean = _in_bytes(self.mean, pictures.device)
        return torch.addcmul(mean, pictures.float(), std).nan_to_num_(0).clamp_(0, 255).round_().byte()

    def fits(self, pictures: Tensor) -> bool:
        """Whether undoing it gives values from about 0 to about 1."""
        return self._covers(*channel_range(pictures).cpu().double().numpy())

    def _covers(self, low: np.ndarray, high: np.ndarray) -> bool:
        """`fits`, for each channel's lowest and highest value."""
        darkest = low * self.std + self.mean
        brightest = high * self.std + self.mean
        return bool((darkest >= -_SLACK).all() and (brightest <= 1 + _SLACK).all())


def _in_bytes(values: tuple[float, ...], device: torch.device) -> Tensor:
    """Put a value for each channel on the scale of 0 to 255, as ``(channels, 1, 1)``."""
    return from_host(np.array(values, np.float32) * 255, device)[:, None, None]


def three_channels(images: Tensor, axes: str) -> Tensor:
    """A model's input as ``(images, 3, H, W)``, or an error if it is no grey or colour picture."""
    pictures = as_pictures(images, axes)
    if pictures.ndim == 3:
        pictures = pictures[:, None]
    if not is_picture(axes) or pictures.ndim != 4 or pictures.shape[1] not in (1, 3):
        raise ConfigurationError(
            f"Names and phrases need grey or colour pictures, and the model's input has shape {tuple(images.shape)}."
        )
    return pictures.expand(-1, 3, -1, -1)


def _declared(loader: Any) -> Iterator[Normalisation]:
    """Find steps with a mean and a std, as torchvision's, timm's and Albumentations' have, in the data's transforms."""
    steps = [getattr(dataset, key, None) for dataset in wrapped_datasets(loader) for key in ("transform", "transforms")]
    for step in steps:  # the list grows as it is walked
        steps += _inner_steps(step)
        try:
            yield Normalisation.given((step.mean, step.std))  # type: ignore[union-attr]
        except (AttributeError, ConfigurationError):
            continue


def _inner_steps(step: Any) -> list[Any]:
    """The steps of a list or of a composed transform; none for a single step."""
    if hasattr(step, "transforms"):
        inner = step.transforms
        return list(inner) if isinstance(inner, list | tuple | torch.nn.Sequential) else []
    return list(step) if isinstance(step, list | torch.nn.Sequential) else []
