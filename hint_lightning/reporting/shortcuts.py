"""The scalars, pictures and table of a search for shortcuts."""

import math
from collections.abc import Sequence
from functools import partial

from PIL import Image
from torch import Tensor

from hint_lightning.core.errors import ConfigurationError, listing
from hint_lightning.reporting.drawing import LINE, image_grid, label, overlay, to_image
from hint_lightning.reporting.report import Cell, Conclusion, Picture, Report, Table, encodable, tag_part
from hint_lightning.shortcuts.result import ShortcutHistory, ShortcutResult, Suspect

HISTORY = ShortcutHistory
_SIDE, _PATCH_SIDE, _MOST_PATCH_ROWS, _MOST_CURVES = 112, 64, 10, 100
_CHANGED = "#d1242f"
_READING = "Under each image is the class that the model sees; red marks a change. Images that changed come first."


def summary(result: ShortcutResult) -> dict[str, float]:
    """The number of alarms and the greatest strength; NaN if no class could be examined."""
    strengths = [suspect.strength for suspect in result.suspects]
    return {"alarms": len(result.alarms) if strengths else math.nan, "strength": max(strengths, default=math.nan)}


def report(result: ShortcutResult) -> Report:
    """Show each alarm's evidence or, without an alarm, the strongest suspect's."""
    scalars, pictures = summary(result), {}
    backgrounds = [s.background_reliance for s in result.suspects if not math.isnan(s.background_reliance)]
    if backgrounds:
        scalars["background_reliance"] = sum(backgrounds) / len(backgrounds)
    if len(result.suspects) + len(result.unexamined) <= _MOST_CURVES:
        scalars |= {f"class_strength/{tag_part(s.name)}": s.strength for s in result.suspects}
    for suspect in result.suspects:
        if suspect.exhibit is not None:
            tag = f"alarm/{tag_part(suspect.name)}" if suspect.alarm else "strongest"
            pictures[tag] = Picture(partial(draw_evidence, suspect), str(suspect))
    if result.suspects:
        pictures["patches"] = Picture(partial(_patches, result.suspects), "What the strongest suspects rely on.")
    return Report(scalars, pictures, {"suspects": suspect_table(result)}, _findings(result))


def _findings(result: ShortcutResult) -> list[Conclusion]:
    found = [
        Conclusion(
            "alarm",
            suspect.name,
            f"{suspect.name} may be recognised by a shortcut. {suspect.finding}",
            "suspects" if suspect.exhibit is None else f"alarm/{tag_part(suspect.name)}",
        )
        for suspect in result.alarms
    ]
    if result.suspects and not found:
        text = f"No shortcut was found in the {len(result.suspects)} classes that were examined."
        found.append(Conclusion("result", "no alarm", text, "suspects"))
    if result.unexamined:
        text = f"These classes could not be examined for shortcuts: {listing(result.unexamined)}."
        found.append(Conclusion("warning", "unexamined", text, "suspects"))
    return found


def suspect_table(result: ShortcutResult) -> Table:
    """One row for each class that was examined."""
    columns = ["class", "alarm", "part", "strength", "flipped", "control", "lost", "neurons"]
    rows: list[list[Cell]] = [
        [s.name, "YES" if s.alarm else "no", _part(s), s.strength, s.flipped, s.control, s.lost, _neurons(s)]
        for s in result.suspects
    ]
    if any(not math.isnan(suspect.background_area) for suspect in result.suspects):
        columns += ["background: reliance", "area", "flipped"]
        for row, suspect in zip(rows, result.suspects, strict=True):
            row += [suspect.background_reliance, suspect.background_area, suspect.background_flipped]
    rest = f" Nothing can be said of {len(result.unexamined)} more classes." if result.unexamined else ""
    caption = "Shares of other classes' images that a part flips, and of the class's own that are lost without it."
    return Table(columns, rows, caption + rest)


def draw_evidence(suspect: Suspect) -> Image.Image:
    """Draw the part that a class relies on, its images without it, and other classes' images before and after."""
    exhibit = suspect.exhibit
    if exhibit is None:
        raise ConfigurationError(
            f"Class {suspect.name!r} has only its patches. The strongest suspect and the first alarms have more."
        )
    seen, part = exhibit.seen, "background" if suspect.cause == "background" else "mark" if suspect.mark else "patch"
    own = _images(exhibit.own)
    rows = {
        "its images": _cards(own, seen["own"], seen["own"]),
        f"the {part}": [overlay(image, mask.float()) for image, mask in zip(own, exhibit.masks, strict=True)],
        f"without the {part}": _cards(_images(exhibit.removed), seen["removed"], seen["own"]),
        "other classes": _cards(_images(exhibit.before), seen["before"], seen["before"]),
        f"with the {part}": _cards(_images(exhibit.after), seen["after"], seen["before"]),
    }
    name = _short(suspect.name)
    title = (
        f"Shortcut: {name} is recognised by a {part}" if suspect.alarm else f"No alarm. The strongest suspect: {name}"
    )
    note = f"{suspect.finding} Neurons of layer {suspect.layer!r}: {_neurons(suspect)}. {_READING}"
    return image_grid(list(rows.values()), title=title, note=note, row_labels=list(rows))


def _images(pixels: Tensor) -> list[Image.Image]:
    return [to_image(one, _SIDE) for one in pixels]


def _cards(images: Sequence[Image.Image], names: Sequence[str], earlier: Sequence[str]) -> list[Image.Image]:
    cards = []
    for image, name, before in zip(images, names, earlier, strict=True):
        card = Image.new("RGB", (_SIDE, image.height + LINE + 2), "white")
        card.paste(image)
        words, corner = label(_short(name), _SIDE - 4), (2, image.height + 1)
        if name == before:
            card.paste(words, corner)
        else:
            card.paste(_CHANGED, (0, image.height, _SIDE, card.height - 1))
            card.paste("white", corner, words.convert("L").point(lambda value: 255 - value))
        cards.append(card)
    return cards


def _patches(suspects: Sequence[Suspect]) -> Image.Image:
    shown = suspects[:_MOST_PATCH_ROWS]
    return image_grid(
        [[to_image(patch, _PATCH_SIDE) for patch in suspect.patches] for suspect in shown],
        title="What each class relies on most",
        note="The strongest suspects, each with the share of other classes' images that its part flips.",
        row_labels=[f"{'ALARM: ' * s.alarm}{_short(s.name)} ({s.flipped:.0%})" for s in shown],
    )


def _short(name: str) -> str:
    name = " ".join(encodable(name).split())
    return name if len(name) <= 40 else f"{name[:39]}\N{HORIZONTAL ELLIPSIS}"


def _part(suspect: Suspect) -> str:
    return f"mark on {suspect.share:.0%}" if suspect.mark else suspect.cause


def _neurons(suspect: Suspect) -> str:
    return ", ".join(map(str, suspect.neurons)) or "none"
