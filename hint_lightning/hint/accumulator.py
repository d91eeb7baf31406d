"""From a loader's batches to evidence: choose images, run the model on them, and add up what its layers hold."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hint_lightning.core.batches import Batch, check_label_range
from hint_lightning.core.devices import full_precision, is_out_of_memory, statistics_device
from hint_lightning.core.errors import ConfigurationError
from hint_lightning.core.feed import Feed, class_names
from hint_lightning.core.input_axes import as_pictures, input_size, is_picture
from hint_lightning.core.labels import rival_label_notes, unlabelled_notes
from hint_lightning.core.logits import each_input, inputs_to_model, to_model
from hint_lightning.core.observer import Observer
from hint_lightning.core.ranks import Ranks
from hint_lightning.core.scope import copy_weights, observing
from hint_lightning.core.selection import Indices, Selection
from hint_lightning.hint.ablation import AblationTally
from hint_lightning.hint.analysis import analyse
from hint_lightning.hint.evidence import Chosen, LayerTally, RunEvidence
from hint_lightning.hint.image_choice import ImageChoice
from hint_lightning.hint.localization import Annotation
from hint_lightning.hint.options import Options
from hint_lightning.hint.plan import Plan, make_plan
from hint_lightning.hint.pooled import image_marks
from hint_lightning.hint.regions import Regions
from hint_lightning.hint.reliance import ClassGroups
from hint_lightning.hint.result import LayerResult
from hint_lightning.hint.saliency import Probe
from hint_lightning.hint.targets import Placed
from hint_lightning.hint.thumbnails import Thumbnails

ABLATED_IMAGES = 256
_CPU_PIXELS, _GPU_PIXELS = 16 * 224**2, 2**23  # per micro-batch; a CPU is fastest with activations near its cache


class Accumulator(Observer):
    """Gathers the evidence of one pass over a loader, for the callback and `explain` alike.

    Args:
        model: The user's model.
        options: The user's options.
        feed: Follows the pass.
        plan: An earlier pass's plan. Without one, or if the classes have changed since, the first batch settles it.
        on_plan: Is given the plan once it is settled.
        precision: Gives the context that the model's forward pass needs.
        weights: To use in place of the model's own.
    """

    def __init__(
        self,
        model: nn.Module,
        options: Options,
        feed: Feed,
        *,
        plan: Plan | None = None,
        on_plan: Callable[[Plan], object] = lambda plan: None,
        precision: Callable[[], AbstractContextManager[Any]] = nullcontext,
        weights: dict[str, Tensor] | None = None,
    ) -> None:
        self._model, self._options, self._feed, self._precision = model, options, feed, precision
        self._plan, self._on_plan, self._targets = plan, on_plan, options.chosen_targets
        self._other_weights = weights
        self._selection = Selection(feed.total, options.max_images, options.seed)
        self._device = statistics_device(next(model.parameters(), torch.empty(0)).device)
        self._tallies: dict[str, LayerTally] = {}
        self._thumbnails = Thumbnails()
        self._waiting: list[tuple[Indices, Batch]] = []
        self._largest_batch, self._fits_in_memory = 1, 2**62
        self._for_ablation: list[Batch] = []
        self._batch_notes: list[str] = []

    def settle(self, batch: Batch) -> Plan:
        """Make the plan unless there is one that still holds, and refuse labels that do not fit it."""
        names = class_names(self._feed.loader)
        with self._precision():
            inputs = each_input(batch.inputs, lambda tensor: to_model(tensor[:2], self._model))
            if self._plan is None or not self._plan.still_holds(self._model, inputs, self._options, names):
                self._plan = make_plan(self._model, inputs, self._options, names)
                self._on_plan(self._plan)
        self._targets.check(batch.labels, len(self._plan.hierarchy.classes))
        return self._plan

    def add(self, batch: Any) -> None:
        """Queue a batch's chosen images, and probe as many full micro-batches as there are."""
        raw, batch = batch, self._targets.read(batch, self._options.batch_fn)
        if not len(batch):
            return
        if not self._tallies:
            self._begin(self.settle(batch))
            if self._options.batch_fn is None and self._options.targets is None:
                self._batch_notes = rival_label_notes(raw, self._classes)
        if self._waiting and _shapes(self._waiting[0][1]) != _shapes(batch):
            self.flush()
        ordinals = self._choice.ordinals(self._feed.advance(len(batch)), batch.labels)
        positions = math.prod(input_size(batch.images.shape, self._axes))
        self._largest_batch = max(self._largest_batch, len(batch))
        pixels = _CPU_PIXELS if self._device.type == "cpu" else _GPU_PIXELS
        rows = np.flatnonzero(ordinals >= 0)
        while len(rows):
            full = min(self._largest_batch, pixels // positions, self._fits_in_memory)
            room = max(1, full - sum(len(numbers) for numbers, _ in self._waiting))
            taken, rows = rows[:room], rows[room:]
            self._waiting.append((ordinals[taken], batch.take(taken)))
            if len(taken) == room:
                self.flush()

    def flush(self) -> None:
        """Probe the images that are waiting. If the model's pass runs out of memory, go on with half as many."""
        waiting, self._waiting = self._waiting, []
        if not waiting:
            return
        ordinals, parts = np.concatenate([numbers for numbers, _ in waiting]), [part for _, part in waiting]
        images, labels, *extras = map(torch.cat, zip(*((p.images, p.labels, *p.extras) for p in parts), strict=True))
        joined = Batch(images, labels, extras=tuple(extras))
        annotations = [Annotation.of(part, row, self._axes) for part in parts for row in range(len(part))]
        order = self._selection.held_out(ordinals).argsort(kind="stable")  # the fit images first
        while len(order):
            rows = order[: self._fits_in_memory]
            try:
                batch = joined.take(rows)
                placed = self._place(batch, ordinals[rows])
            except Exception as error:  # nothing has been added up yet, so no image can count twice
                if len(rows) == 1 or not is_out_of_memory(error):
                    raise
                self._fits_in_memory = (len(rows) + 1) // 2
                continue
            chosen = Chosen(ordinals[rows], self._selection, image_marks(batch.images).to(self._device))
            self._add_up(batch, placed, chosen, [annotations[r] for r in rows])
            order = order[len(rows) :]

    def evidence(self, ranks: Ranks) -> RunEvidence:
        """End the pass, and merge what the ranks have gathered. This is a collective call."""
        plan = next(filter(None, ranks.gather(self._plan)), None)  # a rank may have had no batch
        if plan is None:
            raise ConfigurationError("The loader gave no images.")
        if not self._tallies:
            self._begin(plan)
        self.flush()
        check_label_range(int(self._largest_label), self._classes)
        with full_precision(self._device):
            layers = {layer: self._tallies.pop(layer).evidence(ranks) for layer in plan.layers}
        notes = [*plan.notes, *sorted(self._probe.notes), *self._notes(layers[next(iter(layers))].counts)]
        return RunEvidence(plan, layers, self._thumbnails.settled(ranks), notes, self._feed.is_partial)

    def finish(self, ranks: Ranks) -> tuple[dict[str, LayerResult], list[str]]:
        """Analyse the evidence. Only an ablation needs the model again."""
        results, notes = analyse(self.evidence(ranks), self._options, ranks)
        for layer, result in results.items() if self._options.ablation else ():
            tally = AblationTally(result, result.concepts, top=self._options.ablation or 0, seed=self._options.seed)
            with observing(self._model, weights=self._weights), self._precision():
                for kept in self._for_ablation:
                    inputs = inputs_to_model(kept.inputs, self._model)
                    tally.update(self._model, inputs, kept.labels, self._probe.logits_fn)
            results[layer] = replace(result, ablations=tally.ablations(ranks))
        return results, notes

    def _begin(self, plan: Plan) -> None:
        options, layouts = self._options, {name: layer.layout for name, layer in plan.layers.items()}
        self._classes, self._channels_last = len(plan.hierarchy.classes), plan.channels_last
        self._axes = plan.input_axes
        self._probe = Probe(self._model, layouts, options.saliency, plan.logits_fn(options), options.seed)
        self._weights = self._other_weights or (copy_weights(self._model) if options.ablation else None)
        self._choice = ImageChoice(
            self._selection, plan.hierarchy if self._targets.uses_head else None, self._feed.ranks
        )
        self._largest_label = torch.zeros((), dtype=torch.long, device=self._device)
        groups = ClassGroups.of(plan.hierarchy, self._device)
        for name, layer in plan.layers.items():
            self._tallies[name] = LayerTally(layer, groups, self._selection, options, self._device)

    def _place(self, batch: Batch, ordinals: Indices) -> dict[str, Placed]:
        images = to_model(batch.images, self._model)
        images = images.contiguous(memory_format=torch.channels_last) if self._channels_last else images
        extras = tuple(to_model(extra, self._model) for extra in batch.extras)
        moved = Batch(images, batch.labels.to(images.device), extras=extras)
        with observing(self._model, weights=self._other_weights), self._precision():
            placed = self._targets.place(replace(self._probe, extras=extras), moved, ordinals, self._classes)
        return {layer: Placed(*parts) for layer, parts in placed.items()}

    def _add_up(self, batch: Batch, placed: dict[str, Placed], chosen: Chosen, truths: list[Annotation | None]) -> None:
        with full_precision(self._device):
            for name, tally in self._tallies.items():
                features, regions, effects = placed.pop(name)
                regions = Regions(*(part.to(self._device) for part in vars(regions).values()))
                self._largest_label = self._largest_label.maximum(regions.labels.max())  # read at the end: no wait
                regions = replace(regions, labels=regions.labels.clamp_max(self._classes - 1))
                tally.update(features.to(self._device), regions, chosen, truths)
                if effects is not None:
                    tally.add_effects(effects, regions.labels)
            if is_picture(self._axes):
                wanted = np.flatnonzero(chosen.pictured | chosen.for_gallery)
                self._thumbnails.update(as_pictures(batch.images, self._axes), chosen.ordinals, wanted)
        if self._options.ablation and len(rows := np.flatnonzero(chosen.held_out & chosen.among(ABLATED_IMAGES))):
            self._for_ablation.append(replace(batch, labels=regions.labels).take(rows))

    def _notes(self, counts: dict[str, int]) -> Iterator[str]:
        yield from self._batch_notes
        if self._targets.uses_head:
            yield from unlabelled_notes(counts["unlabelled"], counts["probed"])
        if self._selection.total is None and counts["probed"] == self._options.max_images:
            yield (
                f"The loader's length is unknown, so its first {self._options.max_images} images were probed. "
                f"Later runs in a Trainer spread them over the whole stream."
            )


def _shapes(batch: Batch) -> list[torch.Size]:
    return [part.shape[1:] for part in (batch.images, *batch.extras)]
