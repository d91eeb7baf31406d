"""The model as ``fit`` received it. Its weights wait on the host until a run brings images."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from hint_lightning.callbacks.parts import trainer as facts
from hint_lightning.callbacks.parts.failures import FailurePolicy
from hint_lightning.callbacks.parts.run import MakeObserver, Run
from hint_lightning.core.devices import Stopwatch, to_host
from hint_lightning.core.ranks import Ranks
from hint_lightning.data.run_pass import Observer
from hint_lightning.model.weights import named_weights
from hint_lightning.storage.snapshot import Stamp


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
        on_host = to_host([tensor.detach() for tensor in own.values()])
        copies = [tensor.clone() for tensor in on_host]  # those that were on the CPU are still the model's own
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


class Baseline:
    """Holds the first weights until a run has analysed them.

    Until then they are part of the callback's state, so an earlier checkpoint still gives a baseline.

    Args:
        max_images: How many images the method looks at; None for all.
        failures: The callback's policy.
    """

    def __init__(self, max_images: int | None, failures: FailurePolicy) -> None:
        self._max_images = max_images
        self._failures = failures
        self._first: FirstWeights | None = None

    def state_dict(self) -> dict[str, Any]:
        """The weights, if they still wait."""
        return {} if self._first is None else {"first_weights": self._first.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Undo `state_dict`."""
        self._first = FirstWeights(**state["first_weights"]) if "first_weights" in state else None

    def forget(self) -> None:
        """Drop the weights."""
        self._first = None

    def begin_training(self, trainer: Trainer, module: LightningModule, stamps: Sequence[Stamp]) -> None:
        """Copy the weights, unless the training goes on from a checkpoint that had a baseline. Collective."""
        has_snapshots = trainer.strategy.broadcast(any(stamp.stage == "fit" for stamp in stamps))
        if obstacle := facts.network_of(trainer, module).obstacle:
            self._first = None
            if trainer.is_global_zero:
                self._failures.warn_once(f"The baseline is not measured, as {obstacle}.")
            return
        if facts.steps_taken(trainer) > 0 and (has_snapshots or self._first is not None):
            return
        self._first = None
        with self._failures.guarded("keep the first weights for its baseline"):
            self._first = FirstWeights.copy(module, trainer.current_epoch, facts.steps_taken(trainer))

    def around(self, run: Run, make_observer: MakeObserver, keep: Callable[[Run, bool], None]) -> Observer:
        """Make a run's observer, with a second one on the first weights if those still wait. Collective.

        Args:
            run: The run that is starting.
            make_observer: Makes the method's observer.
            keep: Is given the finished second run, and whether it is final.
        """
        observer = make_observer(run)
        first = self._first
        if not all(run.ranks.gather(first is not None)) or first is None or run.trainer.state.fn != "fit":
            return observer
        beside = replace(
            run,
            feed=copy.copy(run.feed),
            stopwatch=Stopwatch(run.ranks.device),
            notes=[],
            epoch=first.epoch,
            global_step=first.step,
        )
        with beside.attempt(), beside.ranks.together():
            beside.network = run.network.with_weights(first.for_model(run.module))
            beside.observer = make_observer(beside)
        return _WithBaseline(observer, beside, lambda: self._finish(beside, keep))

    def _finish(self, beside: Run, keep: Callable[[Run, bool], None]) -> None:
        # Once a stream's length is known, later runs look at other images, so the baseline must be taken once more.
        is_cut_short = self._max_images is not None and beside.feed.places_seen() > self._max_images
        is_final = beside.feed.total is not None or not is_cut_short
        beside.finish()
        if is_final or beside.error is not None:
            self._first = None
        with self._failures.guarded("take its baseline"):
            if beside.error is not None:
                raise beside.error
            keep(beside, is_final)


class _WithBaseline(Observer):
    """An observer around another. A second run sees the same batches, and its failure costs the first nothing."""

    def __init__(self, observer: Observer, beside: Run, finish_beside: Callable[[], None]) -> None:
        self._observer = observer
        self._beside = beside
        self._finish_beside = finish_beside

    def add(self, batch: Any) -> None:
        self._observer.add(batch)
        self._beside.add(batch, may_be_last=False)

    def flush(self) -> None:
        self._observer.flush()
        if self._beside.observer is not None:
            with self._beside.attempt():
                self._beside.observer.flush()

    def finish(self, ranks: Ranks) -> tuple[Mapping[str, Any], Sequence[str]]:
        self.flush()
        ranks.gather(None)  # a rank whose first run has failed answers here, and not inside the second run
        self._finish_beside()
        return self._observer.finish(ranks)

    def close(self) -> None:
        self._observer.close()
        self._beside.close()
