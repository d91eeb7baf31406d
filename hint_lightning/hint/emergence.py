"""When concepts come and go. An event needs a crossed threshold, and a change that chance would not give."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from statistics import NormalDist

from hint_lightning.hint.changes import Change
from hint_lightning.hint.curves import WITHOUT_READABILITY, Curves
from hint_lightning.hint.scores import wilson_interval

PRESENT = 0.7
HYSTERESIS = 0.05


@dataclass(frozen=True)
class Event:
    """A moment in a run at which a concept was first present, or was lost. `History.events` lists them.

    Attributes:
        concept: The concept's name.
        kind: ``"start"`` if it was there before training, ``"emerged"`` or ``"lost"``.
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
    values, siblings = curves.headline(), curves.headline("among_siblings")
    z = NormalDist().inv_cdf(1 - 0.05 / values.shape[1])
    levels = values.fmin(siblings)
    present = (levels >= threshold) & (wilson_interval(values, curves.headline("trials"), z)[0] > 0.5)
    changes = cache(lambda since, until, among: curves.changes(since, until, among_siblings=among))
    columns = (part.T.tolist() for part in (levels, present, siblings < values))
    return {
        concept: _Follower(curves, concept, threshold, changes, *column).course()
        for concept, *column in zip(curves.hierarchy.concepts, *columns, strict=True)
    }


def find_events(curves: Curves, threshold: float = PRESENT) -> list[Event]:
    """List the events of `find_courses` in the order of time."""
    return in_order(list(find_courses(curves, threshold).values()))


def in_order(courses: Sequence[Course]) -> list[Event]:
    """Merge some concepts' events."""
    return sorted((event for course in courses for event in course.events), key=lambda event: event.row)


@dataclass
class _Follower:
    """One concept's curves. Its level is the lower of its two readabilities, and ``by_siblings`` says which that is."""

    curves: Curves
    concept: str
    threshold: float
    changes: Callable[[int, int, bool], dict[str, Change]]
    levels: list[float]
    present: list[bool]
    by_siblings: list[bool]

    def course(self) -> Course:
        rows = [row for row, level in enumerate(self.levels) if level == level]
        if not rows:
            return Course([], None, False, "not measured")
        events, words = [], []
        if self.present[first := rows[0]]:
            is_start = self.curves.measure == "selectivity" or (self.curves.has_start and first == 0)
            reason = f"its {self.curves.measure} was at least {self.levels[first]:.2f} at {self.curves.moment(first)}"
            events += [self._event("start", first, reason)] * is_start
            words.append("from the start" if is_start else f"by {self.curves.when(first)}")
        for event in self._crossings(rows):
            events.append(event)
            when = self.curves.when(event.row)
            verb = "lost at" if event.kind == "lost" else "back at" if words else ""
            words.append(f"{verb} {when.removeprefix('epoch ')}" if verb else when)
        arrival = first if self.present[first] else events[0].row if events else None
        is_there = events[-1].kind != "lost" if events else self.present[first]
        return Course(events, arrival, is_there, ", ".join(words) or self._why_not(rows[-1]))

    def _why_not(self, row: int) -> str:
        if self.levels[row] >= self.threshold:  # but on too few images, or after too small a rise, to be sure
            return "unclear"
        value = self.curves.headline()[row, self.curves.hierarchy.concepts.index(self.concept)]
        return "only its group" if value >= self.threshold else "not learned"

    def _crossings(self, rows: list[int]) -> Iterator[Event]:
        """A gain is measured from the first row or the loss before it, and a loss from the best row since the gain."""
        has_it, since = self.present[rows[0]], rows[0]
        for place, row in enumerate(rows[1:], start=1):
            witnesses = rows[place : place + 2]
            gone = all(self.levels[witness] < self.threshold - HYSTERESIS for witness in witnesses)
            if (gone if has_it else all(self.present[w] for w in witnesses)) and (
                reason := self._moved(since, row, has_it)
            ):
                yield self._event("lost" if has_it else "emerged", row, reason)
                has_it, since = not has_it, row
            elif has_it and self.levels[row] > self.levels[since]:
                since = row

    def _moved(self, since: int, row: int, downwards: bool) -> str | None:
        """Say how the readability that lay below the threshold has moved, if the paired test confirms it."""
        if self.curves.measure == "selectivity":
            return f"selectivity went from {self.levels[since]:.2f} to {self.levels[row]:.2f}"
        among_siblings = self.by_siblings[row if downwards else since]
        change = self.changes(since, row, among_siblings)[self.concept]
        if change.verdict != ("weaker" if downwards else "stronger"):
            return None
        return f"since {self.curves.moment(since)}, {'among its siblings, ' * among_siblings}{change.reason}"

    def _event(self, kind: str, row: int, reason: str) -> Event:
        reason += f". {WITHOUT_READABILITY}" * (self.curves.measure == "selectivity")
        return Event(self.concept, kind, self.curves.stamps[row].epoch, self.curves.stamps[row].step, row, reason)
