"""When concepts come and go, in what order, and how two runs differ."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import torch
from torch import Tensor

from hint_lightning.concepts import ConceptHierarchy
from hint_lightning.core.snapshot import Stamp
from hint_lightning.hint.scores import Z_95, wilson_interval

PRESENT = 0.7
HYSTERESIS = 0.05


@dataclass(frozen=True)
class Curves:
    """One layer's scores over a run.

    Attributes:
        hierarchy: The concepts, in column order.
        stamps: The snapshots, in row order.
        indices: Their places in the history.
        scores: Each field of `Score` as ``(snapshots, concepts)``.
        top: ``(snapshots, concepts, 10)``: the top channels, or -1 where a concept is undefined.
    """

    hierarchy: ConceptHierarchy
    stamps: Sequence[Stamp]
    indices: Sequence[int]
    scores: dict[str, Tensor]
    top: Tensor

    @property
    def turnover(self) -> Tensor:
        """``(snapshots, concepts)``: the share of the top neurons that is new since the snapshot before."""
        kept = (self.top[1:, :, :, None] == self.top[:-1, :, None]).any(3).float().mean(2)
        defined = (self.top[1:, :, 0] >= 0) & (self.top[:-1, :, 0] >= 0)
        return torch.cat([torch.full((1, self.top.shape[1]), torch.nan), torch.where(defined, 1 - kept, torch.nan)])


@dataclass(frozen=True)
class Event:
    """A concept was there at the ``"start"``, ``"emerged"`` or was ``"lost"``, in the snapshot at row ``row``."""

    concept: str
    kind: str
    epoch: int
    step: int
    row: int


@dataclass(frozen=True)
class Order:
    """Of the pairs of a concept and one below it: how many emerged in each order. Never counts as last."""

    coarse_first: int
    fine_first: int
    together: int


@dataclass(frozen=True)
class Comparison:
    """One concept in two runs. Each pair of values is this run's, then the other's.

    Attributes:
        concept: Its name.
        timing: What the other run did: ``"earlier"``, ``"later"``, ``"same"``, ``"gained"`` (it ends with the concept
            and this run does not), ``"lost"`` (the reverse) or ``"absent"`` (neither does).
        strength: Whether the other run ends ``"stronger"``, ``"weaker"`` or ``"alike"``, at the 5% level.
        emerged: The epochs of emergence.
        selectivity: The last selectivities.
    """

    concept: str
    timing: str
    strength: str
    emerged: tuple[int | None, int | None]
    selectivity: tuple[float, float]


def find_events(curves: Curves, threshold: float = PRESENT) -> list[Event]:
    """List the events in the order of time.

    A concept is present where its selectivity is at least ``threshold``, among its siblings too, and above 0.5 at the
    5% level, corrected for the number of concepts. It is gone where either is `HYSTERESIS` below ``threshold``. A
    change counts once it holds in the next snapshot too, or if there is no next one. The start stands alone, so that
    what fine-tuning destroys at once is still seen to be lost. Undefined snapshots are passed over.
    """
    selectivity = curves.scores["selectivity"]
    z = NormalDist().inv_cdf(1 - 0.05 / selectivity.shape[1])
    lower = selectivity.fmin(curves.scores["among_siblings"])
    present = (lower >= threshold) & (wilson_interval(selectivity, curves.scores["trials"], z)[0] > 0.5)
    states = torch.stack([present, lower < threshold - HYSTERESIS, ~selectivity.isnan()]).permute(2, 0, 1).tolist()
    events = []
    for concept, (there, gone, defined) in zip(curves.hierarchy.concepts, states, strict=True):
        rows, has_it = [row for row, known in enumerate(defined) if known], False
        for place, row in enumerate(rows):
            witnesses = rows[place : place + 2] if place else [row]
            if all((gone if has_it else there)[witness] for witness in witnesses):
                has_it = not has_it
                kind = "lost" if not has_it else "start" if place == 0 else "emerged"
                events.append(Event(concept, kind, curves.stamps[row].epoch, curves.stamps[row].step, row))
    return sorted(events, key=lambda event: event.row)


def first_arrivals(events: Sequence[Event]) -> dict[str, Event]:
    """Each concept's first event, which is never a loss."""
    return {event.concept: event for event in reversed(events)}


def emergence_order(hierarchy: ConceptHierarchy, events: Sequence[Event]) -> Order:
    """Count which came first, over the pairs of which at least one emerged."""
    arrival = {concept: event.row for concept, event in first_arrivals(events).items()}
    above: dict[str, set[str]] = {}

    def ancestors(concept: str) -> set[str]:
        if concept not in above:
            above[concept] = {a for parent in hierarchy.parents(concept) for a in (parent, *ancestors(parent))}
        return above[concept]

    gaps = [
        arrival.get(fine, math.inf) - arrival.get(coarse, math.inf)
        for fine in hierarchy.concepts
        for coarse in ancestors(fine)
    ]
    return Order(sum(gap > 0 for gap in gaps), sum(gap < 0 for gap in gaps), sum(gap == 0 for gap in gaps))


def compare_curves(mine: Curves, theirs: Curves, threshold: float = PRESENT) -> list[Comparison]:
    """Compare the concepts that two runs share. Neurons are never compared: their indices mean nothing across runs."""
    ends = [_ends(curves, threshold) for curves in (mine, theirs)]
    comparisons = []
    for concept in filter(ends[1].__contains__, ends[0]):
        a, b = ends[0][concept], ends[1][concept]
        gap = (b.selectivity - a.selectivity) / max(math.sqrt(a.variance + b.variance), 1e-3)
        strength = "stronger" if gap > Z_95 else "weaker" if gap < -Z_95 else "alike"
        epochs = (a.arrival.epoch if a.arrival else None, b.arrival.epoch if b.arrival else None)
        comparisons.append(Comparison(concept, _timing(a, b), strength, epochs, (a.selectivity, b.selectivity)))
    return comparisons


@dataclass(frozen=True)
class _End:
    arrival: Event | None
    present: bool
    selectivity: float
    variance: float


def _ends(curves: Curves, threshold: float) -> dict[str, _End]:
    events = find_events(curves, threshold)
    first, last = first_arrivals(events), {event.concept: event.kind for event in events}
    selectivity = curves.scores["selectivity"][-1]
    variance = ((curves.scores["high"][-1] - curves.scores["low"][-1]) / (2 * Z_95)).square()
    return {
        concept: _End(first.get(concept), last.get(concept, "lost") != "lost", *values)
        for concept, *values in zip(curves.hierarchy.concepts, selectivity.tolist(), variance.tolist(), strict=True)
    }


def _timing(mine: _End, theirs: _End) -> str:
    if not (mine.arrival and theirs.arrival and mine.present and theirs.present):
        return "lost" if mine.present else "gained" if theirs.present else "absent"
    # By epoch, as runs may differ in batch size; the untrained model comes before epoch 0.
    a, b = (event.epoch if event.step else -1 for event in (mine.arrival, theirs.arrival))
    return "earlier" if b < a else "later" if b > a else "same"
