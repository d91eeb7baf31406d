"""Read a layer's feature maps without running the rest of the model."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NoReturn

import torch
from torch import Tensor, nn

from hint_lightning.core.errors import ConfigurationError
from hint_lightning.core.hooks import intercept, pick_call
from hint_lightning.core.layouts import Layout
from hint_lightning.core.logits import LogitsFn, class_logits, image_size, to_model
from hint_lightning.core.scope import observing

_BATCH = 16


class _Reached(Exception):
    """Ends a forward pass early."""


def layer_features(
    model: nn.Module, images: Tensor, layer: str, layout: Layout, *, logits_fn: LogitsFn | None = None
) -> Iterator[Tensor]:
    """Yield ``(images, neurons, h, w)`` features on the model's device, a few images at a time."""
    if not isinstance(images, Tensor) or images.ndim < 3 or not len(images):
        found = tuple(images.shape) if isinstance(images, Tensor) else type(images).__name__
        raise ConfigurationError(f"images must be a batch, such as (images, channels, H, W); got {found}.")
    outputs: list[Tensor] = []

    def keep(output: Tensor) -> NoReturn:
        outputs.append(output.detach())
        raise _Reached

    for batch in images.split(_BATCH):
        with observing(model), torch.no_grad(), intercept(model, {layer: keep}), suppress(_Reached):
            class_logits(model, to_model(batch, model), logits_fn)
            pick_call(layer, 0)
        yield layout.to_maps(outputs.pop(), image_size(images))
