"""HINT's tables, for the terminal and TensorBoard."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping

from hint_lightning.concepts import ConceptHierarchy
from hint_lightning.hint import Ablation, Curves, History, LayerResult
from hint_lightning.hint.history.emergence import find_courses
from hint_lightning.hint.history.onset import Onset, find_onsets
from hint_lightning.hint.history.order import emergence_order
from hint_lightning.hint.history.profiles import sum_up
from hint_lightning.hint.measures.ablation import FILLS
from hint_lightning.hint.measures.reliance import RANKINGS
from hint_lightning.language.naming.neuron_name import neuron_label
from hint_lightning.reporting.findings import findings
from hint_lightning.reporting.names import model_labelled
from hint_lightning.reporting.report import Cell, Table, tag_part
from hint_lightning.storage.snapshot import Snapshot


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
        label = "\N{MIDDLE DOT} " * len(branch) + name
        if parents and not set(parents) & set(branch):
            label += f" (under {parents[0]})"
        labels.append(label)
        branch.append(name)
    return labels


def top_neurons(result: LayerResult, k: int = 10) -> Table:
    """Each concept's scores, and its best neurons by each ranking."""
    neurons = _neuron_lists(result, k)
    has_reliance = result.has_reliance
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
    hierarchy = snapshot.result.hierarchy
    columns = {}
    for name, heading in {"readability": "readability", "selectivity": "selectivity", "f1": "F1"}.items():
        for layer, result in snapshot.items():
            columns[f"{layer} {heading}"] = result.scores[name].tolist()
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


def closing_tables(history: History) -> dict[str, Table]:
    """The tables that are logged at the end of training, by tag: of the whole layers, and of each one's concepts."""
    tables = {f"{tag_part(layer)}/emergence": emergence(history, layer) for layer in history.layers}
    summary = sum_up(history, with_concepts=False)
    if summary is not None and summary.table():
        headings, *rows = summary.table()
        tables["layers"] = Table(headings, rows, f"{summary.about_layers()} {summary.legend()}")
    return tables


def emergence(history: History, layer: str) -> Table:
    """What became of each concept over the run, under a sentence or two that sum it up."""
    return emergence_from(history.curves(layer, baseline=True), layer)


def emergence_from(curves: Curves, layer: str, limit: int = 40) -> Table:
    """The table of `emergence`, from curves that begin with the baseline."""
    courses = find_courses(curves)
    changes = curves.changes(0, -1)
    # TensorBoard narrows all columns alike and then breaks words anywhere, so each heading is wider than its numbers.
    first = "at the start" if curves.has_start else "first value"
    headings = ["concept", "change so far", "learned", first, f"last {curves.measure}", "its 95% interval"]
    headings += ["among siblings", "random groups"]
    labels = indented(curves.hierarchy)
    rows: list[list[Cell]] = []
    for label, concept, cells in zip(labels[:limit], curves.hierarchy.concepts, _score_cells(curves), strict=False):
        rows.append([label, changes[concept].verdict, courses[concept].story, *cells])
    last = curves.result(-1)
    if last and last.names:
        headings.append("its best neuron")
        for row, neuron in zip(rows, curves.top[-1, :, 0].tolist(), strict=False):
            row.append(last.names[neuron].text if neuron >= 0 else None)
    title = f"Concepts in {layer}"
    if len(labels) > limit:
        title += f" (the first {limit})"
    order = emergence_order(curves)
    if order.verdict != "unknown":
        title += f": {order.reason}"
    sentences = [*findings(layer, curves, changes, courses), *_onset_sentence(find_onsets(curves, courses=courses))]
    return Table(headings, rows, "\n".join([*sentences, "", f"{title}.{model_labelled(curves)}"]))


def _score_cells(curves: Curves) -> Iterator[list[Cell]]:
    """Each concept's cells in `emergence`, from its first score to the random groups."""
    parts = ("", "low", "high", "among_siblings", "control_mean", "p_value")
    last = {part: curves.headline(part)[-1].tolist() for part in parts}
    for column, first in enumerate(curves.headline()[0].tolist()):
        p_value = last["p_value"][column]
        outcome = "beaten" if p_value <= 0.05 else "not beaten"
        yield [
            _number("{:.2f}", first),
            _number("{:.2f}", last[""][column]),
            _number("{:.2f}-{:.2f}", last["low"][column], last["high"][column]),
            _number("{:.2f}", last["among_siblings"][column]),
            "not tested" if math.isnan(p_value) else f"{last['control_mean'][column]:.2f} {outcome}",
        ]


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
    if values.isnan().all():
        return None
    return ", ".join(neuron_label(neuron, result.names) for neuron in used) or "none"


def _neuron_lists(result: LayerResult, k: int) -> dict[str, str]:
    """Each concept's top neurons by Shapley value. One that speaks against it stands in brackets."""
    labels = defaultdict(list)
    for link in result.links(k):
        label = neuron_label(link.neuron, result.names)
        labels[link.concept].append(label if link.sign >= 0 else f"({label})")
    return {concept: ", ".join(own) for concept, own in labels.items()}


def _number(template: str, *values: float) -> str | None:
    return None if math.isnan(values[0]) else template.format(*values)
