"""The closing text: what happened to each layer, how the model's head compares, which concepts moved, and what next."""

import math
import re
import textwrap
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import torch

from hint_lightning.hint.history.layer_changes import LayerChange
from hint_lightning.hint.measures.layer_probe import ACCURACY
from hint_lightning.hint.result.profile import Profile
from hint_lightning.hint.stats.changes import FALSE_DISCOVERIES, LEAST_CHANGE, NOT_CERTAIN, Change, discoveries
from hint_lightning.hint.stats.paired import paired_difference

_WIDTH = 100
_NAMED = 3  # layers, classes or concepts in one sentence
_MOST_ROWS = 12
_LONGEST_NAME = 40


@dataclass(frozen=True)
class Lead:
    """By how much the best of a snapshot's probes lies above the model's own answers.

    Attributes:
        layer: The probe's layer.
        accuracy: Its accuracy.
        is_clear: Whether it leads by more than chance, even as the best of several.
        classes: The classes on which it clearly leads, the largest lead first.
    """

    layer: str
    accuracy: float
    is_clear: bool
    classes: list[str]


@dataclass(frozen=True, kw_only=True)
class Summary:
    """What a run did between two snapshots. ``str`` gives the whole text.

    Attributes:
        layers: What happened to each layer.
        period: The two moments, as in "from the start to epoch 3".
        concepts: What happened to each concept, in the layers with the full analysis.
        has_phrases: Whether a language model labelled some of those concepts.
        start: The profile from before training, if it is of the same images as ``end``.
        end: The later snapshot's profile.
        divergence: The moment from which the model gave NaN, if it ends so.
    """

    layers: Mapping[str, LayerChange]
    period: str = ""
    concepts: Mapping[str, Mapping[str, Change]] = field(default_factory=dict)
    has_phrases: bool = False
    start: Profile | None = None
    end: Profile | None = None
    divergence: str | None = None

    def __str__(self) -> str:
        steps = self.advice()
        if self.concepts:
            steps.append("For each concept's curves and neurons, open TensorBoard's Concepts tab.")
        listed = [f"- {step}" for step in steps]
        paragraphs = [
            [*_wrapped(self.about_layers()), *_aligned(self.table()), *_wrapped(self.legend())],
            _wrapped(self.about_head()),
            _wrapped(*self.about_concepts()),
            _wrapped("Next:", *listed) if listed else [],
        ]
        return "\n\n".join("\n".join(lines) for lines in paragraphs if lines)

    def about_layers(self) -> str:
        """The finding that comes first."""
        sentences = [self._verdicts()]
        collapsed = [name for name, change in self.layers.items() if change.has_collapsed]
        if collapsed:
            sentences.append(f"The outputs of {_some(collapsed)} collapsed into far fewer directions.")
        if self.divergence:
            sentences.insert(0, f"Training diverged: at {self.divergence}, the model gave NaN or infinite values.")
        return " ".join(sentences)

    def table(self) -> list[list[str]]:
        """The headings, and a row for each layer. Columns with nothing to show are left out."""
        if self.end is None:
            return []
        probe = "probe accuracy" if self.end.measure == ACCURACY else "probe precision"
        columns = {
            probe: [_scores(change) for change in self.layers.values()],
            "verdict": [change.verdict for change in self.layers.values()],
            "similarity": [_two_digits(change.similarity) for change in self.layers.values()],
            "neurons that died": [str(change.died) for change in self.layers.values()],
        }
        columns = {heading: cells for heading, cells in columns.items() if set(cells) - {"-", "unknown", "0"}}
        if not columns:
            return []
        rows = zip(map(_name, self.layers), *columns.values(), strict=True)
        return [["layer", *columns], *map(list, rows)]

    def legend(self) -> str:
        """What the table's columns mean."""
        table = self.table()
        if not table or self.end is None:
            return ""
        sentences = []
        if "probe accuracy" in table[0]:
            images = len(self.end.images.labels)
            sentences.append(f"A probe is a linear classifier on one layer, cross-validated on {images} images.")
        if "probe precision" in table[0]:
            sentences.append("A probe is a cross-validated linear classifier, scored by its mean average precision.")
            if self.has_phrases:
                sentences.append("Phrases are model-labelled.")
        if "similarity" in table[0]:
            sentences.append("Similarity is 1 if a layer arranges the images as before, and 0 if quite otherwise.")
        return " ".join(sentences)

    def about_head(self) -> str:
        """Whether a probe beats the model's own answers."""
        now = _best_probe(self.end, self.end)
        if now is None or self.end is None:
            return ""
        sentences = [f"The model's own accuracy on these images is {self.end.model_accuracy:.1%}."]
        if now.is_clear:
            classes = f", most of all on {_some(now.classes)}" if now.classes else ""
            sentences.append(f"A probe on {_name(now.layer)} beats it with {now.accuracy:.1%}{classes}.")
        else:
            sentences.append("No probe clearly beats it.")
        then = _best_probe(self.start, self.end)
        if then and then.is_clear and then.accuracy > now.accuracy:
            sentences.append(f"Before training, a probe on {_name(then.layer)} had {then.accuracy:.1%}.")
        sentences.append("Unlike the model's head, probes are fitted on validation images.")
        return " ".join(sentences)

    def about_concepts(self) -> list[str]:
        """The concepts that moved most, in the last few layers in which any moved."""
        lines = [_moved_in(layer, changes) for layer, changes in self.concepts.items() if _movers(changes)]
        if lines:
            labelled = "; phrases are model-labelled" if self.has_phrases else ""
            return [f"Concepts that moved most (readability: 0.5 is chance, 1 is perfect{labelled}):", *lines[-_NAMED:]]
        every = [change for changes in self.concepts.values() for change in changes.values()]
        if not every:
            return []
        if all(math.isnan(change.p_value) for change in every):
            return [f"Whether any concept changed is unknown: {commonest_cause(every)}."]
        sentences = ["No single concept clearly moved."]
        if self._with("weaker") or self._with("stronger"):
            sentences.append("One concept has too few images to show all that a whole layer shows.")
        for layer, changes in reversed(list(self.concepts.items())):
            doubtful = [name for name, change in changes.items() if change.reason.startswith(NOT_CERTAIN)]
            if doubtful:
                name = min(doubtful, key=lambda name: changes[name].p_value)
                sentences.append(f"In {_name(layer)}, {_move(name, changes[name])} may have.")
                break
        return [" ".join(sentences)]

    def advice(self) -> list[str]:
        """What to try, as far as it has been seen to help in such a case."""
        if self.divergence:
            return [f"Look at the loss and the learning rate just before {self.divergence}."]
        steps = []
        if self._may_gain_by_freezing():
            last = _name(self._with("weaker")[-1])
            steps.append(f"If it was pretrained, try freezing the network up to and including {last}, BatchNorm too.")
        best = _best_probe(self.end, self.end)
        if best and best.is_clear:
            steps.append(f"Try fitting a new linear head on {_name(best.layer)}, with the layers fixed.")
        if steps:
            steps[-1] += ' See "What should I freeze?" in the manual.'
        return steps

    def _verdicts(self) -> str:
        changes = list(self.layers.values())
        opening = self.period[:1].upper() + self.period[1:]
        unknown = self._with("unknown")
        if len(unknown) == len(changes):
            similarities = {name: change.similarity for name, change in self.layers.items() if change.similarity >= 0}
            sentence = f"Whether any layer got better or worse is unknown: {commonest_cause(changes)}."
            if not similarities or min(similarities.values()) >= 0.995:
                return sentence
            most = min(similarities, key=similarities.__getitem__)
            return f"{opening}, {_name(most)} changed most. {sentence}"
        moved = [f"{_some(self._with(word))} got {word}" for word in ("weaker", "stronger") if self._with(word)]
        sentence = f"{opening}, {', and '.join(moved) or 'no layer clearly gained or lost'}."
        if unknown:
            sentence += (
                f" For {_some(unknown)} it is unknown ({commonest_cause(map(self.layers.__getitem__, unknown))})."
            )
        return sentence

    def _with(self, verdict: str) -> list[str]:
        return [name for name, change in self.layers.items() if change.verdict == verdict]

    def _may_gain_by_freezing(self) -> bool:
        """Training only did harm to the layers, and the model has not outdone what they held at the start."""
        if self.start is None or self.end is None or not self._with("weaker") or self._with("stronger"):
            return False
        then = _best_probe(self.start, self.end)
        return then is None or then.accuracy > self.end.model_accuracy


def commonest_cause(changes: Iterable[Change | LayerChange]) -> str:
    """The start of the reason that most of these unknown verdicts give."""
    causes = Counter(change.reason.partition(":")[0] for change in changes)
    return causes.most_common(1)[0][0]


def _best_probe(probes: Profile | None, model: Profile | None) -> Lead | None:
    """Set one profile's best probe against the model's answers in another of the same images, or in the same one."""
    if probes is None or model is None or model.images.model_credit is None:
        return None
    scores = {name: layer.score for name, layer in probes.layers.items() if not math.isnan(layer.score)}
    if not scores:
        return None
    name = max(reversed(scores), key=scores.__getitem__)
    probe = probes.layers[name]
    own = model.images.model_credit
    clusters = model.images.clusters
    test = paired_difference(own, probe.credit, clusters, widening=float(probe.widening))
    is_clear = test.moved >= LEAST_CHANGE and test.p_value * len(scores) <= FALSE_DISCOVERIES
    by_class = {}
    if is_clear:
        for label, class_name in model.class_names.items():
            of_class = own.where(model.images.labels[:, 0] == label, torch.nan)
            by_class[class_name] = paired_difference(of_class, probe.credit, clusters, widening=float(probe.widening))
    found = discoveries(torch.tensor([own.p_value for own in by_class.values()], device="cpu")).tolist()
    classes = [name for name, is_found in zip(by_class, found, strict=True) if is_found and by_class[name].moved > 0]
    classes.sort(key=lambda name: -by_class[name].moved)
    return Lead(layer=name, accuracy=scores[name], is_clear=is_clear, classes=classes)


def _movers(changes: Mapping[str, Change]) -> list[str]:
    """The concepts that got stronger or weaker, the largest move first."""
    moved = [name for name, change in changes.items() if change.verdict in ("stronger", "weaker")]
    return sorted(moved, key=lambda name: -abs(changes[name].after - changes[name].before))


def _moved_in(layer: str, changes: Mapping[str, Change]) -> str:
    parts = []
    for verdict in ("weaker", "stronger"):
        names = [name for name in _movers(changes) if changes[name].verdict == verdict]
        if names:
            largest = ", ".join(_move(name, changes[name]) for name in names[:2])
            parts.append(f"{len(names)} of {len(changes)} got {verdict}: {largest}")
    return f"- In {_name(layer)}, {'; '.join(parts)}."


def _move(concept: str, change: Change) -> str:
    return f"{_name(concept)} ({change.before:.2f} to {change.after:.2f})"


def _scores(change: LayerChange) -> str:
    if math.isnan(change.after):
        return "-"
    if math.isnan(change.before):
        return f"{change.after:.1%}"
    return f"{change.before:.1%} to {change.after:.1%}"


def _two_digits(value: float) -> str:
    return "-" if math.isnan(value) else f"{value:.2f}"


def _name(name: str) -> str:
    """A user's name on one line, without codes that a terminal would obey, and cut in the middle if it is long."""
    name = re.sub(r"[\x00-\x1f\x7f-\x9f\s]+", " ", name)
    if len(name) <= _LONGEST_NAME:
        return name
    return f"{name[: _LONGEST_NAME // 2 - 3]}...{name[-_LONGEST_NAME // 2 :]}"


def _some(names: Sequence[str]) -> str:
    """List a few names, as in "a, b and c" or "a, b, c and 4 more"."""
    shown = list(map(_name, names[:_NAMED]))
    if len(names) == _NAMED + 1:
        shown.append(_name(names[-1]))
    elif len(names) > _NAMED:
        shown.append(f"{len(names) - _NAMED} more")
    if len(shown) == 1:
        return shown[0]
    return f"{', '.join(shown[:-1])} and {shown[-1]}"


def _aligned(table: list[list[str]]) -> list[str]:
    """Lay out a table for a terminal. Of a long one, the rows with a verdict and the last ones are kept."""
    if not table:
        return []
    headings, *rows = table
    by_interest = sorted(range(len(rows)), key=lambda row: (bool({"weaker", "stronger"} & set(rows[row][1:])), row))
    shown = [headings, *(rows[row] for row in sorted(by_interest[-_MOST_ROWS:]))]
    widths = [max(map(len, column)) for column in zip(*shown, strict=True)]
    lines = ["  " + "   ".join(map(str.ljust, row, widths)).rstrip() for row in shown]
    if len(rows) > _MOST_ROWS:
        lines.append(f"  and {len(rows) - _MOST_ROWS} more, in history.layer_changes()")
    return lines


def _wrapped(*paragraphs: str) -> list[str]:
    lines = []
    for paragraph in paragraphs:
        indent = "  " if paragraph.startswith("- ") else ""
        lines += textwrap.wrap(paragraph, _WIDTH, subsequent_indent=indent, break_on_hyphens=False)
    return lines
