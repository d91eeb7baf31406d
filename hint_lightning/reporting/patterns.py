"""The scalars, contact sheets and tables of a search for patterns."""

import math
from collections.abc import Sequence
from functools import partial

from PIL import Image

from hint_lightning.core.errors import ConfigurationError
from hint_lightning.patterns import Pattern, PatternHistory, PatternResult, Patterns
from hint_lightning.patterns.examples import BEST
from hint_lightning.reporting.drawing import heat_map, image_grid, shortened, to_image
from hint_lightning.reporting.report import Cell, Chart, Conclusion, Picture, Report, Table, encodable, tag_part

HISTORY = PatternHistory
_SHOWN = 32
_SIDE = 64
_SHEET = "Each row is one pattern, in crops of the images that show it best. Those that agree best come first."
_CURVES = (
    "How well a probe on each snapshot finds the last one's patterns. Every row rises towards the end, as the "
    "patterns were defined there, so compare the rows with each other."
)


def summary(result: PatternResult) -> dict[str, float]:
    """For the last layer: the patterns' mean agreement, and the share of them that beats random cells."""
    return _scalars(list(result.values())[-1])


def report(result: PatternResult) -> Report:
    """A contact sheet and a table for each layer."""
    scalars = summary(result)
    pictures = {}
    tables = {}
    for layer, patterns in result.items():
        scalars |= {f"{name}/{tag_part(layer)}": value for name, value in _scalars(patterns).items()}
        tables[f"list/{tag_part(layer)}"] = _table(patterns)
        if patterns.sheet is not None:
            pictures[f"sheet/{tag_part(layer)}"] = Picture(partial(draw_patterns, patterns), _SHEET)
    return Report(scalars, pictures, tables, [_finding(layer, patterns) for layer, patterns in result.items()])


def closing_report(result: PatternResult) -> Report:
    """What can be shown only at the end of training: the patterns that gained most."""
    pictures: dict[str, Picture] = {}
    for layer, patterns in result.items():
        if patterns.curves is not None and len(patterns.curves.stamps) > 1:
            pictures[f"curves/{tag_part(layer)}"] = Chart(partial(_draw_curves, patterns), _CURVES)
    return Report(pictures=pictures)


def draw_patterns(patterns: Patterns, chosen: Sequence[Pattern] | None = None) -> Image.Image:
    """Draw a contact sheet, with a row of crops for each pattern.

    Args:
        patterns: From `find_patterns` or `PatternCallback`.
        chosen: Which of them, each with all its examples. By default the first 32, with their best six.

    Example:
        >>> from hint_lightning import draw_patterns, find_patterns
        >>> from hint_lightning.synthetic import toy
        >>> patterns = find_patterns(toy.network(), toy.loader(), "colours", count=8, progress=False)
        >>> draw_patterns(patterns, patterns.for_class("red", k=2)).save("red.png")
    """
    if patterns.sheet is None:
        raise ConfigurationError(f"The patterns of {patterns.layer} were kept without pictures, or have none.")
    shown = patterns[:_SHOWN] if chosen is None else chosen
    crops = [patterns.crops(pattern.index)[: BEST if chosen is None else None] for pattern in shown]
    return image_grid(
        [[to_image(pixels, _SIDE) for pixels in row] for row in crops],
        title=f"Patterns of {shortened(encodable(patterns.layer), 60)}",
        note=f"{_SHEET if chosen is None else ''} An arrow points to the class that a pattern pushes most.".strip(),
        row_labels=[_label(patterns, pattern) for pattern in shown],
    )


def _scalars(patterns: Patterns) -> dict[str, float]:
    is_known = not math.isnan(patterns.chance)
    firm = float((patterns.agreements > patterns.chance).float().mean()) if is_known else math.nan
    return {"agreement": float(patterns.agreements.mean()), "firm": firm}


def _finding(layer: str, patterns: Patterns) -> Conclusion:
    tag = f"list/{tag_part(layer)}"
    if math.isnan(patterns.chance):
        text = (
            f"Whether the {len(patterns)} patterns of {layer} would come out of other images is unknown. There are too "
            f"few distinct images to find them in two halves."
        )
        return Conclusion("warning", layer, text, tag, advice="What to do: give more images, or lower count.")
    firm = int((patterns.agreements > patterns.chance).sum())
    text = (
        f"In {layer}, {firm} of {len(patterns)} patterns are firm: they come out of both halves of the images better "
        f"than random cells do."
    )
    return Conclusion("result", layer, text, tag)


def _pushed(patterns: Patterns, pattern: Pattern) -> str | None:
    return None if pattern.push is None else patterns.classes[int(pattern.push.argmax())]


def _label(patterns: Patterns, pattern: Pattern) -> str:
    words = [str(pattern.index)]
    if not pattern.is_firm:
        words.append("(not firm)")
    if pattern.name is not None and pattern.name.is_clear:
        words.append(shortened(pattern.name.text, 20))
    if pushed := _pushed(patterns, pattern):
        words.append(f"\N{RIGHTWARDS ARROW} {pushed}")
    return encodable(" ".join(words))


def _table(patterns: Patterns) -> Table:
    columns = ["pattern", "agreement", "firm", "share", "pushes", "neurons", *(["name"] if patterns.names else [])]
    rows = []
    for pattern in patterns[:_SHOWN]:
        row: list[Cell] = [pattern.index, pattern.agreement, "yes" if pattern.is_firm else "no", pattern.share]
        row += [_pushed(patterns, pattern), ", ".join(map(str, pattern.neurons))]
        rows.append(row if pattern.name is None else [*row, pattern.name.text])
    return Table(columns, rows, f"The first {len(rows)} of {len(patterns)} patterns.")


def _draw_curves(patterns: Patterns) -> Image.Image:
    curves = patterns.curves
    assert curves is not None
    order = curves.gains().nan_to_num(-1).argsort(descending=True, stable=True)[:_SHOWN].tolist()
    return heat_map(
        curves.readability[:, order].T,
        title=f"The patterns of {shortened(encodable(patterns.layer), 60)} that gained most, by epoch",
        note=_CURVES,
        row_labels=[_label(patterns, patterns[index]) for index in order],
        column_labels=[stamp.label for stamp in curves.stamps],
        limits=(0, 1),
        legend="average precision",
    )
