"""Call a model on its inputs, and get class logits out of whatever it returns."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from hint_lightning.core.errors import ConfigurationError, describe

Inputs = Tensor | tuple[Tensor, ...]  # the images, alone or followed by the model's other inputs
LogitsFn = Callable[[Any, Any], Any]

_KEYS = ("logits", "logit", "out", "output", "pred", "preds", "scores")
_ADVICE = "Pass logits_fn=lambda module, images: ..., returning (images, classes) logits."
_WRONG_TYPE, _WRONG_AXES = re.compile(r"[Ii]nput type|dtype|scalar type|'Byte'"), re.compile(r"to have \d+ channels")


class UnpreparedInputError(ConfigurationError, RuntimeError):
    """The model cannot take the batch's images as they come. It remains the ``RuntimeError`` that torch raised."""


class NoLogitsError(ConfigurationError):
    """The model runs, but what it returns is not class logits."""


def call_model(model: nn.Module, inputs: Inputs, logits_fn: LogitsFn | None = None) -> Any:
    """Run ``logits_fn(model, inputs)``, or the model itself with one argument an input."""
    images, extras = split_inputs(inputs)
    try:
        return model(images, *extras) if logits_fn is None else logits_fn(model, inputs)
    except (RuntimeError, TypeError, AttributeError, LookupError) as error:
        if isinstance(error, ConfigurationError):
            raise
        if _WRONG_AXES.search(str(error)) or (not images.is_floating_point() and _WRONG_TYPE.search(str(error))):
            raise UnpreparedInputError(
                f"The model cannot take the batch's images as they are, {images.dtype} of shape "
                f"{tuple(images.shape[1:])} ({describe(error)}). If your step scales or permutes them first, do the "
                f"same in batch_fn, as in batch_fn=lambda batch: (batch[0] / 255, batch[1])."
            ) from error
        if isinstance(error, RuntimeError) and not isinstance(error, NotImplementedError):
            raise
        raise ConfigurationError(
            f"Could not call the model on the images ({describe(error)}). Pass logits_fn=lambda module, images: ..., "
            f"which runs the network and returns its class logits, if it has any. For a model with a second input, "
            f"pass batch_fn=lambda batch: ((images, other), labels)."
        ) from error


def class_logits(model: nn.Module, inputs: Inputs, logits_fn: LogitsFn | None = None) -> Tensor:
    """`call_model`, and return ``(images, logits)``.

    The output may be a tensor, a tuple that starts with the logits, a dict, or an object with ``.logits``.
    `find_head` gives a ``logits_fn`` for other tuples, and for probabilities.
    """
    output = call_model(model, inputs, logits_fn)
    logits = find_logits(output, len(split_inputs(inputs)[0]))
    if logits is None:
        found = f"shape {tuple(output.shape)}" if isinstance(output, Tensor) else f"a {type(output).__name__}"
        raise NoLogitsError(f"Could not find the class logits in the model's output, {found}. {_ADVICE}")
    return logits


def split_inputs(inputs: Inputs) -> tuple[Tensor, tuple[Tensor, ...]]:
    """The images, and the model's other inputs."""
    return (inputs, ()) if isinstance(inputs, Tensor) else (inputs[0], tuple(inputs[1:]))


def join_inputs(images: Tensor, extras: Sequence[Tensor]) -> Inputs:
    """Undo `split_inputs`. The other inputs are copied, since a model may change them in place."""
    return (images, *(extra.clone() for extra in extras)) if extras else images


def each_input(inputs: Inputs, change: Callable[[Tensor], Tensor]) -> Inputs:
    """Change the images and the other inputs alike."""
    return change(inputs) if isinstance(inputs, Tensor) else tuple(map(change, inputs))


def pair_of(inputs: Inputs) -> Inputs:
    """Copy a batch's first and last image."""
    return each_input(inputs, lambda tensor: tensor.detach()[[0, -1]])


def two_sided(logits: Tensor) -> Tensor:
    """Give a binary model's single logit one column per class."""
    return torch.cat([-logits, logits], dim=1) if logits.shape[1] == 1 else logits


def to_model(images: Tensor, model: nn.Module) -> Tensor:
    """Copy inputs to the model's device and floating-point type."""
    weight = next((p for p in model.parameters() if p.is_floating_point()), images)
    dtype = weight.dtype if images.is_floating_point() else images.dtype
    return images.detach().to(weight.device, dtype, copy=True)


def inputs_to_model(inputs: Inputs, model: nn.Module) -> Inputs:
    """`to_model` for each input."""
    return each_input(inputs, lambda tensor: to_model(tensor, model))


def find_logits(output: Any, images: int) -> Tensor | None:
    """Take what has the shape of logits out of a model's output for that many images, if anything has."""
    if isinstance(output, Tensor):
        fits = output.is_floating_point() and output.shape[:1] == (images,) and set(output.shape[2:]) <= {1}
        return output.reshape(images, -1) if fits else None
    if hasattr(output, "logits"):
        return find_logits(output.logits, images)
    if isinstance(output, Mapping):
        named = [output[key] for key in _KEYS if key in output]
        output = named or (list(output.values()) if len(output) == 1 else [])
    if isinstance(output, tuple | list):  # a loss may come first
        first = next((item for item in output if item is not None and getattr(item, "ndim", 1) > 0), None)
        return find_logits(first, images)
    return None
