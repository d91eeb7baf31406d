"""Read the steps of a Trainer's validation, and remember what they showed."""

import copy
import inspect
from collections.abc import Collection, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from lightning_utilities.core.apply_func import apply_to_collection
from torch import Tensor, nn

from hint_lightning.core.private import eager_until_all_have_left, hides_its_calls, is_in_evaluation_step
from hint_lightning.model.hooks import HeardCall, hear
from hint_lightning.model.layout.layouts import Layout
from hint_lightning.model.network import Network
from hint_lightning.model.step.labels import LabelUse, find_label_use
from hint_lightning.model.step.losses import LossWatcher
from hint_lightning.model.step.recorder import FirstCall, StepRecord, StepRecorder, readable_modules
from hint_lightning.model.step.replay import Replay
from hint_lightning.model.step.rows import RowMatcher


@dataclass(frozen=True)
class Look:
    """What a batch of images is like: one image's shape, and the mean and the standard deviation of the values."""

    shape: tuple[int, ...]
    mean: float
    spread: float

    @classmethod
    def of(cls, images: Tensor) -> "Look":
        """Describe a batch. This waits for the device."""
        spread, mean = torch.stack(torch.std_mean(images.float().nan_to_num(0, 0, 0), correction=0)).tolist()
        return cls(tuple(images.shape[1:]), mean, spread)

    def gap(self, other: "Look") -> float:
        """How far the values are from another batch's."""
        return abs(self.mean - other.mean) + abs(self.spread - other.spread)


@dataclass(frozen=True)
class Habit:
    """What a survey showed of a step.

    Attributes:
        callee: The path of the module that it calls on the images.
        replay: How to run the model again.
        autocast: The type that the step computes in under autocast, if it does.
        is_aligned: Whether the model's images have their pixels where the batch's have.
        is_unchanged: Whether the model gets the batch's images alone, just as they come.
        is_for_probe_data: Whether it is to serve other images than the step's.
        looks: For those, the batch's images and the model's, if both could be found.
    """

    callee: str
    replay: Replay
    autocast: torch.dtype | None = None
    is_aligned: bool = True
    is_unchanged: bool = False
    is_for_probe_data: bool = False
    looks: tuple[Look, Look] | None = None


class StepReader:
    """Records each step of a run: all of the first, and of the others what a `Follower` has asked for.

    No hook can see into a step that is compiled. One such batch is run uncompiled, in the sanity check if there is
    one, and what it showed is kept.

    Attributes:
        is_wanted: Whether a follower has been made for this run.
        record: That of the current batch, if it could be read.
        habit: What this run's survey showed, once a follower has worked it out.
        label_use: What that survey showed of the labels.
        watched: The paths whose outputs are needed; see `StepRecorder`.
        named: The paths of the layers that the user named.
        matcher: Matches this run's rows to its images.
        obstacle: Why the model must never be run again, once that has shown.
        listens_to: Parts of one of this package's own models, whose observer needs no survey.
        heard: Their calls in the current step.
    """

    def __init__(self) -> None:
        self.is_wanted = False
        self.record: StepRecord | None = None
        self.habit: Habit | None = None
        self.label_use = LabelUse()
        self._losses: LossWatcher | None = None
        self.watched: Mapping[str, Layout | None] = {}
        self.named: Collection[str] = ()
        self.matcher = RowMatcher()
        self.obstacle: str | None = None
        self.listens_to: Collection[nn.Module] = ()
        self.heard: list[HeardCall] = []
        self._step_name = "validation_step"
        self._dataloader_idx = 0
        self._is_hidden = False
        self._is_redirected = False
        self._is_first = True
        self._before: Any = None
        self._hooks = ExitStack()

    def begin_run(self, module: nn.Module, step_name: str, dataloader_idx: int, *, is_redirected: bool) -> None:
        """Prepare for a run. Its step may call another network than the last one's did, so it is surveyed anew."""
        self._is_hidden = hides_its_calls(module, step_name)
        if not self._is_hidden or step_name != self._step_name:
            self.habit = None
            self.label_use = LabelUse()
        self._step_name = step_name
        self._dataloader_idx = dataloader_idx
        self._is_redirected = is_redirected
        self._is_first = True
        self.is_wanted = False
        self.listens_to = ()
        self.matcher = RowMatcher()

    def before_step(self, module: nn.Module, batch: Any) -> None:
        """Put the hooks on."""
        self.drop_batch()
        is_survey = self.habit is None and self._is_first
        self._is_first = False
        self._before = copy.copy(batch) if isinstance(batch, dict) else None
        is_in_step = partial(is_in_evaluation_step, module)
        if self.listens_to and not self._is_hidden:
            readable = readable_modules(module).keys() & self.listens_to
            self.heard = self._hooks.enter_context(hear(readable, is_in_step))
        if not self.is_wanted or (self.habit is None and not is_survey):
            return
        if self._is_hidden and self.habit is not None:
            if not self.habit.is_unchanged:
                self._before = _copied(batch)
            return
        if self._is_hidden:
            self._hooks.enter_context(eager_until_all_have_left())
        if is_survey:
            self._losses = self._hooks.enter_context(LossWatcher.watching(batch, is_in_step))
        recorder = StepRecorder(
            module,
            None if self.habit is None else self.habit.callee,
            self.watched,
            named=self.named,
            is_in_step=is_in_step,
            losses=self._losses,
            is_redirected=self._is_redirected,
        )
        self.record = self._hooks.enter_context(recorder.attached())

    def after_step(self, batch: Any) -> Any:
        """Take the hooks off, and give the batch with any key put back that the step took out of it."""
        self._hooks.close()
        if isinstance(batch, dict) and isinstance(self._before, dict) and self._before.keys() - batch.keys():
            return self._before | batch
        return batch

    def with_labels_first(self, batch: Any) -> Any:
        """Give a batch the form in which the labels that the step uses are found. This waits for a survey's batch."""
        if self._losses is not None:
            self.label_use = find_label_use(self._losses, batch)
            self._losses = None
        return self.label_use.put_first(batch)

    def drop_batch(self) -> None:
        """Take the hooks off, and free what was recorded."""
        self._hooks.close()
        self.record = None
        self.heard = []
        self._losses = None
        self._before = None

    def rerun(self, network: Network, batch: Any) -> StepRecord:
        """Run the step on a copy of a batch, up to where it calls the model, to see the inputs that it prepares."""
        assert self.habit is not None
        batch = _copied(batch if self._before is None else self._before, network.device)
        step = getattr(network.model, self._step_name)
        arguments = (batch, 0, self._dataloader_idx)[: len(inspect.signature(step).parameters)]
        recorder = StepRecorder(network.model, self.habit.callee, {}, stops=True)
        precision = network.mixed_precision or network.precision
        with network.observing(), torch.no_grad(), precision(), recorder.attached() as record, suppress(FirstCall):
            step(*arguments)
        return record


def _copied(batch: Any, device: torch.device | None = None) -> Any:
    return apply_to_collection(batch, Tensor, lambda tensor: tensor.to(device, copy=True), allow_frozen=True)
