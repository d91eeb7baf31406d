"""HINT's tables, for the terminal and TensorBoard."""

import math
from collections.abc import Iterable, Mapping
from itertools import groupby

from hint_lightning.concepts import ConceptHierarchy
from hint_lightning.core.snapshot import Snapshot
from hint_lightning.hint import Ablation, History, LayerResult
from hint_lightning.hint.emergence import Event
from hint_lightning.reporting.report import Cell, Table


def indented(hierarchy: ConceptHierarchy, columns: Iterable[int] | None = None) -> list[str]:
    """Label rows as an outline, with a dot for each level.

    A second parent can come between a concept and its own. The concept then names its parent, and is indented only
    under rows that it does belong to.
    """
    names = hierarchy.concepts if columns is None else [hierarchy.concepts[column] for column in columns]
    labels = []
    branch: list[str] = []
    for name in names:
        while branch and not hierarchy.is_ancestor(branch[-1], name):
            branch.pop()
        parents = hierarchy.parents(name)
        apart = parents and not set(parents) & set(branch)
        labels.append("\N{MIDDLE DOT} " * len(branch) + name + (f" (under {parents[0]})" if apart else ""))
        branch.append(name)
    return labels


def top_neurons(result: LayerResult, k: int = 10) -> Table:
    """Each concept's scores and best neurons."""
    neurons = _neuron_lists(result, k)
    rows: list[list[Cell]] = []
    for label, concept in zip(indented(result.hierarchy), result.concepts, strict=True):
        score = result.score(concept)
        rows.append([label, score.selectivity, score.f1, neurons.get(concept, score.reason)])
    caption = f"Top neurons of {result.layer}, best first. One in brackets speaks against the concept."
    return Table(["concept", "selectivity", "F1", "neurons"], rows, caption)


def by_layer(snapshot: Snapshot[LayerResult]) -> Table:
    """Selectivity and F1 of each concept, from the first layer to the last."""
    hierarchy, scores = snapshot.result.hierarchy, (("selectivity", "selectivity"), ("f1", "F1"))
    columns = {f"{layer} {word}": r.scores[name].tolist() for name, word in scores for layer, r in snapshot.items()}
    rows = [list(row) for row in zip(indented(hierarchy), *columns.values(), strict=True)]
    return Table(["concept", *columns], rows, "Held-out scores by layer.")


def ablations(found: Mapping[str, Ablation], layer: str) -> Table:
    """What is lost without each concept's top neurons."""
    columns = {
        "images": "images",
        "accuracy": "accuracy",
        "lost": "lost",
        "random_lost": "by random",
        "lost_on_others": "on others",
        "probability_lost": "probability lost",
        "random_probability_lost": "by random",
        "probability_lost_on_others": "on others",
    }
    rows = [[concept, *(getattr(ablation, name) for name in columns)] for concept, ablation in found.items()]
    size = max((len(ablation.neurons) for ablation in found.values()), default=0)
    caption = f"With a concept's top {size} neurons in {layer}, or as many random ones, set to zero."
    return Table(["concept", *columns.values()], rows, caption)


def emergence(history: History, layer: str, limit: int = 40) -> Table:
    """What became of each concept over the run."""
    curves, order = history.curves(layer), history.order(layer)
    stories = _stories(history, layer)
    first, last = ({name: values[row].tolist() for name, values in curves.scores.items()} for row in (0, -1))
    labels, turnover = indented(curves.hierarchy), curves.turnover[-1].tolist()
    rows = [
        [
            labels[c],
            stories[concept],
            _number("{:.2f}", first["selectivity"][c]),
            _number("{:.2f} ({:.2f}-{:.2f})", last["selectivity"][c], last["low"][c], last["high"][c]),
            _number("{:.2f}", last["among_siblings"][c]),
            _number("{:.2f}" + " beaten" * (last["p_value"][c] <= 0.05), last["control_mean"][c]),
            _number("{:.0%} ({:.0%})", turnover[c], last["noise_turnover"][c]),
            " ".join(str(neuron) for neuron in curves.top[-1, c, :5].tolist() if neuron >= 0),
        ]
        for c, concept in enumerate(curves.hierarchy.concepts[:limit])
    ]
    caption = f"Concepts in {layer}"
    caption += f" (the first {limit})." if len(curves.hierarchy.concepts) > limit else "."
    if order.coarse_first or order.fine_first:
        caption += (
            f" Of nested pairs, {order.coarse_first} came coarse first, {order.fine_first} fine first and "
            f"{order.together} together."
        )
    columns = [
        "concept",
        "learned",
        "first",
        "last selectivity",
        "siblings",
        "controls",
        "turnover (noise)",
        "top neurons",
    ]
    return Table(columns, rows, caption)


def comparison(one: History, other: History, layer: str) -> Table:
    """What became of each concept in two runs, A and B, and how many of its first top neurons each run kept."""
    sides = [(history.curves(layer), _stories(history, layer)) for history in (one, other)]
    rows = []
    for found in one.compare(other, layer):
        row: list[Cell] = [found.concept]
        for (curves, stories), selectivity in zip(sides, found.selectivity, strict=True):
            first, last = curves.top[[0, -1], curves.hierarchy.concepts.index(found.concept)].tolist()
            row += [stories[found.concept], _number("{:.2f}", selectivity), len(set(first) & set(last) - {-1})]
        rows.append([*row, f"{found.timing}, {found.strength}"])
    columns = [f"{run}: {column}" for run in "AB" for column in ("learned", "last", "kept")]
    return Table(["concept", *columns, "B against A"], rows, f"Concepts in {layer}; kept is of the top ten neurons.")


def _stories(history: History, layer: str) -> dict[str, str]:
    events: dict[str, list[str]] = {concept: [] for concept in history.curves(layer).hierarchy.concepts}
    for event in history.events(layer):
        events[event.concept].append(_event_text(event, again=bool(events[event.concept])))
    return {concept: ", ".join(texts) or "not learned" for concept, texts in events.items()}


def _neuron_lists(result: LayerResult, k: int) -> dict[str, str]:
    return {
        concept: ", ".join(str(link.neuron) if link.sign >= 0 else f"({link.neuron})" for link in links)
        for concept, links in groupby(result.links(k), key=lambda link: link.concept)
    }


def _event_text(event: Event, *, again: bool) -> str:
    emerged = f"back at {event.epoch}" if again else f"epoch {event.epoch}"
    return {"start": "from the start", "emerged": emerged, "lost": f"lost at {event.epoch}"}[event.kind]


def _number(template: str, *values: float) -> str | None:
    return None if math.isnan(values[0]) else template.format(*values)
