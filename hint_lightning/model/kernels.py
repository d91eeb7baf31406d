"""Spare a CPU the copy of a convolution's weights that it makes, forwards and backwards, for channels-last images."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode


class ChannelsLastKernels(TorchFunctionMode):
    """Gives each convolution a channels-last copy of its frozen weights, and keeps the copy for the next pass.

    The model's own code never sees a copy. One is made anew when the sum of the weights' filters has changed.
    """

    def __init__(self) -> None:
        super().__init__()
        self._copies: dict[Tensor, tuple[Tensor, Tensor]] = {}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.conv2d and len(args) > 1 and _is_worth_copying(args[1]):
            args = (args[0], self._copy_of(args[1]), *args[2:])
        return func(*args, **(kwargs or {}))

    def _copy_of(self, weight: Tensor) -> Tensor:
        checksum = weight.sum(0)
        if weight not in self._copies or not torch.equal(checksum, self._copies[weight][0]):
            self._copies[weight] = (checksum, weight.contiguous(memory_format=torch.channels_last))
        return self._copies[weight][1]


def _is_worth_copying(weight: object) -> bool:
    if type(weight) is not nn.Parameter or weight.requires_grad or weight.dtype != torch.float32:
        return False  # in 16 bits, a sum would miss small changes
    return not weight.is_contiguous(memory_format=torch.channels_last)
