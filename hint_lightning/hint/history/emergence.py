"""When concepts come and go. An event needs a crossed threshold, and a change that chance would not give."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import NormalDist

from torch import Tensor

from hint_lightning.hint.history.curves import Curves
from hint_lightning.hint.stats.roc import wilson_interval

PRESENT = 0.7
HYSTERESIS = 0.05


@dataclass(frozen=True)
class Event:
    """A moment in a run at which a concept was first present, was lost, or came back. `History.events` lists them.

    Attributes:
        concept: The concept's name.
        kind: ``"start"`` if it was there before training, ``"emerged"``, ``"lost"``, or ``"returned"`` if it came back
            after it was lost.
        epoch: The epoch of the snapshot that showed it.
        step: That snapshot's step.
        row: That snapshot's row in ``history.curves(layer)``. The baseline has no row there, and gives the first.
        reason: The grounds, in words.
    """

    concept: str
    kind: str
    epoch: int
    step: int
    row: int
    reason: str = field(default="", compare=False)


@dataclass(frozen=True)
class Course:
    """What became of one concept.

    Attributes:
        events: In the order of time, with rows of the curves that they were found in.
        arrival: The row in which it was first there, with or without an event.
        is_there: Whether it still is at the end.
        story: All this in a few words.
    """

    events: list[Event]
    arrival: int | None
    is_there: bool
    story: str


def find_courses(curves: Curves, threshold: float = PRESENT) -> dict[str, Course]:
    """Follow each concept through the run.

    A concept is present where its readability is at least ``threshold``, among its siblings too, and above 0.5 at the
    5% level, corrected for the number of concepts. It is gone where either is `HYSTERESIS` below ``threshold``. A
    change counts if the paired test confirms it, and it holds in the next snapshot too or there is no next one. The
    start stands alone, so that what fine-tuning destroys at once is still seen to be lost.
    """
    if not curves.has_readability:
        unknown = Course(events=[], arrival=None, is_there=False, story="unknown")
        return dict.fromkeys(curves.hierarchy.concepts, unknown)
    values = curves.scores["readability"]
    z = NormalDist().inv_cdf(1 - 0.05 / values.shape[1])
    is_above_chance = wilson_interval(values, curves.scores["readability_trials"], z)[0] > 0.5
    lower = levels(curves)
    present = (lower >= threshold) & is_above_chance

    courses = {}
    for column, concept in enumerate(curves.hierarchy.concepts):
        courses[concept] = _ConceptCurves(
            curves=curves,
            concept=concept,
            threshold=threshold,
            readabilities=values[:, column].tolist(),
            levels=lower[:, column].tolist(),
            present=present[:, column].tolist(),
        ).course()
    return courses


def levels(curves: Curves) -> Tensor:
    """``(snapshots, concepts)``: the lower of the readability, and that among siblings."""
    return curves.scores["readability"].fmin(curves.scores["readability_among_siblings"])


def find_events(curves: Curves, threshold: float = PRESENT) -> list[Event]:
    """List the events of `find_courses` in the order of time."""
    return in_order(list(find_courses(curves, threshold).values()))


def in_order(courses: Sequence[Course]) -> list[Event]:
    """Merge some concepts' events."""
    return sorted((event for course in courses for event in course.events), key=lambda event: event.row)


@dataclass
class _ConceptCurves:
    """One concept's part of a layer's curves. Each list has an entry for each row; see `levels` for that one."""

    curves: Curves
    concept: str
    threshold: float
    readabilities: list[float]
    levels: list[float]
    present: list[bool]

    def course(self) -> Course:
        rows = [row for row, level in enumerate(self.levels) if not math.isnan(level)]
        if not rows:
            return Course(events=[], arrival=None, is_there=False, story="not measured")
        first = rows[0]
        events = []
        words = []
        arrival = None
        is_there = self.present[first]
        if is_there:
            arrival = first
            if self.curves.has_start and first == 0:
                reason = f"its readability was at least {self.levels[first]:.2f} at the start"
                events.append(self._event("start", first, reason))
                words.append("from the start")
            else:
                words.append(f"by {self.curves.when(first)}")
        for event in self._crossings(rows):
            events.append(event)
            words.append(self._in_words(event))
            is_there = event.kind != "lost"
            if arrival is None:
                arrival = event.row
        story = ", ".join(words) or self._why_not(rows[-1])
        return Course(events=events, arrival=arrival, is_there=is_there, story=story)

    def _in_words(self, event: Event) -> str:
        when = self.curves.when(event.row)
        if event.kind == "emerged":
            return when
        verb = {"lost": "lost at", "returned": "back at"}[event.kind]
        return f"{verb} {when.removeprefix('epoch ')}"

    def _why_not(self, row: int) -> str:
        if self.levels[row] >= self.threshold:  # but on too few images, or after too small a rise, to be sure
            return "unclear"
        if self.readabilities[row] >= self.threshold:
            return "only its group"
        return "not learned"

    def _crossings(self, rows: list[int]) -> Iterator[Event]:
        """A gain is measured from the first row or the loss before it, and a loss from the best row since the gain."""
        since = rows[0]
        has_it = self.present[since]
        gain = "emerged"
        for place, row in enumerate(rows[1:], start=1):
            this_and_next = rows[place : place + 2]
            if has_it:
                has_crossed = all(self.levels[other] < self.threshold - HYSTERESIS for other in this_and_next)
            else:
                has_crossed = all(self.present[other] for other in this_and_next)
            reason = has_crossed and self._confirmation(since, row, downwards=has_it)
            if reason:
                yield self._event("lost" if has_it else gain, row, reason)
                has_it = not has_it
                since = row
                gain = "returned"
            elif has_it and self.levels[row] > self.levels[since]:
                since = row

    def _confirmation(self, since: int, row: int, *, downwards: bool) -> str | None:
        """Say how the readability that lay below the threshold has moved, if the paired test confirms it."""
        if downwards:
            lower_row = row
            wanted = "weaker"
        else:
            lower_row = since
            wanted = "stronger"
        among_siblings = self.levels[lower_row] < self.readabilities[lower_row]
        change = self.curves.changes(since, row, among_siblings=among_siblings)[self.concept]
        if change.verdict != wanted:
            return None
        if among_siblings:
            return f"since {self.curves.moment(since)}, among its siblings, {change.reason}"
        return f"since {self.curves.moment(since)}, {change.reason}"

    def _event(self, kind: str, row: int, reason: str) -> Event:
        stamp = self.curves.stamps[row]
        return Event(concept=self.concept, kind=kind, epoch=stamp.epoch, step=stamp.step, row=row, reason=reason)
