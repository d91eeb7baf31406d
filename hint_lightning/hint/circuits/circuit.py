"""The neurons that a network relies on for one concept, layer by layer, and the edges that join them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from hint_lightning.hint.pictures.crops import Crops, PackedCrops
from hint_lightning.language.naming.neuron_name import NeuronName

if TYPE_CHECKING:
    import pandas


class Edge(NamedTuple):
    """The part of a lower neuron's reliance that passes through an upper neuron, in logits. It may be negative."""

    lower_layer: str
    lower: int
    upper_layer: str
    upper: int
    weight: float


@dataclass(frozen=True, eq=False)
class Circuit:
    """The neurons that a network relies on for one concept, and the edges between them.

    `trace_circuit` finds one, and `draw_circuit` draws it.

    Attributes:
        concept: The concept's name.
        nodes: The neurons by layer, from the input's side to the head's, with the highest reliance first. Only
            positive reliance counts, so a layer may have fewer than ``top``, or none.
        reliance: Each of those neurons' reliance, by layer.
        edges: Between the nodes of neighbouring layers, the heaviest of each pair of layers first. An edge that
            carries exactly nothing is left out.
        crops: The crops that activate each node most, for the layers whose positions lie on a picture.
        images: How many of the concept's images it rests on.
        other_images: How many others.
        names: The nodes' names by layer and neuron, where they are known.

    Example:
        >>> from hint_lightning import trace_circuit
        >>> from hint_lightning.synthetic import toy
        >>> circuit = trace_circuit(toy.network(), toy.loader(), "blue", ["colours", "classes"], top=1, progress=False)
        >>> (edge,) = circuit.edges
        >>> edge.lower_layer, edge.lower, edge.upper_layer, edge.upper
        ('colours', 3, 'classes', 3)
        >>> round(edge.weight / circuit.reliance["colours"][3], 2)  # all of its reliance passes along that edge
        1.0
    """

    concept: str
    nodes: Mapping[str, list[int]]
    reliance: Mapping[str, Mapping[int, float]]
    edges: Sequence[Edge]
    crops: Mapping[str, Crops | PackedCrops]
    images: int
    other_images: int
    names: Mapping[str, Mapping[int, NeuronName]] = field(default_factory=dict)

    def to_dataframe(self) -> "pandas.DataFrame":
        """Give a table with one row for each edge. With names, it also has ``lower_name`` and ``upper_name``."""
        import pandas

        table = pandas.DataFrame(self.edges, columns=Edge._fields)
        texts = {(layer, neuron): name.text for layer, own in self.names.items() for neuron, name in own.items()}
        if not texts:
            return table
        for end in ("lower", "upper"):
            table[f"{end}_name"] = [texts.get(node) for node in zip(table[f"{end}_layer"], table[end], strict=True)]
        return table

    def __repr__(self) -> str:
        nodes = ", ".join(f"{len(neurons)} in {layer}" for layer, neurons in self.nodes.items())
        return f"Circuit({self.concept!r}, neurons by reliance: {nodes}; {len(self.edges)} edges)"
