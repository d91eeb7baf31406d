"""One look at the regions that a validation's own steps score."""

from typing import Any

import numpy as np

from hint_lightning.core.devices import from_host
from hint_lightning.core.errors import NotMeasuredError
from hint_lightning.core.ranks import Ranks
from hint_lightning.data.backlog import Backlog, on_host
from hint_lightning.data.feed import Feed
from hint_lightning.data.run_pass import Observer
from hint_lightning.data.selection import Indices, Selection
from hint_lightning.min_entropy.batches import RegionBatch
from hint_lightning.min_entropy.evaluation import evaluate
from hint_lightning.min_entropy.findings import Finding, Measured
from hint_lightning.min_entropy.head import RegionHead
from hint_lightning.min_entropy.module import MinEntropyClassifier
from hint_lightning.min_entropy.result import RegionResult
from hint_lightning.min_entropy.scores import RegionScores
from hint_lightning.model.step.reader import StepReader

_OTHER_IMAGES = (
    "The step gives the model images of another size or number than the batch has, so its regions do not match the "
    "batch's images and boxes. Make that change in the model's batch_fn."
)


class RegionObserver(Observer):
    """Gathers a `RegionResult` from one pass over a loader.

    Args:
        model: The classifier.
        feed: Gives each image its place in the data set.
        step: Reads the Trainer's steps. Where they show no call of a `RegionHead`, the model is run.
        selection: Which places to measure.
        examples: How many of them to draw.
        share: The share of a score for which to count the regions needed.
        label: The name of this run among the earlier ones.
        previous: The last result of this kind of run.
    """

    def __init__(
        self,
        model: MinEntropyClassifier,
        feed: Feed,
        step: StepReader | None,
        selection: Selection,
        *,
        examples: int,
        share: float,
        label: str,
        previous: RegionResult | None,
    ) -> None:
        self._model = model
        self._feed = feed
        self._step = step
        self._selection = selection
        self._drawn = Selection(None if feed.total is None else selection.count, examples, selection.seed)
        self._share = share
        self._label = label
        self._previous = previous
        self._backlog: Backlog[Measured] = Backlog()
        self._findings: list[Finding] = []
        if step is not None:
            step.listens_to = [part for part in model.modules() if isinstance(part, RegionHead)]

    def check(self, batch: Any) -> None:
        self._model.read(batch).objects().check(len(self._model.classes))

    def add(self, batch: Any) -> None:
        read = RegionBatch.read(batch, len(self._model.classes), self._model.batch_fn)
        places = self._feed.advance(len(read.images))
        ordinals = self._selection.ordinals(places)
        if len(rows := np.flatnonzero(ordinals >= 0)):
            drawn = np.flatnonzero(self._drawn.ordinals(ordinals) >= 0)
            measured = Measured.of(read, self._scores(read, rows), rows, places, drawn, share=self._share)
            self._keep(self._backlog.add(measured))

    def finish(self, ranks: Ranks) -> tuple[dict[str, RegionResult], list[str]]:
        self._keep(self._backlog.rest())
        findings = [finding for own in ranks.gather(self._findings) for finding in own]
        previous = ranks.gather(self._previous)[0]
        result, notes = evaluate(findings, self._model.classes, share=self._share, run=self._label, previous=previous)
        return {"result": result}, notes

    def _scores(self, batch: RegionBatch, rows: Indices) -> RegionScores:
        index = from_host(rows, batch.images.device)
        if self._step is None or not self._step.heard:
            proposals = None if batch.proposals is None else [batch.proposals[row] for row in rows.tolist()]
            return self._model.observe(batch.images[index], proposals)
        for call in self._step.heard:
            maps, _, size = call.inputs
            if len(maps) == len(batch.images) and tuple(size) == batch.images.shape[-2:]:
                return call.output.take(index)
        raise NotMeasuredError(_OTHER_IMAGES)

    def _keep(self, due: list[Measured]) -> None:
        for measured in on_host(due):
            self._findings += measured.findings()
