"""Scalars, pictures and tables of a causal analysis."""

from functools import partial

from PIL import Image

from hint_lightning.causal import CausalHistory, CausalResult, ConceptEffect, Covering
from hint_lightning.causal.result import low_agreement_note
from hint_lightning.reporting.canvas import Canvas, Point
from hint_lightning.reporting.drawing import (
    MUTED,
    image_grid,
    label,
    overlay,
    shortened,
    text,
    titled,
    to_image,
    with_key,
    write_over,
)
from hint_lightning.reporting.report import Cell, Chart, Conclusion, Picture, Report, Table, tag_part

HISTORY = CausalHistory
_MOST_RANKED = 24
_IMAGE_SIDE = 88
_NAMING_OVERLAP = 0.1  # the IoU from which a concept is shown with its name from HINT
_LEAST_EFFECT = 0.01  # below this, a concept favours no class
_LEAST_AGREEMENT = 0.8
_WEAKEST_ARROW = 0.02
_ARROWS_IN = 3

_BLUE = "#0969da"
_ORANGE = "#e16f24"
_GREY = "#afb8c1"

# Sizes in pixels: of the ranking,
_BAR_HEIGHT = 12
_LONGEST_BAR = 480
# and of the graph, whose two ends are the label and the prediction.
_CONCEPT_WIDTH = 130
_CONCEPT_HEIGHT = 38
_END_WIDTH = 84
_END_HEIGHT = 28
_COLUMN_GAP = 110
_ROW_HEIGHT = 50
_HEADING_HEIGHT = 24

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
_PIXEL_CHECK = (
    "The pixel check covers a concept's mask in the images of the class that it favours. It passes if that loses at "
    "least half as many of them as zeroing does, and clearly more than covering the same shape elsewhere."
)
_MASK_LABELS = {"passes": "mask confirmed", "fails": "mask not confirmed", "untested": "mask untested"}
_MAPS = f"Each concept on the same held-out images, lit and outlined where it reaches half its typical peak. {_PAIR}"
_EXAMPLES = f"The images nearest to each concept: those on which it is strongest. The outline marks its place. {_PAIR}"


def summary(result: CausalResult) -> dict[str, float]:
    """The scalars that sum up a result."""
    ranking = result.ranking
    fit = {"agreement": result.agreement, "divergence": result.divergence}
    if not result.trusted:
        return fit
    return fit | {
        "top_effect": ranking[0].effect,
        "top_zeroing_predicted": ranking[0].predicted,
        "top_zeroing_measured": ranking[0].measured,
        "graph_gap": sum(entry.gap for entry in ranking) / len(ranking),
    }


def report(result: CausalResult) -> Report:
    """Everything that there is to show of a result."""
    if not result.trusted:
        return Report(summary(result), {}, {}, [finding(result)])
    pictures: dict[str, Picture] = {
        "ranking": Chart(partial(draw_ranking, result), _RANKING),
        "graph": Chart(partial(draw_graph, result), _GRAPH),
    }
    if len(result.thumbnails):
        for layer in result.layers:
            pictures[f"maps/{tag_part(layer)}"] = Picture(partial(draw_maps, result, layer), _MAPS)
            pictures[f"examples/{tag_part(layer)}"] = Picture(partial(draw_examples, result, layer), _EXAMPLES)
    return Report(summary(result), pictures, {"effects": effects_table(result)}, [finding(result)])


def finding(result: CausalResult) -> Conclusion:
    """Which concept matters most. That goes by what zeroing was measured to do, and not by the graph's forecast."""
    if not (result.trusted and result.agreement >= _LEAST_AGREEMENT):
        text = f"No cause can be named. {_trust(result)} That is too few for its effects to be the original's."
        advice = "What to do: raise n_concepts, steps or max_images, or use fewer or later layers."
        tag = "effects" if result.trusted else ""
        return Conclusion("warning", "cause", text, tag, advice, replaces=low_agreement_note(result.agreement))
    top = max(result.ranking, key=lambda entry: (entry.flips, entry.measured))
    if top.flips < _LEAST_EFFECT:
        text = (
            f"No single concept decides the prediction: zeroing any one of the {len(result.ranking)} changes the class "
            f"of less than {_LEAST_EFFECT:.0%} of the images."
        )
    else:
        text = (
            f"The prediction depends most on concept {_name(top)} of {top.concept[0]}: zeroing it changes the class of "
            f"{top.flips:.1%} of the images."
        )
        if top.effect >= _LEAST_EFFECT:
            text += f" It speaks for {top.favours}."
            text += _covering_in_words(top.covering)
    return Conclusion("result", "cause", f"{text} {_trust(result)}", "effects")


def effects_table(result: CausalResult) -> Table:
    """One row for each concept that occurs, by rank."""
    ranking = _occurring(result)
    columns = ["layer", "concept", "effect", "zeroing, predicted", "zeroing, measured", "flips", "high on", "favours"]
    columns += ["pixel check", "lost by zeroing", "by covering", "elsewhere"]
    has_names = any(entry.name for entry in ranking)
    if has_names:
        columns += ["HINT concept", "IoU"]
    rows = []
    for entry in ranking:
        row: list[Cell] = [*entry.concept, entry.effect, entry.predicted, entry.measured, entry.flips, entry.frequency]
        row.append(entry.favours if entry.effect >= _LEAST_EFFECT else None)
        covering = entry.covering
        row += [covering.verdict, covering.zeroed, covering.covered, covering.elsewhere]
        if has_names:
            row += [entry.name, entry.overlap]
        rows.append(row)
    return Table(columns, rows, " ".join([_trust(result), _PIXEL_CHECK, *result.notes]))


def draw_ranking(result: CausalResult) -> Image.Image:
    """Bars of each concept's expected effect, and of the predicted and measured effects of zeroing it."""
    ranking = _occurring(result)[:_MOST_RANKED]
    key = {"expected effect": _GREY, "zeroing, predicted": _BLUE, "zeroing, measured": _ORANGE}
    values = [(entry.effect, entry.predicted, entry.measured) for entry in ranking]
    names = [label(f"{shortened(entry.concept[0], 24)} {_name(entry)}", 340) for entry in ranking]
    left = max(name.width for name in names) + 8
    row_height = 4 * _BAR_HEIGHT
    scale = _LONGEST_BAR / max(0.1, *(value for bars in values for value in bars))
    page = Image.new("RGB", (left + _LONGEST_BAR + 40, row_height * len(ranking)), "white")
    for row, (name, bars) in enumerate(zip(names, values, strict=True)):
        page.paste(name, (left - 8 - name.width, row * row_height + _BAR_HEIGHT - 3))
        for number, (value, colour) in enumerate(zip(bars, key.values(), strict=True)):
            top = row * row_height + number * _BAR_HEIGHT
            right = left + 1 + round(scale * max(0, value))
            write_over(page, text(f"{value:.2f}", size=10, colour=MUTED), (right + 16, top + _BAR_HEIGHT / 2))
            page.paste(colour, (left, top, right, top + _BAR_HEIGHT - 1))
    note = f"A bar is the share of predictions that move to another class. {_trust(result)}"
    return titled(with_key(page, key), title="Which concepts cause the prediction", note=note)


def draw_graph(result: CausalResult) -> Image.Image:
    """The label, the layers of concepts and the prediction, from left to right."""
    return titled(_GraphDrawing(result).image(), title="The causal graph", note=_GRAPH)


class _GraphDrawing:
    """The graph on a page, with a column for each layer. A node's place is the middle of its left side."""

    def __init__(self, result: CausalResult) -> None:
        self._result = result
        self._columns = [sorted(_occurring(result, layer), key=lambda entry: entry.concept) for layer in result.layers]
        step = _CONCEPT_WIDTH + _COLUMN_GAP
        self._lefts = [_END_WIDTH + _COLUMN_GAP + column * step for column in range(len(self._columns))]
        height = _ROW_HEIGHT * max(2, *map(len, self._columns))
        self._middle = _HEADING_HEIGHT + height / 2
        self._prediction_left = self._lefts[-1] + step
        self._canvas = Canvas(self._prediction_left + _END_WIDTH + 2, _HEADING_HEIGHT + height)
        self._words: list[tuple[Image.Image, Point]] = []
        self._places = {}
        for left, entries in zip(self._lefts, self._columns, strict=True):
            for row, entry in enumerate(entries):
                self._places[entry.concept] = (left, self._middle + _ROW_HEIGHT * (row - (len(entries) - 1) / 2))

    def image(self) -> Image.Image:
        self._draw_arrows()
        self._draw_nodes()
        page = self._canvas.image()
        for words, place in self._words:
            write_over(page, words, place)
        return page

    def _draw_arrows(self) -> None:
        for entry in self._columns[0]:
            self._canvas.arrow((_END_WIDTH, self._middle), self._places[entry.concept], 1, _GREY)
        for column, targets in enumerate(self._columns[1:]):
            for target in targets:
                self._draw_arrows_from(column, target.concept[1], self._places[target.concept], most=_ARROWS_IN)
        self._draw_arrows_from(-1, 0, (self._prediction_left, self._middle), most=None)

    def _draw_arrows_from(self, column: int, target: int, end: Point, *, most: int | None) -> None:
        """Draw the strongest arrows from a column's concepts to one node of the next column."""
        strengths = list(self._result.layers.values())[column].arrows[:, target]
        arrows = [(float(strengths[entry.concept[1]]), self._places[entry.concept]) for entry in self._columns[column]]
        for strength, (x, y) in sorted(arrows, reverse=True)[:most]:
            if strength >= _WEAKEST_ARROW:
                opacity = min(1, 0.2 + 1.5 * strength)
                self._canvas.arrow((x + _CONCEPT_WIDTH, y), end, 1 + 5 * strength, _BLUE, opacity)

    def _draw_nodes(self) -> None:
        for layer, x in zip(self._result.layers, self._lefts, strict=True):
            self._words.append((text(shortened(layer, 20), bold=True), (x + _CONCEPT_WIDTH / 2, 9.0)))
        for name, x in (("label", 0), ("prediction", self._prediction_left)):
            self._canvas.box((x, self._middle - _END_HEIGHT / 2), (_END_WIDTH, _END_HEIGHT), "#f6f8fa", outline=MUTED)
            self._words.append((text(name), (x + _END_WIDTH / 2, self._middle)))
        for entries in self._columns:
            for entry in entries:
                x, y = self._places[entry.concept]
                size = (_CONCEPT_WIDTH, _CONCEPT_HEIGHT)
                self._canvas.box((x, y - _CONCEPT_HEIGHT / 2), size, _BLUE, min(0.5, entry.measured), outline=MUTED)
                self._words.append((label(_name(entry), _CONCEPT_WIDTH - 8), (x + _CONCEPT_WIDTH / 2, y - 8)))
                self._words.append((text(_zeroing(entry), size=11), (x + _CONCEPT_WIDTH / 2, y + 9)))


def draw_maps(result: CausalResult, layer: str) -> Image.Image:
    """Every concept of a layer on the same images."""
    entries = _occurring(result, layer)
    maps = result.layers[layer].shown_maps.float() / 255
    images = [to_image(pixels, _IMAGE_SIDE) for pixels in result.thumbnails[: maps.shape[1]]]
    cells = [images]
    for entry in entries:
        cells.append(list(map(overlay, images, maps[entry.concept[1]])))
    labels = ["image", *map(_row_label, entries)]
    return image_grid(cells, title=f"Concept maps at {shortened(layer, 60)}", note=_MAPS, row_labels=labels)


def draw_examples(result: CausalResult, layer: str) -> Image.Image:
    """Every concept of a layer on its own strongest images."""
    entries = _occurring(result, layer)
    found = result.layers[layer]
    cells = []
    for entry in entries:
        index = entry.concept[1]
        images = [to_image(result.thumbnails[example], _IMAGE_SIDE) for example in found.examples[index]]
        cells.append(list(map(overlay, images, found.example_maps[index].float() / 255)))
    labels = list(map(_row_label, entries))
    return image_grid(cells, title=f"Nearest examples at {shortened(layer, 60)}", note=_EXAMPLES, row_labels=labels)


def _occurring(result: CausalResult, layer: str | None = None) -> list[ConceptEffect]:
    """The ranking without the concepts whose maps stayed empty, unless that is all of them."""
    entries = [entry for entry in result.ranking if layer in (None, entry.concept[0])]
    return [entry for entry in entries if entry.frequency > 0] or entries


def _trust(result: CausalResult) -> str:
    return (
        f"The autoencoded network agrees with the original on {result.agreement:.1%} of {result.held_out} held-out "
        f"images."
    )


def _name(entry: ConceptEffect) -> str:
    """A concept's number in its layer, and the concept of HINT that lies at the same places, if there is one."""
    number = f"c{entry.concept[1]}"
    if entry.name and entry.overlap >= _NAMING_OVERLAP:
        return f"{number} {shortened(entry.name, 20)}"
    return number


def _row_label(entry: ConceptEffect) -> str:
    return f"{_name(entry)}: {_zeroing(entry)}, {_MASK_LABELS[entry.covering.verdict]}"


def _covering_in_words(covering: Covering) -> str:
    if covering.verdict == "untested":
        return ""
    figures = (
        f"loses {covering.covered:.0%} of that class's images, zeroing {covering.zeroed:.0%}, "
        f"and covering another place {covering.elsewhere:.0%}"
    )
    if covering.verdict == "passes":
        return f" Its mask shows the pixels behind that: covering the mask {figures}."
    return f" Its mask is no evidence of which pixels matter: covering the mask {figures}."


def _zeroing(entry: ConceptEffect) -> str:
    return f"{entry.predicted:.2f} / {entry.measured:.2f}"
