"""The base class of every callback. It answers Lightning's hooks, and leaves the work to its parts."""

import hashlib
import importlib.util
import re
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic

from lightning.pytorch import Callback, LightningModule, Trainer

from hint_lightning.callbacks.parts import trainer as facts
from hint_lightning.callbacks.parts.archive import H
from hint_lightning.callbacks.parts.baseline import Baseline
from hint_lightning.callbacks.parts.failures import FailurePolicy
from hint_lightning.callbacks.parts.keeper import HistoryKeeper
from hint_lightning.callbacks.parts.probe_source import ProbeOptions, ProbeSource
from hint_lightning.callbacks.parts.publisher import Publisher
from hint_lightning.callbacks.parts.run import Run
from hint_lightning.callbacks.parts.validation_source import ValidationSource
from hint_lightning.core.errors import ConfigurationError, check_choice, check_count, warn
from hint_lightning.data.run_pass import Observer
from hint_lightning.reporting.loggers import SHOW_IMAGES
from hint_lightning.reporting.methods import METHODS, method_module
from hint_lightning.reporting.moments import full_moment, scalar_group
from hint_lightning.reporting.report import Report
from hint_lightning.storage.snapshot import Snapshot

if not TYPE_CHECKING and importlib.util.find_spec("pytorch_lightning"):
    import pytorch_lightning

    class Callback(Callback, pytorch_lightning.Callback):
        """A callback that both packages' Trainers accept."""


class ObservingCallback(Callback, Generic[H]):
    """Watches validation and test runs, or data of its own, and never changes or kills the training.

    A subclass sets ``history_type``, registers its method, and supplies `observer`. All of its code runs outside
    inference mode, without gradients, and with the random generators isolated. Wrong configuration raises until
    training has taken a step. Any other failure warns, is recorded in the snapshot, and is skipped on all ranks.
    `HintCallback` describes the other options.

    Args:
        probe: Where the method takes ``probe_data``.
        baseline: Whether to analyse the first weights too. That needs ``probe``, which says how images are sampled.

    Attributes:
        failures: Decides whether a failure raises or warns.
        publisher: Sends reports to the loggers.
    """

    history_type: type[H]

    def __init__(
        self,
        *,
        every_n_epochs: int = 1,
        dirpath: str | Path | None = None,
        name: str | None = None,
        dataloader_idx: int = 0,
        strict: bool = False,
        show_images: str = "local",
        probe: ProbeOptions | None = None,
        baseline: bool = False,
    ) -> None:
        check_count("every_n_epochs", every_n_epochs, minimum=0)
        check_count("dataloader_idx", dataloader_idx, minimum=0)
        if name is not None and not re.fullmatch(r"[\w-]{1,64}", str(name)):
            raise ConfigurationError(f"name must be up to 64 letters, digits, '_' or '-'; got {name!r}.")
        if not isinstance(baseline, bool):
            raise ConfigurationError(f"baseline must be True or False; got {baseline!r}.")
        check_choice("show_images", show_images, SHOW_IMAGES)
        allows_images = show_images != "nowhere"
        if not allows_images and not hasattr(self.history_type.result_type, "without_images"):
            raise ConfigurationError('show_images="nowhere" needs a result that has without_images().')
        self.every_n_epochs = every_n_epochs
        self.dataloader_idx = dataloader_idx
        self.name = name
        self.failures = FailurePolicy(type(self).__name__, strict)
        self._keeper = HistoryKeeper(self.history_type, dirpath, name, self.failures, allows_images=allows_images)
        self.publisher = Publisher(self._keeper, self.failures, show_images)
        self._validation = ValidationSource(dataloader_idx, self.failures)
        self._takes_probe_data = probe is not None
        self._probe = ProbeSource(probe, dataloader_idx, self.failures) if probe and probe.data is not None else None
        self._baseline = Baseline(probe.max_images if probe else None, self.failures)
        self._wants_baseline = baseline
        self._is_checked = False

    @property
    def history(self) -> H:
        """The snapshots taken so far, oldest first."""
        return self._keeper.history

    @property
    def prefix(self) -> str:
        """What every tag starts with."""
        return self._keeper.prefix

    # What a method supplies

    def check(self, module: LightningModule) -> None:
        """Refuse a configuration that cannot work with this module. Runs before training or evaluation starts."""

    def observer(self, run: Run) -> Observer:
        """Make the method's observer for one run."""
        return Observer()

    def identity(self) -> object:
        """Give the options that set this callback apart, as a value whose ``repr`` is the same in every process."""
        return None

    def report(self, snapshot: Snapshot[Any]) -> Report:
        """Say what to log for a snapshot, which is already the last in `history`."""
        return method_module(self.history_type.method).report(snapshot.result)

    def summary(self, snapshot: Snapshot[Any]) -> dict[str, float]:
        """Give the few scalars, by tag, that ModelCheckpoint and the like may monitor."""
        method = self.history_type.method
        return method_module(method).summary(snapshot.result) if method in METHODS else {}

    def baseline_scalars(self, snapshot: Snapshot[Any]) -> dict[str, float]:
        """Give the values with which the baseline starts the logged curves."""
        return {}

    def forget(self) -> None:
        """Forget what was learned of the training so far, as another begins."""
        self._validation.forget()
        self._baseline.forget()
        if self._probe is not None:
            self._probe.forget()

    def conclude(self, run: Run) -> Snapshot[Any] | None:
        """Finish a run that has seen its last batch, and store and log its snapshot. This is a collective call."""
        run.finish()
        return self.keep(run)

    def keep(self, run: Run) -> Snapshot[Any]:
        """Store and log a finished run's snapshot."""
        trainer = run.trainer
        snapshot = run.snapshot()
        if trainer.is_global_zero:
            for note in snapshot.stamp.notes:
                self.failures.warn_once(note)
        if snapshot.failure:
            warn(f"{type(self).__name__} skipped epoch {snapshot.epoch}, and training goes on. {snapshot.failure}")
        with run.stopwatch.running(), self.failures.guarded("store its snapshot"):
            self.history.append(snapshot)
        if not trainer.is_global_zero:
            return snapshot
        group = scalar_group(self.history.stamps)
        if not snapshot.is_empty:
            with run.stopwatch.running(), self.failures.guarded("log its snapshot"):
                moment = full_moment(snapshot.stamp, self.history.stamps)
                self.publisher.publish(trainer, self.report(snapshot).dated(moment).with_scalars_in(group))
        with self.failures.guarded("log its time"):
            self.publisher.publish(trainer, Report({f"{group}seconds": run.stopwatch.seconds}))
        return snapshot

    # Lightning's hooks: checkpoints

    @cached_property  # Lightning asks for it in every hook of every step
    def state_key(self) -> str:
        return f"{type(self).__qualname__}[{self.name or self._options_key}]"

    def state_dict(self) -> dict[str, Any]:
        return self._keeper.state_dict(self._options_key) | self._baseline.state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._keeper.load_state_dict(state_dict, self._options_key)
        self._baseline.load_state_dict(state_dict)

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        state = self._keeper.read_checkpoint(trainer, checkpoint, self.state_key)
        if state is not None:
            self.load_state_dict(state)

    # Lightning's hooks: the start and the end

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage == "predict":
            return
        facts.refuse_unreadable(trainer, type(self).__name__)
        self._keeper.name = self.name or facts.number_among_twins(trainer, self)
        self._keeper.check_folder(trainer)

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._forget_call()
        self._keeper.store_last_in_full()
        self.publisher.finish(trainer)

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self._validation.abandon()
        self._forget_call()
        with suppress(Exception):  # the error that ended the run matters more
            self._keeper.store_last_in_full()
        self.publisher.abandon(exception)

    # Lightning's hooks: training

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.failures.has_trained = False
        self._is_checked = False
        self.check(pl_module)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._open_history(trainer)
        has_data = self._probe is not None or trainer.enable_validation
        if not has_data:
            advice = " Give it labelled images of its own with probe_data=." if self._takes_probe_data else ""
            self.failures.warn_once(f"{type(self).__name__} watches validation, and this run has none.{advice}")
        if self._wants_baseline and has_data and (self.every_n_epochs > 0 or self._counts_steps):
            self._baseline.begin_training(trainer, pl_module, self.history.stamps)
        else:
            self._baseline.forget()
        if self._probe is not None:
            self._probe.begin_training(trainer, pl_module, self.observer)
            self._is_checked = True

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        if self._is_checked:
            return
        self._is_checked = True
        if trainer.enable_validation and not facts.has_lazy_weights(pl_module):
            self._validation.check_training_batch(trainer, pl_module, batch, self.observer)

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *args: Any, **kwargs: Any) -> None:
        self.failures.has_trained = True
        if self._probe is not None and self._probe.is_step_due(trainer):
            self._end(trainer, pl_module, self._probe.run(trainer, pl_module, self._observer_with_baseline))

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._probe is None:
            return
        run = None
        if not self._counts_steps and self._is_due(trainer):
            run = self._probe.run(trainer, pl_module, self._observer_with_baseline)
        self._end(trainer, pl_module, run)

    # Lightning's hooks: validation and test

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        is_training = trainer.state.fn == "fit"
        if not is_training:
            with self.failures.guarded("start"):
                self.check(pl_module)
            self._open_history(trainer)
        if self._probe is not None:
            self._probe.start_validation(trainer, pl_module)
        elif trainer.sanity_checking:
            self._validation.start(trainer, pl_module, self.observer)
        elif not is_training or self._is_due(trainer):
            self._validation.start(trainer, pl_module, self._observer_with_baseline)

    def on_validation_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        if self._probe is not None:
            self._probe.before_batch(pl_module, batch, dataloader_idx)
        else:
            self._validation.before_batch(batch, dataloader_idx)

    def on_validation_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        if self._probe is not None:
            self._probe.after_batch(trainer, pl_module, batch)
        elif self._validation.after_batch(batch, batch_idx, dataloader_idx):
            self._is_checked = True

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        run = self._validation.end()
        if self._probe is not None and trainer.state.fn != "fit":
            run = self._probe.run(trainer, pl_module, self.observer)
        if not trainer.sanity_checking:
            self._end(trainer, pl_module, run)

    on_test_start = on_validation_start
    on_test_batch_start = on_validation_batch_start
    on_test_batch_end = on_validation_batch_end
    on_test_epoch_end = on_validation_epoch_end

    # What several hooks share

    @cached_property
    def _options_key(self) -> str:
        """Checkpoints are keyed by this hash, so it must stay the same from release to release."""
        settings: object = (self.dataloader_idx, self.every_n_epochs, self.identity())
        if self._probe is not None:
            settings = (settings, "probe_data", self._probe.every_n_steps)
        return hashlib.sha256(repr(settings).encode()).hexdigest()[:12]

    @property
    def _counts_steps(self) -> bool:
        return self._probe is not None and self._probe.every_n_steps is not None

    def _is_due(self, trainer: Trainer) -> bool:
        """Say whether this epoch gets a snapshot. One that a monitor waits for is taken out of turn."""
        if self.every_n_epochs == 0 or self._keeper.is_repeat(trainer):
            return False
        return (trainer.current_epoch + 1) % self.every_n_epochs == 0 or bool(self.publisher.awaited(trainer))

    def _forget_call(self) -> None:
        """Drop what held for one call of the Trainer only."""
        self._keeper.forget_checkpoint()
        self._validation.forget_model()
        if self._probe is not None:
            self._probe.forget_model()

    def _open_history(self, trainer: Trainer) -> None:
        is_new = self._keeper.open(trainer)
        if is_new:
            self.forget()

    def _observer_with_baseline(self, run: Run) -> Observer:
        if not self._wants_baseline:
            return self.observer(run)
        return self._baseline.around(run, self.observer, self._keep_baseline)

    def _keep_baseline(self, run: Run, is_final: bool) -> None:
        snapshot = run.snapshot()
        self.history.baseline = snapshot
        if is_final and run.trainer.is_global_zero and snapshot.step == 0 and not self.history:
            self.publisher.publish(run.trainer, Report(self.baseline_scalars(snapshot)), step=0)

    def _end(self, trainer: Trainer, module: LightningModule, run: Run | None) -> None:
        """Conclude a run if there is one, and give the monitors what they wait for in any case."""
        snapshot = None
        if run is not None:
            self._keeper.date(run)
            snapshot = self.conclude(run)
        summary = {} if snapshot is None or snapshot.is_empty else self.summary(snapshot)
        self.publisher.offer(trainer, module, summary)
