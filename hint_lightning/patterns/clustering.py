"""Find the directions that many cells share, by spherical k-means, and check them on two halves of the images."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from hint_lightning.core.devices import from_host
from hint_lightning.data.selection import Indices, scramble

STEPS = 20
_STARTING_CELLS = 4096
_FAVOUR = 2  # a row's chance to start a pattern grows with this power of its distance from the earlier ones
_COMPARED_CELLS = 4096
_CHANCE_QUANTILE = 0.9
_LEAST_CHANCE = 0.5  # in pure noise, fitted directions agree a little better than random cells
_FEWEST_CELLS = 4  # for each pattern, in each half


@dataclass(frozen=True)
class Agreement:
    """How well each pattern comes out of both halves of the images.

    Attributes:
        values: ``(patterns,)`` correlations; NaN where the images cannot be halved.
        chance: What random cells reach when they are taken for patterns: nine in ten stay below it. Where most cells
            are alike, many reach 1, so it is at most halfway from their mean to 1. It is at least 0.5.
    """

    values: Tensor
    chance: Tensor


def spherical_k_means(rows: Tensor, count: int, seed: int) -> Tensor:
    """Give ``(count, neurons)`` directions for rows of length 1. It does not wait for the device."""
    directions = _spread_rows(rows, count, seed)
    for _ in range(STEPS):
        sums = torch.zeros_like(directions).index_add_(0, (rows @ directions.T).argmax(1), rows)
        directions = functional.normalize(sums + 1e-6 * directions, dim=1)  # one that lost its cells stays where it is
    return directions


def _random_rows(rows: Tensor, count: int, seed: int) -> Tensor:
    return rows[from_host(scramble(seed, np.arange(len(rows))).argsort()[:count], rows.device)]


def _spread_rows(rows: Tensor, count: int, seed: int) -> Tensor:
    """Draw rows one by one, favouring those far from the earlier ones. So a rare thing gets a pattern of its own."""
    rows = _random_rows(rows, _STARTING_CELLS, seed)
    luck = np.random.default_rng(seed).gumbel(size=(count, len(rows))).astype(np.float32)
    distances = torch.full_like(rows[:, 0], 2)
    chosen = []
    for own in from_host(luck, rows.device):
        chosen.append(rows.index_select(0, (_FAVOUR * distances.clamp_min(1e-4).log() + own).argmax()[None]))
        distances = distances.minimum(1 - rows @ chosen[-1][0])
    return torch.cat(chosen)


def agreement(rows: Tensor, directions: Tensor, groups: Indices, seed: int) -> Agreement:
    """Fit again on each half of the images, and find each pattern's nearest direction in both.

    Its agreement is the lowest correlation among those three directions' codes, which are their cosines with the cells.

    Args:
        rows: The cells, of length 1.
        directions: The patterns that were fitted to all of them.
        groups: For each row, a number that the copies of an image share. A group stays in one half.
        seed: Chooses the halves and the starts.
    """
    count = len(directions)
    in_first = _first_half(groups, seed)
    if min(in_first.sum(), (~in_first).sum()) < _FEWEST_CELLS * count:
        return Agreement(directions[:, 0] * torch.nan, directions[0, 0] * torch.nan)
    halves = [rows[from_host(np.flatnonzero(half), rows.device)] for half in (in_first, ~in_first)]
    some = rows[:: -(-len(rows) // _COMPARED_CELLS)]
    some = some - some.mean(0)
    fitted = [spherical_k_means(half, count, seed + turn) for turn, half in enumerate(halves, 1)]
    random = [_random_rows(own, count, seed + turn) for turn, own in enumerate([rows, *halves], 3)]
    by_chance = _least_correlation(some, *random).sort().values
    chance = by_chance[round(_CHANCE_QUANTILE * (count - 1))].minimum((1 + by_chance.mean()) / 2)
    return Agreement(_least_correlation(some, directions, *fitted), chance.clamp_min(_LEAST_CHANCE))


def _first_half(groups: Indices, seed: int) -> np.ndarray:
    """Deal out whole groups, the largest first, so that the halves are nearly equal."""
    names, places, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    in_first = np.zeros(len(names), dtype=bool)
    lead = 0
    for group in np.lexsort([scramble(seed, -1, names), -sizes]):
        in_first[group] = lead <= 0
        lead += sizes[group] if in_first[group] else -sizes[group]
    return in_first[places]


def _least_correlation(rows: Tensor, directions: Tensor, first: Tensor, second: Tensor) -> Tensor:
    own, *halves = (functional.normalize(one @ rows.T, dim=1) for one in (directions, first, second))
    (to_first, in_first), (to_second, in_second) = ((own @ half.T).max(1) for half in halves)
    between = (halves[0][in_first] * halves[1][in_second]).sum(1)
    return between.minimum(to_first).minimum(to_second)
