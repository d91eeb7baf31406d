"""Neurons' names, and the mark on concepts that a model labelled, in tables and pictures."""

from collections import defaultdict
from collections.abc import Mapping

from hint_lightning.core.errors import listing
from hint_lightning.hint import Curves, LayerResult, NeuronName
from hint_lightning.reporting.report import Cell, Table

_PER_CONCEPT = 3
_MOST_ROWS = 200


def model_labelled(source: LayerResult | Curves) -> str:
    """A sentence to add to a caption, or nothing if no concept is a phrase."""
    if not source.phrases:
        return ""
    return f" Model-labelled, by a language model: {listing(source.phrases, 6)}."


def top_names(result: LayerResult) -> Table:
    """The names of each concept's best neurons by either ranking."""
    concepts: dict[int, dict[str, None]] = defaultdict(dict)
    rankings = ["shapley"]
    if result.has_reliance:
        rankings.append("reliance")
    for concept in result.concepts:
        for by in rankings:
            for neuron in result.top_neurons(concept, _PER_CONCEPT, by):
                concepts[neuron][concept] = None
    rows = [[*_cells(neuron, result.names[neuron]), ", ".join(own)] for neuron, own in concepts.items()]
    caption = _caption(result.layer, result.names)
    if len(rows) > _MOST_ROWS:
        caption += f" The first {_MOST_ROWS} of {len(rows)} are shown."
    columns = ["neuron", "name", "correlation", f"among the top {_PER_CONCEPT} for"]
    return Table(columns, rows[:_MOST_ROWS], caption)


def clearest_names(layer: str, names: Mapping[int, NeuronName], limit: int) -> Table:
    """The clear names with the highest correlations."""
    clear = sorted((item for item in names.items() if item[1].is_clear), key=lambda item: -item[1].correlation)
    return Table(["neuron", "name", "correlation"], [_cells(*item) for item in clear[:limit]], _caption(layer, names))


def _cells(neuron: int, name: NeuronName) -> list[Cell]:
    return [neuron, name.text, name.correlation]


def _caption(layer: str, names: Mapping[int, NeuronName]) -> str:
    clear = sum(name.is_clear for name in names.values())
    return (
        f"In {layer}, {clear} of {len(names)} neurons have a clear name. The correlation says how well the name "
        "predicts the neuron's activation on held-out images."
    )
