"""Read a layer's feature maps without running the rest of the model."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from operator import itemgetter

import torch
from torch import Tensor, nn

from hint_lightning.core.errors import ConfigurationError
from hint_lightning.core.hooks import detector_padding, intercept, pick_call
from hint_lightning.core.input_axes import Size, input_size
from hint_lightning.core.layouts import Layout
from hint_lightning.core.logits import Inputs, LogitsFn, call_model, each_input, inputs_to_model, split_inputs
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
    for start in range(0, len(images), _BATCH):
        batch = each_input(inputs, itemgetter(slice(start, start + _BATCH)))
        with observing(model):
            features = read_layers(model, inputs_to_model(batch, model), {layer: layout}, logits_fn)
        yield features[layer]


def read_layers(
    model: nn.Module, inputs: Inputs, layouts: Mapping[str, Layout], logits_fn: LogitsFn | None
) -> dict[str, Tensor]:
    """Run the model up to the last of some layers, and give their ``(images, neurons, *grid)`` features.

    Call it inside `observing`.
    """
    outputs: dict[str, Tensor] = {}

    def keep(layer: str, output: Tensor) -> Tensor:
        outputs[layer] = output.detach()
        if len(outputs) == len(layouts):
            raise _Reached
        return output.clone()  # an in-place operation may follow

    shape, edits = split_inputs(inputs)[0].shape, {layer: partial(keep, layer) for layer in layouts}
    with torch.no_grad(), detector_padding(model) as shares, intercept(model, edits), suppress(_Reached):
        call_model(model, inputs, logits_fn)
        pick_call(min(layouts.keys() - outputs.keys()), 0)
    return {layer: _unpadded(layout.to_grid(outputs[layer], shape), shares) for layer, layout in layouts.items()}


def _unpadded(features: Tensor, shares: Sequence[float]) -> Tensor:
    for axis, share in enumerate(shares, 2):
        features = features.narrow(axis, 0, max(1, round(share * features.shape[axis])))
    return features
