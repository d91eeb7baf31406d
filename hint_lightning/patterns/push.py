"""What a pattern's cells add to each class's logit.

A class's *slopes* say how its logit moves when a neuron rises in every cell. They are exact where the head averages
the cells and is linear, as after a ResNet's last stage. Further from the head they are a mean over a few images, and
hold to first order.
"""

import numpy as np
import torch
from torch import Tensor

from hint_lightning.core.devices import from_host
from hint_lightning.data.batches import Batch
from hint_lightning.model.head import two_sided
from hint_lightning.model.network import Network
from hint_lightning.patterns.sites import PatternSite

IMAGES = 16
MOST_CLASSES = 4096
LEAST_AGREEMENT = 0.5  # the correlation between the pushes from two halves of the images
_GRADIENTS = 512  # of one image's logit; but each class gets one in each half of the images


def measure_slopes(network: Network, images: Batch, site: PatternSite, classes: int) -> Tensor:
    """Give ``(2, classes, neurons)``: the slopes from two halves of a few images, without waiting for the device."""
    half = len(images) // 2
    rounds = max(-(-classes // half), min(classes, _GRADIENTS // (2 * half)))
    wanted = (np.arange(rounds)[:, None] + rounds * np.arange(half)) % classes
    if rounds == classes:
        wanted = np.repeat(np.arange(classes)[:, None], half, axis=1)
    rows = np.concatenate([wanted, wanted + classes], axis=1)  # of the sums, by round and image
    batch = images[: 2 * half]

    def add_up(part: slice) -> Tensor:
        own = batch[part]
        sums = torch.zeros(2 * classes, site.neurons, device=network.device)
        with network.observing(), network.tapped(own.inputs, [site.call]) as (logits, outputs):
            logits = two_sided(logits)
            for places in from_host(np.ascontiguousarray(rows[:, part]), logits.device):
                chosen = logits.gather(1, places[:, None] % classes).sum()
                (gradient,) = torch.autograd.grad(chosen, outputs[site.call], retain_graph=True)
                sums.index_add_(0, places, site.layout.to_grid(gradient, own.images.shape).flatten(2).float().sum(2))
        return sums

    sums = torch.stack([own for _, own in network.in_micro_batches(len(batch), len(batch), add_up)]).sum(0)
    counts = np.bincount(rows.ravel(), minlength=2 * classes).astype(np.float32)
    slopes = (sums / from_host(counts, sums.device)[:, None]).view(2, classes, -1)
    return slopes - slopes.mean(1, keepdim=True)  # what lifts all classes alike changes no answer


def typical_cells(centred: Tensor, owners: Tensor, count: int) -> Tensor:
    """Average ``(cells, neurons)`` over each pattern's cells, given the pattern that each belongs to."""
    sums = centred.new_zeros(count, centred.shape[1]).index_add_(0, owners, centred)
    sizes = centred.new_zeros(count).index_add_(0, owners, torch.ones_like(centred[:, 0]))
    return sums / sizes.clamp_min(1)[:, None]


def pushes(typical: Tensor, slopes: Tensor) -> tuple[Tensor, Tensor]:
    """Give the ``(patterns, classes)`` pushes, and the correlation between those of the two halves."""
    first, second = typical @ slopes.mT
    return (first + second) / 2, torch.cosine_similarity(first.flatten(), second.flatten(), dim=0)
