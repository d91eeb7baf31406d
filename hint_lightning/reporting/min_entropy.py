"""The scalars, pictures and table of a min-entropy result."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
from PIL import Image, ImageDraw
from torch import Tensor

from hint_lightning.min_entropy.result import RegionExample, RegionHistory, RegionResult
from hint_lightning.reporting.drawing import LINE, image_grid, label, to_image
from hint_lightning.reporting.report import Conclusion, Picture, Report, Table, counted

HISTORY = RegionHistory
_SIDE = 144
_CARDS_IN_A_ROW = 8
_TRAIL_SIDE = 96
_TRAIL_STEPS = 8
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
    pictures = {}
    if any(example.pixels.numel() for example in result.examples):
        pictures["ranked_regions"] = Picture(partial(_ranked_regions, result, ranked))
        pictures["chosen_region_history"] = Picture(partial(_trails, result, moved))
    return Report(dict(result.metrics), pictures, {"classes": _class_table(result)}, [finding(result)])


def finding(result: RegionResult) -> Conclusion:
    """How well the model classifies, and whether its best region finds the object more often than a guess does."""
    metrics = result.metrics
    sentences = []
    if not math.isnan(metrics["accuracy"]):
        sentences.append(f"Accuracy is {metrics['accuracy']:.1%}.")
    if math.isnan(metrics["corloc"]):
        sentences.append("Whether the regions fit the objects is unknown, as no image has a true box.")
    else:
        random = metrics["corloc_random_proposal"]
        whole = metrics["corloc_whole_image"]
        sentences += [
            f"The region that gives most to the true class fits the object in {metrics['corloc']:.1%} of the images "
            "(CorLoc).",
            f"A random proposal scores {random:.1%}, and the whole image {whole:.1%}.",
        ]
        if metrics["corloc"] <= max(random, whole):
            sentences.append("So the regions find the objects no better than a guess does.")
    return Conclusion("result", "regions", " ".join(sentences), "ranked_regions" if result.examples else "classes")


def _class_table(result: RegionResult) -> Table:
    rows = zip(result.classes, *(result.per_class[key].tolist() for key in _COLUMNS), strict=True)
    return Table(["class", *_COLUMNS.values()], list(rows), "Each class, over the images that truly have it.")


def _ranked_regions(result: RegionResult, note: str) -> Image.Image:
    cards = [_card(result, example) for example in result.examples]
    rows = [cards[start : start + _CARDS_IN_A_ROW] for start in range(0, len(cards), _CARDS_IN_A_ROW)]
    return image_grid(rows, title="Which regions decided", note=note)


def _card(result: RegionResult, example: RegionExample) -> Image.Image:
    """One image: what the model says of it, its best regions, and the fewest that it needs."""
    image = to_image(example.pixels, _SIDE)
    ranked = _outlined(image, example.boxes[: len(_RANKS)], example.truth)
    parts = [
        label(f"{example.score:.2f}: {result.classes[example.predicted]}", _SIDE),
        label(f"true: {_names(result, example)}", _SIDE),
        ranked,
        label("  ".join(f"{share:.0%}" for share in example.shares[: len(_RANKS)].tolist()), _SIDE),
        _lit(image, example.boxes[: example.needed]),
        label(counted(example.needed, "region"), _SIDE),
    ]
    heights = [max(part.height, LINE) + 2 for part in parts]
    card = Image.new("RGB", (_SIDE + 4, sum(heights)), "white")
    for place, part in enumerate(parts):
        card.paste(part, (0, sum(heights[:place])))
    return card


def _trails(result: RegionResult, note: str) -> Image.Image:
    """Regions move most at first, so a long run's early epochs get more of the columns."""
    count = len(result.runs)
    steps = np.arange(min(count, _TRAIL_STEPS))
    steps = np.maximum(steps, np.geomspace(1, count, len(steps)).round().astype(int) - 1).tolist()
    cells = []
    for example in result.examples:
        image = to_image(example.pixels, _TRAIL_SIDE)
        cells.append([_outlined(image, example.trail[step, None], example.truth) for step in steps])
    return image_grid(
        cells,
        title="How the chosen region moves",
        note=note,
        row_labels=[_first_name(result, example) for example in result.examples],
        column_labels=[_moment(result.runs[step]) for step in steps],
    )


def _moment(run: str) -> str:
    return run if run == "start" else f"epoch {run}"


def _first_name(result: RegionResult, example: RegionExample) -> str:
    return result.classes[example.labels[0]] if example.labels else "no class"


def _names(result: RegionResult, example: RegionExample) -> str:
    return ", ".join(result.classes[index] for index in example.labels) or "no class"


def _outlined(image: Image.Image, ranked: Tensor, truth: Tensor) -> Image.Image:
    """Draw the true boxes dashed, and the ranked ones over them in their colours."""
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
