"""The Shapley matrix read both ways: a concept's neurons, and a neuron's concepts."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING

from torch import Tensor

from hint_lightning.concepts import ConceptHierarchy
from hint_lightning.core.errors import check_count

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True)
class Link:
    """How much one neuron adds to reading one concept. See `LayerResult.links`.

    Attributes:
        concept: The concept's name.
        neuron: The neuron's channel index.
        rank: 1 for the concept's best neuron.
        shapley: The Shapley value.
        error: Its standard error from sampling subsets of neurons. Other images would move it several times as far.
        share: Its share of the concept's total.
        sign: 1 if the neuron speaks for the concept, -1 if against it.
    """

    concept: str
    neuron: int
    rank: int
    shapley: float
    error: float
    share: float
    sign: int


@dataclass(frozen=True)
class SharedNeuron:
    """A neuron that speaks for several concepts.

    Attributes:
        neuron: The neuron's channel index.
        concepts: Their names, in hierarchy order.
        unrelated: Whether two of them have no class in common and lie under no third one. If not, they are one
            branch, such as animal, dog and cat, and the neuron may well detect one thing.
    """

    neuron: int
    concepts: tuple[str, ...]
    unrelated: bool


def top_rows(values: Tensor, k: int) -> Tensor:
    """``(k, concepts)``: the rows of the largest of ``(neurons, concepts)`` values. Of equal ones, the first leads."""
    top, rows = values.T.contiguous().topk(min(k + 1, len(values)))
    tied = ~(top[:, 1:] < top[:, :-1]).all(1)  # topk is much faster than sorting, but orders ties as it likes
    rows[tied] = values.T[tied].sort(descending=True, stable=True).indices[:, : k + 1]
    return rows[:, :k].T


def top_links(
    concepts: Sequence[str], neurons: Sequence[int], shapley: Tensor, errors: Tensor, signs: Tensor, k: int
) -> list[Link]:
    """List each concept's best ``k`` neurons, leaving out concepts that are undefined."""
    check_count("k", k)
    rows = top_rows(shapley, k)
    values = shapley.gather(0, rows)
    shares = values / shapley.sum(0).clamp_min(1e-30)
    tables = [table.T.tolist() for table in (rows, values, errors.gather(0, rows), shares, signs.gather(0, rows))]
    links = []
    for concept, *columns in zip(concepts, *tables, strict=True):
        for place, (row, value, error, share, sign) in enumerate(zip(*columns, strict=True)):
            if not math.isnan(value):
                link = Link(
                    concept=concept,
                    neuron=neurons[row],
                    rank=place + 1,
                    shapley=value,
                    error=error,
                    share=share,
                    sign=int(sign),
                )
                links.append(link)
    return links


def shared_neurons(links: Sequence[Link], hierarchy: ConceptHierarchy) -> list[SharedNeuron]:
    """Find the neurons that speak for more than one concept."""
    concepts = defaultdict(list)
    for link in links:
        if link.sign > 0:
            concepts[link.neuron].append(link.concept)
    classes = {concept: frozenset(hierarchy.classes_of(concept)) for concept in hierarchy.concepts}
    shared = [
        SharedNeuron(neuron, tuple(names), _unrelated([classes[name] for name in names]))
        for neuron, names in concepts.items()
        if len(names) > 1
    ]
    return sorted(shared, key=lambda item: (not item.unrelated, -len(item.concepts), item.neuron))


def _unrelated(class_sets: list[frozenset[int]]) -> bool:
    broadest = [one for one in class_sets if not any(one < other for other in class_sets)]
    return any(one.isdisjoint(other) for one, other in itertools.combinations(broadest, 2))


def to_dataframe(
    layer: str,
    links: Sequence[Link],
    concepts: Sequence[str],
    scores: Mapping[str, Tensor],
    neurons: Sequence[int],
    reliance: Tensor,
) -> "pandas.DataFrame":
    """Put links in rows, each with its concept's main scores, and its entry of ``(neurons, concepts)`` reliance."""
    import pandas

    table = pandas.DataFrame(map(vars, links), columns=[part.name for part in fields(Link)])
    table.insert(0, "layer", layer)
    for name in ("selectivity", "f1", "average_precision", "readability"):
        table[name] = table["concept"].map(dict(zip(concepts, scores[name].tolist(), strict=True)))
    values = pandas.DataFrame(reliance.numpy(), index=neurons, columns=concepts)
    cells = values.index.get_indexer(table["neuron"]), values.columns.get_indexer(table["concept"])
    table["reliance"] = values.to_numpy()[cells]
    table["reliance_rank"] = values.rank(ascending=False, method="first").to_numpy()[cells]
    return table


def write_csv(table: "pandas.DataFrame", path: str | Path) -> None:
    """Write a table whose text a spreadsheet will not run."""
    table.map(_as_text).to_csv(path, index=False)


def _as_text(cell: object) -> object:
    """Put an apostrophe before text that a spreadsheet would take for a formula."""
    if isinstance(cell, str):
        return re.sub(r"^(?=[=+\-@\t\r])", "'", cell)
    return cell
