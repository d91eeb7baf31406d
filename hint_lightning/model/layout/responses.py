"""Test a reading of a layer's output: change one half of the input, and see which positions answer."""

import enum
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

_CLEAR = math.log(3)  # a position belongs to one half if it answers that many times more strongly to it
_FEWEST_CLEAR = 0.15
_MOST_MISPLACED = 0.1
_LEAST_CORRELATION = 0.3


class Verdict(enum.IntEnum):
    """What the answers say of a grid, from the worst to the best."""

    MISPLACED = 0  # positions belong to parts of the input, but not to those where the grid puts them
    SILENT = 1  # positions answer to all of the input alike
    LEANING = 2  # they answer to all of it, but more to their own side
    IN_PLACE = 3


def with_halves_changed(image: Tensor, axis: int) -> Tensor:
    """Copy a batch of one twice, with noise in the first and in the second half of an axis."""
    low, high = image.float().aminmax()
    noise = torch.rand(image.shape, generator=torch.Generator().manual_seed(0), device="cpu", dtype=torch.float32)
    noise = low + noise.to(image.device) * torch.where(high > low, high - low, 1)
    if not image.is_floating_point():
        noise = noise.round()
    first, second = image.tensor_split(2, axis)
    noisy_first, noisy_second = noise.to(image.dtype).tensor_split(2, axis)
    return torch.cat([torch.cat([noisy_first, second], axis), torch.cat([first, noisy_second], axis)])


def answers(changed: Tensor, original: Tensor) -> Tensor:
    """How far each position of ``(2, neurons, *grid)`` features has moved from the original's, as ``(2, *grid)``."""
    return (changed.detach() - original.detach()).abs().sum(1, dtype=torch.float32)


def judge(by_axis: Sequence[np.ndarray]) -> Verdict:
    """Judge a grid from its `answers` for each of the input's axes. One with fewer axes lies along the last ones."""
    if not by_axis or len(by_axis) < by_axis[0].ndim - 1:
        return Verdict.SILENT
    missing = len(by_axis) - (by_axis[0].ndim - 1)
    verdicts = [_along(found, axis) for axis, found in enumerate(by_axis[missing:]) if found.shape[axis + 1] > 1]
    return min(verdicts, default=Verdict.SILENT)


@np.errstate(all="ignore")  # a layer that does not answer gives 0 / 0
def _along(found: np.ndarray, axis: int) -> Verdict:
    first, second = np.moveaxis(found + 1e-4 * found.mean(), axis + 1, 1).reshape(2, found.shape[axis + 1], -1)
    lean = np.log(second / first)
    lean[~np.isfinite(lean)] = 0
    early = (lean < -_CLEAR).sum(1)
    late = (lean > _CLEAR).sum(1)
    if min(early.sum(), late.sum()) >= _FEWEST_CLEAR * lean.size:
        # The halves may meet anywhere: padding shifts a grid, and a causal layer looks back.
        misplaced = (late.cumsum() + early.sum() - early.cumsum()).min()
        if misplaced > _MOST_MISPLACED * (early + late).sum():
            return Verdict.MISPLACED
        return Verdict.IN_PLACE
    places = np.repeat(np.arange(len(lean)), lean.shape[1])
    correlation = np.corrcoef(places, lean.flatten())[0, 1]
    chance = 2 / math.sqrt(lean.size - 1)  # two standard deviations of the correlation in a shuffled grid
    if correlation > max(_LEAST_CORRELATION, chance):
        return Verdict.LEANING
    return Verdict.SILENT
