"""The parts of a run of `PatternCallback`. Its page is a gallery."""

from typing import Any

from hint_lightning.patterns import Pattern, PatternHistory, Patterns
from hint_lightning.patterns.examples import BEST, SLOTS
from hint_lightning.reporting.explorer.encoding import file_url, number
from hint_lightning.reporting.explorer.method_run import MethodRun
from hint_lightning.reporting.explorer.shown_run import Part
from hint_lightning.storage.snapshot import Snapshot

_PUSHED_CLASSES = 3  # of a pattern
_PUSHING_PATTERNS = 6  # of a class


class PatternRun(MethodRun):
    """A ``report`` holds each layer's patterns. Those of the last snapshot of training have their curves."""

    history: PatternHistory

    def report(self, snapshot: Snapshot[Any]) -> Part:
        """Describe a snapshot's patterns. The gallery takes the place of the contact sheets and the tables."""
        result = snapshot.result
        trained = [stamp for stamp in self.history.stamps if stamp.stage == "fit" and not stamp.failure]
        if len(trained) > 1 and snapshot.stamp == trained[-1]:
            result = self.history.with_curves(result)
        return {"galleries": [_gallery(layer, patterns) for layer, patterns in result.items()]}


def _gallery(layer: str, patterns: Patterns) -> Part:
    by_class = None
    if patterns.pushes is not None:
        values, indices = (part.tolist() for part in patterns.pushes.T.topk(min(_PUSHING_PATTERNS, len(patterns))))
        by_class = [_pairs(*row) for row in zip(indices, values, strict=True)]
    return {
        "layer": layer,
        "classes": patterns.classes,
        "chance": number(patterns.chance),
        "sheet": None if patterns.sheet is None else file_url(patterns.sheet.jpeg.numpy().tobytes(), "jpeg"),
        "slots": SLOTS,
        "best": BEST,
        "epochs": None if patterns.curves is None else patterns.curves.epochs,
        "by_class": by_class,
        "patterns": [_card(patterns, pattern) for pattern in patterns],
    }


def _pairs(indices: list[int], pushes: list[float]) -> list[list[float]]:
    return [[index, round(push, 3)] for index, push in zip(indices, pushes, strict=True) if push > 0]


def _card(patterns: Patterns, pattern: Pattern) -> Part:
    pushed = []
    if pattern.push is not None:
        values, labels = pattern.push.topk(min(_PUSHED_CLASSES, len(pattern.push)))
        pushed = _pairs(labels.tolist(), values.tolist())
    card: Part = {
        "index": pattern.index,
        "name": None if pattern.name is None else pattern.name.text,
        "agreement": number(pattern.agreement),
        "is_firm": pattern.is_firm,
        "share": number(pattern.share),
        "neurons": pattern.neurons,
        "pushed": pushed,
        "examples": [[example.image, example.label] for example in pattern.examples],
    }
    if patterns.curves is not None:
        card["readability"] = list(map(number, patterns.curves.readability[:, pattern.index].tolist()))
        card["push"] = list(map(number, patterns.curves.push[:, pattern.index].tolist()))
    return card
