"""Run a user's model without leaving a trace on it or on the random generators."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from lightning_utilities.core.apply_func import apply_to_collection
from torch import Tensor, nn
from torch.nn.parameter import is_lazy
from torch.overrides import TorchFunctionMode

from hint_lightning.core.private import BUFFERS, PARAMETERS, no_reentrant_checkpoints, uncompiled
from hint_lightning.core.rewrites import rewrites_undone

_after_inference = ContextVar("after_inference", default=False)


@contextmanager
def isolated() -> Iterator[None]:
    """Step out of the caller's inference mode, with gradients off and the random generators isolated."""
    from lightning.pytorch.utilities.seed import isolate_rng  # late: the explorer must start quickly

    token = _after_inference.set(_after_inference.get() or torch.is_inference_mode_enabled())
    generators = isolate_rng(include_cuda=torch.cuda.is_initialized())
    generators.__enter__()
    try:
        with torch.inference_mode(False), torch.no_grad():
            yield
    finally:
        generators.__exit__(None, None, None)  # told of an error, it would leave the generators where they are
        _after_inference.reset(token)


@contextmanager
def observing(model: nn.Module, *, weights: Mapping[str, Tensor] | None = None) -> Iterator[None]:
    """Make extra passes through ``model`` safe, even inside inference mode.

    Inside, the model is in eval mode, runs uncompiled on copies of its buffers, and records gradients for
    activations only; its ``log`` does nothing. Afterwards every weight, attribute, flag, torchmetrics state and random
    generator is as it was. Other objects that a forward pass changes in place, such as a list that it appends to, are
    not protected.

    Args:
        model: The user's model.
        weights: Tensors from `copy_weights`, to use in place of the model's own.
    """
    with ExitStack() as stack:
        stack.enter_context(isolated())
        stack.enter_context(torch.enable_grad())
        stack.enter_context(torch.autograd.set_detect_anomaly(False))
        stack.enter_context(no_reentrant_checkpoints())
        stack.enter_context(uncompiled())
        stack.enter_context(_frozen(model))
        stack.enter_context(_restored_afterwards(model, weights or {}))
        if not weights:
            stack.enter_context(rewrites_undone(model.parameters()))
        if _after_inference.get():
            stack.enter_context(_CloneInferenceTensors())
        yield


def named_weights(model: nn.Module) -> dict[str, Tensor]:
    """The parameters and buffers, under each of their names."""
    return dict([*model.named_parameters(remove_duplicate=False), *model.named_buffers(remove_duplicate=False)])


def copy_weights(model: nn.Module) -> dict[str, Tensor]:
    """Copy the parameters and buffers as they are now; weight averaging swaps them between hooks."""
    with torch.inference_mode(False):
        return {name: tensor.detach().clone() for name, tensor in named_weights(model).items()}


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
def _restored_afterwards(model: nn.Module, weights: Mapping[str, Tensor]) -> Iterator[None]:
    saved = [(path, module, module.training, dict(vars(module))) for path, module in model.named_modules()]
    try:
        for path, module, _, _ in saved:
            module.training = False  # not eval(): users override it, for example to merge adapters into weights
            if not isinstance(module, torch.jit.ScriptModule):
                _swap_tensors(module, f"{path}." if path else "", weights)
                _mute(module)
        yield
    finally:
        for _, module, training, attributes in saved:
            for added in vars(module).keys() - attributes.keys():
                del vars(module)[added]
            vars(module).update(attributes)
            module.training = training


def _swap_tensors(module: nn.Module, prefix: str, weights: Mapping[str, Tensor]) -> None:
    vars(module)[BUFFERS] = {
        name: buffer if buffer is None or is_lazy(buffer) else weights.get(prefix + name, buffer).clone()
        for name, buffer in vars(module)[BUFFERS].items()
    }
    own = vars(module)[PARAMETERS]
    vars(module)[PARAMETERS] = {name: weights.get(prefix + name, value) for name, value in own.items()}


def _mute(module: nn.Module) -> None:
    """Keep the extra passes out of the user's metrics. Classes are known by what they offer, as Lightning has two."""
    if hasattr(type(module), "log_dict"):
        vars(module).update(log=_do_nothing, log_dict=_do_nothing)
    if hasattr(type(module), "metric_state"):
        states = module.metric_state.items()  # type: ignore[operator, union-attr]
        vars(module).update({name: own.clone() if isinstance(own, Tensor) else list(own) for name, own in states})
        vars(module)["distributed_available_fn"] = (
            _do_nothing  # the other ranks make other passes, and would not answer
        )


def _do_nothing(*args: Any, **kwargs: Any) -> None:
    pass


class _CloneInferenceTensors(TorchFunctionMode):
    """Lets autograd use tensors that the model cached during a step in inference mode."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") != "__get__":
            args, kwargs = apply_to_collection((args, kwargs), Tensor, _ordinary)
        return func(*args, **(kwargs or {}))


def _ordinary(tensor: Tensor) -> Tensor:
    return tensor.clone() if tensor.is_inference() else tensor
