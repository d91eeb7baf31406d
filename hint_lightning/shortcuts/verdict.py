"""From a trial's predictions to a strength and an alarm."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.stats import fisher_exact

from hint_lightning.shortcuts.trials import ColourTrial, PatchTrial, Trial

# A recurring mark or a cast is suspect as soon as it moves the model, either way. A patch may be a piece of the real
# object, so it must flip more, and be needed as well. A background must flip images, and help its own class.
ALARM = 0.15
_WEIGHTS = {"patch": 0.25, "background": 1.0, "own colour": 0.0}
_MANY_FLIPPED = 0.25
_LEAST_LOST = 0.1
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
        return _share(self.changed)

    @property
    def control(self) -> float:
        """The same share under the control."""
        return _share(self.controls)

    @property
    def size(self) -> float:
        """The share beyond the control's, from 0 to 1."""
        return max(0.0, float(np.nan_to_num(self.share) - np.nan_to_num(self.control)))

    @property
    def is_clear(self) -> bool:
        """Whether it reaches `ALARM`, and is more than chance by Fisher's exact test."""
        if self.size < ALARM:
            return False
        table = [[int(changed.sum()), int((~changed).sum())] for changed in (self.changed, self.controls)]
        return bool(fisher_exact(table, "greater").pvalue <= _LARGEST_P)


@dataclass(frozen=True)
class TrialOutcome:
    """The classes that the model saw in a trial's pictures. A short trial has only ``pasted``.

    Attributes:
        trial: What was tried.
        pasted: In the hosts, with the part.
        controls: In the hosts, with that place only covered.
        own: In the donors, as they are.
        removed: In the donors, without the part.
    """

    trial: Trial
    pasted: np.ndarray
    controls: np.ndarray | None = None
    own: np.ndarray | None = None
    removed: np.ndarray | None = None

    @property
    def kind(self) -> str:
        """One of "mark", "patch", "background", "cast" and "own colour"."""
        if isinstance(self.trial, ColourTrial):
            return "cast" if self.trial.is_cast else "own colour"
        if isinstance(self.trial, PatchTrial) and self.trial.mark:
            return "mark"
        return self.trial.cause

    @property
    def is_foreign(self) -> bool:
        """Whether the images themselves show that the part is no feature of the object."""
        return self.kind not in _WEIGHTS

    @property
    def flips(self) -> Effect:
        """Hosts that are taken for the class."""
        label = self.trial.label
        if self.controls is None:
            return Effect(self.pasted == label, _NONE)
        return Effect(self.pasted == label, self.controls == label)

    @property
    def losses(self) -> Effect:
        """Recognised donors that are no longer recognised, beside hosts whose class the control changes."""
        if self.own is None or self.removed is None or self.controls is None:
            return Effect(_NONE, _NONE)
        label = self.trial.label
        lost = self.removed[self.own == label] != label
        changed_by_control = self.controls != self.trial.before[: len(self.controls)]
        return Effect(lost, changed_by_control)

    @property
    def strength(self) -> float:
        """See `Suspect`."""
        if isinstance(self.trial, PatchTrial) and self.trial.is_object:
            return 0.0
        if self.is_foreign:
            return max(self.flips.size, self.losses.size)
        if not self.trial.is_told_apart:  # a model that has hardly begun flips on anything
            return 0.0
        return _WEIGHTS[self.kind] * self.flips.size

    @cached_property
    def alarm(self) -> bool:
        """Whether the part is taken for a shortcut."""
        if self.strength < ALARM:
            return False
        if self.is_foreign:
            return self.flips.is_clear or self.losses.is_clear
        if self.kind == "background":
            # The control takes the hosts' own backgrounds away too, so where all classes lean on theirs it is as high.
            is_strong = self.flips.size >= _MANY_FLIPPED and self.losses.share >= _LEAST_LOST
            return self.flips.is_clear and (self.losses.size > 0 or is_strong)
        return self.flips.is_clear and self.losses.is_clear


def _share(changed: np.ndarray) -> float:
    if not len(changed):
        return math.nan
    return float(changed.mean())
