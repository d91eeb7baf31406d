"""Every private name of torch, Lightning and TensorBoard that the package relies on. After upgrading, look here."""

import sys
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch.autograd.graph import Node
from torch.utils.checkpoint import CheckpointFunction

T = TypeVar("T")

_COMPILED = "_orig_mod"
WRAPPERS = (_COMPILED, "_fsdp_wrapped_module")  # what torch.compile and FSDP add to a dotted path
# Where a module keeps its own tensors, and all that torch and Lightning keep in one.
BUFFERS = "_buffers"
PARAMETERS = "_parameters"
MODULE_INTERNALS = frozenset([*vars(torch.nn.Module()), "_trainer"])
_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
# What a checkpoint that is not reentrant runs around its function. The name depends on torch's version.
_CHECKPOINT_GENERATORS = ("_checkpoint_without_reentrant_generator", "_checkpoint_without_reentrant_generator_impl")

_eager = ExitStack()
_eager_blocks: list[None] = []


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
    """Put ``wrapper(record_writer, path)`` under a ``SummaryWriter``'s thread, once, if it writes a local file.

    If anything there is not as expected, nothing is changed.
    """
    try:
        from tensorboard.summary.writer.record_writer import RecordWriter

        events = writer._get_file_writer().event_writer
        thread = events._async_writer._worker
        path = Path(events._file_name)
        if type(thread._record_writer) is RecordWriter and path.is_file():
            thread._record_writer = wrapper(thread._record_writer, path)  # type: ignore[call-arg]
        return thread._record_writer if isinstance(thread._record_writer, wrapper) else None
    except Exception:
        return None


def hooks_of(module: torch.nn.Module) -> list[Any]:
    """The functions that are hooked onto a module."""
    return [hook for kind in _HOOKS for hook in getattr(module, kind).values()]


def drop_later_hooks(module: torch.nn.Module) -> None:
    """Give a module empty tables for all but its forward pre-hooks. The caller puts its attributes back."""
    vars(module).update({kind: OrderedDict() for kind in _HOOKS[1:]})


def is_in_evaluation_step(module: Any) -> bool:
    """Say whether Lightning is inside a module's validation or test step, and not in a hook around it."""
    return getattr(module, "_current_fx_name", None) in ("validation_step", "test_step")


def innermost_function_mode() -> object:
    """The ``TorchFunctionMode`` that was entered last, if any."""
    return torch.overrides._get_current_function_mode()


def is_compile_wrapper(module: torch.nn.Module) -> bool:
    """Recognise what ``torch.compile`` returns for a module. Its own hooks run outside the compiled code."""
    return _COMPILED in module._modules


def hides_its_calls(model: torch.nn.Module, step_name: str) -> bool:
    """Say whether a model is compiled in a way that would also compile a hook on its outermost modules."""
    functions = [getattr(model, step_name, None), *(getattr(module, "forward", None) for module in _unwrapped(model))]
    if any(hasattr(function, "_torchdynamo_orig_callable") for function in functions):
        return True
    return any(getattr(module, "_compiled_call_impl", None) is not None for module in _unwrapped(model))


def _unwrapped(module: torch.nn.Module) -> Iterator[torch.nn.Module]:
    if not is_compile_wrapper(module):
        yield module
        for child in module.children():
            yield from _unwrapped(child)


def is_relu(node: Node) -> bool:
    """Say whether an autograd node is a ReLU's."""
    return node.name().startswith("ReluBackward")


def uncompiled() -> AbstractContextManager[Any]:
    """Run compiled modules as plain Python. Without dynamo nothing is compiled, and importing it takes seconds."""
    return torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else nullcontext()


@contextmanager
def eager_until_all_have_left() -> Iterator[None]:
    """`uncompiled`, for blocks that overlap without nesting, as those of two callbacks around one step do."""
    _eager_blocks.append(None)
    if len(_eager_blocks) == 1:
        _eager.enter_context(uncompiled())
    try:
        yield
    finally:
        _eager_blocks.pop()
        if not _eager_blocks:
            _eager.close()


@contextmanager
def no_checkpoints() -> Iterator[None]:
    """Run activation checkpoints as plain calls, for which they have no switch.

    Reentrant ones hide their layers from ``autograd.grad``, and the others run again without a pass's edits.
    """
    if "apply" in vars(CheckpointFunction):  # an outer block has done it
        yield
        return
    names = vars(torch.utils.checkpoint)
    generators = {name: names[name] for name in _CHECKPOINT_GENERATORS if name in names}
    CheckpointFunction.apply = _call_directly
    names.update(dict.fromkeys(generators, _yield_once))
    try:
        yield
    finally:
        del CheckpointFunction.apply
        names.update(generators)


def _yield_once(*args: Any, **kwargs: Any) -> Iterator[None]:
    yield


def _call_directly(function: Callable[..., Any], _preserve_rng_state: bool, *args: Any) -> Any:
    return function(*args)
