"""A layer's features on a user's own images, for drawing maps."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from operator import itemgetter

from torch import Tensor, nn

from hint_lightning.core.errors import ConfigurationError
from hint_lightning.data.batches import Inputs, each_input, split_inputs
from hint_lightning.data.subclasses import Subclass, plain
from hint_lightning.model.call import LogitsFn, ModelCall
from hint_lightning.model.guess import with_guessed_call
from hint_lightning.model.layout.axes import Size, input_size
from hint_lightning.model.layout.geometry import Geometry
from hint_lightning.model.layout.layouts import Layout
from hint_lightning.model.network import Network

_BATCH = 16


def geometry_on(network: Network, inputs: Inputs, layer: str, layout: Layout, grid: Size) -> Geometry:
    """Where a result's layer lies on a batch, or an error that says why it has no maps.

    The stored geometry serves for inputs of the size that it was measured on. Others are measured now.
    """
    size = input_size(split_inputs(inputs)[0].shape, layout.inputs)
    if len(grid) > len(size) and grid != (1, 1):
        raise ConfigurationError(f"Layer {layer!r} has more axes of positions than the input, so it has no maps on it.")
    if layout.geometry.size != size and not layout.is_unordered:
        stored = layout.geometry
        layout = network.placed(each_input(inputs, plain), {layer: layout}, [layer])[0][layer]
        if stored.spans and stored == stored.without_offsets():  # as with segments
            layout = replace(layout, geometry=layout.geometry.without_offsets())
    if layout.is_unordered:
        raise ConfigurationError(
            f"The positions of layer {layer!r} are not in the input's order, or have no fixed places on it, so it has "
            f"no maps or boxes. Choose another layer."
        )
    return replace(layout.geometry, size=size)


def checked_images(inputs: Inputs, layout: Layout) -> Tensor:
    """The images among a user's inputs, or an error if those are not a batch."""
    parts = list(inputs) if isinstance(inputs, tuple | list) and inputs else [inputs]
    shapes = [tuple(part.shape) if isinstance(part, Tensor) else () for part in parts]
    first = shapes[0]
    has_axes = len(first) == len(layout.inputs) + 1 if layout.inputs else len(first) >= 3
    if not has_axes or not first[0] or any(shape[:1] != first[:1] for shape in shapes):
        found = ", ".join(str(shape or type(part).__name__) for shape, part in zip(shapes, parts, strict=True))
        axes = ", ".join(layout.inputs) or "channels, H, W"
        raise ConfigurationError(f"images must be a batch, such as (images, {axes}); got {found}.")
    return split_inputs(inputs)[0]


def network_for(
    model: nn.Module, inputs: Inputs, layers: Sequence[str], call: ModelCall | None, logits_fn: LogitsFn | None
) -> Network:
    """Choose how a result calls a model on new images.

    Args:
        model: The user's.
        inputs: A batch.
        layers: The result's.
        call: The one that the result was measured with, unless it comes from disk.
        logits_fn: The user's, which goes first.
    """
    subclass = Subclass.of(split_inputs(inputs)[0])
    if logits_fn is None and call is not None and not call.follows_forward:
        return Network(model, replace(call, subclass=subclass or call.subclass))
    network = Network(model, ModelCall(logits_fn=logits_fn, subclass=subclass))
    return with_guessed_call(network, each_input(inputs, plain), layers)


def in_batches(inputs: Inputs) -> Iterator[Inputs]:
    """Yield a user's inputs as plain tensors, a few images at a time."""
    inputs = each_input(inputs, plain)
    for start in range(0, len(split_inputs(inputs)[0]), _BATCH):
        yield each_input(inputs, itemgetter(slice(start, start + _BATCH)))


def layer_features(network: Network, inputs: Inputs, layer: str, layout: Layout) -> Iterator[Tensor]:
    """Yield ``(images, neurons, *grid)`` features on the model's device, for each of `in_batches`."""
    for batch in in_batches(inputs):
        with network.observing():
            features = network.features(batch, {layer: layout})
        yield features[layer]
