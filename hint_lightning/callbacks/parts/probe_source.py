"""Batches from ``probe_data``, for trainings whose validation has no labels, or that have none."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

from lightning.pytorch import LightningModule, Trainer

from hint_lightning.callbacks.parts import trainer as facts
from hint_lightning.callbacks.parts.failures import FailurePolicy
from hint_lightning.callbacks.parts.run import MakeObserver, Run
from hint_lightning.core.devices import Stopwatch
from hint_lightning.core.errors import CallError, ConfigurationError, NotMeasuredError, check_count
from hint_lightning.data.batches import read_inputs
from hint_lightning.data.feed import Feed, count_listed
from hint_lightning.data.private_loader import check_source, private_loader, same_draws
from hint_lightning.data.run_pass import give_batches
from hint_lightning.model.step.reader import StepReader
from hint_lightning.model.step.replay import Request
from hint_lightning.model.step.survey import habit_for_probe_data


@dataclass(frozen=True, kw_only=True)
class ProbeOptions:
    """The options ``probe_data`` and ``every_n_steps``, and how a method samples that data.

    Attributes:
        data: A data set, a loader or a list of batches; None to watch validation.
        every_n_steps: How often to look at it, in place of ``every_n_epochs``.
        max_images: How many images to load; None for all.
        seed: Fixes which those are, and their augmentations.
        count_images: Counts those of a batch.
        request: What the method asks of the call that validation makes; None if the user has said how to call it.
    """

    data: Any
    every_n_steps: int | None
    max_images: int | None
    seed: int
    count_images: Callable[[Any], int]
    request: Request | None

    def __post_init__(self) -> None:
        if self.data is not None:
            check_source("probe_data", self.data)
        if self.every_n_steps is None:
            return
        check_count("every_n_steps", self.every_n_steps)
        if self.data is None:
            raise ConfigurationError(
                "every_n_steps needs probe_data. To follow validation more often, set the Trainer's val_check_interval."
            )


class ProbeSource:
    """Makes passes of the callback's own, with a private loader. Validation, if any, shows how to call the model."""

    def __init__(self, options: ProbeOptions, dataloader_idx: int, failures: FailurePolicy) -> None:
        self.every_n_steps = options.every_n_steps
        self._options = options
        self._dataloader_idx = dataloader_idx
        self._failures = failures
        self._step = StepReader()
        self._is_reading = False
        self._length: int | None = None  # of a stream, once a run has shown it
        self._last_step = 0

    def begin_training(self, trainer: Trainer, module: LightningModule, make_observer: MakeObserver) -> None:
        """Let an observer refuse what it can tell from the first batch. This is a collective call."""
        self._last_step = facts.steps_taken(trainer)
        if facts.has_lazy_weights(module):  # a pass would fill them
            return
        with self._failures.guarded("check its configuration"), facts.ranks_of(trainer).together():
            run = self._new_run(trainer, module)
            may_learn_more = self._options.request is not None and trainer.enable_validation and not self._step.habit
            excused = [NotMeasuredError, CallError] if may_learn_more else [NotMeasuredError]
            with same_draws(run.feed.loader, self._options.seed), suppress(*excused):
                for batch in islice(run.feed.loader, 1):
                    make_observer(run).check(batch)

    def start_validation(self, trainer: Trainer, module: LightningModule) -> None:
        """Prepare to read the first step of a validation run."""
        self._is_reading = self._options.request is not None
        if self._is_reading:
            with self._failures.guarded("read the validation step"):
                facts.begin_reading(self._step, trainer, module, self._dataloader_idx)
                self._step.is_wanted = True
            self._is_reading = self._step.habit is None

    def before_batch(self, module: LightningModule, batch: Any, dataloader_idx: int) -> None:
        """See a validation batch before the user's step does."""
        if self._is_reading and dataloader_idx == self._dataloader_idx:
            with self._failures.guarded("read the validation step"):
                self._step.before_step(module, batch)

    def after_batch(self, trainer: Trainer, module: LightningModule, batch: Any) -> None:
        """Learn from the step how the model is called."""
        if self._step.record is None or self._options.request is None:
            return
        self._is_reading = False
        batch = self._step.after_step(batch)
        with self._failures.guarded("read the validation step"):
            images = None
            with suppress(ConfigurationError):
                images = read_inputs(batch).images
            network = facts.network_of(trainer, module)
            self._step.habit = habit_for_probe_data(network, self._step, images, self._options.request)
        self._step.drop_batch()

    def forget_model(self) -> None:
        """Forget what the steps have shown, as the next call of the Trainer may bring another module."""
        self._step.drop_batch()
        self._step = StepReader()

    def is_step_due(self, trainer: Trainer) -> bool:
        """Say, after each training batch, whether ``every_n_steps`` asks for a run."""
        before = self._last_step
        self._last_step = facts.steps_taken(trainer)
        if self.every_n_steps is None:
            return False
        return facts.steps_taken(trainer) // self.every_n_steps > before // self.every_n_steps

    def run(self, trainer: Trainer, module: LightningModule, make_observer: MakeObserver) -> Run | None:
        """Give a run that has seen its last batch, unless none could be started. This is a collective call."""
        run = None
        with self._failures.guarded("start"), facts.ranks_of(trainer).together():
            run = self._new_run(trainer, module)
        if run is None:
            return None
        run.start(make_observer)
        if run.observer is not None:
            with run.attempt(), same_draws(run.feed.loader, self._options.seed):
                give_batches(run.observer, run.feed.loader)
        self._length = run.length() or self._length
        return run

    def forget(self) -> None:
        """Forget how long the stream was, as another training begins."""
        self._length = None

    def _new_run(self, trainer: Trainer, module: LightningModule) -> Run:
        options = self._options
        ranks = facts.ranks_of(trainer)
        loader = private_loader(options.data, ranks, limit=options.max_images, seed=options.seed)
        feed = Feed(loader, ranks, total=count_listed(loader, options.count_images) or self._length)
        if not feed.is_split:  # every rank has the same batches, and only the first counts them
            feed.share([0] * ranks.size)
        network = facts.network_of(trainer, module)
        return Run(trainer, module, network, ranks, feed, self._failures, Stopwatch(ranks.device), self._step)
