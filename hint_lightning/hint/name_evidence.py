"""What names are fitted to: each image's average activations, and how strongly it shows each term."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from hint_lightning.core.devices import from_host, to_host
from hint_lightning.core.errors import ConfigurationError
from hint_lightning.core.ranks import Ranks
from hint_lightning.core.selection import Indices
from hint_lightning.language.describer import Describer

_Rows = list[tuple[Indices, Tensor]]


@dataclass(frozen=True)
class NameEvidence:
    """Rows are images, in the order of their numbers.

    Attributes:
        terms: The vocabulary.
        presence: ``(images, terms)``: each term's share of each image.
        units: ``(images,)``: a number that is shared only by the images of one patient or video.
        averages: By layer, ``(images, neurons)``.
    """

    terms: tuple[str, ...]
    presence: Tensor
    units: Indices
    averages: dict[str, Tensor]


class NameTally:
    """One rank's `NameEvidence` while it grows. Rows are matched by their images' numbers, in any order."""

    def __init__(self, layers: Sequence[str], device: torch.device) -> None:
        self._images, self._units = _Rows(), _Rows()
        self._averages, self._device = {layer: _Rows() for layer in layers}, device

    def add_images(self, embeddings: Tensor, ordinals: Indices, groups: Indices | None) -> None:
        """Add some images' embeddings, and the groups that they belong to."""
        self._images.append((ordinals, embeddings))
        self._units.append((ordinals, torch.from_numpy(ordinals if groups is None else groups)))

    def add_averages(self, layer: str, averages: Tensor, ordinals: Indices) -> None:
        """Add some images' ``(images, neurons)`` average activations."""
        self._averages[layer].append((ordinals, averages.to(self._device)))

    def evidence(self, describer: Describer, terms: tuple[str, ...], ranks: Ranks) -> NameEvidence:
        """Merge the ranks' rows, and score the terms. This is a collective call."""
        averages = {layer: _merged(rows, ranks).to(self._device) for layer, rows in self._averages.items()}
        presence = describer.presence(_merged(self._images, ranks), terms, self._device)
        return NameEvidence(terms, presence, _merged(self._units, ranks).numpy(), averages)


def _merged(own: _Rows, ranks: Ranks) -> Tensor:
    numbers, parts = [ordinals for ordinals, _ in own], [rows for _, rows in own]
    shares = ranks.gather((numbers, to_host(parts) if ranks.size > 1 else parts))
    if not any(numbers for numbers, _ in shares):
        raise ConfigurationError("The loader gave no images.")
    rows = torch.cat([part for _, parts in shares for part in parts])
    return rows[from_host(np.concatenate([part for numbers, _ in shares for part in numbers]).argsort(), rows.device)]
