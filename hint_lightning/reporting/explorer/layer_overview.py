"""One layer of a HINT run from start to end: its concepts, curves and verdicts."""

from collections.abc import Collection
from dataclasses import asdict

from hint_lightning.concepts import ConceptHierarchy
from hint_lightning.hint import Curves, LayerResult
from hint_lightning.hint.history.emergence import find_courses, in_order
from hint_lightning.hint.history.onset import find_onsets
from hint_lightning.hint.history.order import emergence_order
from hint_lightning.reporting.explorer.encoding import number, packed
from hint_lightning.reporting.explorer.shown_run import Part
from hint_lightning.reporting.explorer.timeline import Timeline
from hint_lightning.reporting.findings import findings
from hint_lightning.storage.snapshot import time_unit

_CURVES = ("selectivity", "low", "high", "among_siblings", "control_mean", "control_high", "f1", "noise_turnover")
_HEADLINE = ("", "low", "high", "among_siblings", "control_mean", "control_high")


def layer_overview(layer: str, curves: Curves, with_baseline: Curves, timeline: Timeline) -> Part:
    """Describe a layer, given its curves without and with the baseline."""
    values = {name: curves.scores[name] for name in _CURVES} | {"turnover": curves.turnover}
    for part in _HEADLINE:
        name = f"{curves.measure}_{part}" if part else curves.measure
        values[name] = curves.headline(part)
    last = curves.read(-1) if curves.read else None
    return {
        "name": layer,
        "classes": curves.hierarchy.classes,
        "concepts": _concepts(curves.hierarchy, curves.phrases),
        "snapshots": [timeline.place_of(index) for index in curves.indices],
        "unit": time_unit(curves.stamps),
        "curves": {name: packed(tensor.T.float()) for name, tensor in values.items()},
        "measure": curves.measure,
        "kind": _kind(last) if last else "classes",
        "has_crops": bool(last and last.crops),
        "has_reliance": not curves.use["top_reliance"].isnan().all(),
        **_verdicts(layer, with_baseline, timeline),
    }


def _kind(result: LayerResult) -> str:
    """What the concepts are made of. Phrases may have classes beside them."""
    if result.model_labelled:
        return "phrases"
    if result.regions == "segments":
        return "segments"
    if result.image_scores is not None and result.image_scores.truth is not None:
        return "attributes"
    return "classes"


def _verdicts(layer: str, curves: Curves, timeline: Timeline) -> Part:
    """The baseline has no column on the page, so its events stand at the first snapshot."""
    courses = find_courses(curves)
    changes = curves.changes(0, -1)
    places = [timeline.place_of(max(0, index)) for index in curves.indices]
    start = curves.headline()[0].tolist() if curves.has_start else []
    return {
        "findings": findings(layer, curves, changes, courses),
        "start": list(map(number, start)),
        "stories": [course.story for course in courses.values()],
        "changes": [
            {"verdict": c.verdict, "reason": c.reason, "before": number(c.before), "after": number(c.after)}
            for c in changes.values()
        ],
        "onsets": [{"verdict": o.verdict, "reason": o.reason} for o in find_onsets(curves, courses=courses).values()],
        "events": [
            {"concept": e.concept, "kind": e.kind, "snapshot": places[e.row], "reason": e.reason}
            for e in in_order(list(courses.values()))
        ],
        "order": asdict(emergence_order(curves)),
    }


def _concepts(hierarchy: ConceptHierarchy, phrases: Collection[str]) -> list[Part]:
    return [
        {
            "name": name,
            "parents": sorted(parents, key=hierarchy.depth, reverse=True),
            "labels": hierarchy.classes_of(name),
            "aliases": aliases,
            "is_model_labelled": name in phrases,
        }
        for name, parents, _, aliases, _ in hierarchy.to_json()["concepts"]
    ]
