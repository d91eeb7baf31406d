"""Where a layer's cells lie on the input. Every map, mask, crop and box is drawn through this.

The cells of each axis lie evenly between two places. That covers offsets, crops, padding, mirrors and transposes.
"""

import math
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hint_lightning.core.devices import from_host
from hint_lightning.data.colours import resize, stretch
from hint_lightning.model.layout.axes import Size

_REACH = 0.65  # cells by which a map goes on beyond its grid, so that an offset leaves no empty strip
_NEARLY_WHOLE = 0.75  # cells


@dataclass(frozen=True)
class Span:
    """One axis of a grid, as it lies along one axis of the input.

    Attributes:
        axis: Which of the grid's axes it is.
        cells: How many it has.
        start: Where the first cell begins, as a share of the input's side. It is negative in padding.
        stop: Where the last one ends. It is below ``start`` behind a mirror.
    """

    axis: int
    cells: int
    start: float = 0.0
    stop: float = 1.0

    @property
    def step(self) -> float:
        """The width of a cell."""
        return abs(self.stop - self.start) / self.cells

    @property
    def is_whole(self) -> bool:
        """Whether it covers the input's side, apart from an offset of less than a cell."""
        low, high = sorted([self.start, self.stop])
        return max(abs(low), abs(high - 1)) <= max(_NEARLY_WHOLE * self.step, 0.02)

    def without_offset(self) -> "Span":
        """Cover exactly the input's side, if it nearly does."""
        if not self.is_whole:
            return self
        is_mirrored = self.stop < self.start
        return replace(self, start=float(is_mirrored), stop=float(not is_mirrored))

    def place(self, along: Any) -> Any:
        """Turn shares of the grid's side into shares of the input's."""
        return self.start + along * (self.stop - self.start)


@dataclass(frozen=True)
class Geometry:
    """How a grid lies on the input. The default was never measured, and lies evenly along the input's last axes.

    Attributes:
        size: That of the input on which it was measured.
        spans: One for each of the input's axes of positions; None where no axis of the grid runs along it.
    """

    size: Size = ()
    spans: tuple[Span | None, ...] = ()

    @property
    def is_whole(self) -> bool:
        """Whether nothing is cropped or padded. It then holds for inputs of other sizes too."""
        return all(span.is_whole for span in self.spans if span is not None)

    @property
    def is_even(self) -> bool:
        """Whether stretching a map over the input puts it in the right place."""
        axes = [span.axis for span in self.spans if span is not None]
        is_exact = all((span.start, span.stop) == (0, 1) for span in self.spans if span is not None)
        return is_exact and axes == sorted(axes) and None not in self.spans[len(self.spans) - len(axes) :]

    def at(self, size: Size) -> "Geometry":
        """Carry a whole geometry over to an input of another size. Its offsets keep their length in pixels."""
        if not self.size or size == self.size:
            return self
        spans = []
        for span, before, after in zip(self.spans, self.size, size, strict=True):
            if span is not None:
                start, stop = (round(end) + (end - round(end)) * before / after for end in (span.start, span.stop))
                span = Span(span.axis, max(1, round(span.cells * after / before)), start, stop)
            spans.append(span)
        return Geometry(size, tuple(spans))

    def without_offsets(self) -> "Geometry":
        """Keep crops, padding, mirrors and transposes, which unlike the offsets do not move as a network learns."""
        return replace(self, spans=tuple(span and span.without_offset() for span in self.spans))

    def spans_of(self, grid: Size, axes: int) -> tuple[Span | None, ...]:
        """Give ``spans`` for a grid on an input of so many axes, even if they were never measured."""
        if self.spans:
            return self.spans
        own = [Span(axis, cells) for axis, cells in enumerate(grid)][-axes:]
        return (*[None] * (axes - len(own)), *own)

    def draw(self, maps: Tensor, size: Size, outside: float = 0.0) -> Tensor:
        """Lay ``(maps, *grid)`` over the input, as ``(maps, *size)`` in float32.

        Args:
            maps: On the layer's grid, or on a coarser copy of it.
            size: The input's, or that of a smaller copy.
            outside: The value where no cell looks.
        """
        if self.is_even:
            return stretch(maps, size)
        used = [span.axis + 1 for span in self.spans if span is not None]
        unused = [axis for axis in range(1, maps.ndim) if axis not in used]  # these have one cell
        shape = [1 if span is None else maps.shape[span.axis + 1] for span in self.spans]
        drawn = maps.float().permute(0, *unused, *used).reshape(len(maps), *shape)
        is_seen = np.ones(size, dtype=bool)
        for axis, (span, side) in enumerate(zip(self.spans, size, strict=True)):
            if span is None:
                continue
            along = ((np.arange(side) + 0.5) / side - span.start) / (span.stop - span.start)
            drawn = _interpolated(drawn, axis + 1, along)
            is_near = np.abs(along - 0.5) <= 0.5 + _REACH / span.cells
            is_seen &= is_near.reshape(-1, *[1] * (len(size) - axis - 1))
        return drawn.expand(len(maps), *size).masked_fill(from_host(~is_seen, maps.device), outside)

    def upright(self, maps: Tensor, side: int, outside: float = 0.0) -> Tensor:
        """`draw` a picture's ``(..., h, w)`` maps on an even grid that is just fine enough, up to ``side`` cells."""
        if self.is_even:
            return maps
        spans = self.spans_of(maps.shape[-2:], 2)
        cells = [1 if span is None else min(side, round(2 / span.step)) for span in spans]
        return self.draw(maps.flatten(0, -3), tuple(cells), outside).unflatten(0, maps.shape[:-2])

    def on_grid(self, planes: Tensor, grid: Size) -> Tensor:
        """Average pictures' ``(images, H, W)`` planes over each cell, as ``(images, *grid)``. It undoes `draw`."""
        if self.is_even:
            return resize(planes[:, None], grid)[:, 0]
        spans = self.spans_of(grid, 2)
        values = resize(planes[:, None], tuple(1 if span is None else math.ceil(1 / span.step) for span in spans))[:, 0]
        for axis, span in enumerate(spans, 1):
            if span is not None:
                cells = grid[span.axis]
                values = _interpolated(values, axis, span.place((np.arange(cells) + 0.5) / cells))
        order = sorted(range(len(spans)), key=lambda axis: getattr(spans[axis], "axis", -1))
        return values.permute(0, *(axis + 1 for axis in order)).reshape(len(planes), *grid)

    def centres(self, positions: Tensor, grid: Size) -> tuple[Tensor, Tensor]:
        """Find cells of a picture's flattened grid in the picture, as shares of its height and of its width."""
        cells = (positions // grid[1], positions % grid[1])
        places = []
        for span in self.spans_of(grid, 2):
            if span is None:
                places.append(torch.full_like(positions, 0.5, dtype=torch.float32))
            else:
                places.append(span.place((cells[span.axis] + 0.5) / grid[span.axis]))
        return places[0], places[1]

    def cell_side(self, grid: Size) -> float:
        """The longest side of a picture's cell, as a share of the picture's."""
        spans = [span for span in self.spans_of(grid, 2) if span is not None]
        return max((abs(span.stop - span.start) / grid[span.axis] for span in spans), default=1.0)

    def to_json(self) -> dict[str, Any]:
        """Take it apart for storing."""
        return asdict(self)

    @classmethod
    def from_json(cls, stored: dict[str, Any] | None) -> "Geometry":
        """Undo `to_json`. A file without a geometry gives the default."""
        if stored is None:
            return cls()
        return cls(tuple(stored["size"]), tuple(span and Span(**span) for span in stored["spans"]))


def _interpolated(values: Tensor, axis: int, along: np.ndarray) -> Tensor:
    """Read an axis at shares of its length, between the middles of its cells."""
    last = values.shape[axis] - 1
    places = (along * (last + 1) - 0.5).clip(0, last)
    before = values.index_select(axis, from_host(np.floor(places).astype(np.int64), values.device))
    after = values.index_select(axis, from_host(np.ceil(places).astype(np.int64), values.device))
    weights = from_host((places % 1).astype(np.float32), values.device)
    return before.lerp(after, weights.view(-1, *[1] * (values.ndim - 1 - axis)))
