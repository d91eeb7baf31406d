"""Check a concept's mask against the pixels: does covering them do to the network what zeroing the concept does?

A mask can lie on something that the network ignores, so a mask alone shows no reliance.
"""

import math
from dataclasses import dataclass

import torch
from scipy.stats import binom
from torch import Tensor

from hint_lightning.causal.network import SplicedNetwork
from hint_lightning.causal.sites import Site
from hint_lightning.data.editing import cover, grow
from hint_lightning.model.layout.axes import as_inputs, with_channels_first

_MOST_IMAGES = 32  # for each concept and class
_FEWEST_IMAGES = 5  # fewer could never reach the p-value
_LEAST_LOSS = 0.1  # of a class's images; a concept that takes fewer is no cause of it
_LEAST_SHARE = 0.5  # of the loss that zeroing causes
_LARGEST_P = 0.05
_IN_MASK = 0.5
_MARGIN = 1 / 32  # of the image's side
COUNTS = 5  # images; those lost by zeroing, by covering the mask, by covering elsewhere, and by the mask alone


@dataclass(frozen=True)
class Covering:
    """What covering a concept's mask does to the original network's predictions of one class.

    The shares are of held-out images that are predicted as that class. They are NaN if it was not tested.

    Attributes:
        images: How many images were tested.
        zeroed: The share that is lost when the concept is zeroed. That is what the cause predicts.
        covered: The share that is lost when the pixels of its mask are covered.
        elsewhere: The share that is lost when the same shape is covered at another place.
        p_value: Of the difference between the last two, by a one-sided sign test.

    Example:
        >>> Covering(images=20, zeroed=1.0, covered=0.9, elsewhere=0.1, p_value=0.001).verdict
        'passes'
    """

    images: int = 0
    zeroed: float = math.nan
    covered: float = math.nan
    elsewhere: float = math.nan
    p_value: float = math.nan

    @classmethod
    def from_counts(cls, counts: Tensor) -> "Covering":
        """Read one class's row of `count_losses`."""
        images, zeroed, covered, elsewhere, only_covered = counts.tolist()
        if not images:
            return cls()
        only_elsewhere = elsewhere - (covered - only_covered)
        p_value = binom.sf(only_covered - 1, only_covered + only_elsewhere, 0.5)
        return cls(images, zeroed / images, covered / images, elsewhere / images, float(p_value))

    @property
    def verdict(self) -> str:
        """``"passes"`` if the mask holds the pixels that the effect comes from; else ``"fails"`` or ``"untested"``."""
        if not self.images:
            return "untested"
        return "passes" if self.covered >= _LEAST_SHARE * self.zeroed and self.p_value <= _LARGEST_P else "fails"


def count_losses(
    original: SplicedNetwork, site: Site, images: Tensor, maps: Tensor, before: Tensor, flips: Tensor, classes: int
) -> Tensor:
    """Test one concept on each class that zeroing it takes images from, and give ``(classes, COUNTS)``.

    Args:
        original: The network without autoencoders.
        site: The concept's layer.
        images: The model's inputs, on the CPU.
        maps: The concept's on them, ``(images, h, w)`` in [0, 1].
        before: The classes that the network predicts for them.
        flips: Marks those whose prediction changes when the concept is zeroed.
        classes: How many there are.
    """
    counts = torch.zeros(classes, COUNTS, dtype=torch.long, device="cpu")
    if not site.layout.is_drawn or len(site.grid) != 2 or site.grid == (1, 1):
        return counts
    for label in before[flips].unique().tolist():
        rows = (before == label).nonzero()[:_MOST_IMAGES, 0]
        if len(rows) < _FEWEST_IMAGES or flips[rows].float().mean() < _LEAST_LOSS:
            continue
        masked = rows[maps[rows].amax((1, 2)) >= _IN_MASK]
        here, elsewhere = _predict_covered(original, site, images[masked], maps[masked]) != label
        lost = [own.sum() for own in (flips[rows], here, elsewhere, here & ~elsewhere)]
        counts[label, 0] = len(rows)
        counts[label, 1:] = torch.stack(lost)
    return counts


def _predict_covered(original: SplicedNetwork, site: Site, images: Tensor, maps: Tensor) -> Tensor:
    """The ``(2, images)`` predictions with the masks covered, and with the same shapes moved by half the image."""
    if not len(images):
        return torch.zeros(2, 0, device="cpu")
    axes = site.layout.inputs
    pictures = with_channels_first(images, axes).float()
    height, width = pictures.shape[2:]
    masks = site.layout.geometry.draw(maps, (height, width)) >= _IN_MASK
    masks = grow(masks, round(_MARGIN * min(height, width)))
    moved = masks.roll((height // 2, width // 2), (1, 2)) & ~masks
    logits = [original.run(as_inputs(cover(pictures, own), axes, images)).logits for own in (masks, moved)]
    return torch.stack(logits).argmax(2).cpu()
