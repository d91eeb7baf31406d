"""Did a concept's readability change between two snapshots? Where they share their images, the test is paired."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import torch
from scipy import special
from torch import Tensor

from hint_lightning.concepts import ConceptHierarchy
from hint_lightning.hint.stats.image_scores import (
    FEWEST_IMAGES,
    ImageScores,
    are_paired,
    delong,
    placements,
    widening,
)
from hint_lightning.hint.stats.roc import Z_95

FALSE_DISCOVERIES = 0.05
LEAST_CHANGE = 0.02
ALIKE_WITHIN = 0.1

ON_OTHER_IMAGES = "; the two snapshots saw other images"

# Why a verdict is unknown.
DIVERGED = "the model gives NaN or infinite values"
NOT_CERTAIN = "not certain"
ONE_SNAPSHOT = "there is only one snapshot to judge by"
WITHOUT_READABILITY = "a snapshot was stored without readability, on which verdicts rest"


@dataclass(frozen=True)
class Change:
    """How one concept's readability changed between two snapshots. See `History.changes`.

    Attributes:
        verdict: ``"stronger"`` or ``"weaker"``: by at least 0.02, with the false discovery rate over all concepts
            held at 5%. ``"alike"``: neither, and a change of 0.1 is ruled out. Otherwise ``"unknown"``.
        before: The earlier readability; NaN if there is none.
        after: The later one.
        p_value: Of the test, two-sided and before the correction for many concepts; NaN without a test.
        reason: The verdict's grounds, in words.

    Example:
        >>> from hint_lightning import HintCallback
        >>> from hint_lightning.synthetic import toy
        >>> hint = HintCallback("net.colours", toy.HIERARCHY)
        >>> toy.fit(hint)  # the network starts colour-blind
        >>> change = hint.history.changes("net.colours")["warm"]
        >>> change.verdict, change.before < 0.7, change.after > 0.9
        ('stronger', True, True)
    """

    verdict: str
    before: float
    after: float
    p_value: float
    reason: str


class Scored(Protocol):
    """What is needed of a `LayerResult`."""

    @property
    def hierarchy(self) -> ConceptHierarchy: ...
    @property
    def image_scores(self) -> ImageScores | None: ...
    @property
    def counts(self) -> Mapping[str, int]: ...


def changes_between(before: Scored, after: Scored, *, among_siblings: bool = False) -> dict[str, Change]:
    """Judge each concept of ``after``, against all other images or only its siblings'."""
    hierarchy = after.hierarchy
    if before.image_scores is None or after.image_scores is None:
        return unknown(hierarchy, WITHOUT_READABILITY, before, after)
    columns = {name: column for column, name in enumerate(before.hierarchy.concepts)}
    match = [columns.get(name, 0) for name in hierarchy.concepts]
    then = replace(
        before.image_scores, scores=before.image_scores.scores[:, match], noise=before.image_scores.noise[match]
    )
    is_shared = [
        name in columns and before.hierarchy.classes_of(name) == hierarchy.classes_of(name)
        for name in hierarchy.concepts
    ]
    is_paired = are_paired(before.image_scores, after.image_scores)
    if is_paired:
        tests = _paired_tests(then, after.image_scores, hierarchy, among_siblings)
    else:
        tests = _unpaired_tests(before, after, match, among_siblings)
    p_values = [test.p_value if shared else math.nan for test, shared in zip(tests, is_shared, strict=True)]
    found = discoveries(torch.tensor(p_values, dtype=torch.float64, device="cpu")).tolist()
    not_finite = max(before.counts["not_finite"], after.counts["not_finite"])
    earlier = _areas(before) if not_finite else {}
    changes = {}
    for concept, test, shared, is_discovery in zip(hierarchy.concepts, tests, is_shared, found, strict=True):
        if not shared:
            changes[concept] = Change("unknown", math.nan, math.nan, math.nan, "only one snapshot has it")
        elif test.fewest < FEWEST_IMAGES <= test.fewest + not_finite:
            reason = f"{DIVERGED}: {not_finite} of {after.counts['probed']} images were left out for that"
            changes[concept] = Change("unknown", earlier[concept], math.nan, math.nan, reason)
        else:
            verdict, reason = _verdict(test, is_discovery, len(tests))
            reason += "" if is_paired else ON_OTHER_IMAGES
            changes[concept] = Change(verdict, test.before, test.after, test.p_value, reason)
    return changes


class _Test(NamedTuple):
    """One concept's two areas, their difference's standard error and p-value, and its smaller side's images."""

    before: float
    after: float
    error: float
    p_value: float
    fewest: int


def _paired_tests(
    then: ImageScores, now: ImageScores, hierarchy: ConceptHierarchy, among_siblings: bool
) -> list[_Test]:
    """DeLong's test of each concept, on the rows that both have scored."""
    own, others = now.sides(hierarchy, among_siblings=among_siblings)
    own = own * ~then.scores.isnan()
    others = others * ~then.scores.isnan()
    earlier = placements(then.scores, own, others)
    later = placements(now.scores, own, others)
    difference, variance = delong(later - earlier, own, others, now.clusters)
    errors = (variance * (widening(then, own, others) + widening(now, own, others)) / 2).sqrt()
    fewest = now.count(own).minimum(now.count(others))
    return _tests(delong(earlier, own, others)[0], delong(later, own, others)[0], difference, errors, fewest)


def _unpaired_tests(before: Scored, after: Scored, match: list[int], among_siblings: bool) -> list[_Test]:
    """The same for other images, whose errors add up. ``match`` has each later concept's earlier column."""
    earlier, earlier_variance, earlier_fewest = (part[match] for part in _area_with_variance(before, among_siblings))
    later, later_variance, later_fewest = _area_with_variance(after, among_siblings)
    errors = (earlier_variance + later_variance).sqrt()
    return _tests(earlier, later, later - earlier, errors, earlier_fewest.minimum(later_fewest))


def _area_with_variance(result: Scored, among_siblings: bool) -> tuple[Tensor, Tensor, Tensor]:
    found = result.image_scores
    assert found is not None
    own, others = found.sides(result.hierarchy, among_siblings=among_siblings)
    area, variance = delong(placements(found.scores, own, others), own, others, found.clusters)
    return area, variance * widening(found, own, others), found.count(own).minimum(found.count(others))


def _tests(before: Tensor, after: Tensor, difference: Tensor, errors: Tensor, fewest: Tensor) -> list[_Test]:
    distance = (difference.abs() / errors).nan_to_num(0)  # in standard errors; with few images its tails are Student's
    p_values = torch.from_numpy(2 * special.stdtr(fewest.numpy() - 1, -distance.numpy()))
    p_values = p_values.where(fewest >= FEWEST_IMAGES, torch.nan)
    return list(map(_Test, *(column.tolist() for column in [before, after, errors, p_values, fewest])))


def unknown(
    hierarchy: ConceptHierarchy, reason: str, before: Scored | None = None, after: Scored | None = None
) -> dict[str, Change]:
    """Give every concept the verdict "unknown", with those readabilities that there are."""
    then = _areas(before)
    now = _areas(after)
    return {
        concept: Change("unknown", then.get(concept, math.nan), now.get(concept, math.nan), math.nan, reason)
        for concept in hierarchy.concepts
    }


def discoveries(p_values: Tensor, rate: float = FALSE_DISCOVERIES) -> Tensor:
    """Mark those that Benjamini and Hochberg's procedure accepts. NaN stands for no test."""
    ranked = p_values[~p_values.isnan()].sort().values
    passed = ranked[ranked * len(ranked) <= rate * torch.ones_like(ranked).cumsum(0)]
    if not len(passed):
        return torch.zeros_like(p_values, dtype=torch.bool)
    return p_values <= passed[-1]


def _areas(result: Scored | None) -> dict[str, float]:
    if result is None or result.image_scores is None:
        return {}
    sides = result.image_scores.sides(result.hierarchy)
    areas, _ = delong(placements(result.image_scores.scores, *sides), *sides)
    return dict(zip(result.hierarchy.concepts, areas.tolist(), strict=True))


def _verdict(test: _Test, is_discovery: bool, concepts: int) -> tuple[str, str]:
    if math.isnan(test.p_value):
        has = f"one side has {test.fewest} images or groups with a score"
        return "unknown", f"too few images: {has}, and a test needs {FEWEST_IMAGES}"
    moved = test.after - test.before
    margin = Z_95 * test.error
    figures = f"readability went from {test.before:.2f} to {test.after:.2f} ({moved:+.3f} +/- {margin:.3f})"
    if is_discovery and abs(moved) >= LEAST_CHANGE:
        verdict = "stronger" if moved > 0 else "weaker"
        return verdict, f"{figures}, more than chance would move it"
    if abs(moved) + margin <= ALIKE_WITHIN:
        if is_discovery:
            return "alike", f"{figures}, less than {LEAST_CHANGE}"
        return "alike", f"{figures}, as chance might"
    if test.p_value <= FALSE_DISCOVERIES:
        alone = f"with p = {test.p_value:.1g} on its own"
        return "unknown", f"{NOT_CERTAIN}: {figures}, {alone}, but chance may move one of {concepts} concepts that far"
    return "unknown", f"too few images: {figures}, which may be chance or a real change"
