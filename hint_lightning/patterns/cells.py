"""Sample a layer's cells. The same are drawn at every snapshot, whatever the batch size and the ranks."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from hint_lightning.core.devices import from_host
from hint_lightning.core.ranks import Ranks
from hint_lightning.data.selection import Indices, scramble


@dataclass(frozen=True)
class Cells:
    """A row for each cell, in the order of the images.

    Attributes:
        values: ``(cells, neurons)``, on the device.
        images: The number of each one's image.
        positions: Its place in that image's flattened grid.
        centres: ``(cells, 2)``: where it lies in the image, as shares of the height and the width.
    """

    values: Tensor
    images: Indices
    positions: Indices
    centres: np.ndarray

    def __len__(self) -> int:
        return len(self.images)

    def take(self, rows: np.ndarray) -> "Cells":
        """Keep the cells at these indices."""
        values = self.values.index_select(0, from_host(rows, self.values.device))
        return Cells(values, self.images[rows], self.positions[rows], self.centres[rows])

    @classmethod
    def joined(cls, parts: "list[Cells]") -> "Cells":
        """Put several together."""
        columns = (
            np.concatenate([getattr(part, name) for part in parts]) for name in ("images", "positions", "centres")
        )
        return cls(torch.cat([part.values for part in parts]), *columns)


class CellSample:
    """One rank's `Cells` while they grow. Adding never waits for the device.

    Args:
        per_image: How many cells to take of each image.
        seed: Chooses them.
        device: Where to keep them.
    """

    def __init__(self, per_image: int, seed: int, device: torch.device) -> None:
        self._per_image = per_image
        self._seed = seed
        self._device = device
        self._parts: list[Cells] = []

    def add(self, features: Tensor, ordinals: Indices, centres: np.ndarray) -> None:
        """Take from ``(images, neurons, *grid)`` features. ``centres`` says where each cell of the flat grid lies."""
        keys = scramble(self._seed, ordinals[:, None], np.arange(math.prod(features.shape[2:])))
        positions = np.sort(keys.argsort(1)[:, : self._per_image], axis=1)
        rows = np.repeat(np.arange(len(ordinals)), positions.shape[1])
        positions = positions.ravel()
        values = features.flatten(2).mT[from_host(rows, features.device), from_host(positions, features.device)]
        self._parts.append(Cells(values.to(self._device, torch.float32), ordinals[rows], positions, centres[positions]))

    def merged(self, ranks: Ranks) -> Cells:
        """Give every rank all cells that are finite. This is a collective call."""
        parts = self._parts
        self._parts = []
        if ranks.size > 1:
            own = [Cells(part.values.cpu(), part.images, part.positions, part.centres) for part in parts]
            joined = Cells.joined([part for of_a_rank in ranks.gather(own) for part in of_a_rank])
            parts = [Cells(joined.values.to(self._device), joined.images, joined.positions, joined.centres)]
        cells = Cells.joined(parts)
        order = np.lexsort([cells.positions, cells.images])
        is_finite = cells.values.square().sum(1).isfinite().cpu().numpy()
        return cells.take(order[is_finite[order]])


def unit_rows(values: Tensor, mean: Tensor) -> Tensor:
    """Centre ``(..., neurons)`` cells and give them a length of 1. A pattern is a direction among these."""
    return functional.normalize(values.float() - mean, dim=-1)
