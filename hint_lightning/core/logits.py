"""Get class logits out of whatever a model returns."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from hint_lightning.core.errors import ConfigurationError, describe

LogitsFn = Callable[[Any, Tensor], Any]

_KEYS = ("logits", "logit", "out", "output", "pred", "preds", "scores")
_ADVICE = "Pass logits_fn=lambda module, images: ..., returning (images, classes) logits."


def class_logits(model: nn.Module, images: Tensor, logits_fn: LogitsFn | None = None) -> Tensor:
    """Run ``logits_fn(model, images)``, or the model itself, and return ``(images, logits)``.

    The output may be a tensor, a tuple that starts with the logits, a dict, or an object with ``.logits``.
    """
    try:
        output = model(images) if logits_fn is None else logits_fn(model, images)
    except (NotImplementedError, TypeError, AttributeError, LookupError) as error:
        raise ConfigurationError(f"Could not call the model on the images ({describe(error)}). {_ADVICE}") from error
    logits = _find_logits(output, len(images))
    if logits is None:
        found = f"shape {tuple(output.shape)}" if isinstance(output, Tensor) else f"a {type(output).__name__}"
        raise ConfigurationError(f"Could not find the class logits in the model's output, {found}. {_ADVICE}")
    return logits


def two_sided(logits: Tensor) -> Tensor:
    """Give a binary model's single logit one column per class."""
    return torch.cat([-logits, logits], dim=1) if logits.shape[1] == 1 else logits


def image_size(images: Tensor) -> tuple[int, int]:
    """The height and width of a batch; inputs that are not pictures count as one pixel."""
    return (images.shape[-2], images.shape[-1]) if images.ndim >= 3 else (1, 1)


def to_model(images: Tensor, model: nn.Module) -> Tensor:
    """Copy inputs to the model's device and floating-point type."""
    weight = next((p for p in model.parameters() if p.is_floating_point()), images)
    dtype = weight.dtype if images.is_floating_point() else images.dtype
    return images.detach().to(weight.device, dtype, copy=True)


def _find_logits(output: Any, images: int) -> Tensor | None:
    if isinstance(output, Tensor):
        fits = output.is_floating_point() and output.shape[:1] == (images,) and set(output.shape[2:]) <= {1}
        return output.reshape(images, -1) if fits else None
    if hasattr(output, "logits"):
        return _find_logits(output.logits, images)
    if isinstance(output, Mapping):
        named = [output[key] for key in _KEYS if key in output]
        output = named or (list(output.values()) if len(output) == 1 else [])
    if isinstance(output, tuple | list):  # a loss may come first
        first = next((item for item in output if item is not None and getattr(item, "ndim", 1) > 0), None)
        return _find_logits(first, images)
    return None
