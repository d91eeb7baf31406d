"""Did a concept become readable in a layer before the network began to use it?"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from hint_lightning.hint.curves import Curves
from hint_lightning.hint.emergence import PRESENT, Course, find_courses
from hint_lightning.hint.readability import FEWEST_IMAGES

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


def levels(curves: Curves) -> Tensor:
    """``(snapshots, concepts)``: the lower of the readability, and that among siblings."""
    return torch.fmin(curves.scores["readability"], curves.scores["readability_among_siblings"])


def find_onsets(
    curves: Curves, threshold: float = PRESENT, courses: dict[str, Course] | None = None
) -> dict[str, Onset]:
    """Set each concept's emergence against its first use. As there, use must hold in the next snapshot too."""
    courses = courses or find_courses(curves, threshold)
    columns = (part.T.tolist() for part in (is_known(curves), is_used(curves), levels(curves) < threshold))
    return {
        concept: _onset(curves, courses[concept].arrival, *column)
        for concept, *column in zip(curves.hierarchy.concepts, *columns, strict=True)
    }


def _onset(curves: Curves, readable: int | None, known: list[bool], uses: list[bool], unreadable: list[bool]) -> Onset:
    rows = [row for row, is_there in enumerate(known) if is_there]
    epoch = None if readable is None else curves.stamps[readable].epoch
    if not rows:
        cause = "it has no reliance" if curves.use["top_reliance"].isnan().all() else "its images are too few"
        return Onset("unknown", epoch, None, cause)
    at_start = rows[:1] if uses[rows[0]] else []  # the start stands alone
    used = next(iter(at_start or (r for at, r in enumerate(rows) if all(uses[w] for w in rows[at : at + 2]))), None)
    verdict = _verdict(readable, used, rows, unreadable)
    words = (
        f"not seen to be {name}"
        if row is None
        else f"{name} {'by' if _is_bound(curves, row) else 'from'} {curves.moment(row)}"
        for name, row in (("readable", readable), ("used", used))
    )
    return Onset(verdict, epoch, None if used is None else curves.stamps[used].epoch, ", ".join(words))


def _is_bound(curves: Curves, row: int) -> bool:
    """Whether it may have been so earlier, unseen."""
    return row == 0 and not curves.has_start


def _verdict(readable: int | None, used: int | None, rows: list[int], unreadable: list[bool]) -> str:
    """Emergence must pass tests that use need not. So use comes first only while readability is really too low."""
    if used is None:
        return "only readable" if readable is not None else "neither" if unreadable[rows[-1]] else "unknown"
    if readable is None:
        return "only used" if all(unreadable[row] for row in rows if row >= used) else "unknown"
    if used == rows[0] and readable <= used:
        return "unknown"
    return "readable first" if readable < used else "used first" if used < readable and unreadable[used] else "together"
