"""The paper's equation 2: how far each neuron moves the refitted classifier's output, on average over rows."""

import math

import numpy as np
import torch
from torch import Tensor

from hint_lightning.core.ranks import Ranks
from hint_lightning.hint.measures.classifiers import discriminant_logit
from hint_lightning.hint.measures.shapley import EXACT_UP_TO, Shapley, all_subsets

_GROUPS = 4  # independent estimates, whose spread gives the standard error
_VALUES_AT_ONCE = 2**24


def paper_shapley(
    gram: Tensor,
    targets: Tensor,
    prevalence: Tensor,
    rows: Tensor,
    weights: Tensor,
    *,
    permutations: int,
    seed: int,
    ranks: Ranks,
) -> Shapley:
    """Take each row's Shapley values for the discriminant's probability, then their mean absolute value.

    This is a collective call; the ranks share the rows. The values are exact for up to `EXACT_UP_TO` neurons.

    Args:
        gram: ``(neurons, neurons)`` correlations with the ridge.
        targets: ``(neurons, concepts)`` correlations.
        prevalence: ``(concepts,)``.
        rows: ``(rows, neurons)``, standardised.
        weights: ``(rows,)``.
        permutations: How many orders of the neurons to sample, rounded up to a multiple of eight.
        seed: Fixes the orders.
        ranks: The processes that share the work.
    """
    share = (weights / weights.sum()).to(rows)[ranks.rank :: ranks.size]
    rows = rows[ranks.rank :: ranks.size]
    width = max(1, _VALUES_AT_ONCE // max(1, rows.numel()))
    estimates = []
    for part, q in zip(targets.split(width, dim=1), prevalence.split(width), strict=True):
        if len(gram) <= EXACT_UP_TO:
            signed = exact_row_values(gram, part, q, rows).expand(_GROUPS, -1, -1, -1)
        else:
            signed = _sampled_row_values(gram, part, q, rows, permutations, seed)
        direction = signed.mean(0).sign_().mul_(share)
        estimates.append(torch.stack([(group * direction).sum(-1).T for group in signed]))
    groups = ranks.sum(torch.cat(estimates, dim=2))
    return Shapley(groups.mean(0), groups.std(0) / _GROUPS**0.5)


def exact_row_values(gram: Tensor, targets: Tensor, prevalence: Tensor, rows: Tensor) -> Tensor:
    """Signed Shapley values as ``(concepts, neurons, rows)``, from a refit on every subset."""
    neurons = len(gram)
    # A subset counts for each neuron in it as the larger side of a difference, and for the others as the smaller.
    chance = [1 / neurons / math.comb(neurons - 1, size) for size in range(neurons)] + [0.0]
    values = rows.new_zeros(targets.shape[1], neurons, len(rows))
    for members in all_subsets(neurons, gram.device):
        size = int(members.sum())
        coefficients = torch.linalg.solve(gram[members][:, members], targets[members])
        explained = (coefficients * targets[members]).sum(0)
        output = discriminant_logit(rows[:, members] @ coefficients, explained, prevalence).sigmoid()
        weight = members.to(rows) * (chance[size - 1] + chance[size]) - chance[size]
        values.addcmul_(weight[:, None], output.T[:, None])
    is_alive = gram.count_nonzero(1) + targets.count_nonzero(1) > 1  # a dead neuron's terms cancel, but for rounding
    return values * is_alive[:, None]


def _sampled_row_values(
    gram: Tensor, targets: Tensor, prevalence: Tensor, rows: Tensor, permutations: int, seed: int
) -> Tensor:
    """Independent estimates as ``(groups, concepts, neurons, rows)``. One factorisation refits every prefix."""
    generator = np.random.default_rng(seed)
    pairs = math.ceil(permutations / 2 / _GROUPS)
    values = rows.new_zeros(_GROUPS, targets.shape[1], len(gram), len(rows))
    for pair in range(_GROUPS * pairs):
        forwards = torch.from_numpy(generator.permutation(len(gram))).to(gram.device)
        for order in (forwards, forwards.flip(0)):
            factor = torch.linalg.cholesky(gram[order][:, order])
            steps = torch.linalg.solve_triangular(factor, targets[order], upper=False).T
            whitened = torch.linalg.solve_triangular(factor, rows.T[order], upper=False).contiguous()
            for total, step, q in zip(values[pair % _GROUPS], steps[:, :, None], prevalence, strict=True):
                explained = step.square().cumsum(0)
                bias = discriminant_logit(torch.zeros_like(step), explained, q)
                slope = discriminant_logit(torch.ones_like(step), explained, q) - bias
                output = (whitened * step).cumsum_(0).mul_(slope).add_(bias).sigmoid_()
                moved = output.diff(dim=0, prepend=q.expand(1, len(rows))).mul_(step != 0)
                total.index_add_(0, order, moved)
    return values / (2 * pairs)
