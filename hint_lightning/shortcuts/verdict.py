"""From a trial's predictions to a strength and an alarm."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.stats import fisher_exact

from hint_lightning.shortcuts.trials import PatchTrial, Trial

# A recurring mark is suspect as soon as it moves the model, either way. Real objects and their usual surroundings are
# needed too, and flip some images, so anything else must flip more, and be needed as well.
ALARM = 0.15
_WEIGHTS = {"mark": 1.0, "patch": 0.375, "background": 0.375}
_LARGEST_P = 0.05
_NONE = np.zeros(0, dtype=bool)


@dataclass(frozen=True)
class Effect:
    """Which images changed under an edit, and which under its control."""

    changed: np.ndarray
    controls: np.ndarray

    @property
    def share(self) -> float:
        """Of those that were edited; NaN without any."""
        return float(self.changed.mean()) if len(self.changed) else math.nan

    @property
    def control(self) -> float:
        """Likewise."""
        return float(self.controls.mean()) if len(self.controls) else math.nan

    @property
    def size(self) -> float:
        """The share beyond the control's, from 0 to 1."""
        return max(0.0, float(np.nan_to_num(self.share) - np.nan_to_num(self.control)))

    @property
    def is_clear(self) -> bool:
        """Whether it reaches `ALARM`, and is more than chance by Fisher's exact test."""
        table = [[int(marks.sum()), int((~marks).sum())] for marks in (self.changed, self.controls)]
        return self.size >= ALARM and bool(fisher_exact(table, "greater")[1] <= _LARGEST_P)


@dataclass(frozen=True)
class TrialOutcome:
    """The classes that the model saw in a trial's pictures. A short trial has only ``pasted``."""

    trial: Trial
    pasted: np.ndarray
    controls: np.ndarray | None = None
    own: np.ndarray | None = None
    removed: np.ndarray | None = None

    @property
    def kind(self) -> str:
        """One of "mark", "patch" and "background"."""
        return "mark" if isinstance(self.trial, PatchTrial) and self.trial.mark else self.trial.cause

    @property
    def flips(self) -> Effect:
        """Hosts that are taken for the class."""
        label = self.trial.label
        return Effect(self.pasted == label, _NONE if self.controls is None else self.controls == label)

    @property
    def losses(self) -> Effect:
        """Recognised donors that are no longer recognised, beside hosts whose class the control changes."""
        if self.own is None or self.removed is None or self.controls is None:
            return Effect(_NONE, _NONE)
        label = self.trial.label
        return Effect(
            self.removed[self.own == label] != label, self.controls != self.trial.before[: len(self.controls)]
        )

    @property
    def strength(self) -> float:
        """See `Suspect`."""
        if isinstance(self.trial, PatchTrial) and self.trial.is_object:
            return 0.0
        return max(self.flips.size, self.losses.size) if self.kind == "mark" else _WEIGHTS[self.kind] * self.flips.size

    @cached_property
    def alarm(self) -> bool:
        """Whether the part is taken for a shortcut."""
        needs = any if self.kind == "mark" else all
        return self.strength >= ALARM and needs(effect.is_clear for effect in (self.flips, self.losses))
