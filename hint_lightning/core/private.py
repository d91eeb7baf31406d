"""Every private name of torch, Lightning and TensorBoard that the package relies on. After upgrading, look here."""

import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch.autograd.graph import Node
from torch.utils.checkpoint import CheckpointFunction

T = TypeVar("T")

COMPILE_WRAPPER = "_orig_mod"  # what torch.compile adds to a dotted path
BUFFERS, PARAMETERS = "_buffers", "_parameters"  # where a module keeps its own tensors


def logging_step(trainer: Any) -> int:
    """The step that Lightning gives to the user's own scalars, which is not ``global_step``."""
    return getattr(trainer.fit_loop.epoch_loop, "_batches_that_stepped", trainer.global_step)


def has_fetched_a_batch(trainer: Any, dataloader_idx: int) -> bool:
    """Say whether the evaluation that is starting holds a batch of that loader. It fetches ahead from a stream."""
    fetcher = getattr(getattr(trainer, "_evaluation_loop", None), "_data_fetcher", None)
    return any(fetched[-1] == dataloader_idx for fetched in getattr(fetcher, "batches", ()))


def wrapped_sampler(sampler: Any) -> Any:
    """The sampler that another draws from, or None. Lightning's ``DistributedSamplerWrapper`` keeps it hidden."""
    return getattr(sampler, "sampler", getattr(getattr(sampler, "dataset", None), "_sampler", None))


def add_summary(writer: Any, summary: Any, step: int) -> None:
    """Give a ready-made summary to a ``SummaryWriter``."""
    writer._get_file_writer().add_summary(summary, step)


def wrap_record_writer(writer: Any, wrapper: type[T]) -> T | None:
    """Put ``wrapper(record_writer, path)`` under a ``SummaryWriter``'s thread, once, if it writes a local file."""
    try:
        events = writer._get_file_writer().event_writer
        thread, path = events._async_writer._worker, Path(events._file_name)
        if not isinstance(thread._record_writer, wrapper) and path.is_file():
            thread._record_writer = wrapper(thread._record_writer, path)  # type: ignore[call-arg]
    except AttributeError:
        return None
    return thread._record_writer if isinstance(thread._record_writer, wrapper) else None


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
