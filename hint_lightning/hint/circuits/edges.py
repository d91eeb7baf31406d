"""Split a lower neuron's reliance among the neurons of the next layer, by one short backward pass for each."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from hint_lightning.core.devices import from_host
from hint_lightning.core.errors import ConfigurationError
from hint_lightning.data.batches import Batch, Inputs
from hint_lightning.hint.measures.effects import along_neurons, by_position, spread_means
from hint_lightning.model.head import two_sided
from hint_lightning.model.layout.layouts import Layout
from hint_lightning.model.network import Network


def check_chain(network: Network, inputs: Inputs, layers: Sequence[str], obstacle: str) -> None:
    """Refuse layers unless each feeds the next, and the last the logits."""
    with network.observing(), network.tapped(inputs, layers) as (logits, outputs):
        chain = [(f"layer {layer!r}", output) for layer, output in outputs.items()]
        chain.append(("the logits", logits))
        for (name, lower), (next_name, upper) in reversed(list(pairwise(chain))):
            if not upper.requires_grad or _gradient(upper, lower, torch.ones_like(upper)) is None:
                advice = obstacle or "A circuit needs layers that lie one after another on the way to the logits."
                raise ConfigurationError(f"No gradient passes from {next_name} back to {name}. {advice}")


def edge_sums(
    network: Network,
    layouts: Mapping[str, Layout],
    batch: Batch,
    weights: Tensor,
    nodes: Mapping[str, Sequence[int]],
    means: Mapping[str, Tensor],
) -> tuple[dict[str, Tensor], list[Tensor]]:
    """Run a few images forward and back.

    The gradient at an upper layer is cut down to one neuron's, and sent on to the layer below. There, the sum of
    (activation - mean) x gradient is the part of each lower neuron's effect that passes through that upper neuron.

    Args:
        network: The classifier.
        layouts: Its layers, in the order in which they run.
        batch: With ``(images, slots)`` class indices, on the model's device.
        weights: ``(images, slots)``: what each label's logit counts for.
        nodes: The chosen channels, by layer.
        means: ``(parts, channels)``, by layer.

    Returns:
        Each layer's ``(images, channels, h, w)`` features, and for each pair of layers the ``(lower nodes, upper
        nodes)`` sums over the images.
    """
    images = batch.images
    with network.observing(), network.tapped(batch.inputs, layouts) as (logits, outputs):
        score = (two_sided(logits).gather(1, batch.labels.clamp_min(0)) * weights.to(logits)).sum()
        gradients = torch.autograd.grad(score, list(outputs.values())[1:], retain_graph=True)
        sums = []
        for (lower, upper), gradient in zip(pairwise(outputs), gradients, strict=True):
            layout = layouts[lower]
            output = outputs[lower]
            chosen = from_host(np.array(nodes[lower], dtype=np.int64), output.device)
            centred = _of_neurons(layout, output.detach() - spread_means(layout, means[lower], output), chosen)
            found = centred.new_zeros(len(images), len(chosen), len(nodes[upper]))
            for column, neuron in enumerate(nodes[upper]):
                back = _gradient(outputs[upper], output, _of_one_neuron(layouts[upper], gradient, neuron))
                found[:, :, column] = (centred * _of_neurons(layout, back, chosen)).sum(1)
            sums.append(found.nan_to_num(0, 0, 0).sum(0))  # a broken image counts for nothing, as in reliance
    return {layer: layouts[layer].to_maps(own.detach(), images.shape) for layer, own in outputs.items()}, sums


def _gradient(upper: Tensor, lower: Tensor, arriving: Tensor) -> Tensor:
    return torch.autograd.grad(upper, lower, arriving, retain_graph=True, allow_unused=True)[0]


def _of_neurons(layout: Layout, output: Tensor, neurons: Tensor) -> Tensor:
    return by_position(layout, output.index_select(layout.neuron_axis, neurons)).float()


def _of_one_neuron(layout: Layout, gradient: Tensor, neuron: int) -> Tensor:
    channels = torch.arange(gradient.shape[layout.neuron_axis], device=gradient.device)
    return gradient * along_neurons(layout, channels == neuron, gradient)
