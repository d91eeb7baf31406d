"""Run a user's model without leaving a trace on it or on the random generators."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any
from unittest import mock

import torch
from lightning_utilities.core.apply_func import apply_to_collection
from torch import Tensor, nn
from torch.nn.parameter import is_lazy
from torch.overrides import TorchFunctionMode
from torch.utils.checkpoint import CheckpointFunction

_after_inference = ContextVar("after_inference", default=False)


@contextmanager
def aside() -> Iterator[None]:
    """Step out of the caller's inference mode, with gradients off and the random generators isolated."""
    from lightning.pytorch.utilities.seed import isolate_rng  # late: the explorer must start quickly

    token = _after_inference.set(_after_inference.get() or torch.is_inference_mode_enabled())
    try:
        with torch.inference_mode(False), torch.no_grad(), isolate_rng(include_cuda=torch.cuda.is_initialized()):
            yield
    finally:
        _after_inference.reset(token)


@contextmanager
def observing(model: nn.Module, *, weights: Mapping[str, Tensor] | None = None) -> Iterator[None]:
    """Make extra passes through ``model`` safe, even inside inference mode.

    Inside, the model is in eval mode, runs uncompiled on copies of its buffers, and records gradients for
    activations only. Afterwards every attribute, flag and random generator is as it was. Objects that a forward
    pass changes in place, such as a list that it appends to, are not protected.

    Args:
        model: The user's model.
        weights: Tensors from `copy_weights`, to use in place of the model's own.
    """
    with ExitStack() as stack:
        stack.enter_context(aside())
        stack.enter_context(torch.enable_grad())
        stack.enter_context(torch.autograd.set_detect_anomaly(False))
        # Reentrant checkpointing hides its layers from autograd.grad.
        stack.enter_context(mock.patch.object(CheckpointFunction, "apply", _run_directly))
        if "torch._dynamo" in sys.modules:  # otherwise nothing is compiled, and the import takes seconds
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        stack.enter_context(_frozen(model))
        stack.enter_context(_on_loan(model, weights or {}))
        stack.enter_context(inference_tensors_allowed())
        yield


def inference_tensors_allowed() -> AbstractContextManager[Any]:
    """The part of `observing` that does not reach other threads. Make it in this thread, and enter it there."""
    return _CloneInferenceTensors() if _after_inference.get() else nullcontext()


def copy_weights(model: nn.Module) -> dict[str, Tensor]:
    """Copy the parameters and buffers as they are now; weight averaging swaps them between hooks."""
    tensors = [*model.named_parameters(remove_duplicate=False), *model.named_buffers(remove_duplicate=False)]
    with torch.inference_mode(False):
        return {name: tensor.detach().clone() for name, tensor in tensors}


@contextmanager
def _frozen(model: nn.Module) -> Iterator[None]:
    trainable = [p for p in model.parameters() if not is_lazy(p) and p.requires_grad and not p.is_inference()]
    try:
        for parameter in trainable:
            parameter.requires_grad_(False)
        yield
    finally:
        for parameter in trainable:
            parameter.requires_grad_(True)


@contextmanager
def _on_loan(model: nn.Module, weights: Mapping[str, Tensor]) -> Iterator[None]:
    saved = [(path, module, module.training, dict(vars(module))) for path, module in model.named_modules()]
    try:
        for path, module, _, _ in saved:
            module.training = False  # not eval(): users override it, for example to merge adapters into weights
            if not isinstance(module, torch.jit.ScriptModule):
                _swap_tensors(module, f"{path}." if path else "", weights)
        yield
    finally:
        for _, module, training, attributes in saved:
            for added in vars(module).keys() - attributes.keys():
                del vars(module)[added]
            vars(module).update(attributes)
            module.training = training


def _swap_tensors(module: nn.Module, prefix: str, weights: Mapping[str, Tensor]) -> None:
    vars(module)["_buffers"] = {
        name: buffer if buffer is None or is_lazy(buffer) else weights.get(prefix + name, buffer).clone()
        for name, buffer in vars(module)["_buffers"].items()
    }
    if weights:
        own = vars(module)["_parameters"]
        vars(module)["_parameters"] = {name: weights.get(prefix + name, value) for name, value in own.items()}


def _run_directly(function: Callable[..., Any], _preserve_rng_state: bool, *args: Any) -> Any:
    return function(*args)


class _CloneInferenceTensors(TorchFunctionMode):
    """Lets autograd use tensors that the model cached during a step in inference mode."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") != "__get__":
            args, kwargs = apply_to_collection((args, kwargs), Tensor, _ordinary)
        return func(*args, **(kwargs or {}))


def _ordinary(tensor: Tensor) -> Tensor:
    return tensor.clone() if tensor.is_inference() else tensor
