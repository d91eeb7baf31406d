"""HINT's tables, for the terminal and TensorBoard."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import groupby

from hint_lightning.concepts import ConceptHierarchy
from hint_lightning.core.snapshot import Snapshot
from hint_lightning.hint import Ablation, History, LayerResult
from hint_lightning.hint.ablation import FILLS
from hint_lightning.hint.emergence import find_courses
from hint_lightning.hint.names import neuron_label
from hint_lightning.hint.onset import Onset, find_onsets
from hint_lightning.hint.order import emergence_order
from hint_lightning.hint.reliance import RANKINGS
from hint_lightning.reporting.findings import findings
from hint_lightning.reporting.names import model_labelled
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
    """Each concept's scores, and its best neurons by each ranking."""
    neurons, has_reliance = _neuron_lists(result, k), result.has_reliance
    rows: list[list[Cell]] = []
    for label, concept in zip(indented(result.hierarchy), result.concepts, strict=True):
        score = result.score(concept)
        relied_on = _relied_on(result, concept, k) if has_reliance else None
        rows.append(
            [label, score.readability, score.selectivity, score.f1, neurons.get(concept, score.reason), relied_on]
        )
    caption = (
        f"Top neurons of {result.layer}, best first. By Shapley value, those that a concept can be read from; one in "
        "brackets speaks against it. By reliance, those that the network uses for it."
    )
    return Table(
        ["concept", "readability", "selectivity", "F1", "by Shapley value", "by reliance"],
        rows,
        caption + model_labelled(result),
    )


def by_layer(snapshot: Snapshot[LayerResult]) -> Table:
    """Readability, selectivity and F1 of each concept, from the first layer to the last."""
    hierarchy, scores = (
        snapshot.result.hierarchy,
        (("readability", "readability"), ("selectivity", "selectivity"), ("f1", "F1")),
    )
    columns = {f"{layer} {word}": r.scores[name].tolist() for name, word in scores for layer, r in snapshot.items()}
    rows = [list(row) for row in zip(indented(hierarchy), *columns.values(), strict=True)]
    return Table(["concept", *columns], rows, "Held-out scores by layer." + model_labelled(snapshot.result))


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
        "margin_lost": "margin lost",
        "random_margin_lost": "by random",
        "margin_lost_on_others": "on others",
    }
    rows = [[concept, *(getattr(ablation, name) for name in columns)] for concept, ablation in found.items()]
    size = max((len(ablation.neurons) for ablation in found.values()), default=0)
    by = " or ".join(dict.fromkeys(RANKINGS[ablation.by] for ablation in found.values())) or RANKINGS["shapley"]
    fill = " or ".join(dict.fromkeys(FILLS[ablation.fill] for ablation in found.values())) or FILLS["zero"]
    caption = f"With a concept's top {size} neurons by {by} in {layer}, or as many random ones, {fill}."
    return Table(["concept", *columns.values()], rows, caption)


def emergence(history: History, layer: str, limit: int = 40) -> Table:
    """What became of each concept over the run, under a sentence or two that sum it up."""
    curves = history.curves(layer, baseline=True)
    courses, changes, order = find_courses(curves), curves.changes(0, -1), emergence_order(curves)
    parts = "", "low", "high", "among_siblings", "control_mean", "p_value"
    value, low, high, siblings, control, p_value = (curves.headline(part)[-1].tolist() for part in parts)
    labels, first = indented(curves.hierarchy), curves.headline()[0].tolist()
    turnover, noise = curves.turnover[-1].tolist(), curves.scores["noise_turnover"][-1].tolist()
    rows = [
        [
            labels[c],
            changes[concept].verdict,
            courses[concept].story,
            _number("{:.2f}", first[c]),
            _number("{:.2f} ({:.2f}-{:.2f})", value[c], low[c], high[c]),
            _number("{:.2f}", siblings[c]),
            _number("{:.2f}" + " beaten" * (p_value[c] <= 0.05), control[c]),
            _number("{:.0%} ({:.0%})", turnover[c], noise[c]),
            " ".join(str(neuron) for neuron in curves.top[-1, c, :5].tolist() if neuron >= 0),
        ]
        for c, concept in enumerate(curves.hierarchy.concepts[:limit])
    ]
    title = f"Concepts in {layer}" + (f" (the first {limit})" if len(labels) > limit else "")
    title += f": {order.reason}." if order.verdict != "unknown" and curves.measure == "readability" else "."
    columns = ["concept", "change", "learned", "start" if curves.has_start else "first", f"last {curves.measure}"]
    columns += ["siblings", "controls", "turnover (noise)", "top neurons by Shapley value"]
    if names := getattr(curves.read and curves.read(len(curves.stamps) - 1), "names", None):
        columns.append("the first one's name")
        for row, neuron in zip(rows, curves.top[-1, :, 0].tolist(), strict=False):
            row.append(names[neuron].text if neuron >= 0 else None)
    sentences = [*findings(layer, curves, changes, courses), *_onset_sentence(find_onsets(curves, courses=courses))]
    return Table(columns, rows, "\n".join([*sentences, "", title + model_labelled(curves)]))


def comparison(one: History, other: History, layer: str) -> Table:
    """What became of each concept in two runs, A and B, and how many of its first top neurons each run kept."""
    sides = [(curves := history.curves(layer, baseline=True), find_courses(curves)) for history in (one, other)]
    measure = "readability" if all(curves.measure == "readability" for curves, _ in sides) else "selectivity"
    rows = []
    for found in one.compare(other, layer):
        row: list[Cell] = [found.concept]
        for (curves, courses), value in zip(sides, getattr(found, measure), strict=True):
            first, last = curves.top[[0, -1], curves.hierarchy.concepts.index(found.concept)].tolist()
            row += [courses[found.concept].story, _number("{:.2f}", value), len(set(first) & set(last) - {-1})]
        rows.append([*row, f"{found.timing}, {found.strength}"])
    columns = [f"{run}: {column}" for run in "AB" for column in ("learned", "last", "kept")]
    caption = f"Concepts in {layer}; last is their {measure}, and kept is of the top ten neurons by Shapley value."
    return Table(["concept", *columns, "B against A"], rows, caption)


def _onset_sentence(onsets: Mapping[str, Onset]) -> list[str]:
    words = {
        "readable first": "readable before the network used them",
        "used first": "used before they were readable here",
        "together": "both within one snapshot",
        "only readable": "readable and never used",
        "only used": "used and never readable here",
    }
    counts = Counter(onset.verdict for onset in onsets.values())
    parts = [f"{text}: {counts[verdict]}" for verdict, text in words.items() if counts[verdict]]
    return [f"Concepts that were {'; '.join(parts)}."] if parts else []


def _relied_on(result: LayerResult, concept: str, k: int) -> str | None:
    """A neuron without positive reliance is not used, however it ranks."""
    values = result.reliance[:, result.column(concept)]
    used = result.top_neurons(concept, min(k, int((values > 0).sum())), by="reliance")
    return ", ".join(neuron_label(neuron, result.names) for neuron in used) or (
        None if values.isnan().all() else "none"
    )


def _neuron_lists(result: LayerResult, k: int) -> dict[str, str]:
    return {
        concept: ", ".join(
            ("{}" if link.sign >= 0 else "({})").format(neuron_label(link.neuron, result.names)) for link in links
        )
        for concept, links in groupby(result.links(k), key=lambda link: link.concept)
    }


def _number(template: str, *values: float) -> str | None:
    return None if math.isnan(values[0]) else template.format(*values)
