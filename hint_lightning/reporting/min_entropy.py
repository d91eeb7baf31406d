"""The scalars, pictures and table of a min-entropy result."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw
from torch import Tensor

from hint_lightning.min_entropy.result import RegionExample, RegionHistory, RegionResult
from hint_lightning.reporting.drawing import LINE, image_grid, label, to_image
from hint_lightning.reporting.report import Picture, Report, Table

HISTORY = RegionHistory
_SIDE, _TRAIL_SIDE, _TRAIL_STEPS, _PER_ROW = 144, 96, 8, 8
_RANKS = (("#ffd60a", 3), ("#ff7b1c", 2), ("#ff4fd8", 1))  # colour and line width
_COLUMNS = {
    "images": "images",
    "average_precision": "average precision",
    "corloc": "CorLoc",
    "global_entropy": "global entropy",
    "local_entropy": "local entropy",
    "regions_needed": "regions needed",
}
_TRUTH = "True boxes, where there are any, are dashed."


def summary(result: RegionResult) -> dict[str, float]:
    """The scalars that sum up a result."""
    names = "accuracy", "average_precision", "corloc", "map_50", "global_entropy", "local_entropy", "movement"
    return {name: result.metrics[name] for name in names}


def report(result: RegionResult) -> Report:
    """Show which regions decided, and how they have moved."""
    ranked = (
        "Each image is headed by its most probable class and that probability. Above: the three regions that give "
        "most to it (yellow, orange, pink), and their shares. "
        f"Below: the fewest regions that give {result.share:.0%}. {_TRUTH}"
    )
    moved = f"The region that gives most to each image's true class, epoch by epoch. It should settle. {_TRUTH}"
    pictures = {
        "ranked_regions": Picture(lambda: _ranked_regions(result, ranked)),
        "chosen_region_history": Picture(lambda: _trails(result, moved)),
    }
    return Report(dict(result.metrics), pictures if result.examples else {}, {"classes": _class_table(result)})


def _class_table(result: RegionResult) -> Table:
    rows = zip(result.classes, *(result.per_class[key].tolist() for key in _COLUMNS), strict=True)
    return Table(["class", *_COLUMNS.values()], list(rows), "Each class, over the images that truly have it.")


def _ranked_regions(result: RegionResult, note: str) -> Image.Image:
    cards = [_card(result, example) for example in result.examples]
    rows = [cards[start : start + _PER_ROW] for start in range(0, len(cards), _PER_ROW)]
    return image_grid(rows, title="Which regions decided", note=note)


def _card(result: RegionResult, example: RegionExample) -> Image.Image:
    image = to_image(example.pixels, _SIDE)
    ranked = _outlined(image, example.boxes[: len(_RANKS)], example.truth)
    parts = [
        label(f"{example.score:.2f} {result.classes[example.predicted]}", _SIDE),
        label(f"true: {_names(result, example)}", _SIDE),
        ranked,
        label("  ".join(f"{share:.0%}" for share in example.shares[: len(_RANKS)].tolist()), _SIDE),
        _lit(image, example.boxes[: example.needed]),
        label(f"{example.needed} region{'s' * (example.needed != 1)}", _SIDE),
    ]
    card, top = Image.new("RGB", (_SIDE + 4, sum(max(part.height, LINE) + 2 for part in parts)), "white"), 0
    for part in parts:
        card.paste(part, (0, top))
        top += max(part.height, LINE) + 2
    return card


def _trails(result: RegionResult, note: str) -> Image.Image:
    """Regions move most at first, so a long run's early epochs get more of the columns."""
    count = len(result.runs)
    steps = np.arange(min(count, _TRAIL_STEPS))
    steps = np.maximum(steps, np.geomspace(1, count, len(steps)).round().astype(int) - 1).tolist()
    cells = [
        [_outlined(image, example.trail[step, None], example.truth) for step in steps]
        for example in result.examples
        for image in [to_image(example.pixels, _TRAIL_SIDE)]
    ]
    return image_grid(
        cells,
        title="How the chosen region moves",
        note=note,
        row_labels=[result.classes[e.labels[0]] if e.labels else "no class" for e in result.examples],
        column_labels=[run if run == "start" else f"epoch {run}" for run in (result.runs[step] for step in steps)],
    )


def _names(result: RegionResult, example: RegionExample) -> str:
    return ", ".join(result.classes[index] for index in example.labels) or "no class"


def _outlined(image: Image.Image, ranked: Tensor, truth: Tensor) -> Image.Image:
    image = image.copy()
    pen = ImageDraw.Draw(image)
    for left, top, right, bottom in _in_pixels(truth, image):
        pen.rectangle((left, top, right, bottom), outline="black")
        for x in range(left, right, 6):
            for y in (top, bottom):
                pen.line((x, y, min(x + 2, right), y), "white")
        for y in range(top, bottom, 6):
            for x in (left, right):
                pen.line((x, y, x, min(y + 2, bottom)), "white")
    for box, (colour, width) in reversed(list(zip(_in_pixels(ranked, image), _RANKS, strict=False))):
        pen.rectangle(box, outline="black", width=width + 1)  # so that it shows on any ground
        pen.rectangle(box, outline=colour, width=width)
    return image


def _lit(image: Image.Image, boxes: Tensor) -> Image.Image:
    """Darken everything outside the boxes."""
    mask = Image.new("1", image.size)
    for box in _in_pixels(boxes, image):
        ImageDraw.Draw(mask).rectangle(box, fill=1)
    return Image.composite(image, image.point(lambda value: value // 4), mask)


def _in_pixels(boxes: Tensor, image: Image.Image) -> Sequence[tuple[int, int, int, int]]:
    """Scale boxes to the inclusive corners that Pillow takes."""
    corners = (boxes * boxes.new_tensor(image.size * 2)).round().long().tolist()
    return [(left, top, max(left, right - 1), max(top, bottom - 1)) for left, top, right, bottom in corners]
