"""From batches to evidence: choose images, get their activations, and add up what the layers hold."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from hint_lightning.concepts.witness import LabelWitness
from hint_lightning.core.devices import full_precision, statistics_device
from hint_lightning.core.ranks import Ranks
from hint_lightning.data.batches import Batch, present_classes
from hint_lightning.data.feed import Feed
from hint_lightning.data.labels import class_slots, unlabelled_notes
from hint_lightning.data.selection import Indices, Selection
from hint_lightning.data.signatures import SignatureTally
from hint_lightning.data.thumbnails import Thumbnails
from hint_lightning.hint.measures.ablation import AblationTally
from hint_lightning.hint.measures.localization import Annotation
from hint_lightning.hint.measures.pooled import MAX_IMAGES, image_marks
from hint_lightning.hint.measures.reliance import ClassGroups
from hint_lightning.hint.pipeline.evidence import Chosen, LayerEvidence, LayerTally, RunEvidence
from hint_lightning.hint.pipeline.image_choice import ImageChoice
from hint_lightning.hint.pipeline.kinds import code_notes
from hint_lightning.hint.pipeline.language_tally import LanguageTally
from hint_lightning.hint.pipeline.options import Options
from hint_lightning.hint.pipeline.placement import Placement
from hint_lightning.hint.pipeline.plan import Plan
from hint_lightning.hint.pipeline.profiling import ProfileTally, make_profile
from hint_lightning.hint.pipeline.repeats import repeat_notes, with_copies_joined
from hint_lightning.hint.pipeline.truths import Truths
from hint_lightning.hint.pipeline.waiting import Waiting, WaitingRoom
from hint_lightning.hint.result.layer_result import LayerResult
from hint_lightning.hint.saliency import LayerReader
from hint_lightning.hint.targets.base import Placed
from hint_lightning.hint.targets.phrases import Phrases
from hint_lightning.model.layout.axes import as_pictures, is_picture, position_axes
from hint_lightning.model.layout.layouts import Layout
from hint_lightning.model.step.follower import Follower
from hint_lightning.storage.snapshot import Record

ABLATED_IMAGES = 256
_IMAGES_WITH_POSITIONS = 512  # those whose positions are sampled, for segments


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


class RunTally:
    """One rank's `RunEvidence` while it grows.

    Args:
        plan: The layers and concepts.
        options: The user's.
        follower: Has found out how to call the model.
        feed: Follows the pass.
    """

    def __init__(self, plan: Plan, options: Options, follower: Follower, feed: Feed) -> None:
        self._options = options
        self._follower = follower
        self._feed = feed
        self._classes = len(plan.hierarchy.classes)
        self._axes = plan.input_axes
        self._stage_layouts = plan.stages
        self._targets = plan.chosen_targets(options)
        self._selection = Selection(feed.total, options.max_images, options.seed)
        hierarchy = plan.hierarchy if self._targets.has_class_labels else None
        self._choice = ImageChoice(self._selection, hierarchy, feed.ranks)

        self._network = replace(follower.network, head=plan.head, channels_last=plan.channels_last)
        self._device = statistics_device(self._network.device)
        self._room = WaitingRoom(self._axes, self._network)
        self._placement = Placement(self._network, plan, options.layouts, is_needed=self._targets.by_position)
        self._reader = LayerReader(self._network, {}, options.saliency, options.seed, plan.views)
        self._reader.start = plan.start
        self._ablation_network = None
        if options.ablation and plan.head is not None:
            self._ablation_network = replace(self._network.with_present_weights(), channels_last=False)

        groups = ClassGroups.of(plan.hierarchy, self._device)
        self._tallies = {
            name: LayerTally(layer, self._targets, groups, self._selection, options)
            for name, layer in plan.layers.items()
        }
        self._stages = ProfileTally(list(plan.stages), self._classes, self._device)
        self._language = LanguageTally(plan, options, self._selection, feed.ranks, self._device)
        self._witness = LabelWitness(feed)
        self._truths = Truths(self._network, plan)
        self._thumbnails = Thumbnails()
        self._signatures = SignatureTally()
        self._for_ablation: list[Batch] = []
        # The targets' worst label, and the replay's largest error. They are read at the end.
        self._faults = torch.zeros(2, dtype=torch.float64, device=self._device)

    def add(self, batch: Batch, groups: Indices | None, batch_size: int) -> None:
        """Queue the chosen images of all or a part of a loader's batch, and work off what fills the queue."""
        places = batch.without_left_out(self._feed.advance(len(batch)))
        if self._targets.has_class_labels:
            self._witness.add(places, batch.labels)
        ordinals = self._choice.ordinals(places, batch.labels)
        work_waits = isinstance(self._targets, Phrases) or self._counts_labels(batch)
        for due in self._room.add(Waiting(batch, ordinals, groups), batch_size, work_waits=work_waits):
            self._work_off(due)

    def flush(self) -> None:
        """Work off the images that are waiting."""
        if waiting := self._room.rest():
            self._work_off(waiting)

    def evidence(self, plan: Plan, ranks: Ranks) -> RunEvidence:
        """End the pass, and merge what the ranks have gathered under their common plan. This is a collective call."""
        self.flush()
        worst_label, replay_error = self._faults.tolist()
        self._targets.refuse(worst_label, self._classes)
        self._witness.check(self._classes, ranks)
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

    def completed(self, result: LayerResult, ranks: Ranks) -> LayerResult:
        """Give a layer's result the model's call, and any ablations. This is a collective call."""
        result = replace(result, call=self._network.call)
        if self._ablation_network is None:
            return result
        tally = AblationTally(result, result.concepts, top=self._options.ablation or 0, seed=self._options.seed)
        for kept in self._for_ablation:
            tally.update(self._ablation_network, kept.inputs, kept.labels)
        return replace(result, ablations=tally.ablations(ranks))

    def profile(self, plan: Plan, ranks: Ranks) -> Record | None:
        """Describe every stage, after `evidence`. This is a collective call."""
        with full_precision(self._device):
            evidence = self._stages.evidence(ranks, by_position=self._targets.by_position)
            if evidence is None:
                return None
            evidence = evidence.by_content(self._copies, is_shuffled=self._feed.shuffles)
            return make_profile(evidence, plan.class_names, seed=self._options.seed).to_record()

    def _counts_labels(self, batch: Batch) -> bool:
        """Whether the host must know how many labels an image has, as each needs a backward pass."""
        return self._targets.uses_head and self._targets.has_class_labels and batch.labels.shape[1:] == (self._classes,)

    def _work_off(self, waiting: list[Waiting]) -> None:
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
        label_counts = present_classes(joined.labels).sum(1).cpu().numpy() if self._counts_labels(joined) else None

        def place(part: slice) -> _MicroBatch:  # it adds nothing up, so no image counts twice if memory runs out
            rows = order[part]
            batch = joined.take(rows)
            if label_counts is not None:
                batch = replace(batch, most_labels=int(label_counts[rows].max()))
            return self._place(batch, chosen.take(rows), [truths[row] for row in rows])

        for _, found in self._network.in_micro_batches(len(order), self._room.micro_batch_size(joined), place):
            self._add_up(found)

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
