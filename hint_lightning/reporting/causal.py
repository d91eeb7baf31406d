"""Scalars, pictures and tables of a causal analysis."""

from functools import partial

from PIL import Image

from hint_lightning.causal import CausalHistory, CausalResult, ConceptEffect
from hint_lightning.reporting.canvas import Canvas
from hint_lightning.reporting.drawing import (
    MUTED,
    image_grid,
    label,
    overlay,
    text,
    titled,
    to_image,
    with_key,
    write_over,
)
from hint_lightning.reporting.report import Picture, Report, Table, tag_part

HISTORY = CausalHistory
_RANKED = 24
_CELL = 88
_NAMING_OVERLAP = 0.1
_WEAKEST_ARROW = 0.02
_ARROWS_IN = 3
_BLUE, _ORANGE, _GREY = "#0969da", "#e16f24", "#afb8c1"
_BAR, _LONGEST_BAR = 12, 480
_BOX, _END, _GAP, _ROW = (
    (130, 38),
    (84, 28),
    110,
    50,
)  # in the graph: a concept, the label or the prediction, and the spacing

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
    key = {"expected effect": _GREY, "zeroing, predicted": _BLUE, "zeroing, measured": _ORANGE}
    values = [(entry.effect, entry.predicted, entry.measured) for entry in ranking]
    names = [label(_label(entry, with_layer=True), 340) for entry in ranking]
    left, row = max(name.width for name in names) + 8, 4 * _BAR
    scale = _LONGEST_BAR / max(0.1, *(value for own in values for value in own))
    page = Image.new("RGB", (left + _LONGEST_BAR + 40, row * len(ranking)), "white")
    for place, (name, own) in enumerate(zip(names, values, strict=True)):
        page.paste(name, (left - 8 - name.width, place * row + _BAR - 3))
        for number, (value, colour) in enumerate(zip(own, key.values(), strict=True)):
            top, right = place * row + number * _BAR, left + 1 + round(scale * max(0, value))
            write_over(page, text(f"{value:.2f}", size=10, colour=MUTED), (right + 16, top + _BAR / 2))
            page.paste(colour, (left, top, right, top + _BAR - 1))
    note = f"A bar is the share of predictions that move to another class. {_trust(result)}"
    return titled(with_key(page, key), title="Which concepts cause the prediction", note=note)


def draw_graph(result: CausalResult) -> Image.Image:
    """The label, the layers of concepts and the prediction, from left to right."""
    columns = [sorted(_occurring(result, layer), key=lambda entry: entry.concept) for layer in result.layers]
    lefts = [_END[0] + _GAP + column * (_BOX[0] + _GAP) for column in range(len(columns) + 1)]
    height = _ROW * max(2, *map(len, columns))
    middle = 24 + height / 2
    places = {
        entry.concept: (left, middle + _ROW * (row - (len(entries) - 1) / 2))
        for left, entries in zip(lefts, columns, strict=False)
        for row, entry in enumerate(entries)
    }
    canvas = Canvas(lefts[-1] + _END[0] + 2, 24 + height)
    for entry in columns[0]:
        canvas.arrow((_END[0], middle), places[entry.concept], 1, _GREY)
    for layer, sources, targets in zip(result.layers.values(), columns, [*columns[1:], []], strict=True):
        ends = {entry.concept[1]: places[entry.concept] for entry in targets} or {0: (lefts[-1], middle)}
        for target, end in ends.items():
            arrows = sorted(
                ((float(layer.arrows[e.concept[1], target]), places[e.concept]) for e in sources), reverse=True
            )
            for strength, (x, y) in arrows[: _ARROWS_IN if targets else None]:
                if strength >= _WEAKEST_ARROW:
                    canvas.arrow((x + _BOX[0], y), end, 1 + 5 * strength, _BLUE, min(1, 0.2 + 1.5 * strength))
    words = [
        (text(_short(name, 20), bold=True), (x + _BOX[0] / 2, 9.0))
        for name, x in zip(result.layers, lefts, strict=False)
    ]
    for name, x in (("label", 0), ("prediction", lefts[-1])):
        canvas.box((x, middle - _END[1] / 2), _END, "#f6f8fa", outline=MUTED)
        words.append((text(name), (x + _END[0] / 2, middle)))
    for entry in (entry for entries in columns for entry in entries):
        x, y = places[entry.concept]
        canvas.box((x, y - _BOX[1] / 2), _BOX, _BLUE, min(0.5, entry.measured), outline=MUTED)
        words.append((label(_label(entry), _BOX[0] - 8), (x + _BOX[0] / 2, y - 8)))
        words.append((text(_zeroing(entry), size=11), (x + _BOX[0] / 2, y + 9)))
    page = canvas.image()
    for image, place in words:
        write_over(page, image, place)
    return titled(page, title="The causal graph", note=_GRAPH)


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


def _label(entry: ConceptEffect, *, with_layer: bool = False) -> str:
    layer, index = entry.concept
    name = f" {_short(entry.name, 20)}" if entry.name and entry.overlap >= _NAMING_OVERLAP else ""
    return f"{f'{_short(layer, 24)} ' if with_layer else ''}c{index}{name}"


def _row_label(entry: ConceptEffect) -> str:
    return f"{_label(entry)}: {_zeroing(entry)}"


def _zeroing(entry: ConceptEffect) -> str:
    return f"{entry.predicted:.2f} / {entry.measured:.2f}"


def _short(words: str, width: int) -> str:
    words = " ".join(words.split())
    return words if len(words) <= width else f"{words[: width - 1]}\N{HORIZONTAL ELLIPSIS}"
