"""Name discovered concepts after known ones that lie in the same places."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Protocol

import torch
from torch import Tensor

from hint_lightning.core.errors import ConfigurationError


class KnownConcepts(Protocol):
    """Named concepts that can be read from one layer. HINT's result for a layer is one."""

    @property
    def concepts(self) -> Sequence[str]:
        """Their names."""

    def refit(self, concept: str) -> Callable[[Tensor], Tensor]:
        """Give a function from ``(images, neurons, h, w)`` to ``(images, 1, h, w)``, positive on the concept's mask.

        Raises `ConfigurationError` for a concept that has none.
        """


def name_concepts(maps: Tensor, known: KnownConcepts, features: Iterable[Tensor]) -> tuple[list[str | None], Tensor]:
    """Find the known concept whose mask overlaps each discovered one most.

    Args:
        maps: The discovered concepts on some images, ``(images, concepts, h, w)`` in [0, 1].
        known: The candidates.
        features: The layer's output in the original network for those images, in batches.

    Returns:
        Each concept's name, or None if it touches no mask, and that intersection over union, pooled over the images.
        It is NaN if no candidate has a mask.
    """
    readers = {}
    for name in known.concepts:
        with suppress(ConfigurationError):  # such as a class without images
            readers[name] = known.refit(name)
    if not readers:
        return unnamed(maps)
    batches = [torch.cat([read(batch) > 0 for read in readers.values()], dim=1).cpu() for batch in features]
    found = _one_row_each(maps >= 0.5)
    masks = _one_row_each(torch.cat(batches))
    intersections = found @ masks.T
    unions = found.sum(dim=1)[:, None] + masks.sum(dim=1) - intersections
    overlaps, best = (intersections / unions.clamp_min(1)).max(dim=1)
    candidates = list(readers)
    names = [candidates[column] if overlap else None for overlap, column in zip(overlaps, best, strict=True)]
    return names, overlaps


def _one_row_each(masks: Tensor) -> Tensor:
    """From ``(images, concepts, h, w)`` masks to ``(concepts, positions)`` zeros and ones."""
    return masks.transpose(0, 1).flatten(1).float()


def unnamed(maps: Tensor) -> tuple[list[str | None], Tensor]:
    """What `name_concepts` gives where there is nothing to compare with."""
    return [None] * maps.shape[1], maps.new_full(maps.shape[1:2], torch.nan)
