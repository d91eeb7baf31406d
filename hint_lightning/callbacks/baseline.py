"""The model as ``fit`` received it. Its weights wait on the host until a validation run brings images."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from hint_lightning.callbacks.archive import H
from hint_lightning.callbacks.base import ObservingCallback
from hint_lightning.callbacks.run import Run
from hint_lightning.core.devices import to_host
from hint_lightning.core.observer import Observer
from hint_lightning.core.scope import named_weights
from hint_lightning.core.snapshot import Snapshot
from hint_lightning.core.stopwatch import Stopwatch
from hint_lightning.reporting.loggers import log_scalars


@dataclass(frozen=True)
class FirstWeights:
    """A model's parameters and buffers on the CPU, and the Trainer's epoch and step when they were copied."""

    tensors: dict[str, Tensor]
    epoch: int
    step: int

    @classmethod
    def copy(cls, model: nn.Module, epoch: int, step: int) -> "FirstWeights":
        """Copy them, or say why that would not give the model back."""
        own = named_weights(model)
        if any(map(is_lazy, own.values())):
            raise ValueError("Its lazy layers have no weights yet. Run a batch through the model before fit.")
        scripted = (module for module in model.modules() if isinstance(module, torch.jit.ScriptModule))
        if any(parameter.requires_grad for module in scripted for parameter in module.parameters()):
            raise ValueError("Other weights cannot be put into its TorchScript parts.")
        copies = to_host([tensor.detach().clone() if tensor.is_cpu else tensor.detach() for tensor in own.values()])
        return cls(dict(zip(own, copies, strict=True)), epoch, step)

    def for_model(self, model: nn.Module) -> dict[str, Tensor]:
        """Put them where the model's own are. One that has been added or reshaped since is an error."""
        own = named_weights(model)
        for name, tensor in own.items():
            if name not in self.tensors or self.tensors[name].shape != tensor.shape:
                raise ValueError(f"The model has changed its form since fit began, at {name}.")
        return {name: self.tensors[name].to(tensor) for name, tensor in own.items()}

    def state_dict(self) -> dict[str, Any]:
        """Plain values for a checkpoint; ``FirstWeights(**state)`` restores them."""
        return dict(vars(self))


class WithBaseline(ObservingCallback[H]):
    """Makes a second run beside the first validation's, on the same batches and with the first weights.

    Until then the weights are part of the callback's state, so an earlier checkpoint still gives a baseline.
    """

    baseline = True
    _first_weights: FirstWeights | None = None
    _baseline_run: tuple[Run, Observer] | None = None

    def observer(self, run: Run, weights: dict[str, Tensor] | None = None) -> Observer:
        """Make the observer for one run, which uses ``weights``, if given, in place of the model's own."""
        raise NotImplementedError

    def _is_provisional(self, run: Run) -> bool:
        """Whether later runs will look at other images, so that the baseline must be taken once more."""
        raise NotImplementedError

    def _baseline_scalars(self, snapshot: Snapshot[Any]) -> dict[str, float]:
        """The values with which the baseline starts the logged curves."""
        raise NotImplementedError

    def state_dict(self) -> dict[str, Any]:
        waiting = {} if self._first_weights is None else {"first_weights": self._first_weights.state_dict()}
        return super().state_dict() | waiting

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        state = dict(state_dict)
        self._first_weights = FirstWeights(**state.pop("first_weights")) if "first_weights" in state else None
        super().load_state_dict(state)

    def _begin_history(self) -> None:
        super()._begin_history()
        self._first_weights = None

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        super().on_train_start(trainer, pl_module)
        is_new = trainer.strategy.broadcast(not any(stamp.stage == "fit" for stamp in self.history.stamps))
        if not (self.baseline and self._will_run(trainer)):
            self._first_weights = None
        elif trainer.global_step == 0 or (is_new and self._first_weights is None):
            self._first_weights = None
            with self._guarded("keep the first weights for its baseline"):
                self._first_weights = FirstWeights.copy(pl_module, trainer.current_epoch, trainer.global_step)

    def start(self, run: Run) -> None:
        super().start(run)
        self._baseline_run, first = None, self._first_weights
        if all(run.ranks.gather(first is not None)) and first is not None and run.trainer.state.fn == "fit":
            beside = replace(
                run, feed=copy.copy(run.feed), stopwatch=Stopwatch(run.ranks.device), notes=list(run.notes)
            )
            weights: dict[str, Tensor] = {}
            self._beside(beside, lambda: weights.update(first.for_model(run.module)))
            self._baseline_run = beside, self.observer(beside, weights)

    def observe(self, run: Run, batch: Any) -> None:
        super().observe(run, batch)
        if self._baseline_run is not None:
            beside, observer = self._baseline_run
            self._beside(beside, lambda: observer.add(batch))
            if run.may_end:
                self._beside(beside, observer.flush)

    def conclude(self, run: Run) -> dict[str, float]:
        waiting, self._baseline_run = self._baseline_run, None
        if all(run.ranks.gather(waiting is not None)) and waiting is not None:
            with run.stopwatch.running():
                self._take_baseline(*waiting)
        return super().conclude(run)

    def release(self) -> None:
        super().release()
        self._baseline_run = None

    def _will_run(self, trainer: Trainer) -> bool:
        return self.every_n_epochs > 0 and self._has_data(trainer)

    def _take_baseline(self, run: Run, observer: Observer) -> None:
        first, self._first_weights = self._first_weights, None
        with self._guarded("take its baseline"), run.ranks.together():
            if run.error or first is None:
                raise run.error or ValueError("The first weights are gone.")
            with run.stopwatch.running():
                results, notes = observer.finish(run.ranks)
            stamp = replace(
                run.stamp(None), epoch=first.epoch, step=first.step, notes=(*run.feed.notes, *run.notes, *notes)
            )
            self.history.baseline = snapshot = Snapshot(results, stamp)
            if self._is_provisional(run):
                self._first_weights = first
            elif run.trainer.is_global_zero and first.step == 0 and not self.history:
                with self._guarded("log its baseline"):
                    scalars, reserve = self._baseline_scalars(snapshot), self._reserve
                    log_scalars(run.trainer.loggers, scalars, prefix=self.prefix, step=0, reserve=reserve)

    def _beside(self, run: Run, step: Callable[[], object]) -> None:
        """Take a step of the baseline's run, whose failure must not cost the other run its snapshot."""
        errors: list[Exception] = []
        if run.error is None:
            with run.stopwatch.running(), self._attempt(errors):
                step()
            run.error = next(iter(errors), None)
