"""Feature maps and their saliency for each image's labels, for all layers at once."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor

from hint_lightning.core.errors import ConfigurationError
from hint_lightning.data.batches import Batch, Inputs, join_inputs, split_inputs
from hint_lightning.data.selection import Indices, scramble
from hint_lightning.hint.measures.effects import Effects
from hint_lightning.model.head import two_sided
from hint_lightning.model.hooks import find_modules, guided_relus, intercept
from hint_lightning.model.layout.layouts import Layout, folded, mean_over_views
from hint_lightning.model.network import KnownOutput, Network

METHODS = ("gradient", "gradient_x_input", "guided_backprop", "integrated_gradients", "smoothgrad")
FROM_ONE_PASS = METHODS[:3]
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
class LayerReader:
    """Gives some layers' features and saliency. Call it inside the network's `observing`, unless ``known`` suffices.

    Attributes:
        network: The classifier.
        layouts: The layers to read, with their layouts.
        method: One of `METHODS`, or ``method(model, images, labels, layer_module)`` that returns a tensor shaped like
            the layer's output.
        seed: Seeds SmoothGrad's noise.
        views: The calls that a layer stands for, if it runs once for each view. Its maps are the first one's.
        start: A layer at which a pass can start, if ``known`` has its features; see `Network.can_start_at`.
        notes: Warnings met so far.
        known: The batch that it is about to be called on: the model's other inputs, and any features already read.
        averages: After a call, the ``(images, neurons)`` means over all views, of the layers that have several.
        passing: More layers, of which only the means are needed. A pass notes them on its way, by call, in ``means``.
    """

    network: Network
    layouts: Mapping[str, Layout]
    method: str | Callable[..., Any] = "gradient_x_input"
    seed: int = 0
    views: Mapping[str, Sequence[str]] = field(default_factory=dict)
    start: str | None = None
    notes: set[str] = field(default_factory=set)
    known: Batch | None = None
    averages: Outputs = field(default_factory=dict)
    passing: Mapping[str, Layout] = field(default_factory=dict)
    means: Outputs = field(default_factory=dict)

    def __call__(self, images: Tensor, labels: Tensor, places: Indices) -> dict[str, LayerSaliency]:
        """Give each layer's features and saliency.

        Args:
            images: The model's input.
            labels: ``(images, slots)`` class indices; the saliency of a slot that holds -1 means nothing.
            places: Each image's place in the data set, which fixes its noise.
        """
        labels = labels.clamp_min(0)
        outputs, gradients, logits = self._pass(images, labels)
        plain = [] if self.method == "guided_backprop" else gradients
        products = _times(plain, outputs)
        if self.method not in FROM_ONE_PASS:
            saliency = self._from_more_passes(images, labels, places, outputs)
        else:
            saliency = products if self.method == "gradient_x_input" else gradients
        found = {}
        for layer, layout in self.layouts.items():
            calls = self._calls_of(layer)
            effects = [
                Effects.of(layout, outputs[call], _of(plain, call), _of(products, call), logits) for call in calls
            ]
            features = self._first_view(layer, [layout.to_grid(outputs[call], images.shape) for call in calls])
            maps = [layout.to_maps(slot, images.shape) for slot in _of(saliency, calls[0])]
            found[layer] = LayerSaliency(folded(features), maps, _added_up(effects))
        return found

    def features(self, images: Tensor) -> Outputs:
        """Give each layer's ``(images, neurons, h, w)`` features alone. The model runs no further than it must."""
        return {layer: folded(features) for layer, features in self.grids(images).items()}

    def grids(self, images: Tensor) -> Outputs:
        """The same as ``(images, neurons, *grid)``, where a signal has one axis of positions, and a volume three."""
        read = self._read_for(images)
        if read.keys() >= self.layouts.keys():
            return {layer: read[layer] for layer in self.layouts}
        with self.network.observing():
            found = self.network.features(self._inputs(images), self._by_call(self.passing) | self._call_layouts)
        for call in self._by_call(self.passing):
            self.means.setdefault(call, mean_over_views([found[call]]))
        return {layer: self._first_view(layer, [found[c] for c in self._calls_of(layer)]) for layer in self.layouts}

    def passed_means(self, images: Tensor) -> Outputs:
        """Give the ``(images, neurons)`` means of the ``passing`` layers, by a pass if none has seen them."""
        calls = self._by_call(self.passing)
        if any(len(self.means.get(call, ())) != len(images) for call in calls):
            with self.network.observing():
                found = self.network.features(self._inputs(images), calls)
            self.means = {call: mean_over_views([grid]) for call, grid in found.items()}
        by_view = {layer: [self.means[call] for call in self._calls_of(layer)] for layer in self.passing}
        return {layer: torch.stack(views).mean(0) for layer, views in by_view.items()}

    @property
    def _call_layouts(self) -> dict[str, Layout]:
        return self._by_call(self.layouts)

    def _by_call(self, layouts: Mapping[str, Layout]) -> dict[str, Layout]:
        return {call: layout for layer, layout in layouts.items() for call in self._calls_of(layer)}

    def _noting_means(self) -> AbstractContextManager[None]:
        def note(call: str, layout: Layout, output: Tensor) -> Tensor:
            if call not in self.means:  # the first pass is the one on the images as they are
                self.means[call] = layout.to_averages(output.detach())
            return output

        calls = self._by_call(self.passing)
        return intercept(self.network.model, {call: partial(note, call, layout) for call, layout in calls.items()})

    def _calls_of(self, layer: str) -> Sequence[str]:
        return self.views.get(layer, [layer])

    def _read_for(self, images: Tensor) -> Mapping[str, Tensor]:
        """The features that the user's step has computed for these very images."""
        if self.known is None or images is not self.known.images:
            return {}
        return self.known.features

    def _first_view(self, layer: str, views: list[Tensor]) -> Tensor:
        if len(views) > 1:
            self.averages[layer] = mean_over_views(views)
        return views[0]

    def _inputs(self, images: Tensor) -> Inputs:
        return join_inputs(images, () if self.known is None else self.known.extras)

    def _from_more_passes(self, images: Tensor, labels: Tensor, places: Indices, outputs: Outputs) -> list[Outputs]:
        if callable(self.method):
            return [self._custom(self.method, images, slot, outputs) for slot in labels.T]
        if self.method == "smoothgrad":
            return self._mean_gradients(_noisy(images, places, self.seed), labels)
        return _times(self._mean_gradients(_path(images), labels), outputs)

    def _pass(self, images: Tensor, labels: Tensor) -> tuple[Outputs, list[Outputs], Tensor]:
        """One forward pass, and for each slot one backward pass that stops at the earliest layer."""
        read = self._read_for(images)
        known = None
        if self.start is not None and self.start in read:
            known = KnownOutput(self.start, read[self.start])
        with ExitStack() as stack:
            stack.enter_context(self._noting_means())
            logits, outputs = stack.enter_context(self.network.tapped(self._inputs(images), self._call_layouts, known))
            logits = two_sided(logits)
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
        model = self.network.model
        saliency = {}
        for layer, module in find_modules(model, self._call_layouts).items():
            inputs = self.network.to_model(self._inputs(images))
            split_inputs(inputs)[0].requires_grad_(images.is_floating_point())
            with self.network.precision():
                found = method(model, inputs, labels, module)
            if not isinstance(found, Tensor) or found.shape != outputs[layer].shape:
                raise ConfigurationError(
                    f"The saliency function must return a tensor of shape {tuple(outputs[layer].shape)} for layer "
                    f"{layer!r}; got {getattr(found, 'shape', type(found).__name__)}."
                )
            saliency[layer] = found.detach()
        return saliency


def _of(slots: list[Outputs], layer: str) -> list[Tensor]:
    return [slot[layer] for slot in slots]


def _added_up(views: list[Effects]) -> Effects:
    """Replacing a neuron by its mean does so in every view."""
    if len(views) == 1:
        return views[0]
    means = torch.stack([view.means for view in views]).mean(0)
    return Effects(means, torch.stack([view.terms for view in views]).sum(0), views[0].logits)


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
