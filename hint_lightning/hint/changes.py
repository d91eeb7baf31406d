"""Did a concept's readability change between two snapshots? They share their images, so the test is a paired one."""

import math
from dataclasses import dataclass, replace
from typing import Protocol

import torch
from scipy import special
from torch import Tensor

from hint_lightning.concepts import ConceptHierarchy
from hint_lightning.hint.image_scores import ImageScores, delong, placements, widening
from hint_lightning.hint.readability import FEWEST_IMAGES
from hint_lightning.hint.scores import Z_95

FALSE_DISCOVERIES = 0.05
LEAST_CHANGE = 0.02
ALIKE_WITHIN = 0.1


@dataclass(frozen=True)
class Change:
    """How one concept's readability changed between two snapshots. See `History.changes`.

    Attributes:
        verdict: ``"stronger"`` or ``"weaker"``: by at least 0.02, with the false discovery rate over all concepts
            held at 5%. ``"alike"``: neither, and a change of 0.1 is ruled out. Otherwise ``"unknown"``.
        before: The earlier readability; NaN if there is none.
        after: The later one.
        p_value: Of the paired test, two-sided and before the correction for many concepts; NaN without a test.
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


def changes_between(before: Scored, after: Scored, *, among_siblings: bool = False) -> dict[str, Change]:
    """Judge each concept of ``after``, against all other images or only its siblings'."""
    concepts = after.hierarchy.concepts
    if before.image_scores is None or after.image_scores is None:
        return unknown(after.hierarchy, "a snapshot was stored without readability", before, after)
    if not after.image_scores.has_the_images_of(before.image_scores):
        cause = "a loader that shuffles or augments, another data set, or another seed or max_images"
        return unknown(after.hierarchy, f"the two snapshots saw other images ({cause})", before, after)
    columns = {name: column for column, name in enumerate(before.hierarchy.concepts)}
    match = [columns.get(name, 0) for name in concepts]
    then, now = before.image_scores, after.image_scores
    then = replace(then, scores=then.scores[:, match], noise=then.noise[match])
    own, others = (side * ~then.scores.isnan() for side in now.sides(after.hierarchy, among_siblings=among_siblings))
    earlier, later = (placements(found.scores, own, others) for found in (then, now))
    difference, variance = delong(later - earlier, own, others, now.clusters)
    error = (variance * (widening(then, own, others) + widening(now, own, others)) / 2).sqrt()
    fewest = now.count(own).minimum(now.count(others))
    shared = [c in columns and before.hierarchy.classes_of(c) == after.hierarchy.classes_of(c) for c in concepts]
    tested = (fewest >= FEWEST_IMAGES) & torch.tensor(shared, device="cpu")
    distance = (difference.abs() / error).nan_to_num(0)  # in standard errors; with few images its tails are Student's
    p_values = torch.from_numpy(2 * special.stdtr(fewest.numpy() - 1, -distance.numpy())).where(tested, torch.nan)
    parts = (
        delong(earlier, own, others)[0],
        delong(later, own, others)[0],
        error,
        p_values,
        discoveries(p_values),
        fewest,
    )
    return {
        concept: _change(*values)
        if is_shared
        else Change("unknown", math.nan, math.nan, math.nan, "only one snapshot has it")
        for concept, is_shared, *values in zip(concepts, shared, *(part.tolist() for part in parts), strict=True)
    }


def unknown(
    hierarchy: ConceptHierarchy, reason: str, before: Scored | None = None, after: Scored | None = None
) -> dict[str, Change]:
    """Give every concept the verdict "unknown", with those readabilities that there are."""
    then, now = _areas(before), _areas(after)
    return {
        concept: Change("unknown", then.get(concept, math.nan), now.get(concept, math.nan), math.nan, reason)
        for concept in hierarchy.concepts
    }


def discoveries(p_values: Tensor) -> Tensor:
    """Mark those that Benjamini and Hochberg's procedure accepts. NaN stands for no test."""
    ranked = p_values[~p_values.isnan()].sort().values
    passed = ranked[ranked * len(ranked) <= FALSE_DISCOVERIES * torch.ones_like(ranked).cumsum(0)]
    return p_values <= (passed[-1] if len(passed) else -1)


def _areas(result: Scored | None) -> dict[str, float]:
    if result is None or result.image_scores is None:
        return {}
    sides = result.image_scores.sides(result.hierarchy)
    areas, _ = delong(placements(result.image_scores.scores, *sides), *sides)
    return dict(zip(result.hierarchy.concepts, areas.tolist(), strict=True))


def _change(before: float, after: float, error: float, p_value: float, is_discovery: bool, fewest: int) -> Change:
    moved, margin = after - before, Z_95 * error
    course = f"readability went from {before:.2f} to {after:.2f} ({moved:+.3f} +/- {margin:.3f})"
    if math.isnan(p_value):
        verdict, reason = (
            "unknown",
            f"too few images: one side has {fewest} images or groups with a score, and a test needs {FEWEST_IMAGES}",
        )
    elif is_discovery and abs(moved) >= LEAST_CHANGE:
        verdict, reason = "stronger" if moved > 0 else "weaker", f"{course}, more than chance would move it"
    elif abs(moved) + margin > ALIKE_WITHIN:
        verdict, reason = "unknown", f"too few images: {course}, which may be chance or a real change"
    else:
        verdict, reason = "alike", f"{course}, " + (f"less than {LEAST_CHANGE}" if is_discovery else "as chance might")
    return Change(verdict, before, after, p_value, reason)
