"""What the search for shortcuts found."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self, TypeVar

from torch import Tensor

from hint_lightning.shortcuts.matching import Mark
from hint_lightning.shortcuts.trials import Cause
from hint_lightning.storage.history import BaseHistory
from hint_lightning.storage.snapshot import Record

T = TypeVar("T")

DEPENDS = 0.4  # a class depends on its colours if they flip this share of other classes' images


@dataclass(frozen=True, eq=False)
class Exhibit:
    """Pictures of one suspect's test, as ``(images, 3, h, w)`` bytes. Those that changed class come first.

    Attributes:
        own: Images of the class.
        masks: ``(images, h, w)`` boolean: the suspected part of each.
        removed: The same images without it.
        before: Images of other classes.
        after: The same images with it.
        seen: For each of those four fields' names, the class that the model sees in each image.
    """

    own: Tensor
    masks: Tensor
    removed: Tensor
    before: Tensor
    after: Tensor
    seen: dict[str, list[str]]


@dataclass(frozen=True, eq=False)
class Suspect:
    """One class's possible shortcut: the part of its images that the model relies on most, and what moving it does.

    Attributes:
        label: The class's index.
        name: Its name.
        alarm: Whether the part is taken for a shortcut.
        strength: From 0 to 1. For a recurring mark or a colour cast, ``flipped`` or ``lost`` beyond its control,
            whichever is more. Any other part may be a real feature: a patch gets 1/4 of ``flipped`` beyond its
            control, and a background all of it. Both get 0 until the model has learned the class, and so does a patch
            that is most of the annotated object.
        cause: ``"patch"``, ``"background"`` or ``"colour"``: which part the other fields describe.
        flipped: The share of other classes' images that are taken for this class once the part is pasted in.
        trials: How many images it was pasted into.
        control: ``flipped`` when that place is only covered. This and the next two are NaN for the weaker suspects.
        lost: The share of the class's recognised images that are no longer recognised without the part.
        lost_control: The share of other classes' images whose class changes when that place is covered.
        share: The share of the class's images that have a recurring mark; 0 if none was found.
        patches: ``(images, 3, 32, 32)`` bytes: the part, cut from some of the class's images.
        layer: Where reliance was measured.
        neurons: That layer's neurons which the class relies on most within its patches, the strongest first.
        background_reliance: The share of the class's reliance that lies outside its boxes or masks; NaN without any.
        background_area: The share of its images' area that lies outside them.
        background_flipped: The share of other classes' objects that are taken for this class on its backgrounds.
        colour_flipped: The share of other classes' images that are taken for it in its colours; NaN for grey images.
        since: Under `ShortcutCallback`, the epoch from which its alarm has held.
        exhibit: Pictures of the test, for the stronger suspects.
        mark: The recurring mark, if there is one.

    Example:
        >>> from hint_lightning import find_shortcuts
        >>> from hint_lightning.synthetic import toy
        >>> suspect = find_shortcuts(toy.network(tagged=True), toy.loader(tagged=True))[0]
        >>> suspect.name, suspect.alarm, suspect.cause, suspect.neurons[0]
        ('red', True, 'patch', 0)
        >>> print(suspect)
        red: SHORTCUT. A mark that recurs in 100% of its images turns ...% of other classes' images into this class...
    """

    label: int
    name: str
    alarm: bool
    strength: float
    cause: Cause
    flipped: float
    trials: int
    control: float
    lost: float
    lost_control: float
    share: float
    patches: Tensor = field(repr=False)
    layer: str
    neurons: list[int]
    background_reliance: float = math.nan
    background_area: float = math.nan
    background_flipped: float = math.nan
    exhibit: Exhibit | None = field(default=None, repr=False)
    mark: Mark | None = field(default=None, repr=False)
    colour_flipped: float = math.nan
    since: int | None = None

    @property
    def finding(self) -> str:
        """What was measured, in a sentence or two."""
        if self.cause == "background":
            part = f"Its backgrounds, which hold {self.background_reliance:.0%} of its reliance, turn"
        elif self.cause == "colour":
            part = "A colour cast over its whole images turns"
        elif self.mark is not None:
            part = f"A mark that recurs in {self.share:.0%} of its images turns"
        else:
            part = "The patches that it relies on most turn"
        text = f"{part} {self.flipped:.0%} of other classes' images into this class."
        if not math.isnan(self.lost):
            text += f" Without that, {self.lost:.0%} of its recognised images are lost."
        return text

    def __str__(self) -> str:
        verdict = "SHORTCUT" if self.alarm else "no alarm"
        since = "" if self.since is None else f" since epoch {self.since}"
        return f"{self.name}: {verdict}{since}. {self.finding}"


@dataclass(frozen=True, eq=False)
class ShortcutResult:
    """The result of one search for shortcuts, as a snapshot of `ShortcutCallback` holds it.

    Attributes:
        suspects: One for each class that was examined: the alarms first, and then by strength.
        unexamined: The names of the classes that could not be examined.
        waiting: How many classes were left for their turn, where there are too many for one search.
        data: Which images were searched, such as "the validation images".
    """

    suspects: list[Suspect]
    unexamined: list[str]
    waiting: int = 0
    data: str = "these images"

    @property
    def kinds(self) -> list[str]:
        """The kinds of shortcut that were looked for. Backgrounds need boxes or masks, and casts need colour."""
        kinds = ["recurring marks", "patches"]
        if any(not math.isnan(suspect.background_flipped) for suspect in self.suspects):
            kinds.append("backgrounds")
        if any(not math.isnan(suspect.colour_flipped) for suspect in self.suspects):
            kinds.append("colour casts")
        return kinds

    @property
    def colour_bound(self) -> list[Suspect]:
        """The suspects without an alarm whose colours alone flip many images. Those may be the object's own."""
        return [suspect for suspect in self.suspects if not suspect.alarm and suspect.colour_flipped >= DEPENDS]

    @property
    def alarms(self) -> list[Suspect]:
        """The suspects that raise an alarm."""
        return [suspect for suspect in self.suspects if suspect.alarm]

    def without_images(self) -> Self:
        """A copy without anything that holds input pixels."""
        suspects = []
        for suspect in self.suspects:
            mark = suspect.mark
            if mark is not None:
                mark = replace(mark, edges=mark.edges[:0], pixels=mark.pixels[:0], mask=mark.mask[:0])
            suspects.append(replace(suspect, patches=suspect.patches[:0], exhibit=None, mark=mark))
        return replace(self, suspects=suspects)

    def to_record(self) -> Record:
        """Take the result apart for storing."""
        tensors: dict[str, Tensor] = {}
        suspects = [_packed(suspect, f"{index}/", tensors) for index, suspect in enumerate(self.suspects)]
        return Record(vars(self) | {"suspects": suspects}, tensors)

    @classmethod
    def from_record(cls, record: Record) -> Self:
        """Undo `to_record`."""
        suspects = []
        for index, meta in enumerate(record.meta["suspects"]):
            suspects.append(_unpacked(Suspect, meta, f"{index}/", record.tensors))
        return cls(**{**record.meta, "suspects": suspects})


class ShortcutHistory(BaseHistory[ShortcutResult]):
    """The snapshots of a `ShortcutCallback`, oldest first. Each one's ``result`` is a `ShortcutResult`."""

    method = "shortcuts"
    result_type = ShortcutResult


_NESTED = {"exhibit": Exhibit, "mark": Mark}  # the fields of a suspect that are dataclasses themselves


def _packed(value: Any, prefix: str, tensors: dict[str, Tensor]) -> dict[str, Any]:
    """Move a dataclass's tensors to ``tensors``, and give the rest."""
    meta: dict[str, Any] = {}
    for name, part in vars(value).items():
        if part is None:
            continue
        if isinstance(part, Tensor):
            tensors[prefix + name] = part
        elif name in _NESTED:
            meta[name] = _packed(part, f"{prefix}{name}/", tensors)
        else:
            meta[name] = part
    return meta


def _unpacked(kind: type[T], meta: Mapping[str, Any], prefix: str, tensors: Mapping[str, Tensor]) -> T:
    """Undo `_packed`. A field that was not stored keeps its default."""
    names = [part.name for part in fields(kind)]  # type: ignore[arg-type]
    parts: dict[str, Any] = {}
    for name in names:
        if name in meta and name in _NESTED:
            parts[name] = _unpacked(_NESTED[name], meta[name], f"{prefix}{name}/", tensors)
        elif name in meta:
            parts[name] = meta[name]
        elif prefix + name in tensors:
            parts[name] = tensors[prefix + name]
    return kind(**parts)
