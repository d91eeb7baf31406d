"""Pictures that set what a concept can be read from against what the network uses for it."""

import textwrap
from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image, ImageDraw

from hint_lightning.core.errors import ConfigurationError
from hint_lightning.hint import Curves, LayerResult
from hint_lightning.hint.history.emergence import PRESENT, levels
from hint_lightning.hint.history.onset import is_known, is_used
from hint_lightning.hint.measures.reliance import NO_RELIANCE, RANKINGS
from hint_lightning.hint.pictures.crops import Crops, PackedCrops
from hint_lightning.language.naming.neuron_name import neuron_label
from hint_lightning.reporting.drawing import LINE, MUTED, image_grid, label, text, titled, to_image, with_key
from hint_lightning.reporting.hint_tables import indented
from hint_lightning.storage.snapshot import time_unit

READABLE = "#2f7ed8"
RELIED_ON = "#e8820c"
BOTH = "#7b3fa0"
NEITHER = "#f3f4f6"
_DOT = (150, 157, 165)
_AXIS = "#d0d7de"

_TOP = 10  # neurons that are coloured, by each ranking
_NAMED = 3  # and those that get their number, in a small chart
_ACROSS = 4
_MOST_SNAPSHOTS = 40

# A chart's margins.
_LEFT = 44
_ABOVE = 22
_BELOW = 20

_Box = tuple[int, int, int, int]  # left, top, right and bottom

_AXES = (
    "A dot is a neuron. To the right: its share of the concept's Shapley value, or how well the concept can be read "
    "from it. Upwards: its reliance, in logits, or how much more the network needs it for these images than for others."
)
_KEY = {f"top {_TOP} by Shapley value": READABLE, f"top {_TOP} by reliance": RELIED_ON, "both": BOTH}


def draw_reliance(result: LayerResult, concept: str) -> Image.Image:
    """Draw each neuron's Shapley value against its reliance for one concept, as a PIL image.

    It shows whether the neurons that the concept can be read from are those that the network uses. Beside the chart are
    the crops of the best five neurons by each ranking.

    Example:
        >>> from hint_lightning import draw_reliance, explain
        >>> from hint_lightning.synthetic import toy
        >>> snapshot = explain(toy.network(), toy.loader(), layers="colours", hierarchy=toy.HIERARCHY, progress=False)
        >>> draw_reliance(snapshot["colours"], "warm").save("reliance.png")
    """
    column = result.column(concept)
    if not result.has_reliance:
        raise ConfigurationError(f"{result.layer} has no ranking by reliance. {NO_RELIANCE}")
    if column not in comparable_columns(result):
        raise ConfigurationError(f"Concept {concept!r} lacks images of its own, or others, in {result.layer}.")
    parts = [_chart(result, column, (460, 400), named=5)]
    if result.crops is not None and result.layout.is_drawn:
        parts.append(_crop_list(result, result.crops, concept, "shapley", READABLE))
        parts.append(_crop_list(result, result.crops, concept, "reliance", RELIED_ON))
    title = f"Readable against relied on: {result.layer}"
    return titled(with_key(_tiled(parts, len(parts)), _KEY), title=title, note=_AXES)


def comparable_columns(result: LayerResult) -> list[int]:
    """The columns of the concepts that have both rankings."""
    return (~(result.shapley[0] + result.reliance[0]).isnan()).nonzero()[:, 0].tolist()


def reliance_charts(result: LayerResult, columns: Sequence[int], title: str) -> Image.Image:
    """A small chart of Shapley value against reliance for each of these concepts."""
    body = _tiled([_chart(result, column, (230, 190), named=_NAMED) for column in columns], _ACROSS)
    total = len(result.concepts)
    note = _AXES
    if len(columns) < total:
        note += f" {len(columns)} of {total} concepts are shown, the broadest."
    return titled(with_key(body, _KEY), title=f"Readable against relied on: {title}", note=note)


def onset_map(curves: Curves, columns: Sequence[int], layer: str) -> Image.Image:
    """Whether each concept was readable, used, or both, in each snapshot."""
    count = len(curves.stamps)
    rows = np.linspace(0, count - 1, min(_MOST_SNAPSHOTS, count)).round().astype(int).tolist()
    key = {"neither": NEITHER, "only readable": READABLE, "only used": RELIED_ON, "both": BOTH, "unknown": "#d0d0d0"}
    tiles = [Image.new("RGB", (36, LINE - 4), colour) for colour in key.values()]
    states = torch.where(is_known(curves), (levels(curves) >= PRESENT) + 2 * is_used(curves), 4)
    grid = image_grid(
        [[tiles[state] for state in own] for own in states[rows][:, list(columns)].T.tolist()],
        title=f"Readable and used, by {time_unit(curves.stamps)}: {layer}",
        note=f"Readable: a readability of at least {PRESENT}, among siblings too. Used: the logits of the concept's "
        "classes at least double the odds on their own images, and the network relies on this layer's neurons for it. "
        "Blue before purple is a concept that could be read before the network used it.",
        row_labels=indented(curves.hierarchy, columns),
        column_labels=[curves.label(row) for row in rows],
    )
    return with_key(grid, key, indent=12)


def _chart(result: LayerResult, column: int, size: tuple[int, int], named: int) -> Image.Image:
    """One concept's chart. The best ``named`` neurons by each ranking get their numbers."""
    shapley = result.shapley[:, column].numpy()
    reliance = result.reliance[:, column].numpy()
    shares = shapley / max(shapley.sum(), 1e-30)
    low = min(reliance.min(), 0)
    high = max(reliance.max(), 1e-9)
    width = size[0] - _LEFT - 36
    bottom = size[1] - _BELOW
    xs = (_LEFT + 5 + width * shares / max(shares.max(), 1e-30)).round().astype(int)
    ys = (_ABOVE + 8 + (bottom - _ABOVE - 14) * (high - np.append(reliance, 0)) / (high - low)).round().astype(int)
    page = _empty_chart(size, zero=int(ys[-1]), highest_reliance=high, highest_share=shares.max())
    heading = label(result.concepts[column], size[0] - 130)
    images = int(result.use.images[column]) if result.use else 0
    page.paste(heading, (_LEFT, 0))
    page.paste(_small(f"{images} images"), (_LEFT + heading.width + 6, 2))

    pen = ImageDraw.Draw(page)
    for right, down in ((0, 0), (1, 0), (0, 1), (1, 1)):
        pen.point(np.stack([xs + right, ys[:-1] + down], axis=1).ravel().tolist(), _DOT)
    readable = _top_rows(shapley)
    relied_on = _top_rows(reliance)
    colours = dict.fromkeys(readable, READABLE)
    for row in relied_on:
        colours[row] = BOTH if row in readable else RELIED_ON
    dots = {row: (int(xs[row]) - 3, int(ys[row]) - 3, int(xs[row]) + 3, int(ys[row]) + 3) for row in colours}
    for row, box in dots.items():
        pen.ellipse(box, colours[row])
    taken = list(dots.values())
    for row in dict.fromkeys([*readable[:named], *relied_on[:named]]):
        first_term = neuron_label(result.neurons[row], result.names).partition(" + ")[0]
        words = text(textwrap.shorten(first_term, 22, placeholder=""), size=10, colour=colours[row])
        _name_dot(page, words, dots[row], taken)
    return page


def _empty_chart(size: tuple[int, int], *, zero: int, highest_reliance: float, highest_share: float) -> Image.Image:
    """The axes and their numbers. ``zero`` is the height, in pixels, of no reliance."""
    page = Image.new("RGB", size, "white")
    pen = ImageDraw.Draw(page)
    bottom = size[1] - _BELOW
    pen.line([(_LEFT, _ABOVE), (_LEFT, bottom), (size[0] - 14, bottom)], MUTED)
    pen.line([(_LEFT + 1, zero), (size[0] - 14, zero)], _AXIS)
    ticks = {0.0: zero}
    if zero > _ABOVE + 22:
        ticks[highest_reliance] = _ABOVE + 8
    for value, y in ticks.items():
        words = _small(f"{value:.2g}")
        page.paste(words, (_LEFT - words.width - 3, y - 7))
    page.paste(_small("0"), (_LEFT + 2, bottom + 2))
    words = _small(f"{highest_share:.1%}")
    page.paste(words, (size[0] - 31 - words.width // 2, bottom + 2))
    return page


def _top_rows(values: np.ndarray) -> list[int]:
    return [row for row in (-values).argsort(kind="stable")[:_TOP].tolist() if values[row] > 0]


def _name_dot(page: Image.Image, words: Image.Image, dot: _Box, taken: list[_Box]) -> None:
    """Write beside a dot, on the first side that is free."""
    width, height = words.size
    left, top, right, bottom = dot
    for x, y in ((right + 2, top - 3), (left - width - 1, top - 3), (left, top - height), (left, bottom + 1)):
        box = (x, y, x + width, y + height)
        if _LEFT < x <= page.width - width and not any(_overlap(box, other) for other in taken):
            page.paste(words, (x, y))
            taken.append(box)
            return


def _overlap(one: _Box, other: _Box) -> bool:
    return one[0] <= other[2] and one[2] > other[0] and one[1] <= other[3] and one[3] > other[1]


def _crop_list(result: LayerResult, crops: Crops | PackedCrops, concept: str, by: str, colour: str) -> Image.Image:
    page = Image.new("RGB", (4 * 54 + 8, 400), "white")
    page.paste(text(f"by {RANKINGS[by]}", colour=colour))
    for place, neuron in enumerate(result.top_neurons(concept, 5, by)):
        page.paste(label(f"neuron {neuron_label(neuron, result.names)}", page.width - 10), (0, 22 + 74 * place))
        for number, pixels in enumerate(crops.of(neuron)):
            page.paste(to_image(pixels, 52), (54 * number, 38 + 74 * place))
    return page


def _small(words: str) -> Image.Image:
    return text(words, size=11, colour=MUTED)


def _tiled(parts: Sequence[Image.Image], across: int) -> Image.Image:
    rows = [parts[start : start + across] for start in range(0, len(parts), across)]
    height = parts[0].height + 6
    page = Image.new("RGB", (sum(part.width for part in rows[0]), height * len(rows)), "white")
    for y, row in enumerate(rows):
        for x, part in enumerate(row):
            page.paste(part, (sum(before.width for before in row[:x]), y * height))
    return page
