"""Causal effects of concepts, read from the graph."""

import torch
from torch import Tensor

from hint_lightning.causal.graph import Assignment, CausalGraph, Concept


def distance(change: Tensor) -> Tensor:
    """The probability that a change ``(..., classes)`` moves between classes: its total variation, in [0, 1]."""
    return change.abs().sum(dim=-1) / 2


def effect(graph: CausalGraph, concept: Concept, *, given: Assignment | None = None) -> Tensor:
    """The paper's signed effect, P(y | do(x), Z_nd) - P(y | Z_nd).

    Args:
        graph: The fitted network.
        concept: X, as ``(layer, index)``.
        given: The evidence Z. Z_nd is its part that is neither X nor downstream of X.

    Returns:
        ``(2, classes)``: the change in each prediction's probability when X is set low, and high.

    Example:
        >>> copy = torch.eye(2)  # the concept copies the label, and the prediction copies the concept
        >>> graph = CausalGraph(torch.tensor([0.75, 0.25]), {"layer": copy[:, 1:]}, copy)
        >>> effect(graph, ("layer", 0)).tolist()
        [[0.25, -0.25], [-0.75, 0.75]]
    """
    kept = _not_downstream(graph, concept, given or {})
    done = [graph.probability("prediction", do={concept: level}, given=kept) for level in (0, 1)]
    return torch.stack(done) - graph.probability("prediction", given=kept)


def expected_effect(graph: CausalGraph, concept: Concept, *, given: Assignment | None = None) -> float:
    """The size of the effect, averaged over the concept's levels: the sum over x of P(x | Z) |Effect(x)|.

    The paper averages the signed effect, whose terms cancel exactly for an unconfounded concept.

    Example:
        >>> copy = torch.eye(2)  # the concept copies the label, and the prediction copies the concept
        >>> graph = CausalGraph(torch.tensor([0.75, 0.25]), {"layer": copy[:, 1:]}, copy)
        >>> expected_effect(graph, ("layer", 0))  # 0.75 * 0.25 + 0.25 * 0.75
        0.375
    """
    return float(graph.probability(concept, given=given) @ distance(effect(graph, concept, given=given)))


def zeroing_effect(graph: CausalGraph, concept: Concept, *, given: Assignment | None = None) -> Tensor:
    """How the prediction's distribution changes when a concept is set low rather than left alone, ``(classes,)``.

    Example:
        >>> copy = torch.eye(2)  # the concept copies the label, and the prediction copies the concept
        >>> graph = CausalGraph(torch.tensor([0.75, 0.25]), {"layer": copy[:, 1:]}, copy)
        >>> zeroing_effect(graph, ("layer", 0)).tolist()
        [0.25, -0.25]
    """
    given = given or {}
    kept = _not_downstream(graph, concept, given)
    untouched: Assignment = {node: value for node, value in given.items() if node == concept}
    zeroed = graph.probability("prediction", do={concept: 0}, given=kept)
    return zeroed - graph.probability("prediction", do=untouched, given=kept)


def arrow_strengths(graph: CausalGraph, layer: str) -> Tensor:
    """How far each concept of a layer moves each of its children when set high rather than low.

    Returns:
        ``(concepts, children)`` in [0, 1]. The last layer has one child, the prediction.
    """
    depth = graph.depth((layer, 0))
    states = graph.states(layer)
    children = [*graph.tables.values(), graph.outcome][depth].double()
    children = children.reshape(*states.shape, -1)
    rows = []
    for index in range(states.ndim):
        other_states = states.sum(index).flatten()
        high_minus_low = children.diff(dim=index).flatten(0, -2)
        rows.append(other_states @ high_minus_low)
    moves = torch.stack(rows)
    if depth == len(graph.tables):
        return distance(moves)[:, None]
    return moves.abs()


def _not_downstream(graph: CausalGraph, concept: Concept, given: Assignment) -> Assignment:
    depth = graph.depth(concept)
    return {node: value for node, value in given.items() if node != concept and graph.depth(node) <= depth}
