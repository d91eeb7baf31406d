"""The image patches that excite each neuron most."""

import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from hint_lightning.core.ranks import Ranks
from hint_lightning.data.thumbnails import Thumbnails
from hint_lightning.model.layout.geometry import Geometry

PER_NEURON = 4
SIDE = 32
MOST_UNPACKED = 256  # neurons; their crops take 3 MB
_PER_SHEET = 16


@dataclass(frozen=True)
class Crops:
    """``(neurons,)`` channels, their ``(neurons, crops)`` activations and ``(neurons, crops, 3, 32, 32)`` bytes."""

    neurons: Tensor
    activations: Tensor
    pixels: Tensor

    def of(self, neuron: int) -> Tensor:
        """A neuron's ``(crops, 3, 32, 32)`` patches, strongest first; none if it was not analysed."""
        mine = self.neurons == neuron
        return self.pixels[mine][self.activations[mine].isfinite()]

    def only(self, neurons: Iterable[int]) -> "Crops":
        """Keep these channels, where it has them."""
        rows = _rows(self.neurons, neurons)
        return Crops(self.neurons[rows], self.activations[rows], self.pixels[rows])


@dataclass(frozen=True)
class PackedCrops:
    """A wide layer's `Crops` as JPEG, in a sixth of the space. They are unpacked when asked for.

    Attributes:
        neurons: As in `Crops`.
        activations: As in `Crops`.
        sheets: The bytes of JPEG files, one after another. Each has a row of crops for each of 16 neurons.
        lengths: ``(files,)``: their sizes.
    """

    neurons: Tensor
    activations: Tensor
    sheets: Tensor
    lengths: Tensor

    @property
    def pixels(self) -> Tensor:
        """As in `Crops`."""
        return torch.cat([_unpacked(sheet) for sheet in self.sheets.split(self.lengths.tolist())])

    def of(self, neuron: int) -> Tensor:
        """See `Crops.of`."""
        return self.only([neuron]).of(neuron)

    def only(self, neurons: Iterable[int]) -> Crops:
        """Unpack these channels, where it has them."""
        rows = _rows(self.neurons, neurons)
        sheets = self.sheets.split(self.lengths.tolist())
        opened = {number: _unpacked(sheets[number]) for number in {row // _PER_SHEET for row in rows}}
        pixels = [opened[row // _PER_SHEET][row % _PER_SHEET, None] for row in rows]
        return Crops(self.neurons[rows], self.activations[rows], torch.cat([_blank(0), *pixels]))


class Peaks:
    """Remembers, for every neuron, the few images in which it is most active, and where."""

    def __init__(self, neurons: int, device: torch.device) -> None:
        # The last axis: the activation, the image's number, and the patch's centre and side as shares of the image.
        self._best = torch.full((PER_NEURON, neurons, 5), -torch.inf, dtype=torch.float64, device=device)

    def update(self, features: Tensor, ordinals: Tensor, usable: Tensor, geometry: Geometry) -> None:
        """Look through ``(images, neurons, h, w)`` features."""
        grid = features.shape[2:]
        peak, position = torch.nn.functional.adaptive_max_pool2d(features, 1, return_indices=True)
        peak = torch.where(usable[:, None], peak.flatten(1).double(), -torch.inf)
        position = position.flatten(1)
        side = 1.0
        if grid.numel() > 1:
            side = min(0.75, max(0.35, 3 * geometry.cell_side(grid)))  # three cells, within limits
        centre = geometry.centres(position, grid)
        found = torch.stack([peak, ordinals[:, None].expand_as(peak), *centre, torch.full_like(peak, side)], dim=2)
        both = torch.cat([self._best, found])
        self._best = both.gather(0, both[:, :, :1].topk(PER_NEURON, dim=0).indices.expand(-1, -1, 5))

    def crops(self, channels: Sequence[int], thumbnails: Thumbnails, ranks: Ranks) -> Crops | PackedCrops:
        """Cut every neuron's patches, given the channel of each. This is a collective call."""
        best = self._best.transpose(0, 1).cpu()
        neurons = torch.tensor(list(channels), dtype=torch.long, device="cpu")
        if len(best) <= MOST_UNPACKED:
            return Crops(neurons, *_cut(best, thumbnails, ranks))
        activations: list[Tensor] = []
        sheets: list[Tensor] = []
        for part in best.split(MOST_UNPACKED):
            peaks, pixels = _cut(part, thumbnails, ranks)
            activations.append(peaks)
            sheets += map(_packed, pixels.split(_PER_SHEET))
        lengths = torch.tensor([len(sheet) for sheet in sheets], device="cpu")
        return PackedCrops(neurons, torch.cat(activations), torch.cat(sheets), lengths)


def _cut(best: Tensor, thumbnails: Thumbnails, ranks: Ranks) -> tuple[Tensor, Tensor]:
    """The activations and pixels of the strongest among all ranks' ``(neurons, crops, 5)`` peaks. Each cuts its own."""
    activations, order = torch.cat(ranks.gather(best[:, :, 0].clone()), dim=1).topk(PER_NEURON, dim=1)
    mine = (order // PER_NEURON == ranks.rank) & (activations > -torch.inf)
    winners = best.gather(1, (order % PER_NEURON)[:, :, None].expand_as(best))[mine]
    own = thumbnails.patches([(int(image), y, x, side) for _, image, y, x, side in winners.tolist()], SIDE)
    pixels = _blank(len(best))
    for places, patches in ranks.gather((mine, own)):
        pixels[places] = patches
    return activations.float(), pixels


def _blank(neurons: int) -> Tensor:
    return torch.zeros(neurons, PER_NEURON, 3, SIDE, SIDE, dtype=torch.uint8, device="cpu")


def _rows(channels: Tensor, wanted: Iterable[int]) -> list[int]:
    return np.flatnonzero(np.isin(channels.numpy(), list(wanted))).tolist()


def _packed(pixels: Tensor) -> Tensor:
    """Crops are whole blocks of the JPEG, so they do not bleed into each other."""
    file = io.BytesIO()
    planes = pixels.numpy().transpose(2, 0, 3, 1, 4).reshape(3, len(pixels) * SIDE, -1)
    Image.merge("RGB", [Image.fromarray(plane) for plane in planes]).save(file, "jpeg", quality=85, subsampling=0)
    return torch.from_numpy(np.frombuffer(file.getvalue(), np.uint8).copy())


def _unpacked(sheet: Tensor) -> Tensor:
    tiled = torch.from_numpy(np.array(Image.open(io.BytesIO(sheet.numpy().tobytes()), formats=["JPEG"])))
    return tiled.view(-1, SIDE, PER_NEURON, SIDE, 3).permute(0, 2, 4, 1, 3)
