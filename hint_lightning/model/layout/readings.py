"""Choose each layer's layout, from its positions' answers, its module's type and its shape, in that order of trust."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from torch import nn

from hint_lightning.model.layout.axes import Size, input_size
from hint_lightning.model.layout.layouts import Layout, every_layout, likely_layouts
from hint_lightning.model.layout.responses import Verdict

_GRID_MAKERS = (nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.MaxPool1d, nn.AvgPool1d, nn.AdaptiveAvgPool1d)
_CHANNELS_FIRST = {
    getattr(nn, f"{name}{dimensions}d")
    for name in ("Conv", "ConvTranspose", "BatchNorm", "MaxPool", "AvgPool", "AdaptiveAvgPool", "AdaptiveMaxPool")
    for dimensions in (1, 2, 3)
} | {nn.GroupNorm}


@dataclass(frozen=True)
class Reading:
    """One way to read an output: its layout, the ``(neurons, *grid)`` that gives, and what the evidence says of it."""

    layout: Layout
    maps: Size
    verdict: Verdict


class LayoutChooser:
    """Goes through a model's outputs for two images, in forward order.

    Args:
        outputs: Each call's module and the shape that it returned.
        input_shape: The shape of the two images.
        axes: Their axes; see `input_axes`.
    """

    def __init__(self, outputs: Sequence[tuple[nn.Module, Size]], input_shape: Size, axes: str) -> None:
        self._axes = axes
        self._size = input_size(input_shape, axes)
        self._grids = {shape[2:] for module, shape in outputs if isinstance(module, _GRID_MAKERS)}
        self._neuron_axes: dict[Size, set[int]] = {}
        for module, shape in outputs:
            self._neuron_axes.setdefault(shape, set()).update(self._axes_by_type(module, shape))
        self._latest: dict[Size, Layout] = {}  # by shape, the last layout on the main path that had evidence
        self._confirmed: set[Size] = set()

    def candidates(self, module: nn.Module, shape: Size) -> list[Layout]:
        """The layouts worth testing."""
        layouts = [replace(one, inputs=self._axes) for one in every_layout(shape, 2, self._size, grids=self._grids)]
        if len(shape) == 3 and type(module) is nn.Linear:
            return layouts
        own = self._axes_by_type(module, shape)
        return [layout for layout in layouts if layout.neuron_axis in own] or layouts

    def choose(self, shape: Size, readings: Mapping[Layout, Reading], *, is_main: bool) -> list[Layout]:
        """Choose among the tested `candidates`. Several are left where nothing tells them apart.

        An output that ``is_main``, on the model's main path, also speaks for later ones of its shape.
        """
        likely = likely_layouts(list(readings), shape, self._size)
        likely = [one for one in likely if one.neuron_axis in self._neuron_axes[shape]] or likely
        placed = [one for one, reading in readings.items() if reading.verdict is Verdict.IN_PLACE]
        telling = [one for one in placed if readings[one].maps[0] > 1 and math.prod(readings[one].maps[1:]) >= 4]
        chosen = [one for one in likely if one in placed] or telling
        if not chosen and (latest := self._latest.get(shape)) and replace(latest, is_unordered=False) in readings:
            chosen = [replace(latest, is_unordered=False)]
        chosen = chosen or likely
        if len(chosen) != 1:
            return chosen
        layout = chosen[0]
        reading = readings[layout]
        if reading.verdict >= Verdict.LEANING:
            self._confirmed.add(reading.maps[1:])
        if reading.verdict in (Verdict.MISPLACED, Verdict.IN_PLACE):
            layout = replace(layout, is_unordered=reading.verdict is Verdict.MISPLACED)
            if is_main:
                self._latest[shape] = layout
        elif shape in self._latest:  # a block that blurs the evidence keeps the order that it was given
            layout = replace(layout, is_unordered=self._latest[shape].is_unordered)
        return [layout]

    def is_confirmed(self, grid: Size) -> bool:
        """Say whether any output so far has shown that a grid of this size lies on the input."""
        return grid in self._confirmed or math.prod(grid) == 1

    def _axes_by_type(self, module: nn.Module, shape: Size) -> list[int]:
        if len(shape) < 3 or (len(shape) == 3 and len(self._size) > 1):  # on patches, these modules mix either axis
            return []
        if type(module) in _CHANNELS_FIRST:
            return [1]
        return [-1] if type(module) is nn.Linear else []
