"""The callback that watches a min-entropy classifier's regions."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

import numpy as np
from lightning.pytorch import LightningModule

from hint_lightning.callbacks.base import ObservingCallback
from hint_lightning.callbacks.run import Run
from hint_lightning.core.errors import ConfigurationError, StoreError, check_count
from hint_lightning.core.options import check_sampling
from hint_lightning.core.selection import Selection
from hint_lightning.core.snapshot import Snapshot
from hint_lightning.min_entropy.evaluation import evaluate
from hint_lightning.min_entropy.findings import Finding, examine
from hint_lightning.min_entropy.module import MinEntropyClassifier
from hint_lightning.min_entropy.result import RegionHistory, RegionResult
from hint_lightning.min_entropy.scores import check_share
from hint_lightning.reporting import min_entropy as reporting
from hint_lightning.reporting.report import Report


class RegionEntropyCallback(ObservingCallback[RegionHistory]):
    """Logs, under ``min_entropy/``, which regions a `MinEntropyClassifier` decides by and how sure it is of them.

    Args:
        max_images: How many validation images to measure, spread over the set; None for all.
        examples: How many of them to draw.
        share: Count and draw the fewest regions that give this share of a class's score.
        seed: Chooses the images.
        every_n_epochs: Run in every n-th training epoch; 0 never. ``validate`` and ``test`` always run.
        dirpath: The folder for snapshots; by default, one in the logger's folder.
        name: Tells two of these callbacks apart in tags and files.
        dataloader_idx: Which of several validation loaders to watch.
        strict: Raise on any failure, rather than warn and let training go on.
    """

    history_type = RegionHistory

    def __init__(
        self,
        *,
        max_images: int | None = 2048,
        examples: int = 8,
        share: float = 0.8,
        seed: int = 0,
        every_n_epochs: int = 1,
        dirpath: str | Path | None = None,
        name: str | None = None,
        dataloader_idx: int = 0,
        strict: bool = False,
    ) -> None:
        super().__init__(
            every_n_epochs=every_n_epochs, dirpath=dirpath, name=name, dataloader_idx=dataloader_idx, strict=strict
        )
        check_sampling(max_images, seed)
        check_count("examples", examples)
        check_share(share)
        self.max_images, self.examples, self.share, self.seed = max_images, examples, share, seed
        self._findings: list[Finding] = []

    def identity(self) -> object:
        return self.max_images, self.examples, self.share, self.seed

    def check(self, module: LightningModule) -> None:
        if not isinstance(module, MinEntropyClassifier):
            raise ConfigurationError(
                f"RegionEntropyCallback watches a MinEntropyClassifier; got a {type(module).__name__}."
            )

    def rehearse(self, run: Run, batch: Any) -> None:
        cast(MinEntropyClassifier, run.module).read(batch).objects()

    def observe(self, run: Run, batch: Any) -> None:
        module = cast(MinEntropyClassifier, run.module)
        read = module.read(batch)
        places = run.feed.advance(len(read.images))
        selection = Selection(run.feed.total, self.max_images, self.seed)
        ordinals = selection.ordinals(places)
        rows = np.flatnonzero((ordinals >= 0) & read.labelled.cpu().numpy())
        count = None if run.feed.total is None else selection.count
        drawn = np.flatnonzero(Selection(count, self.examples, self.seed).ordinals(ordinals) >= 0)
        if len(rows):
            self._findings += examine(module, read, rows, places, drawn, share=self.share)

    def finish(self, run: Run) -> Mapping[str, RegionResult]:
        shards = run.ranks.gather((self._findings, self._previous(run) if run.trainer.is_global_zero else None))
        findings = [finding for own, _ in shards for finding in own]
        classes = cast(MinEntropyClassifier, run.module).classes
        result, notes = evaluate(findings, classes, share=self.share, run=run.stamp(None).label, previous=shards[0][1])
        run.notes += notes
        return {"result": result}

    def release(self) -> None:
        self._findings = []

    def report(self, snapshot: Snapshot[RegionResult]) -> Report:
        return reporting.report(snapshot.result)

    def summary(self, snapshot: Snapshot[RegionResult]) -> dict[str, float]:
        return reporting.summary(snapshot.result)

    def _previous(self, run: Run) -> RegionResult | None:
        """The last result of this kind of run; test images are not validation images."""
        for index, stamp in reversed(list(enumerate(self.history.stamps))):
            if not stamp.failure and (stamp.stage == "test") == run.trainer.testing:
                try:
                    return self.history[index].get("result")
                except StoreError:
                    return None
        return None
