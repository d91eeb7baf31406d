"""Move a part of a class's images into other images, take it out of its own, and see what the model says."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np
from torch import Tensor

from hint_lightning.core.devices import from_host
from hint_lightning.data.colours import resize
from hint_lightning.data.selection import Indices
from hint_lightning.shortcuts.editing import cover, grow, paste
from hint_lightning.shortcuts.matching import Mark
from hint_lightning.shortcuts.pool import KeptImages

Cause = Literal["patch", "background"]


@dataclass(frozen=True)
class Trial:
    """A suspected part of one class's images, and the images to try it on.

    The *donors* give the part, and the *hosts* receive it. Each method makes its first ``count`` pictures, on the
    device. The donors take turns.

    Attributes:
        kept: The images.
        label: The class.
        donors: Its rows that have the part.
        hosts: Rows of other classes, which the model does not take for this one.
        before: The class that it sees in each of them.
    """

    cause: ClassVar[Cause]
    kept: KeptImages
    label: int
    donors: Indices
    hosts: Indices
    before: Indices

    def masks(self, count: int) -> Tensor:
        """Where the part is in the donors, as ``(count, H, W)``."""
        raise NotImplementedError

    def pasted(self, count: int) -> Tensor:
        """The hosts, with the donors' part."""
        raise NotImplementedError

    def controls(self, count: int) -> Tensor:
        """The hosts, without their own pixels in that place: what such an edit does by itself."""
        raise NotImplementedError

    def removed(self, count: int) -> Tensor:
        """The donors, without the part."""
        raise NotImplementedError


@dataclass(frozen=True)
class PatchTrial(Trial):
    """The part is a recurring mark or, failing that, the square that each donor relies on most.

    Attributes:
        outlines: ``(donors, h, w)`` boolean, on the CPU.
        mark: The mark, if there is one.
        share: How many of the class's images have it.
        is_object: Whether the part makes up most of the annotated objects, as a road sign or a printed digit would.
    """

    cause = "patch"
    outlines: Tensor
    mark: Mark | None = None
    share: float = 0.0
    is_object: bool = False

    def masks(self, count: int) -> Tensor:
        turns = np.arange(count) % len(self.donors)
        outlines = from_host(self.outlines.numpy()[turns], self.kept.pictures.device)
        return full_size(outlines, self.kept.pictures.shape[2:])

    def pasted(self, count: int) -> Tensor:
        hosts, _ = self.kept.take(np.resize(self.hosts, count))
        donors, _ = self.kept.take(np.resize(self.donors, count))
        return paste(hosts, donors, self.masks(count))

    def controls(self, count: int) -> Tensor:
        hosts, _ = self.kept.take(self.hosts[:count])
        return cover(hosts, with_margin(self.masks(count), self.mark))

    def removed(self, count: int) -> Tensor:
        donors, _ = self.kept.take(self.donors[:count])
        return cover(donors, with_margin(self.masks(count), self.mark))


@dataclass(frozen=True)
class BackgroundTrial(Trial):
    """The part is all that lies outside the object's box or mask."""

    cause = "background"

    def masks(self, count: int) -> Tensor:
        _, objects = self.kept.take(np.resize(self.donors, count))
        return ~objects

    def pasted(self, count: int) -> Tensor:
        return self._moved(np.resize(self.donors, count), self.hosts[:count])

    def controls(self, count: int) -> Tensor:
        return self._moved(np.roll(self.hosts, 1)[:count], self.hosts[:count])

    def removed(self, count: int) -> Tensor:
        return self._moved(np.resize(self.hosts, count), self.donors[:count])

    def _moved(self, sources: Indices, targets: Indices) -> Tensor:
        """The targets' objects on the sources' backgrounds."""
        return on_backgrounds(*self.kept.take(targets), *self.kept.take(sources))


def on_backgrounds(pictures: Tensor, objects: Tensor, sources: Tensor, their_objects: Tensor) -> Tensor:
    """Put the pictures' objects on the sources, whose own objects are covered first."""
    return paste(cover(sources, grow(their_objects)), pictures, objects)


def with_margin(masks: Tensor, mark: Mark | None) -> Tensor:
    """Widen masks for covering. A mark's outline is exact; a square may hold only a part of what it points at."""
    if mark is not None:
        return grow(masks, 1)
    return grow(masks, max(1, min(masks.shape[1:]) // 12))


def full_size(masks: Tensor, size: tuple[int, ...]) -> Tensor:
    """Scale ``(images, h, w)`` boolean masks up."""
    return resize(masks[:, None], size)[:, 0] > 0.3


def has_background(area: np.ndarray) -> np.ndarray:
    """Say, from the share of each image that lies outside its object, whether it has enough of both."""
    return (area >= 0.1) & (area <= 0.99)
