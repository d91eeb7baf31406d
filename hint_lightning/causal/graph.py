"""The layered Bayesian network over concepts, with exact seeing and doing.

The label is the root. Each concept is low (0) or high (1), and its parents are all concepts of the layer before. The
prediction's parents are the concepts of the last layer. A layer's *state* is its concepts' levels read as a binary
number, first concept first, so inference passes one vector of state probabilities from layer to layer.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Literal, TypeAlias

import torch
from torch import Tensor

from hint_lightning.core.errors import ConfigurationError, unknown_name

Concept: TypeAlias = tuple[str, int]
"""A layer's name and a concept's index in that layer."""
Node: TypeAlias = Concept | Literal["label", "prediction"]
Assignment: TypeAlias = Mapping[Node, int]

MAX_CONCEPTS = 16
MAX_TABLE_CELLS = 2**24


def check_size(counts: Mapping[str, int], classes: int = 2) -> None:
    """Refuse numbers of concepts, by layer in forward order, that are too large for exact inference."""
    for place, (layer, count) in enumerate(counts.items(), start=1):
        columns = classes if place == len(counts) else 1
        limit = min(MAX_CONCEPTS, (MAX_TABLE_CELLS // columns).bit_length() - 1)
        if count > limit:
            because = f" before {classes} classes" if limit < MAX_CONCEPTS else ""
            raise ConfigurationError(
                f"Too many concepts for exact inference: {count} at layer {layer!r}, where the limit{because} is "
                f"{limit}, since a layer has 2 ** concepts states. Set n_concepts to {limit} or less."
            )


def states_of(levels: Tensor) -> Tensor:
    """Number the states, from levels ``(rows, concepts)`` to ``(rows,)``."""
    return (levels.long() << _shifts(levels.shape[1], levels.device)).sum(dim=1)


def all_levels(concepts: int) -> Tensor:
    """The levels of every state in order, ``(2 ** concepts, concepts)``."""
    return (torch.arange(2**concepts, device="cpu")[:, None] >> _shifts(concepts, torch.device("cpu"))) & 1


def _shifts(concepts: int, device: torch.device) -> Tensor:
    return torch.arange(concepts - 1, -1, -1, device=device)


@dataclass(frozen=True, eq=False, repr=False)
class CausalGraph:
    """A Bayesian network from the label, through layers of concepts, to the prediction.

    Attributes:
        prior: P(label), ``(labels,)``.
        tables: For each layer in forward order, P(concept is high | parents), ``(parent states, concepts)``.
            The first layer has one row for each label.
        outcome: P(prediction | last layer), ``(states, classes)``.

    Example:
        >>> copy = torch.eye(2)  # the concept copies the label, and the prediction copies the concept
        >>> graph = CausalGraph(torch.tensor([0.75, 0.25]), {"layer": copy[:, 1:]}, copy)
        >>> graph.probability("label", given={("layer", 0): 1}).tolist()
        [0.0, 1.0]
        >>> graph.probability("label", do={("layer", 0): 1}).tolist()
        [0.75, 0.25]
    """

    prior: Tensor
    tables: Mapping[str, Tensor]
    outcome: Tensor

    def __post_init__(self) -> None:
        check_size({layer: table.shape[1] for layer, table in self.tables.items()}, self.outcome.shape[1])
        rows = [len(table) for table in (*self.tables.values(), self.outcome)]
        states = [len(self.prior), *(2 ** table.shape[1] for table in self.tables.values())]
        if rows != states:
            raise ConfigurationError(f"Each table needs a row for each state of its parents: {states}; got {rows}.")

    def __repr__(self) -> str:
        layers = [f"{layer} ({table.shape[1]})" for layer, table in self.tables.items()]
        return f"CausalGraph({' -> '.join(['label', *layers, 'prediction'])})"

    @property
    def concepts(self) -> list[Concept]:
        """Every concept, in forward order."""
        return [(layer, index) for layer, table in self.tables.items() for index in range(table.shape[1])]

    def depth(self, node: Node) -> int:
        """How many arrows lead from the label to a node. All deeper nodes are downstream of it."""
        if node == "label":
            return 0
        if node == "prediction":
            return len(self.tables) + 1
        if not isinstance(node, tuple) or len(node) != 2:
            raise ConfigurationError(f"A node is 'label', 'prediction' or a pair (layer, index); got {node!r}.")
        layer, index = node
        if layer not in self.tables:
            raise unknown_name("layer", layer, self.tables)
        _check_below(f"A concept's index at layer {layer!r}", index, self.tables[layer].shape[1])
        return list(self.tables).index(layer) + 1

    def probability(self, node: Node, *, do: Assignment | None = None, given: Assignment | None = None) -> Tensor:
        """P(node | do(...), given), exactly.

        Args:
            node: ``"label"``, ``"prediction"`` or a concept ``(layer, index)``.
            do: Values that are imposed, which cuts those nodes from their parents.
            given: Values that are observed.

        Returns:
            One probability for each value of the node, in float64.
        """
        do = do or {}
        given = given or {}
        for other, value in (*do.items(), *given.items()):
            _check_below(f"The value of {other!r}", value, self._values(other))
        joint = self._joint(node, do, given)
        if not joint.sum() > 0:
            raise ConfigurationError(f"The evidence {dict(given)} has probability 0 in this graph.")
        return joint / joint.sum()

    def states(self, layer: str) -> Tensor:
        """The joint distribution of a layer's concepts, with one axis of length 2 for each."""
        last = self.depth((layer, 0))
        message = self.prior.double()[None]
        for depth in range(last + 1):
            message = self._advance(message, depth)
        return message.reshape(self._shape(last))

    def _values(self, node: Node) -> int:
        """How many values a node can take."""
        return self._shape(self.depth(node))[_axis(node) - 1]

    def _shape(self, depth: int) -> tuple[int, ...]:
        """The number of values of each node at a depth."""
        layers = [(2,) * table.shape[1] for table in self.tables.values()]
        return [(len(self.prior),), *layers, (self.outcome.shape[1],)][depth]

    def _joint(self, target: Node, do: Assignment, given: Assignment) -> Tensor:
        """P(target, given | do). The message has one row until it passes the target, then one for each value."""
        last = max(self.depth(node) for node in (target, *given))
        message = self.prior.double()[None]
        for depth in range(last + 1):
            message = self._advance(message, depth).unflatten(1, self._shape(depth))
            for node in self._at_depth(do, depth):
                # A node's factor sums to one, so summing the node out drops its factor.
                message = message.sum(_axis(node), keepdim=True) * _indicator(message, node, do[node])
            for node in self._at_depth(given, depth):
                message = message * _indicator(message, node, given[node])
            if self.depth(target) == depth < last:
                message = torch.cat([message * _indicator(message, target, v) for v in range(self._values(target))])
            elif self.depth(target) == depth:  # nothing follows, so thousands of classes need no row each
                message = message.transpose(0, _axis(target))
            message = message.flatten(1)
        return message.sum(dim=1)

    def _at_depth(self, nodes: Assignment, depth: int) -> list[Node]:
        return [node for node in nodes if self.depth(node) == depth]

    def _advance(self, message: Tensor, depth: int) -> Tensor:
        """Carry ``(rows, states)`` from the depth before to this one."""
        if depth == 0:
            return message
        if depth > len(self.tables):
            return message @ self.outcome.double()
        # Two half-layers keep the states x states transition matrix out of memory.
        table = list(self.tables.values())[depth - 1].double()
        first, second = (_state_probabilities(half) for half in table.tensor_split(2, dim=1))
        return torch.stack([((row[:, None] * first).T @ second).flatten() for row in message])


def _state_probabilities(high: Tensor) -> Tensor:
    """The joint distribution of independent concepts, from ``(rows, concepts)`` to ``(rows, 2 ** concepts)``."""
    joint = high.new_ones(len(high), 1)
    for column in high.T:
        joint = (joint[:, :, None] * torch.stack([1 - column, column], dim=1)[:, None]).flatten(1)
    return joint


def _axis(node: Node) -> int:
    """A node's axis in the message at its depth. Axis 0 holds the message's rows."""
    if isinstance(node, str):
        return 1
    return node[1] + 1


def _indicator(message: Tensor, node: Node, value: int) -> Tensor:
    """A mask over a depth's states that keeps only this value of a node."""
    values = torch.arange(message.shape[_axis(node)], device=message.device)
    shape = [1] * message.ndim
    shape[_axis(node)] = -1
    return (values == value).reshape(shape)


def _check_below(what: str, value: object, limit: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or not 0 <= int(value) < limit:
        raise ConfigurationError(f"{what} must be a whole number from 0 to {limit - 1}; got {value!r}.")
