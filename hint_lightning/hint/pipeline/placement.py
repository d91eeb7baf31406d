"""Keep track of where a pass's layers lie on its images. Training moves that a little, so each pass measures anew."""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from hint_lightning.core.errors import NotMeasuredError
from hint_lightning.core.ranks import Ranks
from hint_lightning.data.batches import Inputs, split_inputs
from hint_lightning.hint.pipeline.plan import Plan
from hint_lightning.model.layout.axes import Size, input_size
from hint_lightning.model.layout.layouts import Layout
from hint_lightning.model.network import Network


class Layouts(NamedTuple):
    """Those of the placed layers, with their geometry, and `Plan.last_stage` likewise."""

    layers: dict[str, Layout]
    last_stage: tuple[str, Layout] | None

    def carried_to(self, size: Size) -> "Layouts | None":
        """Give those for another size of image, unless the model crops or pads."""
        every = [*self.layers.values(), *([] if self.last_stage is None else [self.last_stage[1]])]
        if not all(layout.geometry.is_whole for layout in every):
            return None

        def carried(layout: Layout) -> Layout:
            return replace(layout, geometry=layout.geometry.at(size))

        layers = {layer: carried(layout) for layer, layout in self.layers.items()}
        return Layouts(layers, self.last_stage and (self.last_stage[0], carried(self.last_stage[1])))


class Placement:
    """Gives a plan's `Layouts` for each size of image.

    Args:
        network: With the pass's weights.
        plan: The pass's.
        stated: The layers whose layout the user gave.
        is_needed: Whether positions get their labels through it, as with segments.
    """

    def __init__(self, network: Network, plan: Plan, stated: Collection[str] | None, *, is_needed: bool) -> None:
        self._network = network
        self._plan = plan
        self._stated = stated
        self._is_needed = is_needed
        self._by_size: dict[Size, Layouts] = {}
        self._notes: list[str] = []

    def on(self, inputs: Inputs) -> Layouts:
        """Give the layouts for a batch."""
        size = input_size(split_inputs(inputs)[0].shape, self._plan.input_axes)
        if size not in self._by_size:
            first = next(iter(self._by_size.values()), None)
            self._by_size[size] = (first and first.carried_to(size)) or self._measured(inputs)
        return self._by_size[size]

    def merged(self, plan: Plan, ranks: Ranks) -> tuple[Plan, list[str]]:
        """Give the plan the layouts on the first batch, and give the warnings. This is a collective call."""
        for layouts, notes in ranks.gather((next(iter(self._by_size.values()), None), self._notes)):
            if layouts is not None:
                layers = {name: replace(own, layout=layouts.layers[name]) for name, own in plan.layers.items()}
                return replace(plan, layers=layers, last_stage=layouts.last_stage), notes
        return plan, []

    def _measured(self, inputs: Inputs) -> Layouts:
        plan = self._plan
        calls = {layer: plan.views.get(layer, [layer])[0] for layer in plan.placed}  # maps are of the first view
        layouts = {call: plan.stages[layer] for layer, call in calls.items()}
        last = dict([plan.last_stage] if plan.last_stage else [])
        placed, reasons = self._network.placed(inputs, last | layouts, self._stated)
        notes = [note for call, note in reasons.items() if call in layouts]
        if notes and self._is_needed:
            raise NotMeasuredError(f"segments need positions that lie on the input. {notes[0]}")
        if self._is_needed:  # a cell must keep its label through training, and its answer is then about that place
            placed = {call: replace(own, geometry=own.geometry.without_offsets()) for call, own in placed.items()}
        self._notes += [note for note in notes if note not in self._notes]
        last_stage = next(((name, placed[name]) for name in last if placed[name].is_drawn), None)
        return Layouts({layer: placed[call] for layer, call in calls.items()}, last_stage)
