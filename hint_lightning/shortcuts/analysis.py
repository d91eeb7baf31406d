"""Try every class briefly, and the likeliest suspects in full."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from torch import Tensor

from hint_lightning.core.devices import to_host
from hint_lightning.core.errors import listing
from hint_lightning.shortcuts.candidates import Candidates
from hint_lightning.shortcuts.exhibits import Exhibitor
from hint_lightning.shortcuts.options import FEWEST_IMAGES, ShortcutOptions
from hint_lightning.shortcuts.passes import Passes
from hint_lightning.shortcuts.pool import KeptImages
from hint_lightning.shortcuts.result import ShortcutResult, Suspect
from hint_lightning.shortcuts.trials import PatchTrial, Trial
from hint_lightning.shortcuts.verdict import ALARM, TrialOutcome

_SHORT, _FULL, _REMOVED = 12, 48, 32  # pictures in a trial
_MOST_EXHIBITS = 8


def analyse(passes: Passes, kept: KeptImages, options: ShortcutOptions) -> tuple[ShortcutResult, list[str]]:
    """Give the result and its warnings."""
    wanted = sorted(set(options.classes or range(passes.classes)))
    counts = np.bincount(kept.labels, minlength=passes.classes)
    labels = [label for label in wanted if counts[label] >= FEWEST_IMAGES]
    suspects = _suspects(passes, Candidates(passes, kept, labels, options.seed), labels) if labels else []
    missing = sorted(set(wanted) - {suspect.label for suspect in suspects})
    result = ShortcutResult(suspects, [passes.names[label] for label in missing])
    return result, [*passes.notes, *kept.notes, *_unexamined_notes(passes, kept, missing, labels)]


def _outcomes(passes: Passes, trials: list[Trial]) -> tuple[list[TrialOutcome], dict[int, float]]:
    """Give each class's strongest outcome, in order, and by class the share of images that its backgrounds flip."""
    short = _predictions(passes, (trial.pasted(min(_SHORT, len(trial.hosts))) for trial in trials))
    outcomes = [
        _in_full(passes, one.trial) if one.kind == "mark" or one.strength >= ALARM / 2 else one
        for one in map(TrialOutcome, trials, short)
    ]
    backgrounds = {outcome.trial.label: outcome.flips.share for outcome in outcomes if outcome.kind == "background"}
    # Patches and backgrounds also flip images by holding a mark, so that stands for its class unless it is far weaker.
    outcomes.sort(key=lambda outcome: (outcome.alarm, outcome.flips.size + 0.25 * (outcome.kind == "mark")))
    outcomes = sorted({outcome.trial.label: outcome for outcome in outcomes}.values(), key=_rank)
    while outcomes and outcomes[0].controls is None:  # so that there is a picture even without an alarm
        outcomes = sorted([_in_full(passes, outcomes[0].trial), *outcomes[1:]], key=_rank)
    return outcomes, backgrounds | {one.trial.label: one.flips.share for one in outcomes if one.kind == "background"}


def _suspects(passes: Passes, candidates: Candidates, labels: Sequence[int]) -> list[Suspect]:
    outcomes, backgrounds = _outcomes(passes, [trial for label in labels for trial in candidates.trials(label)])
    exhibitor, suspects, exhibits = Exhibitor(candidates.small, passes.names), [], 0
    for outcome in outcomes:
        trial = outcome.trial
        exhibit = exhibitor.exhibit(outcome) if not exhibits or (outcome.alarm and exhibits < _MOST_EXHIBITS) else None
        exhibits += exhibit is not None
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
            background_flipped=backgrounds.get(trial.label, math.nan),
            exhibit=exhibit,
            mark=trial.mark if isinstance(trial, PatchTrial) else None,
        )
        suspects.append(suspect)
    return suspects


def _rank(outcome: TrialOutcome) -> tuple[bool, float, int]:
    return not outcome.alarm, -outcome.strength, outcome.trial.label


def _in_full(passes: Passes, trial: Trial) -> TrialOutcome:
    hosts, donors = min(_FULL, len(trial.hosts)), min(_REMOVED, len(trial.donors))
    pictures: list[Tensor] = [trial.pasted(hosts), trial.controls(hosts)]
    pictures += [trial.kept.take(trial.donors[:donors])[0], trial.removed(donors)]
    return TrialOutcome(trial, *_predictions(passes, pictures))


def _predictions(passes: Passes, groups: Iterable[Tensor]) -> list[np.ndarray]:
    return [seen.numpy() for seen in to_host([passes.predict(pictures) for pictures in groups])]


def _unexamined_notes(passes: Passes, kept: KeptImages, missing: list[int], tried: list[int]) -> list[str]:
    """Say why nothing can be said of some classes."""
    reasons: dict[str, list[str]] = {}
    for label in missing:
        if label in tried:
            reason = f"fewer than {FEWEST_IMAGES} images that the model takes for other classes are there to flip"
        elif kept.counts[label] >= FEWEST_IMAGES:
            reason = f"max_images leaves each fewer than {FEWEST_IMAGES} images. Raise it, or choose some with classes="
        else:
            reason = f"the loader has fewer than {FEWEST_IMAGES} images of each"
        reasons.setdefault(reason, []).append(passes.names[label])
    return [
        f"These classes were not examined for shortcuts: {listing(names, 6)}. The reason: {reason}."
        for reason, names in reasons.items()
    ]
