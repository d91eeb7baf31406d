"""The one way in which every callback schedules, fails, stores and logs."""

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from torch import Tensor
from torch.nn.parameter import is_lazy

from hint_lightning.callbacks import trainer as facts
from hint_lightning.callbacks.archive import H
from hint_lightning.callbacks.publishing import PublishingCallback
from hint_lightning.callbacks.run import Run
from hint_lightning.core.batches import BatchFn, split_batch
from hint_lightning.core.copies import fingerprint
from hint_lightning.core.errors import ConfigurationError, check_count, describe, warn
from hint_lightning.core.feed import Feed
from hint_lightning.core.observer import Observer
from hint_lightning.core.ranks import Ranks
from hint_lightning.core.snapshot import Snapshot
from hint_lightning.core.stopwatch import Stopwatch
from hint_lightning.reporting.methods import METHODS, method_module
from hint_lightning.reporting.moments import full_moment
from hint_lightning.reporting.report import Report

_SHARED_OTHERWISE = (
    "Which ranks see the same images showed only after this run had begun; the next one allows for it. To lose no "
    "run, give each rank its own part of the stream, or leave num_sanity_val_steps above 0."
)


class ObservingCallback(PublishingCallback[H]):
    """Watches validation and test runs, and never changes or kills the training.

    A subclass sets ``history_type``, registers its method, and supplies `observer`. All of its code runs outside
    inference mode, without gradients, and with the random generators isolated. Wrong configuration raises until
    training has taken a step. Any other failure warns, is recorded in the snapshot, and is skipped on all ranks.
    `HintCallback` describes the options.
    """

    batch_fn: BatchFn | None = None
    _without_validation = ""  # advice for such a run

    def __init__(
        self,
        *,
        every_n_epochs: int = 1,
        dirpath: str | Path | None = None,
        name: str | None = None,
        dataloader_idx: int = 0,
        strict: bool = False,
    ) -> None:
        check_count("every_n_epochs", every_n_epochs, minimum=0)
        check_count("dataloader_idx", dataloader_idx, minimum=0)
        if name is not None and not re.fullmatch(r"[\w-]{1,64}", str(name)):
            raise ConfigurationError(f"name must be up to 64 letters, digits, '_' or '-'; got {name!r}.")
        super().__init__(dirpath, name, strict)
        self.every_n_epochs, self.dataloader_idx = every_n_epochs, dataloader_idx
        self._run: Run | None = None
        self._observer: Observer | None = None
        self._rehearsed = False
        self._resumed_at: int | None = None
        self._places: dict[bool, int] = {}  # how long the validation and the test stream turned out to be
        self._first_alike: dict[bool, list[int]] = {}  # and which ranks saw the same images in them

    # What a subclass supplies

    def check(self, module: LightningModule) -> None:
        """Refuse a configuration that cannot work with this module. Runs before training or evaluation starts."""

    def rehearse(self, run: Run, batch: Any) -> None:
        """Refuse a configuration that cannot work with this batch of the sanity check."""

    def rehearse_untested(self, trainer: Trainer, module: LightningModule, images: Tensor) -> None:
        """Refuse a configuration that cannot work with these training images. Runs if there was no sanity check."""

    def observer(self, run: Run) -> Observer:
        """Make the method's observer for one run. Collective calls are allowed."""
        return Observer()

    def report(self, snapshot: Snapshot[Any]) -> Report:
        """Say what to log for a snapshot, which is already the last in `history`."""
        return method_module(self.history_type.method).report(snapshot.result)

    def summary(self, snapshot: Snapshot[Any]) -> dict[str, float]:
        """Give the few scalars, by tag, that ModelCheckpoint and the like may monitor."""
        method = self.history_type.method
        return method_module(method).summary(snapshot.result) if method in METHODS else {}

    def identity(self) -> object:
        """Give the options that set this callback apart, as a value whose ``repr`` is the same in every process."""
        return None

    def is_due(self, trainer: Trainer) -> bool:
        """Say whether to watch the validation run that is starting during ``fit``."""
        return self.every_n_epochs > 0 and (trainer.current_epoch + 1) % self.every_n_epochs == 0

    # Lightning's hooks

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage != "predict":
            facts.refuse_sharding(trainer, type(self).__name__)
            super().setup(trainer, pl_module, stage)

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._has_trained = self._rehearsed = False
        self.check(pl_module)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._open_history(trainer)
        steps = [stamp.step for stamp in self.history.stamps if stamp.stage == "fit"]
        self._resumed_at = trainer.strategy.broadcast(max(steps, default=None))
        if not self._has_data(trainer):
            self._warn_once(
                f"{type(self).__name__} watches validation, and this run has none.{self._without_validation}"
            )

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        if self._has_trained or self._rehearsed or not trainer.enable_validation:
            return
        if not any(map(is_lazy, pl_module.parameters())):
            with self._guarded("check its configuration"), suppress(RuntimeError):  # the images may have another form
                self._rehearse_on_training(trainer, pl_module, batch)

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *args: Any, **kwargs: Any) -> None:
        self._has_trained = True

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn != "fit":
            self._open_evaluation(trainer, pl_module)
        elif not trainer.sanity_checking and not self._is_wanted(trainer):
            return
        ranks = facts.ranks_of(trainer)
        with self._guarded("start"), ranks.together():
            self._run = self._new_run(trainer, pl_module, ranks)
        if self._run is not None and not trainer.sanity_checking and not self._run.is_waiting:
            with self._deferred(self._run), ranks.together():
                self.start(self._run)

    def on_validation_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        run = self._run
        if run is None or run.feed.is_dealt or run.first_batch or dataloader_idx != self.dataloader_idx:
            return
        run.first_batch = [None]
        with self._guarded("compare the ranks' batches"):
            run.first_batch = [fingerprint(batch)]
        self._stop_waiting(run)

    def on_validation_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        run = self._run
        if run is None or run.error or dataloader_idx != self.dataloader_idx:
            return
        if trainer.sanity_checking:
            with self._guarded("check its configuration"):
                self.rehearse(run, batch)
            self._rehearsed = True
        else:
            run.may_end = batch_idx + 1 >= run.batches or math.isinf(run.batches)
            with self._deferred(run):
                self.observe(run, batch)

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        run, self._run = self._run, None
        if run is not None and not run.feed.is_dealt:
            self._check_sharing(run)
        if not trainer.sanity_checking:
            self._offer(trainer, pl_module, {} if run is None else self.conclude(run))

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self._run = self._continuity.restored = None
        self.release()
        super().on_exception(trainer, pl_module, exception)

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._continuity.restored, self._continuity.notes = None, []
        super().teardown(trainer, pl_module, stage)

    on_test_start = on_validation_start
    on_test_batch_start = on_validation_batch_start
    on_test_batch_end = on_validation_batch_end
    on_test_epoch_end = on_validation_epoch_end

    # The life of a run

    def start(self, run: Run) -> None:
        """Prepare for a run."""
        self._observer = self.observer(run)

    def observe(self, run: Run, batch: Any) -> None:
        """Take in one batch."""
        assert self._observer is not None
        self._observer.add(batch)
        if run.may_end:
            self._observer.flush()

    def finish(self, run: Run) -> Mapping[str, Any]:
        """Return the run's results by name, the same on all ranks."""
        assert self._observer is not None
        results, notes = self._observer.finish(run.ranks)
        run.notes += notes
        return results

    def release(self) -> None:
        """Drop what was gathered for a run. Runs after success and failure alike."""
        self._observer = None

    def end_run(self, trainer: Trainer, module: LightningModule) -> None:
        """Conclude the run that has seen its last batch, if that has not been done. Others may need its snapshot."""
        if self._run is not None:
            self.on_validation_epoch_end(trainer, module)

    def conclude(self, run: Run) -> dict[str, float]:
        """Finish a run on all ranks, store and log its snapshot, and return the summary."""
        results: Mapping[str, Any] = {}
        with self._deferred(run), run.ranks.together():
            if run.error:
                raise run.error
            self._places[run.trainer.testing] = run.feed.places_seen()
            results = self.finish(run)
        self.release()
        failure = describe(run.error) if run.error else None
        snapshot = Snapshot({} if failure else results, run.stamp(failure))
        for note in snapshot.stamp.notes if run.trainer.is_global_zero else ():
            self._warn_once(note)
        if failure:
            warn(f"{type(self).__name__} skipped epoch {snapshot.epoch}, and training goes on. {failure}")
        with run.stopwatch.running():
            with self._guarded("store its snapshot"):
                self.history.append(snapshot)
            if snapshot:
                with self._guarded("log its snapshot"):
                    report = self.report(snapshot) if run.trainer.is_global_zero else Report()
                    self.publish(run.trainer, report.dated(full_moment(snapshot.stamp, self.history.stamps)))
        summary = self.summary(snapshot) if snapshot else {}
        with self._guarded("log its time"):
            self.publish(run.trainer, Report({"seconds": run.stopwatch.seconds} if run.trainer.is_global_zero else {}))
        return summary

    def _settings(self) -> object:
        return self.dataloader_idx, self.every_n_epochs, self.identity()

    def _begin_history(self) -> None:
        super()._begin_history()
        self._places = {}

    def _has_data(self, trainer: Trainer) -> bool:
        return trainer.enable_validation

    def _rehearse_on_training(self, trainer: Trainer, module: LightningModule, batch: Any) -> None:
        try:
            images = split_batch(batch, self.batch_fn).images
        except Exception:  # training batches may have a form of their own
            return
        self.rehearse_untested(trainer, module, images)

    def _open_evaluation(self, trainer: Trainer, module: LightningModule) -> None:
        with self._guarded("start"):
            self.check(module)
        self._open_history(trainer)

    def _in_history(self, run: Run) -> Run:
        """Tell a run what is known of its place in the history."""
        if not run.trainer.sanity_checking:
            run.notes, self._continuity.notes = self._continuity.notes, []
            run.epoch, run.step = self._continuity.position or (None, None)
        return run

    def _new_run(self, trainer: Trainer, module: LightningModule, ranks: Ranks) -> Run:
        loader, batches = facts.evaluation_loader(trainer, self.dataloader_idx)
        feed = Feed(loader, ranks, batches=batches, total=self._places.get(trainer.testing))
        run = self._in_history(Run(trainer, module, ranks, feed, batches, Stopwatch(ranks.device)))
        if not feed.is_dealt and not trainer.sanity_checking:
            # A rank without a batch would never come to the comparison. Then the last run's finding must serve.
            run.is_waiting = all(ranks.gather(facts.is_sure_of_a_batch(trainer, self.dataloader_idx, feed, batches)))
            if len(known := self._first_alike.get(trainer.testing, [])) == ranks.size:
                feed.share(known)
        return run

    def _stop_waiting(self, run: Run) -> None:
        if run.is_waiting:
            run.is_waiting = False
            with self._deferred(run), run.ranks.together():
                run.feed.share(run.compare_ranks())
                self.start(run)

    def _check_sharing(self, run: Run) -> None:
        """Give up a run that counted images twice, or left out a rank that had its own."""
        self._stop_waiting(run)
        with self._deferred(run), run.ranks.together():
            found = self._first_alike[run.trainer.testing] = run.compare_ranks()
            if found != run.feed.first_alike and not run.trainer.sanity_checking:
                raise RuntimeError(_SHARED_OTHERWISE)

    def _is_wanted(self, trainer: Trainer) -> bool:
        if trainer.global_step == self._resumed_at:  # Lightning may repeat the run that the checkpoint followed
            return False
        return self.is_due(trainer) or (self.every_n_epochs > 0 and bool(self._awaited(trainer)))

    @contextmanager
    def _deferred(self, run: Run) -> Iterator[None]:
        """Apply the failure policy to a part of a run, whose end reports the failure."""
        errors: list[Exception] = []
        with run.stopwatch.running(), self._attempt(errors):
            yield
        if errors:
            run.error = errors[0]
            self.release()
