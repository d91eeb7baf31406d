"""Run a classifier on pictures, whatever form its inputs and outputs have."""

import copy
import math
from collections.abc import Callable, Sequence
from typing import TypeVar

import torch
from torch import Tensor, nn

from hint_lightning.core.devices import full_precision, is_out_of_memory
from hint_lightning.core.errors import ConfigurationError, listing
from hint_lightning.core.hooks import plain_name, tap
from hint_lightning.core.input_axes import as_pictures, is_picture
from hint_lightning.core.logits import class_logits, to_model, two_sided
from hint_lightning.core.memory_format import takes_channels_last
from hint_lightning.core.outputs import find_head
from hint_lightning.core.scope import observing
from hint_lightning.core.stages import last_stages
from hint_lightning.core.trace import LayerInfo, Trace, trace
from hint_lightning.shortcuts.options import ShortcutOptions

T = TypeVar("T")

_FINE_GRID = 7 * 7
_SMALLEST_SIDE = 8
_CPU_PIXELS, _GPU_PIXELS = 32 * 64**2, 2**23  # per micro-batch


class Passes:
    """A classifier as a function of ``(images, channels, H, W)`` float32 pictures on its device.

    Building one runs the model on two images, and refuses what cannot work.

    Args:
        model: The user's model.
        images: A batch, as the model takes it.
        options: The user's options.
        names: The data set's class names, if it has any.

    Attributes:
        layer: The layer whose reliance is measured.
        names: A name for each class.
        notes: Warnings about the model.
        weights: To use in place of the model's own; see `copy_weights`.
    """

    def __init__(self, model: nn.Module, images: Tensor, options: ShortcutOptions, names: Sequence[str] | None) -> None:
        if images.ndim not in (3, 4):
            raise _not_pictures(images)
        pair = to_model(images[:2], model)
        head = find_head(model, pair, options.logits_fn, len(names) if names else None)
        traced = trace(model, pair, logits_fn=head.logits_fn, layouts=options.layouts)
        info = traced[options.layer or _default_layer(traced)]
        self.model, self.layer, self.device = model, plain_name(options.layer or info.name), pair.device
        self._logits_fn, self._layout, self._dtype, self._ndim = head.logits_fn, info.layout, pair.dtype, pair.ndim
        if not is_picture(self._layout.inputs) or min(self.pictures(pair).shape[2:]) < _SMALLEST_SIDE:
            raise _not_pictures(images)
        _check_layer(info, traced)
        self.classes = max(2, head.outputs)
        if max(options.classes or [0]) >= self.classes:
            raise ConfigurationError(f"The model has classes 0 to {self.classes - 1}; got classes={options.classes}.")
        self.names = list(names) if names and len(names) == self.classes else list(map(str, range(self.classes)))
        self.notes = [*head.notes, *traced.notes, *info.notes]
        self.weights: dict[str, Tensor] | None = None
        self._fits_in_memory = 2**62
        self._channels_last = True  # for the trial
        self._channels_last = takes_channels_last(pair, self._layout.inputs, lambda: self.predict(self.pictures(pair)))

    def of_copy(self, model: nn.Module) -> "Passes":
        """The same passes through a copy of the model."""
        passes = copy.copy(self)
        passes.model = model
        return passes

    def pictures(self, images: Tensor) -> Tensor:
        """Turn a batch's images into pictures."""
        pictures = as_pictures(images.detach().to(self.device), self._layout.inputs).float()
        return pictures[:, None] if pictures.ndim == 3 else pictures

    def logits(self, pictures: Tensor) -> Tensor:
        """One forward pass, giving ``(images, classes)``. On a user's model, call it through `in_parts`."""
        return two_sided(class_logits(self.model, self._inputs(pictures), self._logits_fn)).float()

    def predict(self, pictures: Tensor) -> Tensor:
        """The ``(images,)`` classes that the model sees, on its device."""
        return torch.cat(self.in_parts(pictures, torch.no_grad()(lambda rows: self.logits(pictures[rows]).argmax(1))))

    def gradients(self, pictures: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Give the logits, the layer's ``(images, neurons, h, w)`` output, and the margin's gradient there.

        The margin is the label's logit less the log-sum-exp of the rest. Unlike a probability, it never saturates.
        """
        shape = self._inputs(pictures[:1]).shape
        with tap(self.model, [self.layer]) as taps:
            logits, output = self.logits(pictures), taps[self.layer]
            with full_precision(self.device):
                own = labels[:, None] == torch.arange(self.classes, device=self.device)
                margin = (logits * own).sum() - logits.masked_fill(own, -torch.inf).logsumexp(1).sum()
            (gradient,) = torch.autograd.grad(margin, output)
        maps = (self._layout.to_maps(tensor.detach(), shape).float() for tensor in (output, gradient))
        return logits.detach(), next(maps), next(maps)

    def in_parts(self, pictures: Tensor, work: Callable[[slice], T]) -> list[T]:
        """Work on each micro-batch inside `observing`. If memory runs out, go on with half as many images."""
        pixels, start = _CPU_PIXELS if self.device.type == "cpu" else _GPU_PIXELS, 0
        done = []
        while start < len(pictures):
            size = min(max(8, pixels // math.prod(pictures.shape[2:])), self._fits_in_memory, len(pictures) - start)
            try:
                with observing(self.model, weights=self.weights):
                    done.append(work(slice(start, start + size)))
                start += size
            except Exception as error:
                if size == 1 or not is_out_of_memory(error):
                    raise
                self._fits_in_memory = (size + 1) // 2
        return done

    def _inputs(self, pictures: Tensor) -> Tensor:
        """Undo `pictures`. The result is a copy, since a model may change its input in place."""
        axes = self._layout.inputs
        images = pictures[:, 0] if self._ndim == 3 else pictures.movedim(1, axes.index("c") + 1 if "c" in axes else 1)
        if not self._dtype.is_floating_point:
            images = (images * 255 if self._dtype == torch.uint8 else images).round()
        order = torch.channels_last if self._channels_last else torch.contiguous_format
        return images.to(self._dtype, copy=True, memory_format=order)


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
        others = [layer.name for layer in traced.layers if layer.is_cut and works(layer)]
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
