"""The one way in which every callback schedules, fails, stores and logs."""

import hashlib
import importlib.util
import math
import re
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor
from torch.nn.parameter import is_lazy

from hint_lightning.callbacks import trainer as facts
from hint_lightning.callbacks.archive import Archive, H
from hint_lightning.callbacks.run import Run
from hint_lightning.core.batches import BatchFn, split_batch
from hint_lightning.core.errors import ConfigurationError, check_count, describe, warn
from hint_lightning.core.feed import Feed
from hint_lightning.core.observer import Observer
from hint_lightning.core.private import logging_step
from hint_lightning.core.scope import isolated
from hint_lightning.core.snapshot import Snapshot
from hint_lightning.core.stopwatch import Stopwatch
from hint_lightning.core.store import Series
from hint_lightning.reporting.loggers import log_pictures_and_tables, log_scalars
from hint_lightning.reporting.methods import METHODS, method_module
from hint_lightning.reporting.report import Report
from hint_lightning.reporting.worker import Backlog

_SECONDS_AFTER_CTRL_C, _SECONDS_AFTER_ERROR = 2, 60  # how long to wait for pictures

if not TYPE_CHECKING and importlib.util.find_spec("pytorch_lightning"):
    import pytorch_lightning

    class Callback(Callback, pytorch_lightning.Callback):
        """A callback that both packages' Trainers accept."""


class ObservingCallback(Callback, Generic[H]):
    """Watches validation and test runs, and never changes or kills the training.

    A subclass sets ``history_type``, registers its method, and supplies `observer`. All of its code runs outside
    inference mode, without gradients, and with the random generators isolated. Wrong configuration raises until
    training has taken a step. Any other failure warns, is recorded in the snapshot, and is skipped on all ranks.
    `HintCallback` describes the options.
    """

    history_type: type[H]
    batch_fn: BatchFn | None = None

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
        self.every_n_epochs, self.dirpath, self.name = every_n_epochs, dirpath, name
        self.dataloader_idx, self.strict = dataloader_idx, strict
        self._archive = Archive(self.history_type)
        self._series_name = name
        self._run: Run | None = None
        self._observer: Observer | None = None
        self._backlog = Backlog()
        self._has_trained = self._rehearsed = False
        self._resumed_at: int | None = None
        self._places: dict[bool, int] = {}  # how long the validation and the test stream turned out to be
        self._warned: set[str] = set()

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

    # What users read

    @property
    def history(self) -> H:
        """The snapshots so far."""
        return self._archive.history

    @property
    def prefix(self) -> str:
        """What every tag starts with."""
        return "/".join(filter(None, [self.history_type.method, self._series_name]))

    # Lightning's hooks

    @cached_property  # Lightning asks for it in every hook of every step
    def state_key(self) -> str:
        options = repr((self.dataloader_idx, self.every_n_epochs, self.identity()))
        return f"{type(self).__qualname__}[{self.name or hashlib.sha256(options.encode()).hexdigest()[:12]}]"

    def state_dict(self) -> dict[str, Any]:
        return self._archive.state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._archive.load_state_dict(state_dict)

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage == "predict":
            return
        facts.refuse_sharding(trainer, type(self).__name__)
        callbacks = trainer.callbacks  # type: ignore[attr-defined]
        twins = [c for c in callbacks if getattr(c, "history_type", None) is self.history_type and c.name is None]
        self._series_name = str(twins.index(self) + 1) if self in twins[1:] else self.name
        self._series(trainer)  # refuses a URL that fsspec cannot reach

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._has_trained = self._rehearsed = False
        self.check(pl_module)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        with self._guarded("open its history"):
            self._archive.attach(self._series(trainer), resume_from=trainer.global_step)
        stamps = trainer.strategy.broadcast(self.history.stamps[-1:])
        self._resumed_at = stamps[0].step if stamps and stamps[0].stage == "fit" else None
        if not trainer.enable_validation:
            self._warn_once(f"{type(self).__name__} watches validation, and this run has none.")

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        if self._has_trained or self._rehearsed or not trainer.enable_validation:
            return
        try:
            images = split_batch(batch, self.batch_fn).images
        except Exception:  # training batches may have a form of their own
            return
        if not any(map(is_lazy, pl_module.parameters())):
            with self._guarded("check its configuration"), suppress(RuntimeError):  # and so may their images
                self.rehearse_untested(trainer, pl_module, images)

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *args: Any, **kwargs: Any) -> None:
        self._has_trained = True

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn != "fit":
            with self._guarded("start"):
                self.check(pl_module)
            with self._guarded("open its history"):
                self._archive.attach(self._series(trainer), resume_from=None)
        elif not trainer.sanity_checking and not self._is_wanted(trainer):
            return
        ranks = facts.ranks_of(trainer)
        with self._guarded("start"), ranks.together():
            loader, batches = facts.evaluation_loader(trainer, self.dataloader_idx)
            feed = Feed(loader, ranks, batches=batches, total=self._places.get(trainer.testing))
            self._run = Run(trainer, pl_module, ranks, feed, batches, Stopwatch(ranks.device), notes=feed.notes)
        if self._run is not None and not trainer.sanity_checking:
            with self._deferred(self._run), ranks.together():
                self.start(self._run)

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
        if not trainer.sanity_checking:
            self._offer(trainer, pl_module, {} if run is None else self.conclude(run))

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self._run = None
        self.release()
        self._backlog.finish(_SECONDS_AFTER_ERROR if isinstance(exception, Exception) else _SECONDS_AFTER_CTRL_C)
        self._backlog.failures()  # the error that ended the run matters more

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._backlog.finish()
        self._tell_logging_failures()

    on_test_start = on_validation_start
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
                    self.publish(run.trainer, self.report(snapshot) if run.trainer.is_global_zero else Report())
        summary = self.summary(snapshot) if snapshot else {}
        with self._guarded("log its time"):
            self.publish(run.trainer, Report({"seconds": run.stopwatch.seconds} if run.trainer.is_global_zero else {}))
        return summary

    def publish(self, trainer: Trainer, report: Report) -> None:
        """Log a report on the step axis of the user's own scalars: its scalars now, the rest beside the training."""
        loggers, step = list(trainer.loggers), logging_step(trainer)
        self._tell_logging_failures()
        log_scalars(loggers, report.scalars, prefix=self.prefix, step=step)
        if loggers and (report.pictures or report.tables):
            for logger in loggers:
                getattr(logger, "experiment", None)  # it is made on first use, which two threads must not share
            self._backlog.add(partial(log_pictures_and_tables, loggers, report, prefix=self.prefix, step=step))

    def _tell_logging_failures(self) -> None:
        for error in self._backlog.failures():
            with self._guarded("log a picture or a table"):
                raise error

    def _is_wanted(self, trainer: Trainer) -> bool:
        if trainer.global_step == self._resumed_at:  # Lightning may repeat the run that the checkpoint followed
            return False
        return self.is_due(trainer) or (self.every_n_epochs > 0 and bool(self._awaited(trainer)))

    def _awaited(self, trainer: Trainer) -> dict[str, str]:
        watched = facts.monitored(trainer).items()
        return {k: mode for k, mode in watched if k.startswith(f"{self.prefix}/") and k not in trainer.callback_metrics}

    def _offer(self, trainer: Trainer, module: LightningModule, summary: Mapping[str, float]) -> None:
        values = {f"{self.prefix}/{tag}": value for tag, value in summary.items() if math.isfinite(value)}
        # A monitor raises on a missing value and stops training on NaN, so it gets the worst finite one.
        for key, mode in self._awaited(trainer).items():
            if key not in values and (not summary or key.removeprefix(f"{self.prefix}/") in summary):
                values[key] = 1e30 if mode == "min" else -1e30
        for key, value in values.items():
            tensor = torch.tensor(value, dtype=torch.float32, device=module.device)
            module.log(key, tensor, logger=False, sync_dist=trainer.world_size > 1, add_dataloader_idx=False)

    def _series(self, trainer: Trainer) -> Series | None:
        method = self.history_type.method
        directory = facts.results_directory(trainer, self.dirpath, method) if trainer.is_global_zero else None
        return None if directory is None else Series(directory, method, self._series_name)

    @contextmanager
    def _attempt(self, errors: list[Exception]) -> Iterator[None]:
        try:
            with isolated():
                yield
        except Exception as error:
            if self.strict or (isinstance(error, ConfigurationError) and not self._has_trained):
                raise
            traceback.clear_frames(error.__traceback__)  # they hold tensors, and the error may be a lack of memory
            errors.append(error)

    @contextmanager
    def _guarded(self, task: str) -> Iterator[None]:
        """Apply the failure policy to a block, with a warning if it fails."""
        errors: list[Exception] = []
        with self._attempt(errors):
            yield
        for error in errors:
            warn(f"{type(self).__name__} could not {task}, and training goes on. {describe(error)}")

    @contextmanager
    def _deferred(self, run: Run) -> Iterator[None]:
        """Apply the failure policy to a part of a run, whose end reports the failure."""
        errors: list[Exception] = []
        with run.stopwatch.running(), self._attempt(errors):
            yield
        if errors:
            run.error = errors[0]
            self.release()

    def _warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            warn(message)
