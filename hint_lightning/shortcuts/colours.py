"""Exchange colours between classes, and tell a cast from an object's own colour.

Some photographs of oranges are orange all over, but many have neutral shadows and highlights. A scanner or a filter
tints the darkest or the brightest values of every image alike, all over it.
"""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.stats import mannwhitneyu
from torch import Tensor
from torch.nn import functional

from hint_lightning.core.devices import from_host

_TILES = 4  # along each side
_PASSED_OVER = 4  # the tiles with the most extreme values, since a mark may lie in them
_LEAST_SEPARATION = 0.93  # of its levels from the others', as an area under the ROC curve; lemons reach 0.9
_LEAST_EVENNESS = 0.5  # the tint of the class's least tinted images, as a share of its usual one
_LARGEST_P = 1e-4
_LARGEST_P_OF_ZONES = 0.01  # these also show the objects' colours, so they vary more
_LEAST_ALL_OVER = 0.2  # the tint of the rim, and that of the middle, as a share of the levels'


@dataclass(frozen=True)
class Cast:
    """A gain and an offset for each channel, as ``(2, channels, 1, 1)``."""

    values: np.ndarray

    def put_on(self, pictures: Tensor) -> Tensor:
        """Give pictures the class's colours."""
        gain, offset = from_host(self.values, pictures.device)
        return pictures * gain + offset

    def taken_from(self, pictures: Tensor) -> Tensor:
        """Undo `put_on`."""
        gain, offset = from_host(self.values, pictures.device)
        return (pictures - offset) / gain


@dataclass(frozen=True)
class Colours:
    """Figures for each image and channel.

    Attributes:
        means: Of its pixels.
        spreads: Their standard deviation.
        levels: ``(images, 2, channels)``: the tint of its darkest and of its brightest values.
        zones: The same shape: the tint of the median on its rim, and on its object or else in its middle.
    """

    means: np.ndarray
    spreads: np.ndarray
    levels: np.ndarray
    zones: np.ndarray

    @classmethod
    def of(cls, pictures: Tensor, objects: Tensor | None = None) -> "Colours":
        """Measure ``(images, channels, h, w)`` pictures on the CPU. ``objects`` are their masks, which may be empty."""
        height, width = pictures.shape[2:]
        middles = torch.zeros_like(pictures[:, 0], dtype=torch.bool)
        middles[:, height // 4 : -height // 4, width // 4 : -width // 4] = True
        if objects is not None:
            middles = torch.where(objects.any(2, keepdim=True).any(1, keepdim=True), objects, middles)
        parts = map(_figures, pictures.split(32), middles.split(32))
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def cast(self, own: np.ndarray) -> Cast:
        """What gives the other images the usual means and spreads of those that ``own`` marks."""
        others = ~own
        gain = np.clip((self.spreads[own].mean(0) + 1e-6) / (self.spreads[others].mean(0) + 1e-6), 0.25, 4)
        offset = self.means[own].mean(0) - gain * self.means[others].mean(0)
        return Cast(np.stack([gain, offset])[..., None, None])

    def is_cast(self, own: np.ndarray) -> bool:
        """Whether the levels alone tell the images that ``own`` marks from the rest, and both zones are so tinted."""
        others = ~own
        levels = self.levels - np.median(self.levels[others], axis=0)
        halves = levels[own][::2], levels[own][1::2]
        scores = [np.einsum("ijk,jk->i", levels, _unit(np.median(half, axis=0))) for half in halves]
        of_own = np.concatenate([scores[1][own][::2], scores[0][own][1::2]])  # each along the other half's direction
        of_others = np.where(np.arange(len(levels)) % 2, *scores)[others]
        test = mannwhitneyu(of_own, of_others, alternative="greater")
        if test.statistic < _LEAST_SEPARATION * len(of_own) * len(of_others) or test.pvalue > _LARGEST_P:
            return False
        if np.quantile(of_own, 0.15) < _LEAST_EVENNESS * np.median(of_own):
            return False
        shift = np.median(levels[own], axis=0).mean(0)
        zones = self.zones @ shift
        lead = np.median(zones[own], axis=0) - np.median(zones[others], axis=0)
        test = mannwhitneyu(zones[own].sum(1), zones[others].sum(1), alternative="greater")
        return bool(lead.min() > _LEAST_ALL_OVER * shift @ shift and test.pvalue <= _LARGEST_P_OF_ZONES)


def _figures(pictures: Tensor, middles: Tensor) -> tuple[np.ndarray, ...]:
    tiles = [functional.adaptive_max_pool2d(sign * pictures, _TILES).flatten(2) for sign in (-1, 1)]
    darkest, brightest = (own.topk(_PASSED_OVER + 1).values[..., -1] for own in tiles)
    rim = torch.cat([pictures[:, :, [0, -1]].flatten(2), pictures[..., [0, -1]].flatten(2)], dim=2)
    middle = pictures.where(middles[:, None], torch.nan).flatten(2)
    zones = _tints([rim.median(2).values, middle.nanmedian(2).values])
    return pictures.mean((2, 3)).numpy(), pictures.std((2, 3)).numpy(), _tints([-darkest, brightest]), zones


def _tints(colours: list[Tensor]) -> np.ndarray:
    values = torch.stack(colours, dim=1)
    return (values - values.mean(-1, keepdim=True)).numpy()


def _unit(direction: np.ndarray) -> np.ndarray:
    return direction / (np.linalg.norm(direction) + 1e-12)
