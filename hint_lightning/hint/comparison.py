"""How two runs differ, concept by concept. Neurons are never compared: their indices mean nothing across runs."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache

from hint_lightning.hint.changes import Change
from hint_lightning.hint.curves import WITHOUT_READABILITY, Curves
from hint_lightning.hint.emergence import PRESENT, Course, find_courses
from hint_lightning.hint.scores import Z_95


@dataclass(frozen=True)
class Comparison:
    """One concept in two runs. Each pair of values is this run's, then the other's.

    Attributes:
        concept: Its name.
        timing: What the other run did: ``"earlier"``, ``"later"``, ``"same"``, ``"gained"`` (it ends with the concept
            and this run does not), ``"lost"`` (the reverse), ``"absent"`` (neither does) or ``"unknown"``.
        strength: Whether the other run ends ``"stronger"``, ``"weaker"`` or ``"alike"``, or that is ``"unknown"``.
        emerged: The epochs in which it was first there.
        selectivity: The last selectivities.
        readability: The last readabilities.
        reason: The grounds, in words.
    """

    concept: str
    timing: str
    strength: str
    emerged: tuple[int | None, int | None]
    selectivity: tuple[float, float]
    readability: tuple[float, float] = (math.nan, math.nan)
    reason: str = field(default="", compare=False)


def compare_curves(mine: Curves, theirs: Curves, threshold: float = PRESENT) -> list[Comparison]:
    """Compare the concepts that two runs share. A difference in timing must be one in readability too."""
    is_paired = mine.measure == theirs.measure == "readability"
    runs = [run if is_paired else _without_readability(run) for run in (mine, theirs)]
    courses = [find_courses(run, threshold) for run in runs]
    changes = cache(lambda row, other, among=False: mine.changes_to(row, theirs, other, among_siblings=among))
    comparisons = []
    for concept in filter(courses[1].__contains__, courses[0]):
        a, b = (_End(run, own[concept], concept) for run, own in zip(runs, courses, strict=True))
        change = changes(-1, -1)[concept] if is_paired else _unpaired(a, b)
        timing = _timing(a, b)
        if is_paired and timing not in ("same", "absent") and not _is_confirmed(timing, a, b, changes):
            timing = "same" if timing in ("earlier", "later") and change.verdict != "unknown" else "unknown"
        timing = "unknown" if math.isnan(a.last(runs[0].measure) + b.last(runs[1].measure)) else timing
        reason = f"this run: {a.course.story}; the other: {b.course.story}; from end to end, {change.reason}"
        selectivity, readability = ((a.last(name), b.last(name)) for name in ("selectivity", "readability"))
        comparisons.append(
            Comparison(concept, timing, change.verdict, (a.epoch, b.epoch), selectivity, readability, reason)
        )
    return comparisons


@dataclass(frozen=True)
class _End:
    curves: Curves
    course: Course
    concept: str

    def last(self, score: str) -> float:
        values = self.curves.scores.get(score)
        return math.nan if values is None else float(values[-1, self.curves.hierarchy.concepts.index(self.concept)])

    @property
    def epoch(self) -> int | None:
        return None if self.course.arrival is None else self.curves.stamps[self.course.arrival].epoch

    @property
    def had_it_at_once(self) -> bool:
        """Whether it was there when it was first measured, so that it was never seen to come."""
        values = self.curves.headline()[:, self.curves.hierarchy.concepts.index(self.concept)]
        return self.course.arrival is not None and bool(values[: self.course.arrival].isnan().all())

    @property
    def times(self) -> list[int]:
        """Each row's epoch, as runs may differ in batch size. The untrained model comes before epoch 0."""
        return [stamp.epoch if stamp.step else -1 for stamp in self.curves.stamps]


def _timing(mine: _End, theirs: _End) -> str:
    if not (mine.course.is_there and theirs.course.is_there):
        return "lost" if mine.course.is_there else "gained" if theirs.course.is_there else "absent"
    a, b = (end.times[end.course.arrival or 0] for end in (mine, theirs))
    if a == b or (mine.had_it_at_once and theirs.had_it_at_once):
        return "same"
    return "unknown" if (mine if b < a else theirs).had_it_at_once else "earlier" if b < a else "later"


def _is_confirmed(timing: str, mine: _End, theirs: _End, changes: Callable[..., dict[str, Change]]) -> bool:
    """Whether the run that leads has the higher readability: at the end, or just before the other catches up."""
    rows = [-1, -1]
    if timing in ("earlier", "later"):
        late = mine if timing == "earlier" else theirs
        shared = [time for time in late.times if time in set(mine.times) & set(theirs.times)]
        time = max((time for time in shared if time < late.times[late.course.arrival or 0]), default=None)
        if time is None:
            return False
        rows = [end.times.index(time) for end in (mine, theirs)]
    wanted = "stronger" if timing in ("earlier", "gained") else "weaker"
    return any(changes(*rows, among)[mine.concept].verdict == wanted for among in (False, True))


def _without_readability(curves: Curves) -> Curves:
    return replace(
        curves, scores={name: values for name, values in curves.scores.items() if name != "readability_images"}
    )


def _unpaired(mine: _End, theirs: _End) -> Change:
    before, after = mine.last("selectivity"), theirs.last("selectivity")
    margin = max(math.hypot(*((end.last("high") - end.last("low")) / 2 for end in (mine, theirs))), Z_95 * 1e-3)
    verdict = "stronger" if after - before > margin else "weaker" if before - after > margin else "alike"
    reason = f"selectivity went from {before:.2f} to {after:.2f}. {WITHOUT_READABILITY}"
    return Change("unknown" if math.isnan(after - before) else verdict, before, after, math.nan, reason)
