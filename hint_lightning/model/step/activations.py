"""Turn the outputs of a step's calls into features and averages with one row for each image."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from hint_lightning.data.batches import Batch, join_inputs
from hint_lightning.model.hooks import split_call
from hint_lightning.model.layout.layouts import Layout, mean_over_views, unpadded
from hint_lightning.model.network import Network
from hint_lightning.model.step.recorder import SeenCall
from hint_lightning.model.step.rows import View
from hint_lightning.model.step.windows import Window


@dataclass(frozen=True)
class Wanted:
    """The activations that a method needs. Every layer gets its averages.

    Attributes:
        layouts: The layers.
        mapped: Those whose whole feature maps are needed too.
        views: The calls that a layer stands for, if one pass runs it once for each view.
    """

    layouts: Mapping[str, Layout] = field(default_factory=dict)
    mapped: Sequence[str] = ()
    views: Mapping[str, Sequence[str]] = field(default_factory=dict)

    @property
    def needs_maps(self) -> bool:
        """Whether any whole feature maps are needed."""
        return bool(self.mapped)

    def calls_of(self, layer: str) -> Sequence[str]:
        """The names of the calls that a layer stands for."""
        return self.views.get(layer, [layer])

    def by_path(self) -> dict[str, Layout | None]:
        """What `StepRecorder` is to watch. A module that runs several times may have several layouts."""
        found: dict[str, Layout | None] = {}
        for layer, layout in self.layouts.items():
            path, call = split_call(layer)
            found[path] = None if layer in self.mapped or call is not None else layout
        return found


@dataclass(frozen=True)
class Activations:
    """The wanted layers' outputs in each of a step's calls.

    Attributes:
        calls: The step's.
        wanted: The layers.
        grids: By the name of a layer's call, its ``(rows, neurons, *grid)`` in each of ``calls``.
    """

    calls: Sequence[SeenCall]
    wanted: Wanted
    grids: Mapping[str, list[Tensor]]

    @classmethod
    def read(cls, calls: Sequence[SeenCall], wanted: Wanted) -> "Activations | None":
        """Take them from the record; None if it lacks any."""
        grids: dict[str, list[Tensor]] = {}
        for layer, layout in wanted.layouts.items():
            for name in wanted.calls_of(layer):
                found = [_grid(call, name, layout, is_mapped=layer in wanted.mapped) for call in calls]
                grids[name] = [grid for grid in found if grid is not None]
                if len(grids[name]) < len(calls):
                    return None
        return cls(calls, wanted, grids)

    @classmethod
    def replayed(cls, calls: Sequence[SeenCall], wanted: Wanted, network: Network) -> "Activations | None":
        """Make the calls again, as for other weights; None for lists of images."""
        layouts = {name: layout for layer, layout in wanted.layouts.items() for name in wanted.calls_of(layer)}
        grids: dict[str, list[Tensor]] = {name: [] for name in layouts}
        with network.observing():
            for call in calls:
                if not isinstance(call.images, Tensor):
                    return None
                for name, grid in network.features(join_inputs(call.images, call.extras), layouts).items():
                    grids[name].append(grid)
        return cls(calls, wanted, grids)

    def in_views(self, part: Batch, views: Sequence[View]) -> Batch:
        """Give a part the first view's features, and the averages over all views."""
        features = {}
        averages = {}
        for layer in self.wanted.layouts:
            found = [self._take(name, view) for view in views for name in self.wanted.calls_of(layer)]
            averages[layer] = mean_over_views(found)
            if layer in self.wanted.mapped:
                features[layer] = found[0]
        return replace(part, features=features, averages=averages)

    def in_windows(self, image: Batch, windows: Sequence[Window]) -> Batch:
        """Give a part of one image the features of its windows, piled up along the first axis of positions."""
        piles = {
            layer: torch.cat([self.grids[self.wanted.calls_of(layer)[0]][one.call][one.row] for one in windows], dim=1)
            for layer in self.wanted.layouts
        }
        return replace(
            image,
            features={layer: piles[layer][None] for layer in self.wanted.mapped},
            averages={layer: mean_over_views([pile[None]]) for layer, pile in piles.items()},
        )

    def _take(self, name: str, view: View) -> Tensor:
        padding = self.calls[view.calls[0]].padding
        return unpadded(view.take(self.grids[name]), padding[view.rows[0]] if padding else ())


def _grid(call: SeenCall, name: str, layout: Layout, *, is_mapped: bool) -> Tensor | None:
    path, index = split_call(name)
    outputs = call.outputs.get(path, [])
    if len(outputs) <= (index or 0) or (index is None and len(outputs) > 1):
        return None
    output = outputs[index or 0]
    if layout.fits(output.shape, len(call.images)):
        return layout.to_grid(output, call.shape)
    is_average = output.ndim == 2 and len(output) == len(call.images)
    return output[:, :, None, None] if is_average and not is_mapped else None
