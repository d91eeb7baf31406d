"""See which of torch's functions a forward pass calls, whether through a module or not."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode


@dataclass(frozen=True)
class FunctionCall:
    """A function's name, its first argument and its result."""

    name: str
    argument: Tensor
    result: Tensor


class CallLog(TorchFunctionMode):
    """Inside a ``with``, lists the calls of the named functions in ``calls``. It cannot see into TorchScript."""

    def __init__(self, names: Collection[str]) -> None:
        super().__init__()
        self._names = names
        self.calls: list[FunctionCall] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        argument = args[0] if args else kwargs.get("input")
        if name not in self._names or not isinstance(argument, Tensor):
            return func(*args, **kwargs)
        argument = argument.clone() if name.endswith("_") else argument  # it is about to be overwritten
        result = func(*args, **kwargs)
        self.calls.append(FunctionCall(name, argument, result))
        return result
