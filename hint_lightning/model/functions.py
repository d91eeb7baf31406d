"""What a forward pass does below its modules: which of torch's functions it calls, and the autograd graph it builds."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch.autograd.graph import Node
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
        name = getattr(func, "__name__", "")
        kwargs = kwargs or {}
        argument = args[0] if args else kwargs.get("input")
        if name not in self._names or not isinstance(argument, Tensor):
            return func(*args, **kwargs)
        argument = argument.clone() if name.endswith("_") else argument  # it is about to be overwritten
        result = func(*args, **kwargs)
        self.calls.append(FunctionCall(name, argument, result))
        return result


def graph_nodes(output: Tensor) -> set[Node]:
    """Find every node that ``output`` depends on."""
    waiting = [output.grad_fn] if output.grad_fn else []
    seen = set(waiting)
    while waiting:
        new = set(_inputs(waiting.pop())) - seen
        seen |= new
        waiting.extend(new)
    return seen


def cut_nodes(output: Tensor) -> set[Node]:
    """Find the nodes that every path from the graph's one leaf to ``output`` goes through."""
    users = Counter(source for node in graph_nodes(output) for source in _inputs(node))
    unvisited = users.copy()
    ready = [output.grad_fn] if output.grad_fn else []
    open_edges = 0
    cuts = set()
    while ready:
        node = ready.pop()
        open_edges -= users[node]
        if open_edges == 0:
            cuts.add(node)
        for source in _inputs(node):
            open_edges += 1
            unvisited[source] -= 1
            if unvisited[source] == 0:
                ready.append(source)
    return cuts


def _inputs(node: Node) -> list[Node]:
    return [source for source, _ in node.next_functions if source is not None]
