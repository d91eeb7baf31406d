"""Look for one snapshot's patterns in the cells of others."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

from hint_lightning.core.errors import ConfigurationError, check_choice
from hint_lightning.patterns.kept import KeptCells
from hint_lightning.patterns.push import typical_cells
from hint_lightning.storage.snapshot import Stamp

FEWEST_CELLS = 10  # of a pattern, among those that both snapshots kept
_RIDGE = 0.1  # as a share of a neuron's usual variance
_FOLDS = 4


@dataclass(frozen=True, eq=False)
class PatternCurves:
    """How each pattern of one snapshot fared through training. A value that cannot be had is NaN.

    The curves favour the snapshot that defined the patterns, so they rise towards it even in a healthy run. Compare
    patterns with each other, and runs with each other. A fall after that snapshot does not mean that one was lost.

    Attributes:
        stamps: The snapshots that kept cells.
        readability: ``(snapshots, patterns)``: the average precision with which a linear probe on that snapshot finds
            the pattern's cells, on images that it was not fitted to.
        push: The same shape: what those cells then added to the class that the pattern pushes most.
    """

    stamps: Sequence[Stamp]
    readability: Tensor
    push: Tensor

    @property
    def epochs(self) -> list[int]:
        """The snapshots' epochs."""
        return [stamp.epoch for stamp in self.stamps]

    def gains(self, since: int | None = None, curve: Literal["readability", "push"] = "readability") -> Tensor:
        """``(patterns,)``: a curve's last value, less that at the end of epoch ``since``, or less its first.

        A striking mark is readable before the model has any use for it. When it came to be used, shows in its push.
        """
        check_choice("curve", curve, ("readability", "push"))
        rows = [row for row, epoch in enumerate(self.epochs) if since is None or epoch == since]
        if not rows:
            raise ConfigurationError(f"No cells were kept in epoch {since}. The epochs that have some: {self.epochs}.")
        values = self.push if curve == "push" else self.readability
        return values[-1] - values[rows[0 if since is None else -1]]


def read_back(
    kept: KeptCells, rows: Tensor, owners: Tensor, groups: Tensor, pushed: Tensor | None, count: int
) -> tuple[Tensor, Tensor]:
    """Give one row of each of the curves.

    Args:
        kept: A snapshot's cells.
        rows: Those that the patterns' own snapshot has too.
        owners: For each of these, the pattern that it belongs to there.
        groups: For each, a number that the cells of an image and of its copies share.
        pushed: ``(patterns,)``: the class that each pushes most, if that is known.
        count: How many patterns there are.
    """
    nothing = torch.full((count,), torch.nan, device="cpu")
    folds = groups.unique(return_inverse=True)[1] % _FOLDS
    if len(folds.unique()) < 2:
        return nothing, nothing
    values = kept.values(rows)
    targets = functional.one_hot(owners, count).float()
    is_known = targets.sum(0) >= FEWEST_CELLS
    scores = _out_of_fold(functional.normalize(values, dim=1), targets, folds)
    readability = _average_precision(scores, targets).where(is_known, torch.nan)
    if pushed is None or kept.slopes is None or pushed.max() >= len(kept.slopes):
        return readability, nothing
    push = (typical_cells(values, owners, count) * kept.slopes[pushed].float()).sum(1)
    return readability, push.where(is_known, torch.nan)


def _out_of_fold(rows: Tensor, targets: Tensor, folds: Tensor) -> Tensor:
    """Score each row by ridge regression on the other folds."""
    rows = rows - rows.mean(0)
    parts = [folds == fold for fold in folds.unique()]
    grams = torch.stack([rows[part].T @ rows[part] for part in parts]).double()
    products = torch.stack([rows[part].T @ targets[part] for part in parts]).double()
    total = grams.sum(0)
    total += (_RIDGE * total.diagonal().mean() + 1e-9) * torch.eye(len(total), dtype=total.dtype, device="cpu")
    scores = torch.zeros_like(targets)
    for part, gram, product in zip(parts, grams, products, strict=True):
        scores[part] = rows[part] @ torch.linalg.solve(total - gram, products.sum(0) - product).float()
    return scores


def _average_precision(scores: Tensor, targets: Tensor) -> Tensor:
    """For each column: the mean precision at its own rows' ranks."""
    hits = targets.T.gather(1, scores.T.contiguous().argsort(dim=1, descending=True, stable=True))
    precision = hits.cumsum(1) / torch.arange(1, len(scores) + 1, device="cpu")
    return (precision * hits).sum(1) / hits.sum(1)
