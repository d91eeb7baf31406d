"""See a network as a classifier of pictures, whatever form its inputs and outputs have."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

import torch
from torch import Tensor, nn

from hint_lightning.core.devices import full_precision
from hint_lightning.core.errors import ConfigurationError, listing
from hint_lightning.model.head import two_sided
from hint_lightning.model.hooks import plain_name
from hint_lightning.model.layout.axes import as_inputs, is_picture, with_channels_first
from hint_lightning.model.layout.layers import LayerInfo, Trace
from hint_lightning.model.layout.stages import last_stages
from hint_lightning.model.network import Network
from hint_lightning.shortcuts.options import ShortcutOptions

T = TypeVar("T")

_FINE_GRID = 7 * 7
_SMALLEST_SIDE = 8
# Per micro-batch.
_CPU_PIXELS = 32 * 64**2
_GPU_PIXELS = 2**23


class Passes:
    """A classifier as a function of ``(images, channels, H, W)`` float32 pictures on its device.

    Building one runs the model on two images, and refuses what cannot work.

    Args:
        network: The user's model, with its call.
        images: A batch, as the model takes it.
        options: The user's options.
        names: The data set's class names, if it has any.

    Attributes:
        layer: The layer whose reliance is measured.
        geometry: Where its cells lie.
        at_once: How many pictures a micro-batch has.
        names: A name for each class.
        notes: Warnings about the model.
        network: With its head.
    """

    def __init__(self, network: Network, images: Tensor, options: ShortcutOptions, names: Sequence[str] | None) -> None:
        if images.ndim not in (3, 4):
            raise _not_pictures(images)
        pair = network.to_model(images.detach()[:2])
        self.network = network.with_head(pair, len(names) if names else None).with_trace(pair, options.layouts)
        head, traced = self.network.described()
        info = traced[options.layer or _default_layer(traced)]
        self.layer = plain_name(options.layer or info.name)
        self.device = pair.device
        self._layout = info.layout
        self._no_images = pair.new_empty(0, *pair.shape[1:])
        if not is_picture(self._layout.inputs) or min(self.pictures(pair).shape[2:]) < _SMALLEST_SIDE:
            raise _not_pictures(images)
        pixels = _CPU_PIXELS if self.device.type == "cpu" else _GPU_PIXELS
        self.at_once = max(8, pixels // math.prod(self.pictures(pair).shape[2:]))
        placed, _ = self.network.placed(pair, {self.layer: info.layout}, options.layouts)
        # The neurons that find a mark often look to one side, so the layer's mean offset would place it worse.
        self.geometry = placed[self.layer].geometry.without_offsets()
        _check_layer(replace(info, layouts=(placed[self.layer],)), traced)
        self.classes = head.classes
        if max(options.classes or [0]) >= self.classes:
            raise ConfigurationError(f"The model has classes 0 to {self.classes - 1}; got classes={options.classes}.")
        self.names = list(names) if names and len(names) == self.classes else list(map(str, range(self.classes)))
        self.notes = list(head.notes)
        inputs = self._inputs(self.pictures(pair))
        trial = torch.no_grad()(lambda reordered: reordered.logits(inputs))
        self.network = self.network.with_fastest_memory_format(pair, self._layout.inputs, trial)

    @property
    def model(self) -> nn.Module:
        """The model that the passes go through."""
        return self.network.model

    def of_copy(self, model: nn.Module) -> "Passes":
        """The same passes through a copy of the model."""
        passes = copy.copy(self)
        passes.network = replace(self.network, model=model)
        return passes

    def pictures(self, images: Tensor) -> Tensor:
        """Turn a batch's images into pictures."""
        return with_channels_first(images.detach().to(self.device), self._layout.inputs).float()

    def logits(self, pictures: Tensor) -> Tensor:
        """One forward pass, giving ``(images, classes)``. On a user's model, call it through `in_parts`."""
        return two_sided(self.network.logits(self._inputs(pictures))).float()

    def predict(self, pictures: Tensor) -> Tensor:
        """The ``(images,)`` classes that the model sees, on its device."""
        classify = torch.no_grad()(lambda rows: self.logits(pictures[rows]).argmax(1))
        return torch.cat(self.in_parts(len(pictures), classify))

    def gradients(self, pictures: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Give the logits, the layer's ``(images, neurons, h, w)`` output, and the margin's gradient there.

        The margin is the label's logit less the log-sum-exp of the rest. Unlike a probability, it never saturates.
        """
        inputs = self._inputs(pictures)
        with self.network.tapped(inputs, [self.layer]) as (logits, outputs):
            logits = two_sided(logits).float()
            output = outputs[self.layer]
            with full_precision(self.device):
                own = labels[:, None] == torch.arange(self.classes, device=self.device)
                margin = (logits * own).sum() - logits.masked_fill(own, -torch.inf).logsumexp(1).sum()
            (gradient,) = torch.autograd.grad(margin, output)
        features = self._layout.to_maps(output.detach(), inputs.shape).float()
        return logits.detach(), features, self._layout.to_maps(gradient, inputs.shape).float()

    def in_parts(self, images: int, work: Callable[[slice], T]) -> list[T]:
        """Work on each micro-batch of so many images, inside the network's `observing`."""

        def observed(rows: slice) -> T:
            with self.network.observing():
                return work(rows)

        return [done for _, done in self.network.in_micro_batches(images, self.at_once, observed)]

    def _inputs(self, pictures: Tensor) -> Tensor:
        """Undo `pictures`."""
        return as_inputs(pictures, self._layout.inputs, self._no_images)


def _default_layer(traced: Trace) -> str:
    """The last stage that is fine enough to place a patch, or else the finest."""
    names = last_stages(traced, 4)
    if len(names) > 1 and len({traced[name].maps for name in names[-2:]}) == 1:
        return names[len(names) // 2 - 1]  # a stack of like blocks: the later ones mix all positions
    return max(reversed(names), key=lambda name: min(_positions(traced[name]), _FINE_GRID))


def _positions(info: LayerInfo) -> int:
    return math.prod((info.maps or (0, 0))[1:])


def _check_layer(info: LayerInfo, traced: Trace) -> None:
    def works(layer: LayerInfo) -> bool:
        return layer.has_gradient and _positions(layer) >= 4 and not layer.layout.is_unordered

    if not works(info):
        others = [layer.name for layer in traced.layers if layer.is_cut and works(layer) and layer.name != info.name]
        advice = f"Layers that work: {listing(others[-4:])}." if others else "This model has no such layer."
        raise ConfigurationError(
            f"Layer {info.name!r} cannot show where in an image the model looks. That needs at least 4 positions, in "
            f"the image's order, that get a gradient from the logits. {traced.obstacle or advice}"
        )


def _not_pictures(images: Tensor) -> ConfigurationError:
    return ConfigurationError(
        f"Shortcuts are looked for in pictures of at least {_SMALLEST_SIDE} x {_SMALLEST_SIDE} pixels, and not in "
        f"signals or volumes; got inputs of shape {tuple(images.shape[1:])}."
    )
