"""Put back what a forward pass, or a user's hook, changes in place outside the weights.

The search starts at the modules' attributes, their classes, the globals that their ``forward`` names, and their hooks.
From there it follows containers, closures and plain objects for a few steps.
"""

import random
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from numbers import Number
from operator import is_
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import Dataset

from hint_lightning.core.private import MODULE_INTERNALS, hooks_of

_STEPS = 5
_MOST_ITEMS = 1000  # the items of a longer container are not searched; it is still put back
_LARGEST_ARRAY = 2**24  # bytes
_CONSTANTS = (type(None), Number, str, bytes, type, ModuleType, torch.dtype, torch.device)
_CONTAINERS = (list, dict, set, deque)
_OF_THREADS = (type(threading.Lock()), type(threading.RLock()), threading.Condition, threading.Event, threading.Thread)
# The objects of these packages belong to the Trainer or to other threads, and not to the model.
_FOREIGN: tuple[str, ...] = ("lightning.", "pytorch_lightning.", "lightning_fabric.", "torch.", "hint_lightning.model.")
_FOREIGN += ("wandb.", "mlflow.", "comet_ml.", "neptune.", "tensorboardX.", "tqdm.", "rich.")


@contextmanager
def state_restored(model: nn.Module, *others: object) -> Iterator[list[Tensor]]:
    """Undo a block's changes to the containers, objects and generators that a model, or ``others``, can reach.

    It yields the tensors that it met on the way, whose values are the caller's to protect.
    """
    search = _Search(model)
    for value in others:
        search.visit(value, _STEPS)
    try:
        yield search.tensors
    finally:
        for restore in search.restorers:
            restore()


class _Search:
    def __init__(self, model: nn.Module) -> None:
        self.restorers: list[Callable[[], object]] = []
        self.tensors: list[Tensor] = []
        modules = [module for module in model.modules() if not isinstance(module, torch.jit.ScriptModule)]
        self._seen: dict[int, object] = {id(module): module for module in model.modules()}
        for module in modules:
            self._visit_all([value for name, value in vars(module).items() if name not in MODULE_INTERNALS], _STEPS)
            self._visit_all(hooks_of(module), _STEPS)
        for kind in {base for module in modules for base in type(module).__mro__}:
            if not _is_foreign(kind):
                self._visit_class(kind)

    def visit(self, value: Any, steps: int) -> None:
        if isinstance(value, _CONSTANTS) or id(value) in self._seen or not steps:
            return
        self._seen[id(value)] = value
        if isinstance(value, Tensor):
            self.tensors.append(value)
        elif isinstance(value, _CONTAINERS):
            self._keep_container(value)
            self._visit_items(value.values() if isinstance(value, dict) else value, steps)
        elif isinstance(value, tuple):
            self._visit_items(value, steps)
        elif isinstance(value, FunctionType):
            self._visit_function(value, steps)
        elif isinstance(value, MethodType):
            self._visit_all([value.__self__, value.__func__], steps - 1)
        elif isinstance(value, partial):
            self._visit_all([value.func, *value.args, *value.keywords.values()], steps - 1)
        elif restore := _restorer_of_numbers(value):
            self.restorers.append(restore)
        elif _is_users_object(value):
            self._keep_container(vars(value))
            self._visit_all(vars(value).values(), steps - 1)

    def _visit_all(self, values: Iterable[Any], steps: int) -> None:
        for value in list(values):
            self.visit(value, steps)

    def _visit_items(self, items: Any, steps: int) -> None:
        if len(items) <= _MOST_ITEMS:
            self._visit_all(items, steps - 1)

    def _visit_class(self, kind: type) -> None:
        for name, value in list(vars(kind).items()):
            if name == "forward":
                self.visit(value, _STEPS)
            elif not name.startswith("__") and _is_data(value):
                self._keep_binding(partial(vars(kind).get, name), partial(setattr, kind, name))
                self.visit(value, _STEPS)

    def _visit_function(self, function: FunctionType, steps: int) -> None:
        if f"{function.__module__}.".startswith(_FOREIGN):
            return
        for cell in function.__closure__ or ():
            self._visit_cell(cell, steps)
        self._visit_all(function.__defaults__ or (), steps - 1)
        names = function.__globals__
        for name in function.__code__.co_names:
            if name in names and _is_data(names[name]):
                self._keep_binding(partial(names.get, name), partial(names.__setitem__, name))
                self.visit(names[name], steps - 1)

    def _visit_cell(self, cell: CellType, steps: int) -> None:
        with suppress(ValueError):  # it is empty
            self._keep_binding(partial(getattr, cell, "cell_contents"), partial(setattr, cell, "cell_contents"))
            self.visit(cell.cell_contents, steps - 1)

    def _keep_binding(self, read: Callable[[], object], write: Callable[[object], object]) -> None:
        before = read()
        self.restorers.append(lambda: read() is before or write(before))

    def _keep_container(self, container: Any) -> None:
        before = dict(container) if isinstance(container, dict) else list(container)
        self.restorers.append(partial(_put_back, container, before))


def _put_back(container: Any, before: Any) -> None:
    """Refill a container, but leave one alone that has not changed."""
    is_same = len(container) == len(before) and all(map(is_, container, before))
    if is_same and isinstance(container, dict):
        is_same = all(map(is_, container.values(), before.values()))
    if is_same:
        return
    container.clear()
    if isinstance(container, dict | set):
        container.update(before)
    else:
        container.extend(before)


def _restorer_of_numbers(value: Any) -> Callable[[], object] | None:
    """Give a function that rewinds a random generator, or refills an array."""
    if isinstance(value, torch.Generator | np.random.RandomState):
        return partial(value.set_state, value.get_state())  # type: ignore[arg-type]
    if isinstance(value, np.random.Generator):
        return partial(setattr, value.bit_generator, "state", value.bit_generator.state)
    if type(value) is random.Random:
        return partial(value.setstate, value.getstate())
    if type(value) is np.ndarray and value.flags.writeable and value.nbytes <= _LARGEST_ARRAY:
        return partial(np.copyto, value, value.copy())
    return None


def _is_data(value: Any) -> bool:
    """Say whether a global or a class attribute is something that a forward pass might count or collect in."""
    if value is None or isinstance(value, Number):
        return True
    return not (callable(value) or isinstance(value, _CONSTANTS) or hasattr(type(value), "__get__"))


def _is_foreign(kind: type) -> bool:
    package = kind.__module__.partition(".")[0]
    is_plain = kind.__name__ in ("SimpleNamespace", "Namespace") or package == "__main__"
    return f"{kind.__module__}.".startswith(_FOREIGN) or (package in sys.stdlib_module_names and not is_plain)


def _is_users_object(value: Any) -> bool:
    """Tell an object that may be put back from one that another thread may be changing, such as a logger."""
    if _is_foreign(type(value)) or isinstance(value, Dataset) or type(getattr(value, "__dict__", None)) is not dict:
        return False
    return not any(isinstance(part, _OF_THREADS) for part in vars(value).values())
