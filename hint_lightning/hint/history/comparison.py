"""How two runs differ, concept by concept. Neurons are never compared: their indices mean nothing across runs."""

import math
from dataclasses import dataclass, field
from functools import cached_property

from hint_lightning.hint.history.curves import Curves
from hint_lightning.hint.history.emergence import PRESENT, Course, find_courses
from hint_lightning.hint.stats.changes import Change
from hint_lightning.storage.snapshot import time_unit


@dataclass(frozen=True)
class Comparison:
    """One concept in two runs. Each pair of values is this run's, then the other's.

    Attributes:
        concept: Its name.
        timing: What the other run did: ``"earlier"``, ``"later"``, ``"same"``, ``"gained"`` (it ends with the concept
            and this run does not), ``"lost"`` (the reverse), ``"absent"`` (neither does) or ``"unknown"``. Time is
            counted in steps if either run has several snapshots in an epoch, and else in epochs.
        strength: Whether the other run ends ``"stronger"``, ``"weaker"`` or ``"alike"``, or that is ``"unknown"``.
        emerged: The epochs in which it was first there.
        selectivity: The last selectivities.
        readability: The last readabilities.
        reason: The grounds, in words.
        change: The test behind ``strength``.
    """

    concept: str
    timing: str
    strength: str
    emerged: tuple[int | None, int | None]
    selectivity: tuple[float, float]
    readability: tuple[float, float] = (math.nan, math.nan)
    reason: str = field(default="", compare=False)
    change: Change | None = field(default=None, compare=False, repr=False)

    @property
    def timing_in_words(self) -> str:
        """`timing`, with this run as A and the other as B. What a run never had is told from what it lost."""
        if self.timing == "lost":
            return "only in A" if self.emerged[1] is None else "lost in B"
        if self.timing == "gained":
            return "only in B" if self.emerged[0] is None else "lost in A"
        return self.timing


def compare_curves(mine: Curves, theirs: Curves, threshold: float = PRESENT) -> list[Comparison]:
    """Compare the concepts that two runs share. A difference in timing must be one in readability too."""
    my_courses = find_courses(mine, threshold)
    their_courses = find_courses(theirs, threshold)
    tests = _PairedTests(mine, theirs)
    unit = "step" if "step" in (time_unit(mine.stamps), time_unit(theirs.stamps)) else "epoch"
    comparisons = []
    for concept in my_courses:
        if concept in their_courses:
            my_side = _Side(mine, my_courses[concept], concept, unit)
            their_side = _Side(theirs, their_courses[concept], concept, unit)
            comparisons.append(_compare(my_side, their_side, tests))
    return comparisons


class _PairedTests:
    """Tests between a row of each run. One test serves all concepts, so its outcome is kept."""

    def __init__(self, mine: Curves, theirs: Curves) -> None:
        self._mine = mine
        self._theirs = theirs
        self._done: dict[tuple[int, int, bool], dict[str, Change]] = {}

    def change(self, concept: str, my_row: int, their_row: int, *, among_siblings: bool = False) -> Change:
        key = (my_row, their_row, among_siblings)
        if key not in self._done:
            self._done[key] = self._mine.changes_to(my_row, self._theirs, their_row, among_siblings=among_siblings)
        return self._done[key][concept]

    def verdicts(self, concept: str, my_row: int, their_row: int) -> set[str]:
        """That against all other images, and that among its siblings if it could be tested there."""
        among_siblings = self.change(concept, my_row, their_row, among_siblings=True)
        verdicts = {self.change(concept, my_row, their_row).verdict}
        if not math.isnan(among_siblings.p_value):
            verdicts.add(among_siblings.verdict)
        return verdicts


@dataclass(frozen=True)
class _Side:
    """One concept in one of the two runs. Both sides count time in one ``unit``."""

    curves: Curves
    course: Course
    concept: str
    unit: str

    def last(self, score: str) -> float:
        return float(self.curves.scores[score][-1, self._column])

    @property
    def epoch(self) -> int | None:
        """The epoch in which it was first there."""
        if self.course.arrival is None:
            return None
        return self.curves.stamps[self.course.arrival].epoch

    @cached_property
    def measured(self) -> dict[int, int]:
        """Map each row in which it has a score to its time. The untrained model comes before epoch 0."""
        values = self.curves.scores["readability"][:, self._column].tolist()
        times = {}
        for row, stamp in enumerate(self.curves.stamps):
            if not math.isnan(values[row]):
                times[row] = getattr(stamp, self.unit) if stamp.step else -1
        return times

    @property
    def arrival_time(self) -> int:
        """When it was first seen to be there."""
        return self.measured[self.course.arrival or 0]

    @property
    def last_time_without(self) -> int | None:
        """When it was last measured before that; None if it was never seen to come."""
        before = [time for row, time in self.measured.items() if row < (self.course.arrival or 0)]
        return max(before, default=None)

    def row_at(self, time: int) -> int:
        """The last row up to a time in which it has a score."""
        return max(row for row, own_time in self.measured.items() if own_time <= time)

    @property
    def story(self) -> str:
        """Its course in words, with the step at which it came if that is what is compared."""
        arrival = self.course.arrival
        if arrival is None or time_unit(self.curves.stamps) == self.unit or self.curves.stamps[arrival].step == 0:
            return self.course.story
        return f"{self.course.story} (first there at step {self.arrival_time})"

    @property
    def _column(self) -> int:
        return self.curves.hierarchy.concepts.index(self.concept)


def _compare(mine: _Side, theirs: _Side, tests: _PairedTests) -> Comparison:
    change = tests.change(mine.concept, -1, -1)
    return Comparison(
        concept=mine.concept,
        timing=_timing(mine, theirs, tests),
        strength=change.verdict,
        emerged=(mine.epoch, theirs.epoch),
        selectivity=(mine.last("selectivity"), theirs.last("selectivity")),
        readability=(mine.last("readability"), theirs.last("readability")),
        reason=f"this run: {mine.story}; the other: {theirs.story}; from end to end, {change.reason}",
        change=change,
    )


def _timing(mine: _Side, theirs: _Side, tests: _PairedTests) -> str:
    """What the other run did, as far as a paired test bears it out."""
    if math.isnan(mine.last("readability")) or math.isnan(theirs.last("readability")):
        return "unknown"
    if mine.course.is_there and theirs.course.is_there:
        return _which_came_first(mine, theirs, tests)
    if mine.course.is_there:
        return "lost" if "weaker" in tests.verdicts(mine.concept, -1, -1) else "unknown"
    if theirs.course.is_there:
        return "gained" if "stronger" in tests.verdicts(mine.concept, -1, -1) else "unknown"
    return "absent"


def _which_came_first(mine: _Side, theirs: _Side, tests: _PairedTests) -> str:
    """A concept came at some time between two snapshots. A run leads only if the other was seen to lack it later on.

    The lead is tested at its start and at its end. If the runs are alike at both, they only crossed the threshold
    apart.
    """
    came_between_same_times = mine.last_time_without == theirs.last_time_without
    if came_between_same_times and (mine.arrival_time == theirs.arrival_time or mine.last_time_without is None):
        return "same"
    leader, follower = sorted([mine, theirs], key=lambda side: side.arrival_time)
    lead = [time for time in follower.measured.values() if leader.arrival_time <= time < follower.arrival_time]
    if not lead:
        return "unknown"

    timing, wanted = ("earlier", "stronger") if leader is theirs else ("later", "weaker")
    verdicts = set()
    for time in (lead[0], lead[-1]):
        verdicts |= tests.verdicts(mine.concept, mine.row_at(time), theirs.row_at(time))
    if wanted in verdicts:
        return timing
    return "same" if verdicts == {"alike"} else "unknown"
