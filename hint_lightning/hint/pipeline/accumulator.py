"""HINT's observer: read each batch, make and check the plan, and analyse what was gathered."""

from typing import Any

from torch import Tensor

from hint_lightning.concepts.witness import LabelWitness
from hint_lightning.core.errors import ConfigurationError
from hint_lightning.core.ranks import Ranks
from hint_lightning.data.batches import MissingPartError
from hint_lightning.data.feed import Feed
from hint_lightning.data.labels import refuse_rival_labels
from hint_lightning.data.run_pass import NoImagesError, Observer
from hint_lightning.hint.pipeline.analysis import analyse
from hint_lightning.hint.pipeline.evidence import RunEvidence
from hint_lightning.hint.pipeline.options import ReadBatch
from hint_lightning.hint.pipeline.plan import Plan, Planner
from hint_lightning.hint.pipeline.run_tally import RunTally
from hint_lightning.hint.result.layer_result import LayerResult
from hint_lightning.hint.targets.no_labels import NoLabels
from hint_lightning.model.network import Network
from hint_lightning.model.step.follower import Follower
from hint_lightning.model.step.reader import StepReader
from hint_lightning.storage.snapshot import Snapshot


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
        self._plan: Plan | None = None
        self._tally: RunTally | None = None

    def check(self, batch: Any) -> None:
        read = self._read(batch)
        if not len(read):
            return
        plan = self._checked_plan(batch, read)
        if plan.chosen_targets(self._options).has_class_labels:
            witness = LabelWitness(self._feed)
            for part in read.parts:
                witness.add(self._feed.advance(len(part)), part.labels)
            witness.check(len(plan.hierarchy.classes), Ranks())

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
        read = self._read(batch)
        if not len(read):
            return
        if self._tally is None:
            self._tally = self._new_tally(self._checked_plan(batch, read))
        start = 0
        for part in self._follower.read(batch, read.parts, needs_places=read.has_masks):
            self._tally.add(part, None if read.groups is None else read.groups[start : start + len(part)], len(read))
            start += len(part)

    def flush(self) -> None:
        if self._tally is not None:
            self._tally.flush()

    def evidence(self, ranks: Ranks) -> RunEvidence:
        """End the pass, and merge what the ranks have gathered. This is a collective call."""
        plan = self._common_plan(ranks)
        if self._tally is None:  # this rank had no batch
            self._tally = self._new_tally(plan)
        return self._tally.evidence(plan, ranks)

    def finish(self, ranks: Ranks) -> tuple[Snapshot[LayerResult], list[str]]:
        """Analyse the evidence. Only an ablation needs the model again."""
        evidence = self.evidence(ranks)
        assert self._tally is not None
        results, notes = analyse(evidence, self._options, ranks)
        results = {layer: self._tally.completed(result, ranks) for layer, result in results.items()}
        notes += self._planner.notes_on_classes(evidence.plan)
        return Snapshot(results, shared=self._tally.profile(evidence.plan, ranks)), notes

    def close(self) -> None:
        if self._options.describer is not None:
            self._options.describer.release()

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

    def _new_tally(self, plan: Plan) -> RunTally:
        return RunTally(plan, self._options, self._follower, self._feed)
