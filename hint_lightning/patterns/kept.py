"""The cells that a snapshot keeps, so that later patterns can be looked for in it."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from hint_lightning.core.devices import to_host
from hint_lightning.data.selection import scramble
from hint_lightning.patterns.cells import Cells

BYTES_A_SNAPSHOT = 9_900_000  # for all layers together
_BYTES_A_CELL = 22  # beside its values
_MOST_CELLS = 16384
_FIRST = 12
_GROWTH = 1.35
_MOST_SNAPSHOTS = 28  # with the last one, which a long run stores twice, that is under 300 MB


def keeps_cells(snapshot: int) -> bool:
    """Say whether a training's snapshot with this index does. The first ones all do, and then ever fewer."""
    later = {round(_FIRST * _GROWTH**turn) for turn in range(_MOST_SNAPSHOTS - _FIRST)}
    return snapshot < _FIRST or snapshot in later


@dataclass(frozen=True)
class CellKeys:
    """Which cells some are, so that they can be found again in another snapshot.

    Attributes:
        keys: ``(cells,)``, sorted: a hash of each one's image number and position.
        marks: ``(cells, 2)``: two sums over its image's pixels, which tell whether that is still the same image.
    """

    keys: Tensor
    marks: Tensor

    def shared_with(self, other: "CellKeys") -> tuple[Tensor, Tensor]:
        """The indices, here and there, of the cells that both have."""
        _, here, there = map(torch.from_numpy, np.intersect1d(self.keys, other.keys, return_indices=True))
        is_same = torch.isclose(self.marks[here], other.marks[there], rtol=1e-3, atol=1e-4).all(1)
        return here[is_same], there[is_same]


@dataclass(frozen=True)
class KeptCells:
    """A sample of a layer's cells, less their mean, in a byte for each neuron.

    Attributes:
        codes: ``(cells, neurons)``.
        scales: ``(cells,)``: what a step of the code is worth.
        slopes: ``(classes, neurons)``, if they were measured and there is room; see `measure_slopes`.
    """

    codes: Tensor
    scales: Tensor
    slopes: Tensor | None = None

    @classmethod
    def of(cls, centred: Tensor, slopes: Tensor | None, room: int) -> "KeptCells":
        """Pack ``(cells, neurons)``, which `rows_to_keep` has chosen for that many bytes."""
        scales = centred.abs().amax(1).clamp_min(1e-30) / 127
        codes, scales = to_host([(centred / scales[:, None]).round().to(torch.int8), scales])
        has_room = slopes is not None and codes.nbytes + _BYTES_A_CELL * len(codes) + 2 * slopes.numel() <= room
        return cls(codes, scales, slopes.bfloat16().cpu() if slopes is not None and has_room else None)

    def values(self, rows: Tensor) -> Tensor:
        """Unpack some cells."""
        return self.codes[rows].float() * self.scales[rows, None]


def rows_to_keep(cells: Cells, classes: int, room: int) -> tuple[np.ndarray, np.ndarray]:
    """Choose as many cells as fit into ``room`` bytes beside the slopes. Give their rows, and their sorted keys."""
    neurons = cells.values.shape[1]
    for_slopes = 2 * classes * neurons
    if for_slopes <= room / 2:
        room -= for_slopes
    keys = scramble(cells.images, cells.positions)
    rows = keys.argsort()[: min(_MOST_CELLS, room // (neurons + _BYTES_A_CELL))]
    return rows, keys[rows]


def image_marks(images: Tensor) -> Tensor:
    """See `CellKeys`. The second sum weighs the pixels by their order, so a mirrored image differs."""
    values = images.flatten(1).float()
    weights = torch.linspace(0, 40, values.shape[1], device=values.device).square().sin()
    return torch.stack([values.mean(1), (values * weights).sum(1) / values.shape[1] ** 0.5], dim=1)
