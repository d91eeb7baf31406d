"""See what a step does with its batch outside the network: which tensors it reads, and which losses it takes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from hint_lightning.core.private import innermost_function_mode
from hint_lightning.data.subclasses import plain
from hint_lightning.model.call import tensors_in

TASKS = {
    "cross_entropy": "classes",
    "nll_loss": "classes",
    "binary_cross_entropy": "several",
    "binary_cross_entropy_with_logits": "several",
    "multilabel_soft_margin_loss": "several",
    "mse_loss": "regression",
    "l1_loss": "regression",
    "smooth_l1_loss": "regression",
    "huber_loss": "regression",
}
_NO_VALUES = {"__get__", "__len__", "size", "dim", "numel", "__hash__"}  # these read only a tensor's form
_MOST_LOSSES = 16


@dataclass(frozen=True)
class Loss:
    """One call of one of torch's losses.

    Attributes:
        task: One of the values of `TASKS`.
        width: The number of values that the prediction has for each image.
        ends: Its first and last row, if it has no positions.
        target: A copy of the target.
        ignored: The label that it ignores.
    """

    task: str
    width: int
    ends: Tensor | None
    target: Tensor
    ignored: int | None


class LossWatcher(TorchFunctionMode):
    """Looks on while one step runs. All callbacks share it, as modes can be left only in the order of a stack.

    Attributes:
        losses: In order.
        read: The ``id`` of each tensor of the batch whose values were read outside the network.
    """

    _shared: "LossWatcher | None" = None

    def __init__(self, batch: Any, is_in_step: Callable[[], bool]) -> None:
        super().__init__()
        self.losses: list[Loss] = []
        self.read: set[int] = set()
        self._batch = {id(tensor): tensor for tensor in tensors_in(batch)}
        self._is_in_step = is_in_step
        self._is_paused = False

    @classmethod
    @contextmanager
    def watching(cls, batch: Any, is_in_step: Callable[[], bool]) -> "Iterator[LossWatcher]":
        """Watch until the first of the overlapping blocks ends, by when the step is over."""
        watcher = cls._shared or cls(batch, is_in_step).__enter__()
        cls._shared = watcher
        try:
            yield watcher
        finally:
            if cls._shared is watcher:
                cls._shared = None
                watcher.resume()
                watcher.__exit__(None, None, None)

    def pause(self) -> None:
        """Step aside while the network runs. Under a mode, torch would leave some fused kernels unused."""
        if innermost_function_mode() is self:
            self.__exit__(None, None, None)
            self._is_paused = True

    def resume(self) -> None:
        """Undo `pause`."""
        if self._is_paused:
            self._is_paused = False
            self.__enter__()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "")
        if name not in _NO_VALUES and not torch.compiler.is_compiling() and self._is_in_step():
            with suppress(Exception):  # whatever goes wrong here, the user's call must go on
                self._note(name, args, kwargs)
        return func(*args, **kwargs)

    def _note(self, name: str, args: Any, kwargs: dict[str, Any]) -> None:
        self.read.update(id(tensor) for tensor in tensors_in([args, kwargs]) if id(tensor) in self._batch)
        if name not in TASKS or len(self.losses) >= _MOST_LOSSES:
            return
        prediction = plain(args[0] if args else kwargs["input"]).detach()
        target = plain(args[1] if len(args) > 1 else kwargs["target"]).detach()
        if TASKS[name] == "regression" and target.ndim > 2:  # of images or features, which are no labels
            return
        width = prediction.shape[1] if prediction.ndim > 1 else 1
        ends = prediction[[0, -1]].reshape(2, -1) if prediction.ndim in (1, 2) else None
        self.losses.append(Loss(TASKS[name], width, ends, target.clone(), kwargs.get("ignore_index")))
