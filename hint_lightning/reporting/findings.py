"""What happened to a layer's concepts, in a sentence or two."""

from collections import Counter
from collections.abc import Mapping

from hint_lightning.hint import Change, Curves
from hint_lightning.hint.curves import WITHOUT_READABILITY
from hint_lightning.hint.emergence import Course

_NAMED = 3


def findings(layer: str, curves: Curves, changes: Mapping[str, Change], courses: Mapping[str, Course]) -> list[str]:
    """Say what got stronger, what got weaker, and what was there from the start. The largest changes are named."""
    if curves.measure != "readability":
        return [WITHOUT_READABILITY]
    ranked = sorted(changes, key=lambda name: -abs(changes[name].after - changes[name].before))
    stronger, weaker, unknown = (
        [c for c in ranked if changes[c].verdict == v] for v in ("stronger", "weaker", "unknown")
    )
    if len(unknown) == len(changes):
        ((reason, _),) = Counter(change.reason.partition(":")[0] for change in changes.values()).most_common(1)
        first = f"Whether any concept changed in {layer} is unknown: {reason}."
    else:
        first = (
            f"In {layer}, from {curves.moment(0)} to {curves.moment(-1)}, {len(stronger) or 'none'} of {len(changes)} "
            f"concepts got stronger{_some(stronger)} and {len(weaker) or 'none'} got weaker{_some(weaker)}"
        ) + (f"; for {len(unknown)} the images are too few to tell." if unknown else ".")
    if not curves.has_start:
        return [first, "Without a baseline, what was there from the start is unknown."]
    there = [name for name, course in courses.items() if any(event.kind == "start" for event in course.events)]
    if not there:
        return [first, "None was seen to be there from the start."]
    return [first, f"{len(there)} {'were' if len(there) > 1 else 'was'} there from the start{_some(there)}."]


def _some(names: list[str]) -> str:
    rest = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
    return f" ({', '.join(names[:_NAMED])}{rest})" if names else ""
