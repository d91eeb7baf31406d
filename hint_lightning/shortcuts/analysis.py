"""Try every class briefly, and the likeliest suspects in full."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from hint_lightning.core.devices import to_host
from hint_lightning.core.errors import listing
from hint_lightning.data.selection import Indices
from hint_lightning.shortcuts.candidates import Candidates
from hint_lightning.shortcuts.exhibits import Exhibitor
from hint_lightning.shortcuts.options import FEWEST_IMAGES, ShortcutOptions
from hint_lightning.shortcuts.passes import Passes
from hint_lightning.shortcuts.pool import KeptImages
from hint_lightning.shortcuts.result import DEPENDS, ShortcutResult, Suspect
from hint_lightning.shortcuts.trials import PatchTrial, Trial
from hint_lightning.shortcuts.verdict import ALARM, TrialOutcome

_SHORT_HOSTS = 12  # in a short trial
_FULL_HOSTS = 48  # in a full one
_FULL_DONORS = 32
_MARK_BONUS = 0.25  # added to a mark's flips when it competes with its class's other parts
_MOST_EXHIBITS = 8


def analyse(
    passes: Passes, kept: KeptImages, options: ShortcutOptions, due: Sequence[int]
) -> tuple[ShortcutResult, list[str]]:
    """Give the result and its warnings. ``due`` are the classes whose turn it is, if they must take turns."""
    wanted = sorted(set(options.classes or range(passes.classes)))
    counts = np.bincount(kept.labels, minlength=passes.classes)
    labels = [label for label in wanted if counts[label] >= FEWEST_IMAGES]
    suspects = []
    if labels:
        suspects = _suspects(passes, Candidates(passes, kept, labels, options.seed), labels)
    missing = set(wanted) - {suspect.label for suspect in suspects}
    waiting = {label for label in missing - {*labels, *due} if kept.counts[label] >= FEWEST_IMAGES}
    left = sorted(missing - waiting)
    result = ShortcutResult(suspects, [passes.names[label] for label in left], len(waiting))
    return result, [*passes.notes, *kept.notes, *_unexamined_notes(passes, left, labels)]


def _outcomes(passes: Passes, trials: list[Trial]) -> tuple[list[TrialOutcome], dict[tuple[str, int], float]]:
    """Give each class's strongest outcome, in order; and by cause and class, the share of images that were flipped."""
    short = _predictions(passes, [(one.pasted, min(_SHORT_HOSTS * _times(one), len(one.hosts))) for one in trials])
    outcomes = []
    for trial, pasted in zip(trials, short, strict=True):
        outcome = TrialOutcome(trial, pasted)
        if outcome.is_foreign or outcome.strength >= ALARM / 2 or outcome.flips.share >= DEPENDS:
            outcome = _in_full(passes, trial)
        outcomes.append(outcome)

    strongest = sorted(_best_of_each_class(outcomes), key=_rank)
    while strongest and strongest[0].controls is None:  # so that there is a picture even without an alarm
        strongest[0] = _in_full(passes, strongest[0].trial)
        strongest.sort(key=_rank)

    latest = [*outcomes, *strongest]  # a full trial takes the place of a short one
    return strongest, {(outcome.trial.cause, outcome.trial.label): outcome.flips.share for outcome in latest}


def _best_of_each_class(outcomes: list[TrialOutcome]) -> list[TrialOutcome]:
    """Patches and backgrounds also flip images by holding a mark or a cast, so that wins unless far weaker."""

    def merit(outcome: TrialOutcome) -> tuple[bool, float]:
        bonus = _MARK_BONUS if outcome.is_foreign else 0.0
        return outcome.alarm, outcome.flips.size + bonus

    rivals = [outcome for outcome in outcomes if outcome.kind != "own colour"]
    best = {outcome.trial.label: outcome for outcome in sorted(rivals, key=merit)}
    return list(best.values())


def _suspects(passes: Passes, candidates: Candidates, labels: Sequence[int]) -> list[Suspect]:
    trials = [trial for label in labels for trial in candidates.trials(label)]
    outcomes, flipped = _outcomes(passes, trials)
    exhibitor = Exhibitor(candidates.small, passes.names)
    suspects = []
    exhibits = 0
    for outcome in outcomes:
        trial = outcome.trial
        exhibit = None
        if exhibits == 0 or (outcome.alarm and exhibits < _MOST_EXHIBITS):
            exhibit = exhibitor.exhibit(outcome)
        if exhibit is not None:
            exhibits += 1
        reliance, area = candidates.background(trial.label)
        suspect = Suspect(
            label=trial.label,
            name=passes.names[trial.label],
            alarm=outcome.alarm,
            strength=outcome.strength,
            cause=trial.cause,
            flipped=outcome.flips.share,
            trials=len(outcome.pasted),
            control=outcome.flips.control,
            lost=outcome.losses.share,
            lost_control=outcome.losses.control,
            share=trial.share if isinstance(trial, PatchTrial) else 0.0,
            patches=exhibitor.patches(trial),
            layer=passes.layer,
            neurons=candidates.neurons(trial),
            background_reliance=reliance,
            background_area=area,
            background_flipped=flipped.get(("background", trial.label), math.nan),
            colour_flipped=flipped.get(("colour", trial.label), math.nan),
            exhibit=exhibit,
            mark=trial.mark if isinstance(trial, PatchTrial) else None,
        )
        suspects.append(suspect)
    return suspects


def _rank(outcome: TrialOutcome) -> tuple[bool, float, int]:
    """Sorts the alarms first, and then the strongest."""
    return not outcome.alarm, -outcome.strength, outcome.trial.label


def _times(trial: Trial) -> int:
    """Backgrounds flip fewer images than marks do, so their trials need more."""
    return 2 if trial.cause == "background" else 1


def _in_full(passes: Passes, trial: Trial) -> TrialOutcome:
    """Run a trial with more images, its controls, and the removal of the part."""
    hosts = min(_FULL_HOSTS * _times(trial), len(trial.hosts))
    donors = min(_FULL_DONORS, len(trial.donors))
    makers = [(trial.pasted, hosts), (trial.controls, hosts), (trial.untouched, donors), (trial.removed, donors)]
    pasted, controls, own, removed = _predictions(passes, makers)
    return TrialOutcome(trial, pasted=pasted, controls=controls, own=own, removed=removed)


def _predictions(passes: Passes, groups: Sequence[tuple[Callable[[Indices], Tensor], int]]) -> list[np.ndarray]:
    """The classes that the model sees in so many pictures from each maker. It waits for the device once."""
    seen = []
    for make, count in groups:
        parts = np.split(np.arange(count), range(passes.at_once, count, passes.at_once))
        seen.append(torch.cat([passes.predict(make(turns)) for turns in parts]))
    return [classes.numpy() for classes in to_host(seen)]


def _unexamined_notes(passes: Passes, missing: list[int], tried: list[int]) -> list[str]:
    """Say why nothing can be said of some classes."""
    reasons: dict[str, list[str]] = {}
    for label in missing:
        if label in tried:
            reason = f"fewer than {FEWEST_IMAGES} images that the model takes for other classes are there to flip"
        else:
            reason = f"the loader has fewer than {FEWEST_IMAGES} images of each"
        reasons.setdefault(reason, []).append(passes.names[label])
    return [
        f"These classes were not examined for shortcuts: {listing(names, 6)}. The reason: {reason}."
        for reason, names in reasons.items()
    ]
