"""From a loader's batches to evidence: choose images, get their activations, and add up what the layers hold."""

import math
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hint_lightning.core.devices import full_precision, statistics_device
from hint_lightning.core.errors import ConfigurationError
from hint_lightning.core.ranks import Ranks
from hint_lightning.data.batches import Batch, MissingPartError
from hint_lightning.data.feed import Feed
from hint_lightning.data.labels import class_slots, refuse_rival_labels, unlabelled_notes
from hint_lightning.data.run_pass import NoImagesError, Observer
from hint_lightning.data.selection import Indices, Selection
from hint_lightning.data.signatures import SignatureTally
from hint_lightning.data.thumbnails import Thumbnails
from hint_lightning.hint.measures.ablation import AblationTally
from hint_lightning.hint.measures.localization import Annotation
from hint_lightning.hint.measures.pooled import MAX_IMAGES, image_marks
from hint_lightning.hint.measures.reliance import ClassGroups
from hint_lightning.hint.pipeline.analysis import analyse
from hint_lightning.hint.pipeline.evidence import Chosen, LayerEvidence, LayerTally, RunEvidence
from hint_lightning.hint.pipeline.image_choice import ImageChoice
from hint_lightning.hint.pipeline.kinds import code_notes
from hint_lightning.hint.pipeline.language_tally import LanguageTally
from hint_lightning.hint.pipeline.options import ReadBatch
from hint_lightning.hint.pipeline.placement import Placement
from hint_lightning.hint.pipeline.plan import Plan, Planner
from hint_lightning.hint.pipeline.profiling import ProfileTally, make_profile
from hint_lightning.hint.pipeline.repeats import repeat_notes, with_copies_joined
from hint_lightning.hint.pipeline.truths import Truths
from hint_lightning.hint.result.layer_result import LayerResult
from hint_lightning.hint.saliency import LayerReader
from hint_lightning.hint.targets.base import Placed
from hint_lightning.hint.targets.no_labels import NoLabels
from hint_lightning.model.layout.axes import as_pictures, input_size, is_picture, position_axes
from hint_lightning.model.layout.layouts import Layout
from hint_lightning.model.network import Network
from hint_lightning.model.step.follower import Follower
from hint_lightning.model.step.reader import StepReader
from hint_lightning.storage.snapshot import Record, Snapshot

ABLATED_IMAGES = 256
_IMAGES_WITH_POSITIONS = 512  # those whose positions are sampled, for segments
# Per micro-batch. A CPU is fastest with activations near its cache.
_CPU_PIXELS = 16 * 224**2
_GPU_PIXELS = 2**23


@dataclass(frozen=True)
class _Waiting:
    """Chosen images that wait for a micro-batch to fill, with their numbers and any groups."""

    batch: Batch
    ordinals: Indices
    groups: Indices | None


@dataclass(frozen=True)
class _MicroBatch:
    """A few images, and what the targets made of each layer.

    ``averages`` are the means over views of the layers that have several, and ``stage_averages`` every stage's.
    """

    batch: Batch
    chosen: Chosen
    truths: list[Annotation | None]
    layouts: dict[str, Layout]
    placed: dict[str, Placed]
    averages: dict[str, Tensor]
    stage_averages: dict[str, Tensor]


class Accumulator(Observer):
    """Gathers the evidence of one pass over a loader, for the callback and `explain` alike.

    Args:
        network: The user's model, with the weights to analyse.
        planner: Has the user's options, and any plan of an earlier pass.
        feed: Follows the pass.
        step: Reads the Trainer's steps, if there are any.
    """

    def __init__(self, network: Network, planner: Planner, feed: Feed, step: StepReader | None = None) -> None:
        options = planner.options
        self._options = options
        self._planner = planner
        self._feed = feed
        self._follower = Follower(network.with_logits_fn(options.logits_fn), step, options.request)
        self._selection = Selection(feed.total, options.max_images, options.seed)
        self._device = statistics_device(network.device)
        self._plan: Plan | None = None
        self._has_begun = False
        self._tallies: dict[str, LayerTally] = {}
        self._thumbnails = Thumbnails()
        self._waiting: list[_Waiting] = []
        self._largest_batch = 1
        self._for_ablation: list[Batch] = []
        self._signatures = SignatureTally()

    def check(self, batch: Any) -> None:
        read = self._read(batch)
        if len(read):
            self._checked_plan(batch, read)

    def check_training_batch(self, batch: Any) -> None:
        try:
            read = self._options.read(batch)
        except MissingPartError:
            return
        if isinstance(read.targets, NoLabels):  # validation may have some
            return
        labels = read.parts[0].labels
        if read.targets.has_class_labels or self._options.targets is not None:  # they may be mixed up
            self._planner.make_plan(self._begun(batch, read), self._feed.loader, read.targets, None)
            return
        if not read.targets.by_position:
            labels = labels.round() if labels.is_floating_point() else labels
        plan = self._planner.make_plan(self._begun(batch, read), self._feed.loader, read.targets, labels)
        self._check_labels(plan, labels)

    def add(self, batch: Any) -> None:
        """Queue a batch's chosen images, and work off as many full micro-batches as there are."""
        read = self._read(batch)
        if not len(read):
            return
        if not self._has_begun:
            self._begin(self._checked_plan(batch, read))
        self._largest_batch = max(self._largest_batch, len(read))
        start = 0
        for part in self._follower.read(batch, read.parts, needs_places=read.has_masks):
            self._queue(part, None if read.groups is None else read.groups[start : start + len(part)])
            start += len(part)

    def flush(self) -> None:
        """Work off the images that are waiting."""
        waiting = self._waiting
        self._waiting = []
        if not waiting:
            return
        joined = Batch.joined([own.batch for own in waiting])
        groups = [own.groups for own in waiting if own.groups is not None]
        chosen = Chosen(
            ordinals=np.concatenate([own.ordinals for own in waiting]),
            selection=self._selection,
            marks=image_marks(joined.images).to(self._device),
            groups=np.concatenate(groups) if groups else None,
        )
        joined = self._language.look(joined, chosen)
        truths = [truth for own in waiting for truth in self._truths.read(own.batch)]
        order = chosen.held_out.argsort(kind="stable")  # the fit images first

        def place(part: slice) -> _MicroBatch:  # it adds nothing up, so no image counts twice if memory runs out
            rows = order[part]
            return self._place(joined.take(rows), chosen.take(rows), [truths[row] for row in rows])

        for _, found in self._network.in_micro_batches(len(order), len(order), place):
            self._add_up(found)

    def evidence(self, ranks: Ranks) -> RunEvidence:
        """End the pass, and merge what the ranks have gathered. This is a collective call."""
        plan = self._common_plan(ranks)
        if not self._has_begun:  # this rank had no batch
            self._begin(plan)
        self.flush()
        worst_label, replay_error = self._faults.tolist()
        self._targets.refuse(worst_label, self._classes)
        if any(ranks.gather(replay_error > self._follower.tolerance)):
            raise self._follower.distrust()
        with full_precision(self._device):
            self._copies = self._signatures.copies(ranks)
            layers = {layer: self._tallies.pop(layer).evidence(ranks) for layer in plan.layers}
            names = self._language.evidence(self._copies, ranks)
        plan, placement_notes = self._placement.merged(plan, ranks)
        layers, annotation_notes = self._truths.checked(layers, ranks)
        notes = [
            *plan.notes,
            *placement_notes,
            *annotation_notes,
            *self._language.notes(names, ranks),
            *sorted(self._reader.notes),
            *self._follower.closing_notes(),
        ]
        if layers:
            notes += self._notes(next(iter(layers.values())))
        for name, layer in layers.items():
            layers[name] = with_copies_joined(layer, self._copies, self._selection, is_shuffled=self._feed.shuffles)
        return RunEvidence(plan, layers, self._thumbnails.final(ranks), notes, self._feed.is_partial, names)

    def finish(self, ranks: Ranks) -> tuple[Snapshot[LayerResult], list[str]]:
        """Analyse the evidence. Only an ablation needs the model again."""
        evidence = self.evidence(ranks)
        results, notes = analyse(evidence, self._options, ranks)
        for layer, result in results.items():
            results[layer] = replace(result, call=self._network.call)
            if self._ablation_network is not None:
                results[layer] = self._ablated(results[layer], self._ablation_network, ranks)
        notes += self._planner.notes_on_classes(evidence.plan)
        return Snapshot(results, shared=self._profile(evidence.plan, ranks)), notes

    def close(self) -> None:
        if self._options.describer is not None:
            self._options.describer.release()

    def _profile(self, plan: Plan, ranks: Ranks) -> Record | None:
        with full_precision(self._device):
            evidence = self._stages.evidence(ranks, by_position=self._targets.by_position)
            if evidence is None:
                return None
            evidence = evidence.by_content(self._copies, is_shuffled=self._feed.shuffles)
            return make_profile(evidence, plan.class_names, seed=self._options.seed).to_record()

    def _labelled(self, batch: Any) -> Any:
        """Put first the labels that the step uses, unless the options say that others are meant."""
        options = self._options
        is_own_kind = options.attributes is not None or options.targets is not None
        return batch if is_own_kind else self._follower.labelled(batch)

    def _read(self, batch: Any) -> ReadBatch:
        return self._options.read(self._labelled(batch))

    def _checked_plan(self, batch: Any, read: ReadBatch) -> Plan:
        plan = self._planned(batch, read, read.parts[0].labels)
        self._check_labels(plan, read.parts[0].labels)
        if self._options.batch_fn is None and read.targets.has_class_labels:
            refuse_rival_labels(self._labelled(batch), len(plan.hierarchy.classes))
        return plan

    def _begun(self, batch: Any, read: ReadBatch) -> Follower:
        self._follower.begin(batch, read.parts, needs_places=read.has_masks)
        return self._follower

    def _planned(self, batch: Any, read: ReadBatch, labels: Tensor) -> Plan:
        if self._plan is None:
            self._plan = self._planner.plan(self._begun(batch, read), self._feed.loader, read.targets, labels)
            self._follower.watch(self._plan.wanted)
            if self._options.describer is not None:
                images = self._follower.read(batch, read.parts, needs_places=read.has_masks)[0].images
                self._options.describer.learn_normalisation(images, self._plan.input_axes, self._feed.loader)
        return self._plan

    def _check_labels(self, plan: Plan, labels: Tensor) -> None:
        plan.chosen_targets(self._options).check(labels, len(plan.hierarchy.classes))

    def _common_plan(self, ranks: Ranks) -> Plan:
        plans = [plan for plan in ranks.gather(self._plan) if plan is not None]
        if not plans:
            raise NoImagesError
        if any(plan.hierarchy != plans[0].hierarchy for plan in plans):
            raise ConfigurationError("The ranks' data sets differ in their classes. Name them all in hierarchy=.")
        if any((plan.head is None) != (plans[0].head is None) for plan in plans):
            raise self._follower.distrust()
        if any(list(plan.layers) != list(plans[0].layers) for plan in plans):
            raise ConfigurationError("The ranks chose different layers. Name some in layers=.")
        return plans[0]

    def _begin(self, plan: Plan) -> None:
        options = self._options
        self._has_begun = True
        self._classes = len(plan.hierarchy.classes)
        self._axes = plan.input_axes
        self._targets = plan.chosen_targets(options)
        self._network = replace(self._follower.network, head=plan.head, channels_last=plan.channels_last)
        self._placement = Placement(self._network, plan, options.layouts, is_needed=self._targets.by_position)
        self._truths = Truths(self._network, plan)
        self._stage_layouts = plan.stages
        self._stages = ProfileTally(list(plan.stages), self._classes, self._device)
        self._reader = LayerReader(self._network, {}, options.saliency, options.seed, plan.views)
        self._reader.start = plan.start
        self._ablation_network = None
        if options.ablation and plan.head is not None:
            self._ablation_network = replace(self._network.with_present_weights(), channels_last=False)
        hierarchy = plan.hierarchy if self._targets.has_class_labels else None
        self._choice = ImageChoice(self._selection, hierarchy, self._feed.ranks)
        # The targets' worst label, and the replay's largest error. They are read at the end.
        self._faults = torch.zeros(2, dtype=torch.float64, device=self._device)
        self._language = LanguageTally(plan, options, self._selection, self._feed.ranks, self._device)
        groups = ClassGroups.of(plan.hierarchy, self._device)
        for name, layer in plan.layers.items():
            self._tallies[name] = LayerTally(layer, self._targets, groups, self._selection, options)

    def _queue(self, batch: Batch, groups: Indices | None) -> None:
        if self._waiting and self._waiting[0].batch.form != batch.form:
            self.flush()
        ordinals = self._choice.ordinals(batch.without_left_out(self._feed.advance(len(batch))), batch.labels)
        rows = np.flatnonzero(ordinals >= 0)
        while len(rows):
            free = max(1, self._micro_batch_size(batch) - sum(len(own.ordinals) for own in self._waiting))
            taken = rows[:free]
            rows = rows[free:]
            self._waiting.append(
                _Waiting(batch.take(taken), ordinals[taken], None if groups is None else groups[taken])
            )
            if len(taken) == free:
                self.flush()

    def _micro_batch_size(self, batch: Batch) -> int:
        pixels = _CPU_PIXELS if self._device.type == "cpu" else _GPU_PIXELS
        positions = math.prod(input_size(batch.images.shape, self._axes))
        return min(self._largest_batch, pixels // positions, self._network.most_images)

    def _place(self, batch: Batch, chosen: Chosen, truths: list[Annotation | None]) -> _MicroBatch:
        images = batch.images if batch.features else self._network.to_model(batch.images)
        moved = replace(batch, images=images, labels=batch.labels.to(images.device))
        unread = {name: layout for name, layout in self._stage_layouts.items() if name not in batch.averages}
        layouts, last_stage = self._placement.on(self._follower.example if self._follower.has_windows else batch.inputs)
        reader = replace(self._reader, layouts=layouts, known=moved, averages={}, passing=unread, means={})
        with self._network.observing() if self._targets.uses_head else nullcontext():
            placed = self._targets.place(reader, moved, chosen.ordinals, self._classes)
        averages = reader.averages
        for layer, mean in batch.averages.items():
            if self._follower.has_views or layer in reader.views:
                averages[layer] = mean
        return _MicroBatch(
            batch=batch,
            chosen=chosen,
            truths=self._truths.with_scenes(truths, batch, chosen, last_stage),
            layouts=layouts,
            placed={layer: Placed(*parts) for layer, parts in placed.items()},
            averages=averages,
            stage_averages={**batch.averages, **reader.passed_means(images)},
        )

    def _add_up(self, found: _MicroBatch) -> None:
        batch = found.batch
        chosen = found.chosen
        with full_precision(self._device):
            if (worst := self._targets.worst(batch.labels, self._classes)) is not None:
                self._faults[:1].clamp_(min=worst.to(self._faults))
            self._add_to_stages(found, chosen)
            self._add_signatures(found, chosen)
            for name, tally in self._tallies.items():
                features, regions, effects = found.placed.pop(name)
                regions = regions.to(self._device)
                if worst is None:  # the user's own targets leave the check to the base class
                    self._faults[:1].clamp_(min=regions.labels.max())
                if effects is not None and name in batch.averages and name not in found.averages:
                    self._compare_with_step(features, effects.means[:, 0], batch.averages[name])
                regions = replace(regions, labels=regions.labels.clamp_max(self._classes - 1))
                layout = found.layouts[name]
                tally.update(features.to(self._device), regions, chosen, found.truths, layout, found.averages.get(name))
                self._language.add_features(name, features, chosen)
                if effects is not None:
                    tally.add_effects(effects, regions.labels)
            if self._tallies and is_picture(self._axes) and not self._follower.has_windows:
                wanted = np.flatnonzero(chosen.pictured | chosen.for_gallery)
                self._thumbnails.update(as_pictures(batch.images, self._axes), chosen.ordinals, wanted)
        if self._ablation_network is not None:
            rows = np.flatnonzero(chosen.held_out & chosen.among(ABLATED_IMAGES))
            if len(rows):
                self._for_ablation.append(Batch(batch.images, regions.labels, extras=batch.extras).take(rows))

    def _add_signatures(self, found: _MicroBatch, chosen: Chosen) -> None:
        rows = np.flatnonzero(chosen.among(MAX_IMAGES // 4) | chosen.among(_IMAGES_WITH_POSITIONS // 4))
        if not len(rows):
            return
        batch = Batch(found.batch.images, found.batch.labels)
        batch = batch if len(rows) == len(batch) else batch.take(rows)
        classes = None
        if self._targets.has_class_labels and batch.labels.numel() == len(batch):
            classes = class_slots(batch.labels, self._classes)[:, 0]
        positions = position_axes(batch.images.shape, self._axes)
        self._signatures.add(batch.images.to(self._device), positions, chosen.ordinals[rows], classes)

    def _add_to_stages(self, found: _MicroBatch, chosen: Chosen) -> None:
        regions = None
        logits = None
        if self._targets.by_position:
            for name, placed in found.placed.items():
                self._stages.add_positions(
                    name, placed.features.to(self._device), placed.regions.to(self._device), chosen
                )
        elif found.placed:
            placed = next(iter(found.placed.values()))
            regions = placed.regions.to(self._device)
            if placed.effects is not None and self._gives_the_answers:
                logits = placed.effects.logits
        self._stages.add_images(found.stage_averages, regions, logits, chosen)

    @property
    def _gives_the_answers(self) -> bool:
        """Whether the replay's logits are what the model answers: of just these classes, and from the only view."""
        head = self._network.head
        if head is None or self._follower.has_views:
            return False
        return head.classes == self._classes

    def _compare_with_step(self, features: Tensor, means: Tensor, expected: Tensor) -> None:
        """Note how far a replay's means are from the step's, as a share of the size of its features."""
        size = features[0].float().nan_to_num(0, 0, 0).square().mean().sqrt()
        size = size.maximum(expected.nan_to_num(0, 0, 0).square().mean().sqrt())
        error = (means - expected).nan_to_num(0, 0, 0).square().mean().sqrt() / (size + 1e-6)
        self._faults[1:].clamp_(min=error.nan_to_num(0, 0).to(self._faults))

    def _ablated(self, result: LayerResult, network: Network, ranks: Ranks) -> LayerResult:
        tally = AblationTally(result, result.concepts, top=self._options.ablation or 0, seed=self._options.seed)
        for kept in self._for_ablation:
            tally.update(network, kept.inputs, kept.labels)
        return replace(result, ablations=tally.ablations(ranks))

    def _notes(self, layer: LayerEvidence) -> Iterator[str]:
        counts = layer.counts
        if self._options.phrases is None:  # the language model's doubts have a warning of their own
            yield from unlabelled_notes(counts["unlabelled"], counts["probed"])
        yield from code_notes(self._targets, layer.pooled.truth)
        yield from repeat_notes(layer, self._copies)
        if self._selection.total is None and counts["probed"] == self._options.max_images:
            yield (
                f"The loader's length is unknown, so its first {self._options.max_images} images were probed. "
                f"Later runs in a Trainer spread them over the whole stream."
            )
