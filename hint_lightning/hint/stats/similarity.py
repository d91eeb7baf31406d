"""How alike two layers arrange the same images. It needs no labels."""

import math

import torch
from torch import Tensor

FEWEST_ROWS = 10


def standardised(features: Tensor) -> Tensor:
    """Give each column of ``(rows, neurons)`` a mean of 0 and a variance of 1, or all zeros if it never varies."""
    variance, mean = torch.var_mean(features.double(), dim=0, correction=0)
    return ((features - mean) * torch.where(variance > 1e-12 * mean.square(), variance.rsqrt(), 0)).float()


def narrowed(rows: Tensor) -> Tensor:
    """Rotate ``(rows, neurons)`` into no more columns than there are rows. All their dot products stay the same."""
    if rows.shape[1] <= len(rows):
        return rows
    return torch.linalg.qr(rows.T, mode="r").R.T


def similarity(one: Tensor, other: Tensor) -> float:
    """The linear centred kernel alignment (CKA) of two ``(rows, columns)`` tables of the same images, from 0 to 1.

    It is 1 if one is the other rotated or scaled, and 0 if they are unrelated, or only one of them varies. The plain
    estimate counts each image's likeness to itself, so that unrelated wide layers score high on few images. This one
    leaves that out (Song et al., 2012; Kornblith et al., 2019).
    """
    if len(one) < FEWEST_ROWS:
        return math.nan
    mine = _centred_products(one)
    theirs = _centred_products(other)
    if not mine.any() and not theirs.any():
        return math.nan
    alignment = (mine * theirs).sum() / (mine.norm() * theirs.norm())
    return float(alignment.nan_to_num(0).clamp(0, 1))


def effective_rank(rows: Tensor) -> float:
    """In about how many directions the rows vary: the exponential of the entropy of their singular values."""
    values = torch.linalg.svdvals(rows.float())
    if not values.any():
        return 0.0
    return float(torch.special.entr(values / values.sum()).sum().exp())


def _centred_products(rows: Tensor) -> Tensor:
    """The dot products of each two different rows, centred so that every row and column of them sums to 0."""
    count = len(rows)
    products = (rows.float() @ rows.float().T).double().fill_diagonal_(0)
    means = products.sum(0) / (count - 2)
    means -= means.sum() / (2 * (count - 1))
    return (products - means - means[:, None]).fill_diagonal_(0)
