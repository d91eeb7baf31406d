"""Run a user's model without leaving a trace on it or on the random generators."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from lightning_utilities.core.apply_func import apply_to_collection
from torch import Tensor, nn
from torch.nn.parameter import is_lazy
from torch.overrides import TorchFunctionMode

from hint_lightning.core.isolation import has_left_inference_mode, isolated
from hint_lightning.core.private import BUFFERS, PARAMETERS, drop_later_hooks, no_checkpoints, uncompiled
from hint_lightning.model.recurrent import recurrent_layers_without_cudnn
from hint_lightning.model.state import state_restored
from hint_lightning.model.weights import rewrites_undone


@contextmanager
def observing(
    model: nn.Module, *, weights: Mapping[str, Tensor] | None = None, arguments: Any = None, mutes_hooks: bool = False
) -> Iterator[None]:
    """Make extra passes through ``model`` safe, even inside inference mode.

    Inside, the model is in eval mode, runs uncompiled on copies of its buffers, and records gradients for
    activations only; its ``log`` does nothing. Afterwards every weight, attribute, flag, torchmetrics state and random
    generator is as it was, and so is what `state_restored` finds.

    Args:
        model: The user's model.
        weights: Tensors from `copy_weights`, to use in place of the model's own.
        arguments: Recorded `Arguments`, whose objects the user's step may use again.
        mutes_hooks: Whether to leave out the user's hooks, apart from those that run before a module.
    """
    with ExitStack() as stack:
        stack.enter_context(isolated())
        stack.enter_context(torch.enable_grad())
        stack.enter_context(torch.autograd.set_detect_anomaly(False))
        stack.enter_context(no_checkpoints())
        stack.enter_context(uncompiled())
        stack.enter_context(_frozen(model))
        recorded = []
        if arguments is not None:
            recorded = [arguments.args, arguments.kwargs]
        held = stack.enter_context(state_restored(model, *recorded))
        stack.enter_context(_restored_afterwards(model, weights or {}))
        stack.enter_context(recurrent_layers_without_cudnn(model))
        if mutes_hooks:
            for module in model.modules():
                drop_later_hooks(module)
        if has_left_inference_mode():  # first, so that its many looks at tensors do not go through the next mode
            stack.enter_context(_CloneInferenceTensors())
        exposed = list(held)
        if not weights:
            exposed += model.parameters()
        if exposed:
            stack.enter_context(rewrites_undone(exposed))
        yield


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
    buffers = dict(vars(module)[BUFFERS])
    for name, buffer in buffers.items():
        if buffer is not None and not is_lazy(buffer):
            buffers[name] = weights.get(prefix + name, buffer).clone()
    vars(module)[BUFFERS] = buffers
    own = vars(module)[PARAMETERS]
    vars(module)[PARAMETERS] = {name: weights.get(prefix + name, value) for name, value in own.items()}


def _mute(module: nn.Module) -> None:
    """Keep the extra passes out of the user's metrics. Classes are known by what they offer, as Lightning has two."""
    if hasattr(type(module), "log_dict"):
        vars(module).update(log=_do_nothing, log_dict=_do_nothing)
    if hasattr(type(module), "metric_state"):
        for name, state in module.metric_state.items():  # type: ignore[operator, union-attr]
            vars(module)[name] = state.clone() if isinstance(state, Tensor) else list(state)
        # The other ranks make other passes, and would not answer.
        vars(module)["distributed_available_fn"] = _do_nothing


def _do_nothing(*args: Any, **kwargs: Any) -> None:
    pass


class _CloneInferenceTensors(TorchFunctionMode):
    """Lets autograd use tensors that the model cached during a step in inference mode."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if getattr(func, "__name__", "") != "__get__" and _hold_inference_tensors([*args, *kwargs.values()]):
            args, kwargs = apply_to_collection((args, kwargs), Tensor, _ordinary)
        return func(*args, **kwargs)


def _hold_inference_tensors(values: Iterable[Any]) -> bool:
    """This runs for every operation of a pass, and is many times faster than rebuilding its arguments."""
    for value in values:
        if isinstance(value, Tensor):
            if value.is_inference():
                return True
        elif isinstance(value, list | tuple):
            if _hold_inference_tensors(value):
                return True
        elif isinstance(value, dict) and _hold_inference_tensors(value.values()):
            return True
    return False


def _ordinary(tensor: Tensor) -> Tensor:
    return tensor.clone() if tensor.is_inference() else tensor
