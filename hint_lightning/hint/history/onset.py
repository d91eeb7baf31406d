"""Did a concept become readable in a layer before the network began to use it?"""

import math
from dataclasses import dataclass

from torch import Tensor

from hint_lightning.hint.history.curves import Curves
from hint_lightning.hint.history.emergence import PRESENT, Course, find_courses, levels
from hint_lightning.hint.stats.changes import DIVERGED, WITHOUT_READABILITY
from hint_lightning.hint.stats.image_scores import FEWEST_IMAGES

LEAST_LIFT = math.log(2)  # the odds double
LEAST_RELIANCE = 0.05  # of the top ten neurons together


@dataclass(frozen=True)
class Onset:
    """When a concept became readable in a layer, and when the network began to use it.

    Attributes:
        verdict: ``"readable first"``, ``"used first"``, ``"together"``, ``"only readable"``, ``"only used"``,
            ``"neither"`` or ``"unknown"``.
        readable: The epoch of `History.emergence`, or None.
        used: The epoch in which it was first used, or None. Use in the baseline counts as the first epoch.
        reason: The verdict in words. Unlike the epochs, it tells the baseline from the first epoch.
    """

    verdict: str
    readable: int | None
    used: int | None
    reason: str


def is_used(curves: Curves) -> Tensor:
    """``(snapshots, concepts)``: whether the concept's logits rise on its images, with the layer taking part.

    Reliance alone would not do: a random head relies on whichever neurons happen to have a positive weight.
    """
    return (curves.use["lift"] >= LEAST_LIFT) & (curves.use["top_reliance"] >= LEAST_RELIANCE)


def is_known(curves: Curves) -> Tensor:
    """``(snapshots, concepts)``: whether both measures exist, and rest on enough images."""
    enough = curves.scores["readability_images"].minimum(curves.scores["readability_other_images"]) >= FEWEST_IMAGES
    return enough & ~(curves.use["top_reliance"] + curves.scores["readability"]).isnan()


def find_onsets(
    curves: Curves, threshold: float = PRESENT, courses: dict[str, Course] | None = None
) -> dict[str, Onset]:
    """Set each concept's emergence against its first use. As there, use must hold in the next snapshot too."""
    if not curves.has_readability:
        return dict.fromkeys(curves.hierarchy.concepts, Onset("unknown", None, None, WITHOUT_READABILITY))
    courses = courses or find_courses(curves, threshold)
    known = is_known(curves).T.tolist()
    used = is_used(curves).T.tolist()
    unreadable = (levels(curves) < threshold).T.tolist()
    return {
        concept: _onset(curves, courses[concept].arrival, known[column], used[column], unreadable[column])
        for column, concept in enumerate(curves.hierarchy.concepts)
    }


def _onset(curves: Curves, readable: int | None, known: list[bool], uses: list[bool], unreadable: list[bool]) -> Onset:
    """Judge one concept, given the row in which it became readable. Each list has an entry for each row."""
    rows = [row for row, is_measured in enumerate(known) if is_measured]
    if not rows:
        return Onset(verdict="unknown", readable=_epoch(curves, readable), used=None, reason=_why_unknown(curves))
    used = _first_use(rows, uses)
    return Onset(
        verdict=_verdict(readable, used, rows, unreadable),
        readable=_epoch(curves, readable),
        used=_epoch(curves, used),
        reason=f"{_in_words(curves, 'readable', readable)}, {_in_words(curves, 'used', used)}",
    )


def _why_unknown(curves: Curves) -> str:
    if curves.scores["readability_images"].sum() == 0:
        last = curves.result(-1)
        if last and last.has_diverged:
            return DIVERGED
    if curves.use["top_reliance"].isnan().all():
        return "it has no reliance"
    return "its images are too few"


def _first_use(rows: list[int], uses: list[bool]) -> int | None:
    if uses[rows[0]]:  # the start stands alone
        return rows[0]
    for place, row in enumerate(rows):
        if all(uses[other] for other in rows[place : place + 2]):
            return row
    return None


def _epoch(curves: Curves, row: int | None) -> int | None:
    return None if row is None else curves.stamps[row].epoch


def _in_words(curves: Curves, state: str, row: int | None) -> str:
    if row is None:
        return f"not seen to be {state}"
    if row == 0 and not curves.has_start:  # it may have been so earlier, unseen
        return f"{state} by {curves.moment(row)}"
    return f"{state} from {curves.moment(row)}"


def _verdict(readable: int | None, used: int | None, rows: list[int], unreadable: list[bool]) -> str:
    """Emergence must pass tests that use need not. So use comes first only while readability is really too low."""
    if used is None:
        if readable is not None:
            return "only readable"
        return "neither" if unreadable[rows[-1]] else "unknown"
    if readable is None:
        return "only used" if all(unreadable[row] for row in rows if row >= used) else "unknown"
    if used == rows[0] and readable <= used:
        return "unknown"
    if readable < used:
        return "readable first"
    if used < readable and unreadable[used]:
        return "used first"
    return "together"
