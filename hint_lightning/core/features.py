"""Read a layer's feature maps without running the rest of the model."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from operator import itemgetter
from typing import NoReturn

import torch
from torch import Tensor, nn

from hint_lightning.core.errors import ConfigurationError
from hint_lightning.core.hooks import intercept, pick_call
from hint_lightning.core.input_axes import Size, input_size
from hint_lightning.core.layouts import Layout
from hint_lightning.core.logits import Inputs, LogitsFn, class_logits, each_input, inputs_to_model, split_inputs
from hint_lightning.core.scope import observing

_BATCH = 16


class _Reached(Exception):
    """Ends a forward pass early."""


def map_size(layer: str, layout: Layout, grid: Size, input_shape: Sequence[int]) -> Size:
    """The size of a layer's maps on a batch of that shape, or an error that says why it has none."""
    size = input_size(input_shape, layout.inputs)
    if layout.is_unordered:
        raise ConfigurationError(unordered_note(layer))
    if len(grid) > len(size) and grid != (1, 1):
        raise ConfigurationError(f"Layer {layer!r} has more axes of positions than the input, so it has no maps on it.")
    return size


def unordered_note(layer: str) -> str:
    """Say what follows from positions out of order."""
    return (
        f"The positions of layer {layer!r} are not in the input's order, so it has scores but no maps, boxes or "
        f"pictures. Choose a layer where the model has put them back, or state its layout with layouts= to draw them."
    )


def checked_images(inputs: Inputs, layout: Layout) -> Tensor:
    """The images among a user's inputs, or an error if those are not a batch."""
    parts = list(inputs) if isinstance(inputs, tuple | list) and inputs else [inputs]
    shapes = [tuple(part.shape) if isinstance(part, Tensor) else () for part in parts]
    has_axes = len(shapes[0]) == len(layout.inputs) + 1 if layout.inputs else len(shapes[0]) >= 3
    if not has_axes or not shapes[0][0] or any(shape[:1] != shapes[0][:1] for shape in shapes):
        found = ", ".join(str(shape or type(part).__name__) for shape, part in zip(shapes, parts, strict=True))
        axes = ", ".join(layout.inputs) or "channels, H, W"
        raise ConfigurationError(f"images must be a batch, such as (images, {axes}); got {found}.")
    return split_inputs(inputs)[0]


def layer_features(
    model: nn.Module, inputs: Inputs, layer: str, layout: Layout, *, logits_fn: LogitsFn | None = None
) -> Iterator[Tensor]:
    """Yield ``(images, neurons, *grid)`` features on the model's device, a few images at a time."""
    images = checked_images(inputs, layout)
    outputs: list[Tensor] = []

    def keep(output: Tensor) -> NoReturn:
        outputs.append(output.detach())
        raise _Reached

    for start in range(0, len(images), _BATCH):
        batch = each_input(inputs, itemgetter(slice(start, start + _BATCH)))
        with observing(model), torch.no_grad(), intercept(model, {layer: keep}), suppress(_Reached):
            class_logits(model, inputs_to_model(batch, model), logits_fn)
            pick_call(layer, 0)
        yield layout.to_grid(outputs.pop(), images.shape)
