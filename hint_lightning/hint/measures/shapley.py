"""Shapley values of neurons for all concepts at once, with the classifier refitted on every subset.

The value of a subset S of neurons is the share of a concept's variance that least squares on S explains:
``v(S) = C[S]' G[S, S]^-1 C[S]``, where G holds the neurons' correlations with a ridge and C their correlations with
the concepts. One factorisation of ``G[S, S]`` tells what each neuron outside S would add, and what each one inside
adds to the rest. If the size of S is uniform on 0..n, the mean of that gain is the neuron's Shapley value.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from hint_lightning.core.devices import from_host
from hint_lightning.core.ranks import Ranks
from hint_lightning.hint.measures.classifiers import RIDGE
from hint_lightning.hint.measures.moments import LARGE

EXACT_UP_TO = 10
SUBSETS_PER_PERMUTATION = 4
# Subsets of a size s are drawn in proportion to (s + OFFSET) ** -DECAY, and weighted to make up for that.
DECAY = 1.5
OFFSET = 8.0
_NEURONS_AT_ONCE = 512


@dataclass(frozen=True)
class Shapley:
    """``(neurons, concepts)`` values and their standard errors from sampling, which are 0 for exact values."""

    values: Tensor
    errors: Tensor


def variance_shapley(gram: Tensor, targets: Tensor, *, permutations: int, seed: int, ranks: Ranks) -> Shapley:
    """Share each concept's explained variance among the neurons. This is a collective call.

    The values are exact for up to `EXACT_UP_TO` neurons. They are never negative and always sum to ``v(all)``.

    Args:
        gram: ``(neurons, neurons)``, G.
        targets: ``(neurons, concepts)``, C.
        permutations: The sampling effort; each stands for `SUBSETS_PER_PERMUTATION` subsets.
        seed: Fixes the subsets, on any device and any number of ranks.
        ranks: The processes that share the subsets.
    """
    neurons = len(gram)
    if neurons <= EXACT_UP_TO:
        members = all_subsets(neurons, gram.device)
        sizes = members.sum(1)
        weights = gram.new_tensor([1 / (neurons + 1) / math.comb(neurons, size) for size in range(neurons + 1)])
        orders = members.byte().argsort(dim=1, descending=True, stable=True)
        values = torch.tensordot(weights[sizes], _gains(gram, targets, orders, sizes), dims=1)
        return Shapley(values, torch.zeros_like(values))

    sums = targets.new_zeros(2, *targets.shape)
    for orders, sizes, weights in _batches(gram, targets, permutations, seed, ranks):
        one, other = _gains(gram, targets, orders, sizes).flatten(1).unflatten(0, (2, -1))
        sums[0].view(-1).addmv_(one.T, weights).addmv_(other.T, weights)
        sums[1].view(-1).addmv_(one.sub_(other).square_().T, weights.square())
    values, variances = ranks.sum(sums)
    factor, failure = torch.linalg.cholesky_ex(gram)  # it does not wait for the device
    explained = torch.linalg.solve_triangular(factor, targets, upper=False).square().sum(0)
    explained = explained.where(failure == 0, torch.nan)
    scale = explained / values.sum(0).clamp_min(1e-30)
    return Shapley(_equal_for_duplicates(values, gram) * scale, variances.sqrt() * scale)


def all_subsets(neurons: int, device: torch.device) -> Tensor:
    """``(2**neurons, neurons)`` booleans; row i holds the bits of i."""
    return (torch.arange(2**neurons, device=device)[:, None] >> torch.arange(neurons, device=device)) & 1 == 1


def _gains(gram: Tensor, targets: Tensor, orders: Tensor, sizes: Tensor) -> Tensor:
    """``v(S + j) - v(S - j)`` as ``(subsets, neurons, concepts)``.

    Args:
        gram: G.
        targets: C.
        orders: ``(subsets, largest size)``: each S, padded with other neurons.
        sizes: ``(subsets,)``.
    """
    subsets, largest = orders.shape
    if largest * len(gram) > LARGE:
        subsets_in_turn = zip(orders, sizes.tolist(), strict=True)
        return torch.stack([_gains_of_large(gram, targets, order[:size]) for order, size in subsets_in_turn])
    inside = torch.arange(largest, device=gram.device) < sizes[:, None]
    rows = gram[orders]
    columns = orders[:, None].expand(-1, largest, -1)
    factor = torch.linalg.cholesky_ex(rows.gather(2, columns)).L
    identity = torch.eye(largest, dtype=gram.dtype, device=gram.device)
    inverse = torch.linalg.solve_triangular(factor, identity, upper=False) * inside[:, :, None]  # drops the padding
    whitened = inverse @ rows
    # A neuron outside is scored by its residual after S, and one inside by its coefficient in the fit on S.
    whitened.scatter_(2, columns, torch.where(inside[:, None], inverse, whitened.gather(2, columns)))
    outside = gram.new_ones(subsets, len(gram)).scatter_(1, orders, (~inside).to(gram.dtype))
    lengths = whitened.square().sum(1)
    scale = torch.where(outside > 0, (gram.diagonal() - lengths).clamp_min(RIDGE / 2), lengths).rsqrt()
    gains = targets * (outside * scale)[:, :, None]
    return gains.baddbmm_(whitened.mul_(scale[:, None]).mT, inverse @ targets[orders], alpha=-1).square_()


def _gains_of_large(gram: Tensor, targets: Tensor, members: Tensor) -> Tensor:
    """`_gains` of one subset as ``(neurons, concepts)``, a few neurons at a time, so that it holds one large matrix."""
    factor = gram[members[:, None], members].T  # in LAPACK's order, so that it can be overwritten
    torch.linalg.cholesky_ex(factor, out=(factor, members.new_zeros((), dtype=torch.int32)))
    fitted = torch.linalg.solve_triangular(factor, targets[members], upper=False)
    gains = []
    for neurons in torch.arange(len(gram), device=gram.device).split(_NEURONS_AT_ONCE):
        itself = members[:, None] == neurons
        inside = itself.any(0)
        columns = torch.where(inside, itself.to(gram), gram[members[:, None], neurons])
        whitened = torch.linalg.solve_triangular(factor, columns, upper=False)
        lengths = whitened.square().sum(0)
        lengths = torch.where(inside, lengths, (gram.diagonal()[neurons] - lengths).clamp_min(RIDGE / 2))
        gains.append((targets[neurons] * ~inside[:, None] - whitened.T @ fitted).square() / lengths[:, None])
    return torch.cat(gains)


def _batches(
    gram: Tensor, targets: Tensor, permutations: int, seed: int, ranks: Ranks
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Group this rank's pairs of subsets into batches that suit the device: the cache of a CPU, or a GPU's width."""
    neurons, concepts = targets.shape
    orders, sizes, weights = _pairs(neurons, permutations, seed)
    mine = slice(ranks.rank, None, ranks.size)
    orders = orders[mine]
    sizes = sizes[mine]
    weights = weights[mine]
    budget = 2**20 if gram.device.type == "cpu" else 2**26
    largest = sizes.max(axis=1)
    start = 0
    while start < len(sizes):
        fits = np.arange(1, len(sizes) - start + 1) * 2 * neurons * (largest[start:] + concepts) <= budget
        needs_little_padding = largest[start:] <= 2 * largest[start] + 4
        stop = start + max(1, int((fits & needs_little_padding).sum()))
        width = max(1, int(largest[start:stop].max()))
        flat = orders[start:stop, :, :width].swapaxes(0, 1).reshape(-1, width).astype(np.int64)
        yield (
            from_host(flat, gram.device),
            from_host(sizes[start:stop].T.flatten(), gram.device),
            from_host(weights[start:stop], gram.device).to(gram),
        )
        start = stop


@lru_cache(maxsize=8)
def _pairs(neurons: int, permutations: int, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Split the sizes 0..n into stretches and draw two subsets in each; their difference gives the variance.

    Small subsets are cheap and their gains vary most, so their stretches are the shortest.

    Returns:
        ``(pairs, 2, neurons)`` orders, ``(pairs, 2)`` places at which to cut them, and each subset's weight.
    """
    pairs = permutations * SUBSETS_PER_PERMUTATION // 2
    generator = np.random.default_rng(seed)
    first = OFFSET ** (1 - DECAY)
    last = (OFFSET + neurons) ** (1 - DECAY)
    # The empty set is one exact term, so it gets a pair to itself.
    edges = np.concatenate([[0], np.linspace(first, last, pairs) ** (1 / (1 - DECAY)) - OFFSET + 1])
    widths = np.diff(edges)
    sizes = (edges[:-1, None] + widths[:, None] * generator.random((pairs, 2))).astype(np.int64).clip(0, neurons)
    orders = generator.permuted(np.tile(np.arange(neurons, dtype=np.int16), (pairs, 2, 1)), axis=2)
    return orders, sizes, widths / 2 / (neurons + 1)


def _equal_for_duplicates(values: Tensor, gram: Tensor) -> Tensor:
    """Average over neurons that are copies of each other: their true values are equal, and only sampling differs."""
    first = (gram.abs() > 1 - 1e-5).byte().argmax(1)
    copies = torch.zeros_like(values[:, 0]).index_add_(0, first, torch.ones_like(values[:, 0]))
    return torch.zeros_like(values).index_add_(0, first, values)[first] / copies[first, None]
