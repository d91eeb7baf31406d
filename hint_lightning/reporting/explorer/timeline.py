"""A run's snapshots as the page's slider has them: those of its history, and a gap for each that cannot be read."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from hint_lightning.reporting.moments import apart_from_training, moments
from hint_lightning.storage.snapshot import Stamp, time_unit

PageStamp = dict[str, Any]


class Timeline:
    """Gives each snapshot a *place* on the slider, which differs from its index in the history after a gap.

    Args:
        stamps: Those of the history.
        left_out: Why each file cannot be read that the history left out, by the index that it would come before.
        damaged: Why each snapshot cannot be read that the history does list, by its index.

    Attributes:
        stamps: For each place, the fields of its `Stamp`, and its names in a sentence (``moment``), on an axis
            (``label``) and in a link (``key``). The key stays as the run goes on.
    """

    def __init__(
        self, stamps: Sequence[Stamp], left_out: Mapping[int, Sequence[str]], damaged: Mapping[int, str]
    ) -> None:
        named = _named(stamps)
        for index, message in damaged.items():
            named[index] |= {"failure": message, "is_damaged": True}
        self.stamps: list[PageStamp] = []
        self._places: list[int] = []
        for index in range(len(named) + 1):
            before = named[index - 1] if index > 0 else None
            after = named[index] if index < len(named) else None
            self.stamps += _gaps(left_out.get(index, ()), before, after, time_unit(stamps))
            if after:
                self._places.append(len(self.stamps))
                self.stamps.append(after)

        seen = Counter[str]()
        for stamp in self.stamps:
            label = stamp["label"]
            seen[label] += 1
            stamp["key"] = label if seen[label] == 1 else f"{label}.{seen[label]}"

    def place_of(self, index: int) -> int:
        """The place of a snapshot of the history."""
        return self._places[index]

    def index_at(self, place: int) -> int | None:
        """The index in the history of the snapshot at a place, or None for a gap."""
        return self._places.index(place) if place in self._places else None

    def dated(self, message: str) -> str:
        """Put before the message about a file which snapshot that was, if it was one."""
        moment = next((stamp["moment"] for stamp in self.stamps if stamp["failure"] == message), None)
        if moment is None:
            return message
        is_relative = moment.startswith(("before", "between", "after", "of unknown"))
        which = f"A snapshot {moment}" if is_relative else f"The snapshot of {moment}"
        return f"{which} is missing from the results: {message}"


def _named(stamps: Sequence[Stamp]) -> list[PageStamp]:
    named = []
    for stamp, moment, is_apart in zip(stamps, moments(stamps), apart_from_training(stamps), strict=True):
        label = moment.partition(" ")[0] if is_apart else stamp.label
        if moment == "start" and len(stamps) == 1 and stamp.stage == "validate":  # the model may well be a trained one
            moment = "validation run"
        named.append(asdict(stamp) | {"label": label, "moment": moment, "is_apart": is_apart, "is_damaged": False})
    return named


def _gaps(messages: Sequence[str], before: PageStamp | None, after: PageStamp | None, unit: str) -> list[PageStamp]:
    """Stand in for some files in a row. They get epochs only if just as many are missing between their neighbours."""
    epochs = _epochs_between(before, after) if unit == "epoch" else []
    gaps = []
    for number, message in enumerate(messages):
        gap: PageStamp = {"epoch": None, "step": None, "label": "?", "moment": _between(before, after)}
        if len(epochs) == len(messages):
            epoch = epochs[number]
            gap |= {"epoch": epoch, "label": str(epoch), "moment": f"epoch {epoch}"}
        is_apart = bool(before and before["is_apart"])
        gaps.append(gap | {"failure": message, "notes": (), "is_apart": is_apart, "is_damaged": True})
    return gaps


def _epochs_between(before: PageStamp | None, after: PageStamp | None) -> Sequence[int]:
    if before is None or after is None or before["is_apart"] or after["is_apart"]:
        return []
    first = before["epoch"] + 1 if before["step"] else 0
    return range(first, after["epoch"])


def _between(before: PageStamp | None, after: PageStamp | None) -> str:
    if before and after:
        return f"between {before['moment']} and {after['moment']}"
    if before:
        return f"after {before['moment']}"
    return f"before {after['moment']}" if after else "of unknown time"
