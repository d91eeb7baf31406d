"""Did coarse concepts come before the fine ones under them?"""

import math
from dataclasses import dataclass, field

import torch
from torch import Tensor

from hint_lightning.concepts import ConceptHierarchy
from hint_lightning.hint.history.curves import Curves
from hint_lightning.hint.history.emergence import PRESENT
from hint_lightning.hint.stats.changes import WITHOUT_READABILITY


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
        for verdict, count in counts.items():
            if 2 * count > sum(counts.values()):
                return verdict
        return "mixed" if any(counts.values()) else "unknown"


def emergence_order(curves: Curves, threshold: float = PRESENT) -> Order:
    """Count which of two nested concepts made half of its whole gain first.

    Each is measured by what it adds to the concept above it: among its siblings, if it has any. One came first if,
    in some snapshot, its 95% interval lay above its halfway mark while the other's lay below. The rule is the same both
    ways, so a fine concept's fewer images favour neither. Both must have grown stronger, and end at ``threshold``.
    """
    if not curves.has_readability:
        return Order(0, 0, 0, WITHOUT_READABILITY)
    hierarchy = curves.hierarchy
    has_parent = torch.tensor([bool(hierarchy.parents(name)) for name in hierarchy.concepts])
    changes = curves.changes(0, -1)
    for concept, change in curves.changes(0, -1, among_siblings=True).items():
        if hierarchy.parents(concept):
            changes[concept] = change
    gains = list(changes.values())
    ends_high = (curves.scores["readability"][-1] >= threshold).tolist()
    has_gained = [gain.verdict == "stronger" and is_high for gain, is_high in zip(gains, ends_high, strict=True)]
    pairs = [(coarse, fine) for coarse, fine in _nested_pairs(hierarchy) if has_gained[coarse] and has_gained[fine]]
    if not pairs:
        if all(math.isnan(gain.p_value) for gain in gains):
            return Order(0, 0, 0, gains[0].reason)
        return Order(0, 0, 0, "no concept and one below it both grew stronger")
    # An area flattens as it nears 1, so the stronger concept would seem the quicker. Distance in deviations does not.
    ends = torch.tensor([[gain.before, gain.after] for gain in gains]).clamp(0.001, 0.999)
    halfway = torch.special.ndtr(torch.special.ndtri(ends).mean(1))
    low = torch.where(has_parent, curves.scores["readability_among_siblings_low"], curves.scores["readability_low"])
    high = torch.where(has_parent, curves.scores["readability_among_siblings_high"], curves.scores["readability_high"])
    past = low > halfway
    short = high < halfway
    return _counted([_ahead(past, short, coarse, fine) - _ahead(past, short, fine, coarse) for coarse, fine in pairs])


def _ahead(past: Tensor, short: Tensor, one: int, other: int) -> int:
    """In how many snapshots one concept is past halfway, while the other has never been and is clearly short of it."""
    return int((past[:, one] & short[:, other] & ~past[:, other].cummax(0).values).sum())


def _counted(leads: list[int]) -> Order:
    """Sum up by how many snapshots the coarse concept of each pair leads."""
    coarse = sum(lead > 0 for lead in leads)
    fine = sum(lead < 0 for lead in leads)
    close = leads.count(0)
    reason = f"of the nested pairs, {coarse} came coarse first, {fine} fine first and {close} too close to tell"
    return Order(coarse_first=coarse, fine_first=fine, together=close, reason=reason)


def _nested_pairs(hierarchy: ConceptHierarchy) -> list[tuple[int, int]]:
    """The columns of each concept and each one below it. Parents come before their children."""
    columns = {name: column for column, name in enumerate(hierarchy.concepts)}
    above: dict[str, set[str]] = {}
    for name in hierarchy.concepts:
        above[name] = {ancestor for parent in hierarchy.parents(name) for ancestor in (parent, *above[parent])}
    return [(columns[coarse], columns[fine]) for fine in above for coarse in above[fine]]
