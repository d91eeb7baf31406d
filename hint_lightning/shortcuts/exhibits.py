"""Cut the evidence of a trial down to a few small pictures."""

import numpy as np
import torch
from torch import Tensor

from hint_lightning.core.devices import to_host
from hint_lightning.data.colours import channel_range, natural_colours, resize
from hint_lightning.shortcuts.matching import small_pictures
from hint_lightning.shortcuts.result import Exhibit
from hint_lightning.shortcuts.trials import PatchTrial, Trial
from hint_lightning.shortcuts.verdict import TrialOutcome

_SHOWN = 6
_PATCH_SIDE = 32


class Exhibitor:
    """Makes the pictures that a `Suspect` keeps, in natural colours."""

    def __init__(self, small: Tensor, names: list[str]) -> None:
        self._small = small
        self._names = names
        self._range = channel_range(self._small)

    def patches(self, trial: Trial) -> Tensor:
        """The square around the part in the first donors; for a background, the whole image."""
        pictures = list(self._small[trial.donors[:_SHOWN]])
        if isinstance(trial, PatchTrial):
            pictures = [_around(*pair) for pair in zip(pictures, trial.outlines, strict=False)]
        squares = torch.cat([resize(picture[None], (_PATCH_SIDE, _PATCH_SIDE)) for picture in pictures])
        return natural_colours(squares, self._range)

    def exhibit(self, outcome: TrialOutcome) -> Exhibit | None:
        """The pictures of a full trial; None for a short one."""
        trial = outcome.trial
        own = outcome.own
        removed = outcome.removed
        pasted = outcome.pasted
        if own is None or removed is None:
            return None
        is_recognised = own == trial.label
        is_lost = is_recognised & (removed != trial.label)
        donors = _highest(is_recognised.astype(int) + is_lost)
        hosts = _highest((pasted == trial.label).astype(int))
        parts = [trial.masks(donors)[:, None], trial.removed(donors), trial.pasted(hosts)]
        masks, without, after = to_host([small_pictures(part) for part in parts])
        before = trial.before[hosts]
        seen = {"own": own[donors], "removed": removed[donors], "before": before, "after": pasted[hosts]}
        return Exhibit(
            own=natural_colours(self._small[trial.donors[donors]], self._range),
            masks=masks[:, 0] > 0.5,
            removed=natural_colours(without, self._range),
            before=natural_colours(self._small[trial.hosts[hosts]], self._range),
            after=natural_colours(after, self._range),
            seen={key: [self._names[label] for label in labels.tolist()] for key, labels in seen.items()},
        )


def _highest(scores: np.ndarray) -> np.ndarray:
    """The indices of the images to show."""
    return np.argsort(-scores, kind="stable")[:_SHOWN]


def _around(picture: Tensor, outline: Tensor) -> Tensor:
    """The smallest square of a picture that holds the outline, as far as the picture allows."""
    height, width = outline.shape
    first_row, last_row = outline.any(1).nonzero()[[0, -1], 0].tolist()
    first_column, last_column = outline.any(0).nonzero()[[0, -1], 0].tolist()
    side = max(last_row - first_row, last_column - first_column) + 1
    top = max(0, min((first_row + last_row + 1 - side) // 2, height - side))
    left = max(0, min((first_column + last_column + 1 - side) // 2, width - side))
    return picture[:, top : top + side, left : left + side]
