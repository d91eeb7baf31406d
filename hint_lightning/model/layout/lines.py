"""Fit straight lines through the places at which an output's cells look, and say how well they fit."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hint_lightning.model.layout.responses import Response

_EVERYWHERE = 0.3  # the blur of a cell that looks at all of the input alike
_SHARP = 0.08  # the blur up to which a line is as long as it should be, as a share of its length
_LARGEST_BLUR = 0.27  # at which cells still look at distinct places
_MOST_MISPLACED = 0.1  # of the cells
_ROUGHLY_IN_LINE = 0.7  # a correlation
_VIEW = 4  # how far to each side a cell can see, in blurs
_MANY_CELLS = 24
_MANY_VOICES = 6  # from which a cell's own blur can be told


@dataclass(frozen=True)
class Line:
    """Where the cells of one axis of a grid look, along one axis of the input. Lengths are shares of the input's side.

    Attributes:
        axis: The grid's.
        cells: How many it has.
        middle: Where the middle of the grid looks.
        extent: The slope, times ``cells``. It is negative behind a mirror, and too small where cells are blurred.
        error: The standard error of ``middle``.
        blur: The standard deviation of where one cell looks.
        correlation: Of the cells' indices with their places.
        misplaced: The share of the cells that clearly look elsewhere.
        reach: The distance from the line within which all but `_MOST_MISPLACED` of the cells look.
    """

    axis: int
    cells: int
    middle: float
    extent: float
    error: float
    blur: float
    correlation: float
    misplaced: float
    reach: float

    def is_sharp(self, most_blur: float = _SHARP) -> bool:
        """Say whether cells look at less than their own width, or at less than this share of the grid's."""
        return self.correlation > 0.8 and self.blur <= abs(self.extent) * max(most_blur, 0.6 / self.cells)


class Lines:
    """The lines of one `Response`, fitted when they are first asked for.

    Attributes:
        earlier: The outputs before it whose grids may have led to its own.
    """

    def __init__(self, response: Response, earlier: Sequence["Lines"] = ()) -> None:
        self.response = response
        self.earlier = earlier
        strength = np.nan_to_num(response.strength, posinf=0)
        answering = strength[strength > 1e-3 * strength.mean()]
        self._weights = np.minimum(strength / np.median(answering), 1) if len(answering) else 0 * strength
        self._long_axes = [axis for axis, cells in enumerate(response.grid) if cells > 1]

    @cached_property
    def along(self) -> list[Line | None]:
        """A line for each of the input's axes, or None where no axis of the grid runs along it; none if it is mute."""
        inputs = range(len(self.response.places))
        if self._weights.sum() < 2 or not 0 < len(self._long_axes) <= len(inputs):
            return []
        fits = {(own, axis): self._correlation(own, axis) for own in inputs for axis in self._long_axes}
        orders = itertools.permutations(inputs, len(self._long_axes))
        best = max(orders, key=lambda order: sum(abs(fits[pair]) for pair in zip(order, self._long_axes, strict=True)))
        pairs = zip(best, self._long_axes, strict=True)
        lines = {own: self._line(own, axis, abs(fits[own, axis])) for own, axis in pairs}
        return [lines.get(own) for own in inputs]

    @cached_property
    def is_out_of_order(self) -> bool:
        """Whether the cells look at distinct places, and no line puts them there."""
        return self._has_strays and not self._strays_within_its_view()

    @property
    def is_clear(self) -> bool:
        """Whether the cells follow the lines by more than chance."""
        chance = 3 / math.sqrt(max(1, self._weights.sum() - 1))  # three standard deviations, in a shuffled grid
        least = max(0.4, min(chance, 0.98))
        return bool(self._lines) and not self.is_out_of_order and all(one.correlation > least for one in self._lines)

    @property
    def follows_input(self) -> bool:
        """Whether most cells answer, and run along the input. A few may line up by chance, and so may neurons."""
        if not self._lines or (self._weights > 0.01).mean() <= 0.5 or self.is_out_of_order:
            return False
        return all(
            line.correlation > _ROUGHLY_IN_LINE and abs(line.extent) > min(0.5, 4 * line.blur) for line in self._lines
        )

    @property
    def is_astray(self) -> bool:
        """Whether enough cells answer for any order to show, and none does."""
        return self._weights.sum() >= _MANY_CELLS and not self.is_clear

    @property
    def reach(self) -> float:
        """The largest `Line.reach`."""
        return max(line.reach for line in self._lines)

    def is_sharp(self, most_blur: float = _SHARP) -> bool:
        """Say whether the lines can be taken as they are; see `Line.is_sharp`."""
        return bool(self._lines) and not self._has_strays and all(one.is_sharp(most_blur) for one in self._lines)

    @property
    def _lines(self) -> list[Line]:
        return [line for line in self.along if line is not None]

    @property
    def _has_strays(self) -> bool:
        return any(line.misplaced > _MOST_MISPLACED and line.blur < _LARGEST_BLUR for line in self._lines)

    def _strays_within_its_view(self) -> bool:
        """A cell sees as widely as those that feed it, and training may make it answer to one side of that alone."""
        if any(line.correlation <= _ROUGHLY_IN_LINE for line in self._lines):
            return False
        if not self.earlier or any(one.is_out_of_order for one in self.earlier):
            return False
        blurs = [line.blur for one in [*self.earlier, self] for line in one._lines if line.blur < _LARGEST_BLUR]
        return all(line.reach <= _VIEW * max(blurs) for line in self._lines)

    def _indices(self, axis: int) -> np.ndarray:
        """Each cell's middle along an axis of the grid, from -0.5 to 0.5."""
        response = self.response
        own = (response.cells[axis] + 0.5) / response.grid[axis] - 0.5
        return np.broadcast_to(own.reshape(-1, *[1] * (len(response.grid) - 1 - axis)), self._weights.shape)

    def _correlation(self, own: int, axis: int) -> float:
        pair = [self._indices(axis).ravel(), self.response.places[own].ravel()]
        moments = np.cov(pair, aweights=self._weights.ravel(), ddof=0)
        return float(moments[0, 1] / math.sqrt(moments[0, 0] * moments[1, 1] + 1e-24))

    def _line(self, own: int, axis: int, correlation: float) -> Line:
        """Start from a line that a few stray cells cannot move, and refine it on the cells that lie near it."""
        cells = self.response.grid[axis]
        indices = self._indices(axis)
        places = self.response.places[own]
        blur, own_blurs = self._blurs(own)
        allowed = np.maximum(2.5 * own_blurs, max(0.75 / cells, 0.025))
        middle, extent = _median_line(indices, places, self._weights, axis)
        fitted = middle + extent * indices
        border = fitted.clip(0, 1)
        is_near = np.abs(places - border) <= allowed + np.abs(fitted - border)  # padding may show a mirror image
        misplaced = float(np.average(~is_near, weights=self._weights))
        reach = float(np.quantile(np.abs(places - border)[self._weights > 0.1], 1 - _MOST_MISPLACED))
        # The border cuts off a part of what the outer cells would see, so they seem to lie further in.
        margin = min(2 * blur, 0.2 * abs(extent))
        is_inner = (np.abs(fitted - 0.5) <= 0.5 - margin) & (np.abs(extent * indices) <= abs(extent) / 2 - margin)
        weights = self._weights * is_near * (fitted == border)
        if len(np.unique(indices[weights * is_inner > 0])) >= 3:
            weights = weights * is_inner
        if len(np.unique(indices[weights > 0])) < 2:
            return Line(axis, cells, middle, extent, math.inf, blur, correlation, misplaced, reach)
        extent, middle = np.polyfit(indices.ravel(), places.ravel(), 1, w=np.sqrt(weights.ravel()))
        scatter = np.average((places - middle - extent * indices) ** 2, weights=weights)
        if blur == _EVERYWHERE and correlation > 0.95:  # one neuron has no spread, but its cells scatter as widely
            blur = math.sqrt(scatter)
        error = math.sqrt(scatter / max(1, weights.sum() - 2))
        return Line(axis, cells, float(middle), float(extent), error, blur, correlation, misplaced, reach)

    def _blurs(self, own: int) -> tuple[float, np.ndarray]:
        """The usual blur, and each cell's. Few neurons show only a part of it, as a small sample does of a variance."""
        voices = self.response.voices
        spread = self.response.spread[own]
        shown = 1 - 1 / voices.clip(1)
        blur = _EVERYWHERE
        if np.average(shown, weights=self._weights) > 0.1:
            blur = math.sqrt((self._weights * spread).sum() / (self._weights * shown).sum())
        return blur, np.where(voices >= _MANY_VOICES, np.sqrt(spread / shown.clip(0.1)), blur)


def _median_line(indices: np.ndarray, places: np.ndarray, weights: np.ndarray, axis: int) -> tuple[float, float]:
    """The median of the slopes between rows of cells, and the median of the middles that follow."""
    others = tuple(other for other in range(weights.ndim) if other != axis)
    totals = weights.sum(others)
    is_heard = totals > 0.1 * totals.max()
    x, y = ((values * weights).sum(others)[is_heard] / totals[is_heard] for values in (indices, places))
    if len(x) < 2:
        return float(y[0]), 0.0
    lag = max(1, len(x) // 4)
    extent = float(np.median((y[lag:] - y[:-lag]) / (x[lag:] - x[:-lag])))
    return float(np.median(y - extent * x)), extent
