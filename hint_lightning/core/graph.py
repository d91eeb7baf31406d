"""Questions about the autograd graph behind a tensor."""

from collections import Counter

from torch import Tensor
from torch.autograd.graph import Node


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
    open_edges, cuts = 0, set()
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
