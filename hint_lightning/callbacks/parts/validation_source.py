"""Batches from Lightning's own validation or test loop."""

import math
from contextlib import suppress
from dataclasses import replace
from typing import Any

from lightning.pytorch import LightningModule, Trainer

from hint_lightning.callbacks.parts import trainer as facts
from hint_lightning.callbacks.parts.failures import FailurePolicy
from hint_lightning.callbacks.parts.run import MakeObserver, Run
from hint_lightning.core.devices import Stopwatch
from hint_lightning.core.errors import CallError, NotMeasuredError
from hint_lightning.core.ranks import Ranks
from hint_lightning.data.feed import Feed, fingerprint, first_alike
from hint_lightning.model.step.reader import StepReader

_SHARED_OTHERWISE = (
    "Which ranks see the same images showed only after this run had begun; the next one allows for it. To lose no "
    "run, give each rank its own part of the stream, or leave num_sanity_val_steps above 0."
)


class ValidationSource:
    """Follows one of the loop's loaders. In the sanity check, the observer only checks the batches.

    Ranks without a ``DistributedSampler`` may all see the same images. They then compare their first batches, and the
    observer starts once that has shown which ranks count.
    """

    def __init__(self, dataloader_idx: int, failures: FailurePolicy) -> None:
        self._dataloader_idx = dataloader_idx
        self._failures = failures
        self._step = StepReader()
        # What the last runs showed, by whether they were tests.
        self._lengths: dict[bool, int] = {}
        self._first_alike: dict[bool, list[int]] = {}
        # The run that is going on.
        self._run: Run | None = None
        self._batches = math.inf
        self._start_later: MakeObserver | None = None
        self._has_seen_a_batch = False
        self._fingerprint: str | None = None

    def start(self, trainer: Trainer, module: LightningModule, make_observer: MakeObserver) -> None:
        """Begin a run. This is a collective call."""
        ranks = facts.ranks_of(trainer)
        self._start_later = None
        self._has_seen_a_batch = False
        self._fingerprint = None
        with self._failures.guarded("start"), ranks.together():
            loader, self._batches = facts.evaluation_loader(trainer, self._dataloader_idx)
            feed = Feed(loader, ranks, batches=self._batches, total=self._lengths.get(trainer.testing))
            if not feed.is_split and not trainer.sanity_checking:
                self._prepare_comparison(trainer, feed, ranks, make_observer)
            facts.begin_reading(self._step, trainer, module, self._dataloader_idx)
            self._run = replace(self._new_run(trainer, module, feed, ranks), step=self._step)
        if self._run is not None and self._start_later is None:
            self._run.start(make_observer)

    def before_batch(self, batch: Any, dataloader_idx: int) -> None:
        """See a batch before the user's step does."""
        run = self._run
        if run is None or dataloader_idx != self._dataloader_idx:
            return
        if not run.feed.is_split and not self._has_seen_a_batch:
            with self._failures.guarded("compare the ranks' batches"):
                self._fingerprint = fingerprint(batch)
            self._start_after_comparing(run)
        self._has_seen_a_batch = True
        if run.observer is not None:
            with run.attempt():
                self._step.before_step(run.module, batch)

    def after_batch(self, batch: Any, batch_idx: int, dataloader_idx: int) -> bool:
        """Give the observer a batch that the user's step has seen, and say whether it was one of this source's."""
        run = self._run
        if run is None or run.observer is None or dataloader_idx != self._dataloader_idx:
            return False
        batch = self._step.after_step(batch)
        if run.trainer.sanity_checking:
            with self._failures.guarded("check its configuration"), suppress(NotMeasuredError):
                run.observer.check(batch)
        else:
            run.add(batch, may_be_last=batch_idx + 1 >= self._batches or math.isinf(self._batches))
        self._step.drop_batch()
        return True

    def end(self) -> Run | None:
        """Give the run that has seen its last batch, unless it was the sanity check. This is a collective call."""
        run = self._run
        self._run = None
        self._step.drop_batch()
        if run is None:
            return None
        if not run.feed.is_split:
            self._check_sharing(run)
        if run.trainer.sanity_checking:
            run.close()
            return None
        if length := run.length():
            self._lengths[run.trainer.testing] = length
        return run

    def check_training_batch(
        self, trainer: Trainer, module: LightningModule, batch: Any, make_observer: MakeObserver
    ) -> None:
        """Without a sanity check, let an observer refuse what it can tell from the first training batch."""
        with self._failures.guarded("check its configuration"):
            feed = Feed(facts.validation_loader(trainer, self._dataloader_idx), Ranks())
            observer = make_observer(self._new_run(trainer, module, feed, Ranks()))
            # Validation may have other images, or call the model in another way.
            with suppress(RuntimeError, CallError, NotMeasuredError):
                observer.check_training_batch(batch)

    def forget_model(self) -> None:
        """Forget what the steps have shown, as the next call of the Trainer may bring another module."""
        self._step = StepReader()

    def abandon(self) -> None:
        """Drop the run that is going on."""
        self._step.drop_batch()
        if self._run is not None:
            self._run.close()
        self._run = None

    def forget(self) -> None:
        """Forget how long the streams were, as another training begins."""
        self._lengths = {}

    def _new_run(self, trainer: Trainer, module: LightningModule, feed: Feed, ranks: Ranks) -> Run:
        network = facts.network_of(trainer, module)
        return Run(trainer, module, network, ranks, feed, self._failures, Stopwatch(ranks.device))

    def _prepare_comparison(self, trainer: Trainer, feed: Feed, ranks: Ranks, make_observer: MakeObserver) -> None:
        # A rank without a batch would never come to the comparison. Then the last run's finding must serve.
        if all(ranks.gather(facts.is_sure_of_a_batch(trainer, self._dataloader_idx, feed, self._batches))):
            self._start_later = make_observer
        known = self._first_alike.get(trainer.testing, [])
        if len(known) == ranks.size:
            feed.share(known)

    def _start_after_comparing(self, run: Run) -> None:
        make_observer = self._start_later
        self._start_later = None
        if make_observer is not None:
            with run.attempt(), run.ranks.together():
                run.feed.share(self._compare_ranks(run))
                run.observer = make_observer(run)

    def _check_sharing(self, run: Run) -> None:
        """Give up a run that counted images twice, or left out a rank that had its own."""
        self._start_after_comparing(run)
        with run.attempt(), run.ranks.together():
            found = self._compare_ranks(run)
            self._first_alike[run.trainer.testing] = found
            if found != run.feed.compared and not run.trainer.sanity_checking:
                raise RuntimeError(_SHARED_OTHERWISE)

    def _compare_ranks(self, run: Run) -> list[int]:
        """For each rank, the first one that began with the same batch. This is a collective call."""
        return first_alike(run.ranks.gather(self._fingerprint))
