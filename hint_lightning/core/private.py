"""Every private name of torch and Lightning that the package relies on. After upgrading either, look here first."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch.autograd.graph import Node
from torch.utils.checkpoint import CheckpointFunction

COMPILE_WRAPPER = "_orig_mod"  # what torch.compile adds to a dotted path
BUFFERS, PARAMETERS = "_buffers", "_parameters"  # where a module keeps its own tensors


def logging_step(trainer: Any) -> int:
    """The step that Lightning gives to the user's own scalars, which is not ``global_step``."""
    return getattr(trainer.fit_loop.epoch_loop, "_batches_that_stepped", trainer.global_step)


def add_summary(writer: Any, summary: Any, step: int) -> None:
    """Give a ready-made summary to a ``SummaryWriter``."""
    writer._get_file_writer().add_summary(summary, step)


def is_relu(node: Node) -> bool:
    """Say whether an autograd node is a ReLU's."""
    return node.name().startswith("ReluBackward")


def uncompiled() -> AbstractContextManager[Any]:
    """Run compiled modules as plain Python. Without dynamo nothing is compiled, and importing it takes seconds."""
    return torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else nullcontext()


@contextmanager
def no_reentrant_checkpoints() -> Iterator[None]:
    """Run reentrant checkpoints as plain calls. They hide their layers from ``autograd.grad``, and have no switch."""
    if "apply" in vars(CheckpointFunction):  # an outer block has done it
        yield
        return
    CheckpointFunction.apply = _call_directly
    try:
        yield
    finally:
        del CheckpointFunction.apply


def _call_directly(function: Callable[..., Any], _preserve_rng_state: bool, *args: Any) -> Any:
    return function(*args)
