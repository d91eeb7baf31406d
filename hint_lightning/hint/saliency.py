"""Feature maps and their saliency for each image's labels, for all layers at once."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from hint_lightning.core.errors import ConfigurationError
from hint_lightning.core.features import read_layers
from hint_lightning.core.hooks import find_modules, guided_relus, tap
from hint_lightning.core.layouts import Layout, folded
from hint_lightning.core.logits import LogitsFn, class_logits, join_inputs, two_sided
from hint_lightning.core.selection import Indices, scramble
from hint_lightning.hint.effects import Effects

METHODS = ("gradient", "gradient_x_input", "guided_backprop", "integrated_gradients", "smoothgrad")
_FROM_ONE_PASS = METHODS[:3]
STEPS = 25
NOISE = 0.15

Outputs = dict[str, Tensor]


@dataclass(frozen=True)
class LayerSaliency:
    """One layer's ``(images, neurons, h, w)`` features, a saliency of that shape for each label slot, and effects."""

    features: Tensor
    saliency: list[Tensor]
    effects: Effects | None = None


@dataclass
class Probe:
    """Runs a model for its layers' features and saliency. Call it inside `observing`.

    Attributes:
        model: The classifier.
        layouts: The layers to read, with their layouts.
        method: One of `METHODS`, or ``method(model, images, labels, layer_module)`` that returns a tensor shaped like
            the layer's output.
        logits_fn: See `class_logits`.
        seed: Seeds SmoothGrad's noise.
        notes: Warnings met so far.
        extras: The model's other inputs for the images that it is about to be called on.
    """

    model: nn.Module
    layouts: Mapping[str, Layout]
    method: str | Callable[..., Any] = "gradient_x_input"
    logits_fn: LogitsFn | None = None
    seed: int = 0
    notes: set[str] = field(default_factory=set)
    extras: tuple[Tensor, ...] = ()

    def __call__(self, images: Tensor, labels: Tensor, places: Indices) -> dict[str, LayerSaliency]:
        """Probe a batch.

        Args:
            images: The model's input.
            labels: ``(images, slots)`` class indices; the saliency of a slot that holds -1 means nothing.
            places: Each image's place in the data set, which fixes its noise.
        """
        labels = labels.clamp_min(0)
        outputs, gradients, logits = self._pass(images, labels)
        plain = [] if self.method == "guided_backprop" else gradients
        products = _times(plain, outputs)
        saliency = products if self.method == "gradient_x_input" else gradients
        if self.method not in _FROM_ONE_PASS:
            saliency = self._from_more_passes(images, labels, places, outputs)
        return {
            layer: LayerSaliency(
                layout.to_maps(outputs[layer], images.shape),
                [layout.to_maps(slot[layer], images.shape) for slot in saliency],
                Effects.of(layout, outputs[layer], [g[layer] for g in plain], [p[layer] for p in products], logits),
            )
            for layer, layout in self.layouts.items()
        }

    def features(self, images: Tensor) -> Outputs:
        """Give each layer's ``(images, neurons, h, w)`` features alone. The model runs no further than it must."""
        return {layer: folded(features) for layer, features in self.grids(images).items()}

    def grids(self, images: Tensor) -> Outputs:
        """The same as ``(images, neurons, *grid)``, where a signal has one axis of positions, and a volume three."""
        return read_layers(self.model, join_inputs(images.clone(), self.extras), self.layouts, self.logits_fn)

    def _from_more_passes(self, images: Tensor, labels: Tensor, places: Indices, outputs: Outputs) -> list[Outputs]:
        if callable(self.method):
            return [self._custom(self.method, images, slot, outputs) for slot in labels.T]
        if self.method == "smoothgrad":
            return self._mean_gradients(_noisy(images, places, self.seed), labels)
        return _times(self._mean_gradients(_path(images), labels), outputs)

    def _pass(self, images: Tensor, labels: Tensor) -> tuple[Outputs, list[Outputs], Tensor]:
        """One forward pass, and for each slot one backward pass that stops at the earliest layer."""
        with tap(self.model, self.layouts) as taps, ExitStack() as stack:
            logits = two_sided(class_logits(self.model, join_inputs(images.clone(), self.extras), self.logits_fn))
            outputs = {layer: taps[layer] for layer in self.layouts}
            if self.method == "guided_backprop" and not stack.enter_context(guided_relus(logits)):
                self.notes.add("No ReLU follows the chosen layers, so guided backprop equals the plain gradient.")
            gradients = []
            for slot in range(labels.shape[1]):
                score = logits.gather(1, labels[:, slot, None]).sum()
                found = torch.autograd.grad(score, list(outputs.values()), retain_graph=slot + 1 < labels.shape[1])
                gradients.append(dict(zip(outputs, found, strict=True)))
        return {layer: output.detach() for layer, output in outputs.items()}, gradients, logits.detach()

    def _mean_gradients(self, inputs: Iterable[Tensor], labels: Tensor) -> list[Outputs]:
        means: list[Outputs] = [{} for _ in labels.T]
        for images in inputs:
            for mean, gradients in zip(means, self._pass(images, labels)[1], strict=True):
                for layer, gradient in gradients.items():
                    mean[layer] = mean.get(layer, 0) + gradient.float() / STEPS
        return means

    def _custom(self, method: Callable[..., Any], images: Tensor, labels: Tensor, outputs: Outputs) -> Outputs:
        saliency = {}
        for layer, module in find_modules(self.model, self.layouts).items():
            inputs = join_inputs(images.clone().requires_grad_(images.is_floating_point()), self.extras)
            found = method(self.model, inputs, labels, module)
            if not isinstance(found, Tensor) or found.shape != outputs[layer].shape:
                raise ConfigurationError(
                    f"The saliency function must return a tensor of shape {tuple(outputs[layer].shape)} for layer "
                    f"{layer!r}; got {getattr(found, 'shape', type(found).__name__)}."
                )
            saliency[layer] = found.detach()
        return saliency


def _times(gradients: list[Outputs], outputs: Outputs) -> list[Outputs]:
    return [{layer: slot[layer].float() * outputs[layer] for layer in outputs} for slot in gradients]


def _path(images: Tensor) -> Iterator[Tensor]:
    """Walk from the zero image to the real one, by the midpoint rule."""
    for step in range(STEPS):
        yield _like(images, images * ((step + 0.5) / STEPS))


def _noisy(images: Tensor, places: Indices, seed: int) -> Iterator[Tensor]:
    """Add Gaussian noise that depends on an image's place and range, but not on its batch."""
    generators = [torch.Generator().manual_seed(int(key)) for key in scramble(seed, places)]
    low, high = images.flatten(1).float().aminmax(dim=1)
    spread = (NOISE * (high - low)).view(-1, *[1] * (images.ndim - 1))
    for _ in range(STEPS):
        noise = [torch.randn(images.shape[1:], generator=g, device="cpu", dtype=torch.float32) for g in generators]
        yield _like(images, images + spread * torch.stack(noise).to(images.device))


def _like(images: Tensor, values: Tensor) -> Tensor:
    """Give values the images' type. Bytes must not wrap around."""
    return (values.round().clamp(0, 255) if images.dtype == torch.uint8 else values).to(images.dtype)
