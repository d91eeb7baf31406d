"""A model's weights: copies of them, and undoing what a forward pass writes into them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy
from torch.overrides import TorchFunctionMode

_OPERATORS = "add", "sub", "mul", "div", "truediv", "floordiv", "mod", "pow", "and", "or", "xor", "lshift", "rshift"
# "__set__" is ``weight.data = ...``. What is done to a numpy view cannot be seen, so taking one counts as a write.
_WRITERS = {"__set__", "__setitem__", "numpy", "__array__", *(f"__i{name}__" for name in _OPERATORS)}


def named_weights(model: nn.Module) -> dict[str, Tensor]:
    """The parameters and buffers, under each of their names."""
    return dict([*model.named_parameters(remove_duplicate=False), *model.named_buffers(remove_duplicate=False)])


def copy_weights(model: nn.Module) -> dict[str, Tensor]:
    """Copy the parameters and buffers as they are now; weight averaging swaps them between hooks."""
    with torch.inference_mode(False):
        return {name: tensor.detach().clone() for name, tensor in named_weights(model).items()}


@contextmanager
def rewrites_undone(weights: Iterable[Tensor]) -> Iterator[None]:
    """Put back each weight that the block changes, itself or through a view such as ``weight.data``.

    Only a weight that is about to be written is copied.
    """
    keeper = _CopyBeforeWrite(weights)
    try:
        with keeper:
            yield
    finally:
        for weight, memory, values in keeper.kept:
            weight.data = memory.copy_(values)  # the same memory: optimizers and DDP may hold views of it


class _CopyBeforeWrite(TorchFunctionMode):
    def __init__(self, weights: Iterable[Tensor]) -> None:
        super().__init__()
        self.kept: list[tuple[Tensor, Tensor, Tensor]] = []
        self._untouched: dict[object, list[Tensor]] = defaultdict(list)
        for weight in weights:
            if not is_lazy(weight) and not weight.is_inference():
                self._untouched[_storage(weight)].append(weight)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if _is_in_place(getattr(func, "__name__", "")) or kwargs.get("inplace"):
            self._keep(args[:1] or list(kwargs.values()))
        elif kwargs.get("max_norm") is not None:  # an embedding shortens the rows that it looks up
            self._keep([*args, *kwargs.values()])
        elif "out" in kwargs:
            self._keep(kwargs["out"])
        return func(*args, **kwargs)

    def _keep(self, written: object) -> None:
        if isinstance(written, list | tuple):
            for part in written:
                self._keep(part)
        elif isinstance(written, Tensor) and not is_lazy(written):
            for weight in self._untouched.pop(_storage(written), ()):
                self.kept.append((weight, weight.data, weight.data.clone()))


@cache
def _is_in_place(name: str) -> bool:
    name = name.partition(".")[0]  # an operator's name ends in its overload's
    return name in _WRITERS or (name.endswith("_") and not name.endswith("__") and name != "requires_grad_")


def _storage(tensor: Tensor) -> object:
    """What a tensor has in common with all its views."""
    try:
        return tensor.untyped_storage()
    except RuntimeError:  # a sparse tensor, for example
        return id(tensor)
