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
from hint_lightning.core.feed import Feed
from hint_lightning.core.input_axes import as_pictures, input_size, is_picture
from hint_lightning.core.labels import rival_label_notes, unlabelled_notes
from hint_lightning.core.logits import each_input, inputs_to_model, to_model
from hint_lightning.core.observer import Observer
from hint_lightning.core.ranks import Ranks
from hint_lightning.core.scope import copy_weights, observing
from hint_lightning.core.selection import Indices, Selection
from hint_lightning.hint.ablation import AblationTally
from hint_lightning.hint.analysis import analyse
from hint_lightning.hint.evidence import Chosen, LayerEvidence, LayerTally, RunEvidence
from hint_lightning.hint.image_choice import ImageChoice
from hint_lightning.hint.kinds import Data
from hint_lightning.hint.language_tally import LanguageTally
from hint_lightning.hint.localization import Annotation
from hint_lightning.hint.options import Options
from hint_lightning.hint.plan import Plan, make_plan
from hint_lightning.hint.pooled import image_marks
from hint_lightning.hint.readability import FEWEST_IMAGES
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
        is_apart: See `Data`.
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
        is_apart: bool = False,
    ) -> None:
        self._model, self._options, self._feed, self._precision = model, options, feed, precision
        self._plan, self._on_plan, self._other_weights, self._is_apart = plan, on_plan, weights, is_apart
        self._selection = Selection(feed.total, options.max_images, options.seed)
        self._device = statistics_device(next(model.parameters(), torch.empty(0)).device)
        self._tallies: dict[str, LayerTally] = {}
        self._thumbnails = Thumbnails()
        self._waiting: list[tuple[Indices, Indices | None, Batch]] = []
        self._largest_batch, self._fits_in_memory = 1, 2**62
        self._for_ablation: list[Batch] = []
        self._batch_notes: list[str] = []

    def settle(self, batch: Batch) -> Plan:
        """Make the plan unless there is one that still holds, and refuse labels that do not fit it."""
        data = Data.of(self._feed.loader, self._options, batch.labels, is_apart=self._is_apart)
        with self._precision():
            inputs = each_input(batch.inputs, lambda tensor: to_model(tensor[:2], self._model))
            if self._plan is None or not self._plan.still_holds(self._model, inputs, self._options, data.names):
                self._plan = make_plan(self._model, inputs, self._options, data)
                self._on_plan(self._plan)
        self._plan.chosen_targets(self._options).check(batch.labels, len(self._plan.hierarchy.classes))
        if self._options.describer is not None:
            self._options.describer.settle(batch.images, self._plan.input_axes, self._feed.loader)
        return self._plan

    def add(self, batch: Any) -> None:
        """Queue a batch's chosen images, and probe as many full micro-batches as there are."""
        parts, groups = self._options.read(batch)
        if not (count := sum(map(len, parts))):
            return
        if not self._tallies:
            self._begin(self.settle(parts[0]))
            if self._options.batch_fn is None and self._targets.has_class_labels:
                self._batch_notes = rival_label_notes(batch, self._classes)
        self._largest_batch = max(self._largest_batch, count)
        for part, end in zip(parts, np.cumsum([len(part) for part in parts]), strict=True):
            self._queue(part, None if groups is None else groups[end - len(part) : end])

    def flush(self) -> None:
        """Probe the images that are waiting. If the model's pass runs out of memory, go on with half as many."""
        waiting, self._waiting = self._waiting, []
        if not waiting:
            return
        numbers, groups, parts = zip(*waiting, strict=True)
        images, labels, *extras = map(torch.cat, zip(*((p.images, p.labels, *p.extras) for p in parts), strict=True))
        joined = Batch(images, labels, extras=tuple(extras))
        marks, named = image_marks(images).to(self._device), None if groups[0] is None else np.concatenate(groups)
        chosen = Chosen(np.concatenate(numbers), self._selection, marks, named)
        joined = self._language.look(joined, chosen)
        annotations = [Annotation.of(part, row, self._axes) for part in parts for row in range(len(part))]
        order = chosen.held_out.argsort(kind="stable")  # the fit images first
        while len(order):
            rows = order[: self._fits_in_memory]
            try:
                batch = joined.take(rows)
                placed = self._place(batch, chosen.ordinals[rows])
            except Exception as error:  # nothing has been added up yet, so no image can count twice
                if len(rows) == 1 or not is_out_of_memory(error):
                    raise
                self._fits_in_memory = (len(rows) + 1) // 2
                continue
            self._add_up(batch, placed, chosen.take(rows), [annotations[r] for r in rows])
            order = order[len(rows) :]

    def evidence(self, ranks: Ranks) -> RunEvidence:
        """End the pass, and merge what the ranks have gathered. This is a collective call."""
        plans = [plan for plan in ranks.gather(self._plan) if plan]  # a rank may have had no batch
        if not plans:
            raise ConfigurationError("The loader gave no images.")
        plan = plans[0]
        if any(other.hierarchy != plan.hierarchy for other in plans):
            raise ConfigurationError("The ranks' data sets differ in their classes. Name them all in hierarchy=.")
        if not self._tallies:
            self._begin(plan)
        self.flush()
        largest, worst = self._worst_labels.tolist()
        check_label_range(int(largest), self._classes)
        self._targets.refuse(worst, self._classes)
        with full_precision(self._device):
            layers = {layer: self._tallies.pop(layer).evidence(ranks) for layer in plan.layers}
            names = self._language.evidence(ranks)
        notes = [
            *plan.notes,
            *self._language.notes(names, ranks),
            *sorted(self._probe.notes),
            *self._notes(next(iter(layers.values()))),
        ]
        return RunEvidence(plan, layers, self._thumbnails.settled(ranks), notes, self._feed.is_partial, names)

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
        self._axes, self._targets = plan.input_axes, plan.chosen_targets(options)
        self._probe = Probe(self._model, layouts, options.saliency, plan.logits_fn(options), options.seed)
        self._weights = self._other_weights or (copy_weights(self._model) if options.ablation else None)
        self._choice = ImageChoice(
            self._selection, plan.hierarchy if self._targets.has_class_labels else None, self._feed.ranks
        )
        self._worst_labels = torch.zeros(2, dtype=torch.float64, device=self._device)  # read at the end: no wait
        self._language = LanguageTally(plan, options, self._selection, self._feed.ranks, self._device)
        groups = ClassGroups.of(plan.hierarchy, self._device)
        for name, layer in plan.layers.items():
            self._tallies[name] = LayerTally(layer, self._targets, groups, self._selection, options)

    def _queue(self, batch: Batch, groups: Indices | None) -> None:
        if self._waiting and _shapes(self._waiting[0][2]) != _shapes(batch):
            self.flush()
        ordinals = self._choice.ordinals(self._feed.advance(len(batch)), batch.labels)
        positions = math.prod(input_size(batch.images.shape, self._axes))
        pixels = _CPU_PIXELS if self._device.type == "cpu" else _GPU_PIXELS
        rows = np.flatnonzero(ordinals >= 0)
        while len(rows):
            full = min(self._largest_batch, pixels // positions, self._fits_in_memory)
            room = max(1, full - sum(len(numbers) for numbers, _, _ in self._waiting))
            taken, rows = rows[:room], rows[room:]
            self._waiting.append((ordinals[taken], None if groups is None else groups[taken], batch.take(taken)))
            if len(taken) == room:
                self.flush()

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
            if (worst := self._targets.worst(batch.labels, self._classes)) is not None:
                self._worst_labels[1:].clamp_(min=worst.to(self._worst_labels))
            for name, tally in self._tallies.items():
                features, regions, effects = placed.pop(name)
                regions = regions.to(self._device)
                self._worst_labels[:1].clamp_(min=regions.labels.max())
                regions = replace(regions, labels=regions.labels.clamp_max(self._classes - 1))
                tally.update(features.to(self._device), regions, chosen, truths)
                self._language.add_features(name, features, chosen)
                if effects is not None:
                    tally.add_effects(effects, regions.labels)
            if is_picture(self._axes):
                wanted = np.flatnonzero(chosen.pictured | chosen.for_gallery)
                self._thumbnails.update(as_pictures(batch.images, self._axes), chosen.ordinals, wanted)
        if self._options.ablation and len(rows := np.flatnonzero(chosen.held_out & chosen.among(ABLATED_IMAGES))):
            self._for_ablation.append(replace(batch, labels=regions.labels).take(rows))

    def _notes(self, layer: LayerEvidence) -> Iterator[str]:
        counts, groups = layer.counts, layer.pooled.groups
        yield from self._batch_notes
        if self._options.phrases is None:  # the language model's doubts have a warning of their own
            yield from unlabelled_notes(counts["unlabelled"], counts["probed"])
        if groups is not None and (count := len(groups.unique())) < FEWEST_IMAGES:
            yield (
                f'The batches name {count} values of "group". A group is held out whole and counts as one image, '
                f"so that is too few to judge a change. If it is not a patient or a video, pass "
                f'batch_fn=lambda batch: batch | {{"group": None}}.'
            )
        if self._selection.total is None and counts["probed"] == self._options.max_images:
            yield (
                f"The loader's length is unknown, so its first {self._options.max_images} images were probed. "
                f"Later runs in a Trainer spread them over the whole stream."
            )


def _shapes(batch: Batch) -> list[torch.Size]:
    return [part.shape[1:] for part in (batch.images, batch.labels, *batch.extras)]
