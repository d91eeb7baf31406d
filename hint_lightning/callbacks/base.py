"""The one way in which every callback schedules, fails, stores and logs."""

import hashlib
import importlib.util
import math
import re
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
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
from hint_lightning.core.scope import aside
from hint_lightning.core.snapshot import Snapshot
from hint_lightning.core.store import Series
from hint_lightning.reporting.loggers import log_report, log_scalars
from hint_lightning.reporting.report import Report

if not TYPE_CHECKING and importlib.util.find_spec("pytorch_lightning"):
    import pytorch_lightning

    class Callback(Callback, pytorch_lightning.Callback):
        """A callback that both packages' Trainers accept."""


class ObservingCallback(Callback, Generic[H]):
    """Watches validation and test runs, and never changes or kills the training.

    A subclass sets ``history_type`` and supplies `observe`, `finish` and `report`. They run outside inference mode,
    without gradients, and with the random generators isolated. Wrong configuration raises until training has taken
    a step. Any other failure warns, is recorded in the snapshot, and is skipped on all ranks together.

    Args:
        every_n_epochs: Run in every n-th training epoch; 0 never. ``validate`` and ``test`` always run.
        dirpath: The folder for snapshots; by default, one in the logger's folder.
        name: Tells two callbacks of one kind apart in tags and files. Without it, the second is "2".
        dataloader_idx: Which of several validation loaders to watch.
        strict: Raise on any failure.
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

    def start(self, run: Run) -> None:
        """Prepare for a run. Collective calls are allowed."""

    def observe(self, run: Run, batch: Any) -> None:
        """Take in one batch. Model passes belong here, where averaged weights are in place; collective calls do not."""
        raise NotImplementedError

    def finish(self, run: Run) -> Mapping[str, Any]:
        """Return the run's results by name, the same on all ranks. Collective calls are allowed."""
        raise NotImplementedError

    def release(self) -> None:
        """Drop what was gathered for a run. Runs after success and failure alike."""

    def report(self, snapshot: Snapshot[Any]) -> Report:
        """Say what to log for a snapshot, which is already the last in `history`."""
        raise NotImplementedError

    def summary(self, snapshot: Snapshot[Any]) -> dict[str, float]:
        """Give the few scalars, by tag, that ModelCheckpoint and the like may monitor."""
        return {}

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
        self._series(trainer)  # refuses a folder that is not local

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
            self._run = Run(trainer, pl_module, ranks, feed, batches, notes=feed.notes)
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

    on_test_start = on_validation_start
    on_test_batch_end = on_validation_batch_end
    on_test_epoch_end = on_validation_epoch_end

    # The shared steps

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
        with run.timed():
            with self._guarded("store its snapshot"):
                self.history.append(snapshot)
            if snapshot:
                with self._guarded("log its snapshot"):
                    self.publish(run.trainer, self.report(snapshot) if run.trainer.is_global_zero else Report())
        summary = self.summary(snapshot) if snapshot else {}
        with self._guarded("log its time"):
            loggers, step = run.trainer.loggers if run.trainer.is_global_zero else [], facts.logging_step(run.trainer)
            log_scalars(loggers, {"seconds": run.seconds}, prefix=self.prefix, step=step)
        return summary

    def publish(self, trainer: Trainer, report: Report) -> None:
        """Send a report to the Trainer's loggers, on the step axis of the user's own scalars."""
        log_report(trainer.loggers, report, prefix=self.prefix, step=facts.logging_step(trainer))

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
            with aside():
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
        with run.timed(), self._attempt(errors):
            yield
        if errors:
            run.error = errors[0]
            self.release()

    def _warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            warn(message)
