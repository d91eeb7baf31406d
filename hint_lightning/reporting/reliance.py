"""Pictures that set what a concept can be read from against what the network uses for it."""

import textwrap
from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image, ImageDraw

from hint_lightning.core.errors import ConfigurationError
from hint_lightning.core.snapshot import time_unit
from hint_lightning.hint import Curves, LayerResult
from hint_lightning.hint.emergence import PRESENT
from hint_lightning.hint.names import neuron_label
from hint_lightning.hint.onset import is_known, is_used, levels
from hint_lightning.hint.reliance import NO_RELIANCE
from hint_lightning.reporting.drawing import LINE, MUTED, image_grid, label, text, titled, to_image, with_key
from hint_lightning.reporting.hint_tables import indented

READABLE, RELIED_ON, BOTH, NEITHER = "#2f7ed8", "#e8820c", "#7b3fa0", "#f3f4f6"
_DOT, _AXIS = (150, 157, 165), "#d0d7de"
_TOP, _NAMED, _ACROSS, _MOST_SNAPSHOTS = 10, 3, 4, 40
_LEFT, _ABOVE, _BELOW = 44, 22, 20  # a chart's margins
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
        parts += [_crop_list(result, concept, by) for by in ("shapley", "reliance")]
    title = f"Readable against relied on: {result.layer}"
    return titled(with_key(_tiled(parts, len(parts)), _KEY), title=title, note=_AXES)


def comparable_columns(result: LayerResult) -> list[int]:
    """The columns of the concepts that have both rankings."""
    return (~(result.shapley[0] + result.reliance[0]).isnan()).nonzero()[:, 0].tolist()


def reliance_charts(result: LayerResult, columns: Sequence[int], title: str) -> Image.Image:
    """A small chart of Shapley value against reliance for each of these concepts."""
    body = _tiled([_chart(result, column, (230, 190), named=_NAMED) for column in columns], _ACROSS)
    total = len(result.concepts)
    cut = f" {len(columns)} of {total} concepts are shown, the broadest." if len(columns) < total else ""
    return titled(with_key(body, _KEY), title=f"Readable against relied on: {title}", note=_AXES + cut)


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
    shapley, reliance = result.shapley[:, column].numpy(), result.reliance[:, column].numpy()
    shares, low, high = shapley / max(shapley.sum(), 1e-30), min(reliance.min(), 0), max(reliance.max(), 1e-9)
    width, bottom = size[0] - _LEFT - 36, size[1] - _BELOW
    xs = (_LEFT + 5 + width * shares / max(shares.max(), 1e-30)).round().astype(int)
    ys = (_ABOVE + 8 + (bottom - _ABOVE - 14) * (high - np.append(reliance, 0)) / (high - low)).round().astype(int)
    page = Image.new("RGB", size, "white")
    pen, zero, name = ImageDraw.Draw(page), int(ys[-1]), result.concepts[column]
    pen.line([(_LEFT, _ABOVE), (_LEFT, bottom), (size[0] - 14, bottom)], MUTED)
    pen.line([(_LEFT + 1, zero), (size[0] - 14, zero)], _AXIS)
    images = int(result.use.images[column]) if result.use else 0
    page.paste(heading := label(name, size[0] - 130), (_LEFT, 0))
    page.paste(_small(f"{images} images"), (_LEFT + heading.width + 6, 2))
    for value, y in {0: zero, **({high: _ABOVE + 8} if zero > _ABOVE + 22 else {})}.items():
        page.paste(words := _small(f"{value:.2g}"), (_LEFT - words.width - 3, y - 7))
    page.paste(_small("0"), (_LEFT + 2, bottom + 2))
    page.paste(words := _small(f"{shares.max():.1%}"), (_LEFT + 5 + width - words.width // 2, bottom + 2))
    for right, down in ((0, 0), (1, 0), (0, 1), (1, 1)):
        pen.point(np.stack([xs + right, ys[:-1] + down], axis=1).ravel().tolist(), _DOT)
    readable, relied_on = (
        [row for row in (-values).argsort(kind="stable")[:_TOP].tolist() if values[row] > 0]
        for values in (shapley, reliance)
    )
    colours = dict.fromkeys(readable, READABLE) | {row: BOTH if row in readable else RELIED_ON for row in relied_on}
    dots = {row: (int(xs[row]) - 3, int(ys[row]) - 3, int(xs[row]) + 3, int(ys[row]) + 3) for row in colours}
    for row, box in dots.items():
        pen.ellipse(box, colours[row])
    taken = list(dots.values())
    for row in dict.fromkeys([*readable[:named], *relied_on[:named]]):
        first = textwrap.shorten(
            neuron_label(result.neurons[row], result.names).partition(" + ")[0], 22, placeholder=""
        )
        _name_dot(page, text(first, size=10, colour=colours[row]), dots[row], taken)
    return page


def _name_dot(
    page: Image.Image, words: Image.Image, dot: tuple[int, ...], taken: list[tuple[int, int, int, int]]
) -> None:
    """Write beside a dot, on the first side that is free."""
    (width, height), (left, top, right, bottom) = words.size, dot
    for x, y in ((right + 2, top - 3), (left - width - 1, top - 3), (left, top - height), (left, bottom + 1)):
        if _LEFT < x <= page.width - width and not any(
            x <= r and x + width > le and y <= b and y + height > t for le, t, r, b in taken
        ):
            page.paste(words, (x, y))
            taken.append((x, y, x + width, y + height))
            return


def _crop_list(result: LayerResult, concept: str, by: str) -> Image.Image:
    page = Image.new("RGB", (4 * 54 + 8, 400), "white")
    page.paste(text("by reliance", colour=RELIED_ON) if by == "reliance" else text("by Shapley value", colour=READABLE))
    for place, neuron in enumerate(result.top_neurons(concept, 5, by)):
        page.paste(label(f"neuron {neuron_label(neuron, result.names)}", page.width - 10), (0, 22 + 74 * place))
        for number, pixels in enumerate(result.crops.of(neuron) if result.crops else ()):
            page.paste(to_image(pixels, 52), (54 * number, 38 + 74 * place))
    return page


def _small(words: str) -> Image.Image:
    return text(words, size=11, colour=MUTED)


def _tiled(parts: Sequence[Image.Image], across: int) -> Image.Image:
    rows, height = [parts[start : start + across] for start in range(0, len(parts), across)], parts[0].height + 6
    page = Image.new("RGB", (sum(part.width for part in rows[0]), height * len(rows)), "white")
    for y, row in enumerate(rows):
        for x, part in enumerate(row):
            page.paste(part, (sum(before.width for before in row[:x]), y * height))
    return page
