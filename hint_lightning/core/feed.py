"""What can be known about a data loader without iterating it."""

import math
from collections.abc import Sized
from typing import Any

import numpy as np
from torch.utils.data import (
    DistributedSampler,
    IterableDataset,
    RandomSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)

from hint_lightning.core.batches import BatchFn, split_batch
from hint_lightning.core.ranks import Ranks
from hint_lightning.core.selection import Indices


class Feed:
    """Follows one pass over a loader and gives each image its place in the whole data set.

    Building one is a collective call.

    Args:
        loader: This rank's loader, or any iterable of batches.
        ranks: The processes that share the data set.
        batches: How many batches the pass will take, if it stops early.
        total: The number of places to assume if the loader cannot tell.

    Attributes:
        total: How many places there are over all ranks, if known.
        is_partial: Whether the pass stops before the loader's end.
    """

    def __init__(self, loader: Any, ranks: Ranks, *, batches: float = math.inf, total: int | None = None) -> None:
        self.loader, self.ranks, self._seen = loader, ranks, 0
        self._sampler = getattr(getattr(loader, "batch_sampler", None), "sampler", getattr(loader, "sampler", None))
        # DistributedSampler repeats images to make the shards equal; they come last.
        self._unpadded = _length(self._sampler.dataset) if isinstance(self._sampler, DistributedSampler) else None
        self.is_partial = batches < (_length(loader) or math.inf)
        sizes = ranks.gather(self._shard_size(batches))
        self.total = total if None in sizes else max(size or 0 for size in sizes) * ranks.size
        if self.total is not None and self._unpadded is not None:
            self.total = min(self.total, self._unpadded)

    @classmethod
    def alone(cls, loader: Any, batch_fn: BatchFn | None) -> "Feed":
        """Follow a pass outside any Trainer. The images in a plain list of batches are counted."""
        listed = isinstance(loader, list | tuple)
        return cls(
            loader, Ranks(), total=sum(len(split_batch(batch, batch_fn)) for batch in loader) if listed else None
        )

    def advance(self, images: int) -> Indices:
        """Give the places of the next batch's images; padding gets -1."""
        places = np.arange(self._seen, self._seen + images) * self.ranks.size + self.ranks.rank
        self._seen += images
        return places if self._unpadded is None else np.where(places < self._unpadded, places, -1)

    def places_seen(self) -> int:
        """Count the places that the pass has covered. This is a collective call."""
        return min(max(self.ranks.gather(self._seen)) * self.ranks.size, self._unpadded or 2**62)

    @property
    def notes(self) -> list[str]:
        """Warnings about the loader."""
        return ["The loader shuffles, so each run looks at other images. Turn shuffle off."] if self._shuffles() else []

    def _shuffles(self) -> bool:
        random = isinstance(self._sampler, RandomSampler | SubsetRandomSampler | WeightedRandomSampler)
        return random or bool(getattr(self._sampler, "shuffle", False))

    def _shard_size(self, batches: float) -> int | None:
        dataset, batch_size = getattr(self.loader, "dataset", None), getattr(self.loader, "batch_size", None)
        if isinstance(dataset, IterableDataset):
            size = _length(dataset) if self.ranks.size == 1 else None  # a stream's length may be of all shards
        else:
            size = _length(self._sampler) if batch_size else _length(dataset)
        if not self.is_partial or size is None:
            return size
        return min(size, int(batches * batch_size if batch_size else math.ceil(size * batches / len(self.loader))))


def class_names(loader: Any) -> list[str] | None:
    """Find the class names, in label order, on a loader's data set or on one that it wraps."""
    dataset = getattr(loader, "dataset", None)
    for _ in range(8):
        names = next((n for key in ("wnids", "classes") if isinstance(n := getattr(dataset, key, None), Sized)), None)
        if names is not None:
            return [str(name) for name in names]  # type: ignore[attr-defined]
        dataset = next(iter(getattr(dataset, "datasets", ())), getattr(dataset, "dataset", None))
    return None


def _length(collection: Any) -> int | None:
    try:
        return len(collection)
    except (TypeError, NotImplementedError):
        return None
