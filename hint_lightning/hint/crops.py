"""The image patches that excite each neuron most."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from hint_lightning.core.ranks import Ranks
from hint_lightning.hint.thumbnails import Thumbnails

PER_NEURON = 4
MAX_NEURONS = 256
SIDE = 32


@dataclass(frozen=True)
class Crops:
    """``(neurons,)`` channels, their ``(neurons, crops)`` activations and ``(neurons, crops, 3, 32, 32)`` bytes."""

    neurons: Tensor
    activations: Tensor
    pixels: Tensor

    def of(self, neuron: int) -> Tensor:
        """A neuron's ``(crops, 3, 32, 32)`` patches, strongest first; none unless it is some concept's top neuron."""
        mine = self.neurons == neuron
        return self.pixels[mine][self.activations[mine].isfinite()]


class Peaks:
    """Remembers, for every neuron, the few images in which it is most active, and where."""

    def __init__(self, neurons: int, device: torch.device) -> None:
        # The last axis: the activation, the image's number, and the patch's centre and side as shares of the image.
        self._best = torch.full((PER_NEURON, neurons, 5), -torch.inf, dtype=torch.float64, device=device)

    def update(self, features: Tensor, ordinals: Tensor, usable: Tensor) -> None:
        """Look through ``(images, neurons, h, w)`` features."""
        height, width = features.shape[2:]
        peak, position = torch.nn.functional.adaptive_max_pool2d(features, 1, return_indices=True)
        peak, position = torch.where(usable[:, None], peak.flatten(1).double(), -torch.inf), position.flatten(1)
        side = 1.0 if height * width == 1 else min(0.75, max(0.35, 3 / min(height, width)))
        centre = (position // width + 0.5) / height, (position % width + 0.5) / width
        found = torch.stack([peak, ordinals[:, None].expand_as(peak), *centre, torch.full_like(peak, side)], dim=2)
        both = torch.cat([self._best, found])
        self._best = both.gather(0, both[:, :, :1].topk(PER_NEURON, dim=0).indices.expand(-1, -1, 5))

    def crops(self, rows: Sequence[int], channels: Sequence[int], thumbnails: Thumbnails, ranks: Ranks) -> Crops:
        """Cut the patches of some neurons, given by row and by channel. This is a collective call."""
        best = self._best[:, list(rows)].transpose(0, 1).cpu()
        pixels = torch.zeros(len(rows), PER_NEURON, 3, SIDE, SIDE, dtype=torch.uint8, device="cpu")
        found = best[:, :, 0] > -torch.inf
        places = [(int(image), y, x, side) for _, image, y, x, side in best[found].tolist()]
        pixels[found] = thumbnails.patches(places, SIDE)
        activations, pixels = (
            torch.cat(part, dim=1) for part in zip(*ranks.gather((best[:, :, 0], pixels)), strict=True)
        )
        activations, order = activations.topk(PER_NEURON, dim=1)
        pixels = pixels[torch.arange(len(order), device="cpu")[:, None], order]
        return Crops(torch.tensor(list(channels), dtype=torch.long, device="cpu"), activations.float(), pixels)
