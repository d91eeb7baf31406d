"""Move a part of a class's images into other images, take it out of its own, and see what the model says."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np
import torch
from torch import Tensor

from hint_lightning.core.devices import from_host
from hint_lightning.data.colours import resize
from hint_lightning.data.editing import cover, grow, paste
from hint_lightning.data.selection import Indices
from hint_lightning.shortcuts.colours import Cast
from hint_lightning.shortcuts.matching import Mark
from hint_lightning.shortcuts.pool import KeptImages

Cause = Literal["patch", "background", "colour"]


@dataclass(frozen=True)
class Trial:
    """A suspected part of one class's images, and the images to try it on.

    The *donors* give the part, and the *hosts* receive it. Each method makes a picture on the device for each of
    the ``turns``, which count from 0. Once all donors have had a turn, the first has another.

    Attributes:
        kept: The images.
        label: The class.
        donors: Its rows that have the part.
        hosts: Rows of other classes, which the model does not take for this one.
        before: The class that it sees in each of them.
        is_told_apart: Whether it has learned the class: it finds most of its images, and is mostly right to.
    """

    cause: ClassVar[Cause]
    kept: KeptImages
    label: int
    donors: Indices
    hosts: Indices
    before: Indices
    is_told_apart: bool

    def untouched(self, turns: Indices) -> Tensor:
        """The donors as they are."""
        return self.kept.take(self.donors[turns])[0]

    def masks(self, turns: Indices) -> Tensor:
        """Where the part is in the donors, as ``(turns, H, W)``."""
        raise NotImplementedError

    def pasted(self, turns: Indices) -> Tensor:
        """The hosts, with the donors' part."""
        raise NotImplementedError

    def controls(self, turns: Indices) -> Tensor:
        """The hosts, without their own pixels in that place: what such an edit does by itself."""
        raise NotImplementedError

    def removed(self, turns: Indices) -> Tensor:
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

    def masks(self, turns: Indices) -> Tensor:
        outlines = from_host(self.outlines.numpy()[turns % len(self.donors)], self.kept.pictures.device)
        return full_size(outlines, self.kept.pictures.shape[2:])

    def pasted(self, turns: Indices) -> Tensor:
        hosts, _ = self.kept.take(self.hosts.take(turns, mode="wrap"))
        donors, _ = self.kept.take(self.donors.take(turns, mode="wrap"))
        return paste(hosts, donors, self.masks(turns))

    def controls(self, turns: Indices) -> Tensor:
        hosts, _ = self.kept.take(self.hosts[turns])
        return cover(hosts, with_margin(self.masks(turns), self.mark))

    def removed(self, turns: Indices) -> Tensor:
        return cover(self.untouched(turns), with_margin(self.masks(turns), self.mark))


@dataclass(frozen=True)
class BackgroundTrial(Trial):
    """The part is all that lies outside the object's box or mask."""

    cause = "background"

    def masks(self, turns: Indices) -> Tensor:
        _, objects = self.kept.take(self.donors.take(turns, mode="wrap"))
        return ~objects

    def pasted(self, turns: Indices) -> Tensor:
        return self._moved(self.donors.take(turns, mode="wrap"), self.hosts[turns])

    def controls(self, turns: Indices) -> Tensor:
        return self._moved(np.roll(self.hosts, 1)[turns], self.hosts[turns])

    def removed(self, turns: Indices) -> Tensor:
        return self._moved(self.hosts.take(turns, mode="wrap"), self.donors[turns])

    def _moved(self, sources: Indices, targets: Indices) -> Tensor:
        """The targets' objects on the sources' backgrounds."""
        return on_backgrounds(*self.kept.take(targets), *self.kept.take(sources))


@dataclass(frozen=True)
class ColourTrial(Trial):
    """The part is the colouring of the whole image.

    Attributes:
        cast: Gives other classes' images this class's colours.
        is_cast: Whether those come from a cast. If not, they may be the object's own.
    """

    cause = "colour"
    cast: Cast
    is_cast: bool

    def masks(self, turns: Indices) -> Tensor:
        return torch.ones_like(self.kept.take(self.donors.take(turns, mode="wrap"))[1])

    def pasted(self, turns: Indices) -> Tensor:
        return self.cast.put_on(self.kept.take(self.hosts[turns])[0])

    def controls(self, turns: Indices) -> Tensor:
        return self.cast.taken_from(self.kept.take(self.hosts[turns])[0])

    def removed(self, turns: Indices) -> Tensor:
        return self.cast.taken_from(self.untouched(turns))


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
