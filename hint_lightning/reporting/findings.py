"""What happened to a layer's concepts, in a sentence or two."""

from collections.abc import Mapping

from hint_lightning.hint import Change, Curves
from hint_lightning.hint.history.emergence import Course
from hint_lightning.hint.history.summary import commonest_cause
from hint_lightning.hint.stats.changes import WITHOUT_READABILITY

_NAMED = 3


def findings(layer: str, curves: Curves, changes: Mapping[str, Change], courses: Mapping[str, Course]) -> list[str]:
    """Say what got stronger, what got weaker, and what was there from the start. The largest changes are named."""
    if not curves.has_readability:
        return [f"What became of the concepts in {layer} is unknown: {WITHOUT_READABILITY}."]
    ranked = sorted(changes, key=lambda name: -abs(changes[name].after - changes[name].before))
    stronger = [name for name in ranked if changes[name].verdict == "stronger"]
    weaker = [name for name in ranked if changes[name].verdict == "weaker"]
    unknown = [change for change in changes.values() if change.verdict == "unknown"]
    if len(unknown) == len(changes):
        first = f"Whether any concept changed in {layer} is unknown: {commonest_cause(unknown)}."
    else:
        first = (
            f"In {layer}, from {curves.moment(0)} to {curves.moment(-1)}, {len(stronger) or 'none'} of {len(changes)} "
            f"concepts got stronger{_some(stronger)} and {len(weaker) or 'none'} got weaker{_some(weaker)}"
        )
        if unknown:
            first += f"; for {len(unknown)} it is unknown"
        first += "."
    return [first, _at_the_start(curves, courses)]


def _at_the_start(curves: Curves, courses: Mapping[str, Course]) -> str:
    if not curves.has_start:
        return "Without a baseline, what was there from the start is unknown."
    there = [name for name, course in courses.items() if any(event.kind == "start" for event in course.events)]
    if not there:
        return "None was seen to be there from the start."
    verb = "were" if len(there) > 1 else "was"
    return f"{len(there)} {verb} there from the start{_some(there)}."


def _some(names: list[str]) -> str:
    """The first few names in brackets."""
    if not names:
        return ""
    listed = ", ".join(names[:_NAMED])
    if len(names) > _NAMED:
        listed += f" and {len(names) - _NAMED} more"
    return f" ({listed})"
