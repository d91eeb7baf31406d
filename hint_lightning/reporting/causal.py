"""Scalars, pictures and tables of a causal analysis."""

from functools import partial

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from hint_lightning.causal import CausalHistory, CausalResult, ConceptEffect
from hint_lightning.reporting.drawing import INK, MUTED, from_figure, image_grid, overlay, titled, to_image
from hint_lightning.reporting.report import Picture, Report, Table, tag_part

HISTORY = CausalHistory
_RANKED = 24
_CELL = 88
_NAMING_OVERLAP = 0.1
_WEAKEST_ARROW = 0.02
_ARROWS_IN = 3
_BLUE, _ORANGE, _GREY = "#0969da", "#e16f24", "#afb8c1"

_PAIR = "Numbers give the effect of zeroing a concept: predicted by the graph / measured in the network."
_RANKING = (
    "Grey: the expected causal effect. Blue: how far the graph says that zeroing the concept shifts the predictions. "
    "Orange: the shift measured by zeroing it in the network. Where those two differ, trust orange."
)
_GRAPH = (
    "An arrow is as thick as the change in its target when its source is set high rather than low. "
    f"Only a concept's {_ARROWS_IN} strongest incoming arrows are drawn, and none below {_WEAKEST_ARROW}. "
    f"Grey lines tie the true label to the first layer. {_PAIR}"
)
_MAPS = f"Each concept on the same held-out images, lit and outlined where it reaches half its typical peak. {_PAIR}"
_EXAMPLES = f"The images nearest to each concept: those on which it is strongest. The outline marks its place. {_PAIR}"


def summary(result: CausalResult) -> dict[str, float]:
    """The scalars that sum up a result."""
    ranking = result.ranking
    return {
        "agreement": result.agreement,
        "divergence": result.divergence,
        "top_effect": ranking[0].effect,
        "top_zeroing_predicted": ranking[0].predicted,
        "top_zeroing_measured": ranking[0].measured,
        "graph_gap": sum(entry.gap for entry in ranking) / len(ranking),
    }


def report(result: CausalResult) -> Report:
    """Everything that there is to show of a result."""
    pictures = {
        "ranking": Picture(partial(draw_ranking, result), _RANKING),
        "graph": Picture(partial(draw_graph, result), _GRAPH),
    }
    for layer in result.layers if len(result.thumbnails) else ():
        pictures[f"maps/{tag_part(layer)}"] = Picture(partial(draw_maps, result, layer), _MAPS)
        pictures[f"examples/{tag_part(layer)}"] = Picture(partial(draw_examples, result, layer), _EXAMPLES)
    return Report(summary(result), pictures, {"effects": effects_table(result)})


def effects_table(result: CausalResult) -> Table:
    """One row for each concept that occurs, by rank."""
    ranking = _occurring(result)
    columns = ["layer", "concept", "effect", "zeroing, predicted", "zeroing, measured", "flips", "high on", "favours"]
    rows = [
        [*e.concept, e.effect, e.predicted, e.measured, e.flips, e.frequency, e.favours if e.effect >= 0.01 else None]
        for e in ranking
    ]
    if any(entry.name for entry in ranking):
        columns += ["HINT concept", "IoU"]
        rows = [[*row, entry.name, entry.overlap] for row, entry in zip(rows, ranking, strict=True)]
    return Table(columns, rows, " ".join([_trust(result), *result.notes]))


def draw_ranking(result: CausalResult) -> Image.Image:
    """Bars of each concept's expected effect, and of the predicted and measured effects of zeroing it."""
    ranking = _occurring(result)[:_RANKED]
    figure = Figure(figsize=(7.6, 1.2 + 0.42 * len(ranking)), dpi=100, layout="constrained")
    axes = figure.subplots()
    series = [
        ("expected effect", _GREY, [entry.effect for entry in ranking]),
        ("zeroing, predicted", _BLUE, [entry.predicted for entry in ranking]),
        ("zeroing, measured", _ORANGE, [entry.measured for entry in ranking]),
    ]
    for offset, (name, colour, values) in zip((-0.28, 0, 0.28), series, strict=True):
        bars = axes.barh([row + offset for row in range(len(ranking))], values, 0.26, color=colour, label=name)
        axes.bar_label(bars, fmt="%.2f", padding=3, fontsize=7, color=MUTED)
    axes.set_yticks(range(len(ranking)), [_label(entry, with_layer=True) for entry in ranking], parse_math=False)
    axes.set(ylim=(len(ranking) - 0.4, -0.6), xlim=(0, max(0.1, 1.1 * axes.get_xlim()[1])))
    axes.set_xlabel("share of predictions moved to another class")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return titled(from_figure(figure), title="Which concepts cause the prediction", note=_trust(result))


def draw_graph(result: CausalResult) -> Image.Image:
    """The label, the layers of concepts and the prediction, from left to right."""
    columns = [sorted(_occurring(result, layer), key=lambda entry: entry.concept) for layer in result.layers]
    height = max(2, *map(len, columns))
    figure = Figure(figsize=(2.4 + 2.5 * len(columns), 0.5 + 0.52 * height), dpi=100)
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, len(columns) + 1), ylim=(height / 2 + 0.1, -height / 2 - 0.7))
    axes.set_axis_off()
    label, prediction = (0.17, 0.0), (len(columns) + 0.8, 0.0)
    places = [{e.concept[1]: (x, y - (len(c) - 1) / 2) for y, e in enumerate(c)} for x, c in enumerate(columns, 1)]
    for place in places[0].values():
        _arrow(axes, (label[0] + 0.11, 0), (place[0] - 0.25, place[1]), 0, _GREY)
    for (name, layer), sources, targets in zip(result.layers.items(), places, [*places[1:], None], strict=True):
        ends = {j: (x - 0.25, y) for j, (x, y) in targets.items()} if targets else {0: (prediction[0] - 0.17, 0.0)}
        for target, end in ends.items():
            arrows = sorted(((float(layer.arrows[i, target]), place) for i, place in sources.items()), reverse=True)
            for strength, (x, y) in arrows[: _ARROWS_IN if targets else None]:
                if strength >= _WEAKEST_ARROW:
                    _arrow(axes, (x + 0.25, y), end, strength, _BLUE)
        _write(axes, (list(result.layers).index(name) + 1, -height / 2 - 0.25), _short(name, 26), weight="bold")
    for entries, spots in zip(columns, places, strict=True):
        for entry in entries:
            _concept_box(axes, spots[entry.concept[1]], entry)
    for spot, words in ((label, "label"), (prediction, "prediction")):
        _write(axes, spot, words, bbox={"boxstyle": "round,pad=0.5", "fc": "#f6f8fa", "ec": MUTED})
    return titled(from_figure(figure), title="The causal graph", note=_GRAPH)


def draw_maps(result: CausalResult, layer: str) -> Image.Image:
    """Every concept of a layer on the same images."""
    entries, maps = _occurring(result, layer), result.layers[layer].shown_maps.float() / 255
    images = [to_image(pixels, _CELL) for pixels in result.thumbnails[: maps.shape[1]]]
    cells = [images, *(list(map(overlay, images, maps[entry.concept[1]])) for entry in entries)]
    labels = ["image", *map(_row_label, entries)]
    return image_grid(cells, title=f"Concept maps at {_short(layer, 60)}", note=_MAPS, row_labels=labels)


def draw_examples(result: CausalResult, layer: str) -> Image.Image:
    """Every concept of a layer on its own strongest images."""
    entries, found = _occurring(result, layer), result.layers[layer]
    cells = [
        [
            overlay(to_image(result.thumbnails[example], _CELL), values.float() / 255)
            for example, values in zip(found.examples[index], found.example_maps[index], strict=True)
        ]
        for _, index in (entry.concept for entry in entries)
    ]
    labels = list(map(_row_label, entries))
    return image_grid(cells, title=f"Nearest examples at {_short(layer, 60)}", note=_EXAMPLES, row_labels=labels)


def _occurring(result: CausalResult, layer: str | None = None) -> list[ConceptEffect]:
    """The ranking without the concepts whose maps stayed empty, unless that is all of them."""
    entries = [entry for entry in result.ranking if layer in (None, entry.concept[0])]
    return [entry for entry in entries if entry.frequency > 0] or entries


def _trust(result: CausalResult) -> str:
    return (
        f"The autoencoded network agrees with the original on {result.agreement:.1%} of {result.held_out} held-out "
        f"images."
    )


def _label(entry: ConceptEffect, *, with_layer: bool = False, width: int = 20) -> str:
    layer, index = entry.concept
    name = f" {_short(entry.name, width)}" if entry.name and entry.overlap >= _NAMING_OVERLAP else ""
    return f"{f'{_short(layer, 24)} ' if with_layer else ''}c{index}{name}"


def _row_label(entry: ConceptEffect) -> str:
    return f"{_label(entry)}: {_zeroing(entry)}"


def _zeroing(entry: ConceptEffect) -> str:
    return f"{entry.predicted:.2f} / {entry.measured:.2f}"


def _short(words: str, width: int) -> str:
    words = " ".join(words.split())
    return words if len(words) <= width else f"{words[: width - 1]}\N{HORIZONTAL ELLIPSIS}"


def _write(axes: Axes, place: tuple[float, float], words: str, **style: object) -> None:
    axes.text(*place, words, {"size": 9, "color": INK, **style}, ha="center", va="center", parse_math=False, zorder=3)


def _concept_box(axes: Axes, place: tuple[float, float], entry: ConceptEffect) -> None:
    x, y = place
    axes.barh(y, 0.5, 0.76, left=x - 0.25, color=(_BLUE, min(0.5, entry.measured)), edgecolor=MUTED, linewidth=0.8)
    _write(axes, place, f"{_label(entry, width=13)}\n{_zeroing(entry)}", size=8)


def _arrow(axes: Axes, start: tuple[float, float], end: tuple[float, float], strength: float, colour: str) -> None:
    alpha = 0.6 if colour == _GREY else min(1, 0.2 + 1.5 * strength)
    style = {"arrowstyle": "-|>", "color": colour, "alpha": alpha, "lw": 0.6 + 4 * strength, "shrinkA": 1}
    axes.annotate("", end, start, arrowprops=style)
