"""What happened to each layer as a whole between two snapshots."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import torch

from hint_lightning.hint.measures.layer_probe import ACCURACY
from hint_lightning.hint.result.profile import LayerProfile, Profile
from hint_lightning.hint.stats.changes import (
    DIVERGED,
    LEAST_CHANGE,
    NOT_CERTAIN,
    ON_OTHER_IMAGES,
    discoveries,
)
from hint_lightning.hint.stats.image_scores import FEWEST_IMAGES, are_paired, have_same_images
from hint_lightning.hint.stats.paired import Difference, paired_difference, unpaired_difference
from hint_lightning.hint.stats.similarity import effective_rank, similarity

FALSE_DISCOVERIES = 0.025  # so that 5% holds even where the test's approximations are at their worst
ALIKE_WITHIN = 0.05
MOST_NOT_FINITE = 0.1  # the share of images that a layer may lose to NaN, and still be judged on the rest
NO_LABELS = "the images have no labels, so there is no probe"
_COLLAPSE = 0.25  # the share of its effective rank below which a layer has collapsed
_UNCHANGED = 0.9999  # the similarity of outputs that differ only by rounding


@dataclass(frozen=True)
class LayerChange:
    """How one layer changed as a whole between two snapshots. See `History.layer_changes`.

    Attributes:
        verdict: ``"stronger"`` or ``"weaker"``: the probe's score moved by at least 0.02, with the false discovery rate
            over all layers held at 2.5%. ``"alike"``: neither, and a change of 0.05 is ruled out. Else ``"unknown"``.
        before: The earlier score, from 0 to 1, of a cross-validated linear probe on the layer; NaN if there is none.
        after: The later one.
        p_value: Of the paired test, two-sided and before the correction for many layers; NaN without a test.
        similarity: Of the layer's outputs then and now, from 0 for unrelated to 1 for the same. It needs no labels.
        reason: The verdict's grounds, in words.
        measure: What the score is: ``"accuracy"``, or ``"mean average precision"`` for attributes, several labels and
            segments. None without labels.
        died: How many neurons told images apart before, and now give them all the same average.
        has_collapsed: Whether its outputs vary in under a quarter as many directions as before.

    Example:
        >>> from hint_lightning import HintCallback
        >>> from hint_lightning.synthetic import toy
        >>> hint = HintCallback("net.colours")
        >>> toy.fit(hint)  # the network starts colour-blind
        >>> change = hint.history.layer_changes()["net.colours"]
        >>> change.verdict, change.before < 0.6, change.after > 0.9
        ('stronger', True, True)
    """

    verdict: str = "unknown"
    before: float = math.nan
    after: float = math.nan
    p_value: float = math.nan
    similarity: float = math.nan
    reason: str = ""
    measure: str | None = None
    died: int = 0
    has_collapsed: bool = False


def layer_changes_between(before: Profile, after: Profile) -> dict[str, LayerChange]:
    """Judge each layer of ``after``."""
    is_paired = are_paired(before.images, after.images)
    is_same = have_same_images(before.images, after.images)
    changes = unknown_layers(after.layers, "only one snapshot has it", before, after)
    tests = {}
    for name in filter(before.layers.__contains__, after.layers):
        then = before.layers[name]
        now = after.layers[name]
        if has_diverged(then) or has_diverged(now):
            changes[name] = replace(changes[name], reason=_divergence(then, now))
            continue
        changes[name] = _without_labels(changes[name], then, now, is_same=is_same)
        if before.measure is None or after.measure is None:
            changes[name] = replace(changes[name], reason=NO_LABELS)
        elif before.measure != after.measure:
            changes[name] = replace(changes[name], reason="the two snapshots have different kinds of label")
        else:
            widening = float(then.widening + now.widening) / 2
            if is_paired:
                tests[name] = paired_difference(then.credit, now.credit, after.images.clusters, widening=widening)
            else:
                clusters = (before.images.clusters, after.images.clusters)
                tests[name] = unpaired_difference(then.credit, now.credit, clusters, widening=widening)
    p_values = torch.tensor([test.p_value for test in tests.values()], dtype=torch.float64, device="cpu")
    found = discoveries(p_values, FALSE_DISCOVERIES)
    for (name, test), is_discovery in zip(tests.items(), found.tolist(), strict=True):
        verdict, reason = _verdict(changes[name], test, is_discovery, len(tests))
        reason += "" if is_paired else ON_OTHER_IMAGES
        changes[name] = replace(changes[name], verdict=verdict, p_value=test.p_value, reason=reason)
    return changes


def unknown_layers(
    layers: Iterable[str], reason: str, before: Profile | None = None, after: Profile | None = None
) -> dict[str, LayerChange]:
    """Give every layer the verdict "unknown", with those scores that there are."""
    known = after or before
    measure = known.measure if known else None
    return {
        name: LayerChange(before=_score(before, name), after=_score(after, name), reason=reason, measure=measure)
        for name in layers
    }


def has_diverged(layer: LayerProfile) -> bool:
    """Whether a layer's output is NaN or infinite on too many images for the rest to speak for it."""
    return float(layer.is_finite.float().mean()) < 1 - MOST_NOT_FINITE


def layer_similarity(then: LayerProfile, now: LayerProfile) -> float:
    """The `similarity` of a layer in two profiles of the same images."""
    if has_diverged(then) or has_diverged(now):
        return math.nan
    return similarity(*then.finite_samples(now))


def _score(profile: Profile | None, name: str) -> float:
    if profile is None or name not in profile.layers or has_diverged(profile.layers[name]):
        return math.nan
    return profile.layers[name].score


def _divergence(then: LayerProfile, now: LayerProfile) -> str:
    failed = now if has_diverged(now) else then
    return f"{DIVERGED}: the layer's output is so on {int((~failed.is_finite).sum())} of {len(failed.is_finite)} images"


def _without_labels(change: LayerChange, then: LayerProfile, now: LayerProfile, *, is_same: bool) -> LayerChange:
    """Add what needs no labels. Similarity needs the same images."""
    died = 0
    if len(then.is_dead) == len(now.is_dead):  # else it was pruned or widened, and its neurons cannot be matched
        died = int((now.is_dead & ~then.is_dead).sum())
    earlier, later = then.lightened().finite_samples(now)  # a collapse shows on few images
    has_collapsed = effective_rank(later) < _COLLAPSE * effective_rank(earlier)
    found = layer_similarity(then, now) if is_same else math.nan
    return replace(change, similarity=found, died=died, has_collapsed=has_collapsed)


def _verdict(change: LayerChange, test: Difference, is_discovery: bool, layers: int) -> tuple[str, str]:
    if math.isnan(test.p_value):
        needed = "of classes that occur more than once"
        if change.measure != ACCURACY:
            needed = "with a class and as many without it"
        return "unknown", f"too few images: a test needs {FEWEST_IMAGES} images or groups {needed}"
    figures = (
        f"the probe's {change.measure} went from {change.before:.1%} to {change.after:.1%} "
        f"({100 * test.moved:+.1f} +/- {100 * test.margin:.1f} points)"
    )
    if is_discovery and abs(test.moved) >= LEAST_CHANGE:
        verdict = "stronger" if test.moved > 0 else "weaker"
        return verdict, f"{figures}, more than chance would move it"
    if change.similarity >= _UNCHANGED and abs(test.moved) < LEAST_CHANGE:
        return "alike", f"it sees the images as before, and the probe's {change.measure} is {change.after:.1%}"
    if abs(test.moved) + test.margin <= ALIKE_WITHIN:
        if is_discovery:
            return "alike", f"{figures}, less than {100 * LEAST_CHANGE:.0f} points"
        return "alike", f"{figures}, as chance might"
    if test.p_value <= FALSE_DISCOVERIES:
        return "unknown", f"{NOT_CERTAIN}: {figures}, but chance may move one of {layers} layers that far"
    return "unknown", f"too few images: {figures}, which may be chance or a real change"
