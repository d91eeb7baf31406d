"""Choose each layer's layout, from its positions' answers, its module's type and its shape, in that order of trust."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from torch import nn

from hint_lightning.model.layout.axes import Size, input_size
from hint_lightning.model.layout.layouts import Layout, every_layout, likely_layouts

_GRID_MAKERS = (nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.MaxPool1d, nn.AvgPool1d, nn.AdaptiveAvgPool1d)
_CHANNELS_FIRST = {
    getattr(nn, f"{name}{dimensions}d")
    for name in ("Conv", "ConvTranspose", "BatchNorm", "MaxPool", "AvgPool", "AdaptiveAvgPool", "AdaptiveMaxPool")
    for dimensions in (1, 2, 3)
} | {nn.GroupNorm}


@dataclass(frozen=True)
class Reading:
    """One way to read an output: the ``(neurons, *grid)`` that it gives, and whether its cells lie on the input."""

    maps: Size
    is_placed: bool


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

    def candidates(self, module: nn.Module, shape: Size) -> list[Layout]:
        """The layouts worth testing."""
        layouts = [replace(one, inputs=self._axes) for one in every_layout(shape, 2, self._size, grids=self._grids)]
        if len(shape) == 3 and type(module) is nn.Linear:
            return layouts
        own = self._axes_by_type(module, shape)
        return [layout for layout in layouts if layout.neuron_axis in own] or layouts

    def needs_evidence(self, shape: Size, candidates: list[Layout]) -> bool:
        """Say whether a shape leaves room for doubt. Three axes always do, as their neurons may come first."""
        return len(candidates) > 1 and (len(shape) == 3 or len(self._likely(shape, candidates)) > 1)

    def choose(self, shape: Size, readings: Mapping[Layout, Reading], *, is_main: bool) -> list[Layout]:
        """Choose among the `candidates`. Several are left where nothing tells them apart.

        An output that ``is_main``, on the model's main path, also speaks for later ones of its shape.
        """
        likely = self._likely(shape, list(readings))
        placed = [one for one, reading in readings.items() if reading.is_placed]
        telling = [one for one in placed if readings[one].maps[0] > 1 and math.prod(readings[one].maps[1:]) >= 4]
        chosen = [one for one in likely if one in placed] or telling
        if len(chosen) == 1 and is_main:
            self._latest[shape] = chosen[0]
        if not chosen and self._latest.get(shape) in readings:
            return [self._latest[shape]]
        return chosen or likely

    def _likely(self, shape: Size, candidates: list[Layout]) -> list[Layout]:
        likely = likely_layouts(candidates, shape, self._size)
        return [one for one in likely if one.neuron_axis in self._neuron_axes[shape]] or likely

    def _axes_by_type(self, module: nn.Module, shape: Size) -> list[int]:
        if len(shape) < 3 or (len(shape) == 3 and len(self._size) > 1):  # on patches, these modules mix either axis
            return []
        if type(module) in _CHANNELS_FIRST:
            return [1]
        return [-1] if type(module) is nn.Linear else []
