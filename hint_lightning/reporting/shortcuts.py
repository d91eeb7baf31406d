"""The scalars, pictures and table of a search for shortcuts."""

import math
from collections.abc import Sequence
from functools import partial

from PIL import Image
from torch import Tensor

from hint_lightning.core.errors import ConfigurationError, listing
from hint_lightning.reporting.drawing import LINE, image_grid, label, overlay, shortened, to_image
from hint_lightning.reporting.report import Cell, Conclusion, Picture, Report, Table, encodable, tag_part
from hint_lightning.shortcuts.result import ShortcutHistory, ShortcutResult, Suspect

HISTORY = ShortcutHistory
_SIDE = 112
_PATCH_SIDE = 64
_MOST_PATCH_ROWS = 10
_MOST_CURVES = 100
_CHANGED = "#d1242f"
ADVICE = (
    "What to do: look at the evidence. If the part is not what makes the class, take it out of the data and train "
    "again, or fine-tune a copy without it: repair(model, loader, callback.suspects)."
)
_READING = "Under each image is the class that the model sees; red marks a change. Images that changed come first."


def summary(result: ShortcutResult) -> dict[str, float]:
    """The number of alarms and the greatest strength; NaN if no class could be examined."""
    if not result.suspects:
        return {"alarms": math.nan, "strength": math.nan}
    return {"alarms": len(result.alarms), "strength": max(suspect.strength for suspect in result.suspects)}


def report(result: ShortcutResult) -> Report:
    """Show each alarm's evidence or, without an alarm, the strongest suspect's."""
    scalars = summary(result)
    reliances = [suspect.background_reliance for suspect in result.suspects]
    backgrounds = [reliance for reliance in reliances if not math.isnan(reliance)]
    if backgrounds:
        scalars["background_reliance"] = sum(backgrounds) / len(backgrounds)
    if len(result.suspects) + len(result.unexamined) + result.waiting <= _MOST_CURVES:
        scalars |= {f"class_strength/{tag_part(suspect.name)}": suspect.strength for suspect in result.suspects}
    pictures = {}
    for suspect in result.suspects:
        if suspect.exhibit is not None:
            tag = f"alarm/{tag_part(suspect.name)}" if suspect.alarm else "strongest"
            pictures[tag] = Picture(partial(draw_evidence, suspect), str(suspect))
    if any(len(suspect.patches) for suspect in result.suspects):
        pictures["patches"] = Picture(partial(_patches, result.suspects), "What the strongest suspects rely on.")
    return Report(scalars, pictures, {"suspects": suspect_table(result)}, _findings(result))


def _all_clear(result: ShortcutResult) -> str:
    kinds = result.kinds
    text = (
        f"No shortcut was found in the {len(result.suspects)} classes that were examined, on {result.data}. "
        f"The search covered {', '.join(kinds[:-1])} and {kinds[-1]}."
    )
    return text if "backgrounds" in kinds else f"{text} Backgrounds need boxes or masks."


def _findings(result: ShortcutResult) -> list[Conclusion]:
    found = []
    for suspect in result.alarms:
        tag = "suspects" if suspect.exhibit is None else f"alarm/{tag_part(suspect.name)}"
        text = f"Class {suspect.name!r} may be recognised by a shortcut, on {result.data}. {suspect.finding}"
        found.append(Conclusion("alarm", suspect.name, text, tag, advice=ADVICE))
    if result.suspects and not found:
        found.append(Conclusion("result", "no alarm", _all_clear(result), "suspects"))
    if result.colour_bound:
        names = listing([suspect.name for suspect in result.colour_bound])
        text = f"These classes depend on their colours, which may be the objects' own or those of a place: {names}."
        found.append(Conclusion("result", "colours", text, "suspects"))
    if result.waiting:
        text = f"The classes take turns, and {result.waiting} were not examined this time."
        found.append(Conclusion("result", "turns", text, "suspects"))
    if result.unexamined:
        text = f"These classes could not be examined for shortcuts: {listing(result.unexamined)}."
        found.append(Conclusion("warning", "unexamined", text, "suspects"))
    return found


def suspect_table(result: ShortcutResult) -> Table:
    """One row for each class that was examined."""
    columns = ["class", "alarm", "part", "strength", "flipped", "control", "lost", "neurons"]
    rows = [_row(suspect) for suspect in result.suspects]
    if any(not math.isnan(suspect.background_area) for suspect in result.suspects):
        columns += ["background: reliance", "area", "flipped"]
        for row, suspect in zip(rows, result.suspects, strict=True):
            row += [suspect.background_reliance, suspect.background_area, suspect.background_flipped]
    if "colour casts" in result.kinds:
        columns.append("colours: flipped")
        for row, suspect in zip(rows, result.suspects, strict=True):
            row.append(suspect.colour_flipped)
    caption = "Shares of other classes' images that a part flips, and of the class's own that are lost without it."
    if result.unexamined:
        caption += f" Nothing can be said of {len(result.unexamined)} more classes."
    return Table(columns, rows, caption)


def _row(suspect: Suspect) -> list[Cell]:
    alarm = "YES" if suspect.alarm else "no"
    part = f"mark on {suspect.share:.0%}" if suspect.mark else suspect.cause
    shares = [suspect.strength, suspect.flipped, suspect.control, suspect.lost]
    return [suspect.name, alarm, part, *shares, _neurons(suspect)]


def draw_evidence(suspect: Suspect) -> Image.Image:
    """Draw the part that a class relies on, its images without it, and other classes' images before and after.

    Example:
        >>> from hint_lightning import draw_evidence, find_shortcuts
        >>> from hint_lightning.synthetic import toy
        >>> suspects = find_shortcuts(toy.network(tagged=True), toy.loader(tagged=True))
        >>> draw_evidence(suspects[0]).save("evidence.png")
    """
    exhibit = suspect.exhibit
    if exhibit is None:
        raise ConfigurationError(
            f"Class {suspect.name!r} has only its patches. The strongest suspect and the first alarms have more."
        )
    seen = exhibit.seen
    part = _part_name(suspect)
    own = _images(exhibit.own)
    rows = {
        "its images": _cards(own, seen["own"], seen["own"]),
        f"the {part}": [overlay(image, mask.float()) for image, mask in zip(own, exhibit.masks, strict=True)],
        f"without the {part}": _cards(_images(exhibit.removed), seen["removed"], seen["own"]),
        "other classes": _cards(_images(exhibit.before), seen["before"], seen["before"]),
        f"with the {part}": _cards(_images(exhibit.after), seen["after"], seen["before"]),
    }
    if suspect.cause == "colour":  # it has no outline
        del rows[f"the {part}"]
    name = _short(suspect.name)
    if suspect.alarm:
        title = f"Shortcut: class {name!r} is recognised by a {part}"
    else:
        title = f"No alarm. The strongest suspect: class {name!r}"
    note = f"{suspect.finding} Neurons of layer {suspect.layer!r}: {_neurons(suspect)}. {_READING}"
    return image_grid(list(rows.values()), title=title, note=note, row_labels=list(rows))


def _images(pixels: Tensor) -> list[Image.Image]:
    return [to_image(one, _SIDE) for one in pixels]


def _cards(images: Sequence[Image.Image], names: Sequence[str], earlier: Sequence[str]) -> list[Image.Image]:
    """Write under each image the class that the model sees in it, on red if that is not the earlier one."""
    cards = []
    for image, name, before in zip(images, names, earlier, strict=True):
        card = Image.new("RGB", (_SIDE, image.height + LINE + 2), "white")
        card.paste(image)
        words = label(_short(name), _SIDE - 4)
        corner = (2, image.height + 1)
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
        row_labels=[_patch_label(suspect) for suspect in shown],
    )


def _patch_label(suspect: Suspect) -> str:
    words = f"{_short(suspect.name)} ({suspect.flipped:.0%})"
    return f"ALARM: {words}" if suspect.alarm else words


def _short(name: str) -> str:
    return shortened(encodable(name), 40)


def _part_name(suspect: Suspect) -> str:
    if suspect.cause == "background":
        return "background"
    if suspect.cause == "colour":
        return "colour cast"
    return "mark" if suspect.mark else "patch"


def _neurons(suspect: Suspect) -> str:
    return ", ".join(map(str, suspect.neurons)) or "none"
