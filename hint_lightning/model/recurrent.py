"""Let gradients pass through recurrent layers in eval mode, which cuDNN's kernels refuse."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import nn

_KINDS = ("LSTM", "GRU", "RNN")


class _Wrapped(partial[Any]):
    """A ``forward`` that already runs without cuDNN."""


@contextmanager
def recurrent_layers_without_cudnn(model: nn.Module) -> Iterator[None]:
    """Run the model's recurrent layers on torch's own kernels. The other layers keep cuDNN."""
    with ExitStack() as stack:
        for module in model.modules():
            if isinstance(vars(module).get("forward"), _Wrapped):  # by a pass around this one
                continue
            if isinstance(module, nn.RNNBase) and "forward" not in vars(module):
                vars(module)["forward"] = _Wrapped(_without_cudnn()(module.forward))
                stack.callback(vars(module).pop, "forward", None)
            elif isinstance(module, nn.RNNBase) or _is_scripted_and_recurrent(module):
                stack.enter_context(_without_cudnn())  # its call cannot be wrapped
        yield


def _is_scripted_and_recurrent(module: nn.Module) -> bool:
    return isinstance(module, torch.jit.ScriptModule) and getattr(module, "original_name", "") in _KINDS


@contextmanager
def _without_cudnn() -> Iterator[None]:
    was_enabled = torch.backends.cudnn.enabled
    torch.backends.cudnn.enabled = False  # cudnn.flags would also reset the other settings
    try:
        yield
    finally:
        torch.backends.cudnn.enabled = was_enabled
