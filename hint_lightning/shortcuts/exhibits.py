"""Cut the evidence of a trial down to a few small pictures."""

import numpy as np
import torch
from torch import Tensor

from hint_lightning.core.colours import channel_range, natural_colours, resize
from hint_lightning.core.devices import from_host, to_host
from hint_lightning.shortcuts.matching import small_pictures
from hint_lightning.shortcuts.result import Exhibit
from hint_lightning.shortcuts.trials import PatchTrial, Trial
from hint_lightning.shortcuts.verdict import TrialOutcome

_SHOWN, _PATCH_SIDE = 6, 32


class Exhibitor:
    """Makes the pictures that a `Suspect` keeps, in natural colours."""

    def __init__(self, small: Tensor, names: list[str]) -> None:
        self._small, self._names = small, names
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
        trial, own, removed, pasted = outcome.trial, outcome.own, outcome.removed, outcome.pasted
        if own is None or removed is None:
            return None
        donors = _first((own == trial.label).astype(int) + ((own == trial.label) & (removed != trial.label)))
        hosts = _first((pasted == trial.label).astype(int))
        made = (trial.masks(len(own))[:, None], donors), (trial.removed(len(own)), donors)
        masks, without, after = to_host(
            [
                small_pictures(pictures[from_host(rows, pictures.device)])
                for pictures, rows in (*made, (trial.pasted(len(pasted)), hosts))
            ]
        )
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


def _first(marks: np.ndarray) -> np.ndarray:
    return np.argsort(-marks, kind="stable")[:_SHOWN]


def _around(picture: Tensor, outline: Tensor) -> Tensor:
    """The smallest square of a picture that holds the outline, as far as the picture allows."""
    spans = [outline.any(axis).nonzero()[[0, -1], 0].tolist() for axis in (1, 0)]
    side = max(last - first + 1 for first, last in spans)
    top, left = (
        max(0, min((first + last + 1 - side) // 2, length - side))
        for (first, last), length in zip(spans, outline.shape, strict=True)
    )
    return picture[:, top : top + side, left : left + side]
