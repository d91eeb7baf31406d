"""Lay a convolution's weights out as a CPU is fastest with them, for channels-last images."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

_LONGEST_SIDE = 2  # of a grid on which a product with one matrix beats a convolution


class ChannelsLastKernels(TorchFunctionMode):
    """Gives each convolution a copy of its frozen weights, and keeps the copy for the next pass.

    The copy has its channels last, which a CPU would otherwise arrange in every pass, forwards and backwards. On a
    tiny grid most of a kernel lies over the padding, so there the copy is a matrix that leaves those parts out.

    The model's own code never sees a copy. One is made anew when the sum of the weights' filters has changed.
    """

    def __init__(self) -> None:
        super().__init__()
        self._copies: dict[Tensor, tuple[Tensor, object, Tensor]] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not torch.conv2d or len(args) < 2 or not _can_be_copied(args[1]):
            return func(*args, **(kwargs or {}))
        images, weight, *rest = args
        if len(rest) == 5 and _is_on_a_tiny_grid(*args):
            grid = images.shape[2:]
            matrix = self._copy_of(weight, grid, partial(_as_matrix, grid=grid))
            cells = functional.linear(images.movedim(1, -1).flatten(1), matrix).unflatten(1, (*grid, -1))
            return (cells if rest[0] is None else cells + rest[0].to(cells.dtype)).movedim(-1, 1)
        if not weight.is_contiguous(memory_format=torch.channels_last):
            weight = self._copy_of(weight, None, partial(Tensor.contiguous, memory_format=torch.channels_last))
        return func(images, weight, *rest, **(kwargs or {}))

    def _copy_of(self, weight: Tensor, grid: object, make: Callable[[Tensor], Tensor]) -> Tensor:
        checksum = weight.sum(0)
        kept = self._copies.get(weight)
        if kept is None or kept[1] != grid or not torch.equal(checksum, kept[0]):
            self._copies[weight] = (checksum, grid, make(weight))
        return self._copies[weight][2]


def _can_be_copied(weight: object) -> bool:
    """In 16 bits, a sum would miss small changes."""
    return type(weight) is nn.Parameter and not weight.requires_grad and weight.dtype == torch.float32


def _is_on_a_tiny_grid(
    images: Tensor, weight: Tensor, bias: object, stride: object, padding: object, dilation: object, groups: int
) -> bool:
    """Say whether this is a plain 3 x 3 convolution that keeps the size of a grid of at most 2 x 2."""
    is_plain = weight.shape[2:] == (3, 3) and stride == padding == dilation == (1, 1) and groups == 1
    return is_plain and type(images) is Tensor and images.ndim == 4 and max(images.shape[2:]) <= _LONGEST_SIDE


def _as_matrix(weight: Tensor, grid: torch.Size) -> Tensor:
    """The convolution as a matrix from all cells' channels to all cells' filters."""
    height, width = grid
    taps = weight.movedim(1, -1)
    rows = [taps[:, 1 - y : 1 - y + height, 1 - x : 1 - x + width] for y in range(height) for x in range(width)]
    return torch.cat(rows).flatten(1)
