"""Did coarse concepts come before the fine ones under them?"""

import math
from collections import Counter
from dataclasses import dataclass, field

import torch
from torch import Tensor

from hint_lightning.concepts import ConceptHierarchy
from hint_lightning.hint.curves import WITHOUT_READABILITY, Curves
from hint_lightning.hint.emergence import PRESENT, find_courses


@dataclass(frozen=True)
class Order:
    """Whether coarse concepts became readable before fine ones, counted over pairs of a concept and one below it.

    Attributes:
        coarse_first: In how many pairs the upper concept came first.
        fine_first: In how many the lower one did.
        together: In how many neither was clearly ahead.
        reason: What that means, in words.
    """

    coarse_first: int
    fine_first: int
    together: int
    reason: str = field(default="", compare=False)

    @property
    def verdict(self) -> str:
        """``"coarse first"`` or ``"fine first"`` if most pairs agree, ``"together"``, ``"mixed"`` or ``"unknown"``."""
        counts = {"coarse first": self.coarse_first, "fine first": self.fine_first, "together": self.together}
        most = (verdict for verdict, count in counts.items() if 2 * count > sum(counts.values()))
        return next(most, "mixed" if any(counts.values()) else "unknown")


def emergence_order(curves: Curves, threshold: float = PRESENT) -> Order:
    """Count which of two nested concepts made half of its whole gain first.

    Each is measured by what it adds to the concept above it: among its siblings, if it has any. One came first if,
    in some snapshot, its 95% interval lay above its halfway mark while the other's lay below. The rule is the same both
    ways, so a fine concept's fewer images favour neither. Both must have grown stronger, and end at ``threshold``.
    """
    pairs = _nested_pairs(curves.hierarchy)
    if curves.measure == "selectivity":
        rows = [
            math.inf if course.arrival is None else course.arrival
            for course in find_courses(curves, threshold).values()
        ]
        return _counted([rows[fine] - rows[coarse] for coarse, fine in pairs], f". {WITHOUT_READABILITY}")
    inner = torch.tensor([bool(curves.hierarchy.parents(name)) for name in curves.hierarchy.concepts])
    changes = [list(curves.changes(0, -1, among_siblings=among).values()) for among in (False, True)]
    own = [changes[is_inner][column] for column, is_inner in enumerate(inner.tolist())]
    gained = [c.verdict == "stronger" and last >= threshold for c, last in zip(own, curves.headline()[-1], strict=True)]
    if not (pairs := [(coarse, fine) for coarse, fine in pairs if gained[coarse] and gained[fine]]):
        untested = all(math.isnan(change.p_value) for change in own)
        return Order(0, 0, 0, own[0].reason if untested else "no concept and one below it both grew stronger")
    # An area flattens as it nears 1, so the stronger concept would seem the quicker. Distance in deviations does not.
    ends = torch.tensor([[change.before, change.after] for change in own]).clamp(0.001, 0.999)
    halfway = torch.special.ndtr(torch.special.ndtri(ends).mean(1))
    low, high = (
        curves.headline(end).where(~inner, curves.headline(f"among_siblings_{end}")) for end in ("low", "high")
    )
    past, short = low > halfway, high < halfway
    return _counted([_ahead(past, short, coarse, fine) - _ahead(past, short, fine, coarse) for coarse, fine in pairs])


def _ahead(past: Tensor, short: Tensor, one: int, other: int) -> int:
    """In how many snapshots one concept is past halfway, while the other has never been and is clearly short of it."""
    return int((past[:, one] & short[:, other] & ~past[:, other].cummax(0).values).sum())


def _counted(leads: list[float], remark: str = "") -> Order:
    signs = Counter((lead > 0) - (lead < 0) for lead in leads if lead == lead)
    text = f"of the nested pairs, {signs[1]} came coarse first, {signs[-1]} fine first and {signs[0]} too close to tell"
    return Order(signs[1], signs[-1], signs[0], text + remark)


def _nested_pairs(hierarchy: ConceptHierarchy) -> list[tuple[int, int]]:
    """The columns of each concept and each one below it. Parents come before their children."""
    columns = {name: column for column, name in enumerate(hierarchy.concepts)}
    above: dict[str, set[str]] = {}
    for name in hierarchy.concepts:
        above[name] = {ancestor for parent in hierarchy.parents(name) for ancestor in (parent, *above[parent])}
    return [(columns[coarse], columns[fine]) for fine in above for coarse in above[fine]]
