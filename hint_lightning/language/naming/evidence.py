"""What names are fitted to: each image's average activations, and how strongly it shows each term."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from hint_lightning.core.devices import from_host
from hint_lightning.core.errors import ConfigurationError
from hint_lightning.core.ranks import Ranks
from hint_lightning.data.backlog import Backlog
from hint_lightning.data.selection import Indices
from hint_lightning.data.signatures import Copies
from hint_lightning.language.describer import Describer

_Rows = list[tuple[Indices, Tensor]]


@dataclass(frozen=True)
class NameEvidence:
    """Rows are images, in the order of their numbers.

    Attributes:
        terms: The vocabulary.
        presence: ``(images, terms)``: each term's share of each image.
        units: ``(images,)``: a number that is shared only by copies, and by the images of one patient or video.
        averages: By layer, ``(images, neurons)``.
    """

    terms: tuple[str, ...]
    presence: Tensor
    units: Indices
    averages: dict[str, Tensor]


class NameTally:
    """One rank's `NameEvidence` while it grows. Rows are matched by their images' numbers, in any order.

    Args:
        describer: Embeds the images.
        layers: Those whose neurons are to be named.
        device: For the statistics.
        expected: How many images this rank will add, for the progress bar.
    """

    def __init__(self, describer: Describer, layers: Sequence[str], device: torch.device, expected: int | None) -> None:
        self._describer = describer
        self._device = device
        self._expected = expected
        self._pixels: Backlog[tuple[Indices, Tensor]] = Backlog()
        self._images: _Rows = []
        self._units: _Rows = []
        self._averages: dict[str, _Rows] = {layer: [] for layer in layers}

    def add_images(self, images: Tensor, axes: str, ordinals: Indices, groups: Indices | None) -> None:
        """Add some of the model's inputs, and the groups that they belong to."""
        pixels = self._describer.pixels(images.to(self._device), axes)
        self._embed(self._pixels.add((ordinals, pixels)))
        self._units.append(
            (ordinals, torch.from_numpy(np.stack([ordinals, ordinals if groups is None else groups], axis=1)))
        )

    def add_averages(self, layer: str, averages: Tensor, ordinals: Indices) -> None:
        """Add some images' ``(images, neurons)`` average activations."""
        self._averages[layer].append((ordinals, averages.to(self._device)))

    def evidence(self, terms: tuple[str, ...], copies: Copies, ranks: Ranks) -> NameEvidence:
        """Merge the ranks' rows, and score the terms. This is a collective call."""
        self._embed(self._pixels.rest())
        averages = {layer: _merged(rows, ranks).to(self._device) for layer, rows in self._averages.items()}
        presence = self._describer.presence(_merged(self._images, ranks), terms, self._device)
        ordinals, units = _merged(self._units, ranks).numpy().T
        if copies.count < len(copies.ordinals):
            units = copies.joined(ordinals, units)
        return NameEvidence(terms=terms, presence=presence, units=units, averages=averages)

    def _embed(self, held: _Rows) -> None:
        for _, alike in groupby(held, key=lambda part: part[1].shape[1:]):
            ordinals, pixels = zip(*alike, strict=True)
            self._images.append((np.concatenate(ordinals), self._describer.embed(torch.cat(pixels), self._expected)))


def _merged(own: _Rows, ranks: Ranks) -> Tensor:
    """All ranks' rows, in the order of their images' numbers."""
    joined = []
    if own:
        rows = torch.cat([rows for _, rows in own])
        joined.append((np.concatenate([ordinals for ordinals, _ in own]), rows.cpu() if ranks.size > 1 else rows))
    parts = [part for of_a_rank in ranks.gather(joined) for part in of_a_rank]
    if not parts:
        raise ConfigurationError("The loader gave no images.")
    rows = torch.cat([rows for _, rows in parts])
    order = np.concatenate([ordinals for ordinals, _ in parts]).argsort()
    return rows[from_host(order, rows.device)]
