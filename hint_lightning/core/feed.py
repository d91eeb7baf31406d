"""What can be known about a data loader without iterating it."""

import math
from collections.abc import Callable, Iterator, Sequence, Sized
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import ConcatDataset, IterableDataset, TensorDataset

from hint_lightning.core.batches import BatchFn, split_batch
from hint_lightning.core.ranks import Ranks
from hint_lightning.core.samplers import Samplers, length
from hint_lightning.core.selection import Indices

_SHUFFLES = "The loader shuffles, so each run looks at other images. Turn shuffle off."
_MAY_OVERLAP = (
    "The ranks have no DistributedSampler, and data sets of one length whose first batches differ, so each is taken "
    "to have images of its own. If they are the same images, shuffled or augmented, they count twice and the scores "
    "are too high: leave use_distributed_sampler=True."
)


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
        is_stream: Whether the data set can only be iterated.
        is_dealt: Whether the ranks surely have different images. Otherwise see `share`.
        ranks: This rank's shard among the different ones.
    """

    def __init__(self, loader: Any, ranks: Ranks, *, batches: float = math.inf, total: int | None = None) -> None:
        self.loader, self._processes, self._seen, self._assumed_total = loader, ranks, 0, total
        self._samplers, dataset = Samplers(loader), getattr(loader, "dataset", None)
        self._unpadded, self.is_stream = self._samplers.unpadded, isinstance(dataset, IterableDataset)
        self.is_partial = batches < (length(loader) or math.inf)
        is_dealt = ranks.size == 1 or getattr(self._samplers.dealer, "num_replicas", None) == ranks.size
        whole = length(dataset) if not self.is_stream and self._samplers.images == length(dataset) else None
        self._sizes, dealt, wholes = zip(*ranks.gather((self._shard_size(batches), is_dealt, whole)), strict=True)
        self.is_dealt, self._look_alike = all(dealt), None not in wholes and len(set(wholes)) == 1
        self.share(range(ranks.size))

    def share(self, first_alike: Sequence[int]) -> None:
        """Say, for each rank, the first that sees the same images. Only that one counts them. Call before `advance`."""
        self.first_alike, shards, rank = list(first_alike), sorted(set(first_alike)), self._processes.rank
        self.ranks = replace(self._processes, rank=shards.index(first_alike[rank]), size=len(shards))
        self._is_copy = rank not in shards
        is_unknown = None in self._sizes or (self.is_stream and len(shards) > 1)  # its length may be of all shards
        self.total = self._assumed_total if is_unknown else max(self._sizes) * len(shards)
        if self.total is not None and self._unpadded is not None:
            self.total = min(self.total, self._unpadded)

    @classmethod
    def alone(cls, loader: Any, batch_fn: BatchFn | None, read: Callable[[Any, Any], Sized] = split_batch) -> "Feed":
        """Follow a pass outside any Trainer. The images in a plain list of batches are counted, by ``read``."""
        return cls(loader, Ranks(), total=count_listed(loader, lambda batch: len(read(batch, batch_fn))))

    def advance(self, images: int) -> Indices:
        """Give the places of the next batch's images; padding, and images that another rank counts, get -1."""
        at_once = self._samplers.dealt_at_once
        turns, within = np.divmod(np.arange(self._seen, self._seen + images), at_once)
        places = (turns * self.ranks.size + self.ranks.rank) * at_once + within
        self._seen += images
        end = 0 if self._is_copy else self._unpadded
        return places if end is None else np.where(places < end, places, -1)

    def places_seen(self) -> int:
        """Count the places that the pass has covered. This is a collective call."""
        return min(max(self._processes.gather(self._seen)) * self.ranks.size, self._unpadded or 2**62)

    @property
    def notes(self) -> list[str]:
        """Warnings about the loader."""
        may_overlap = self._look_alike and not self.is_dealt and self.ranks.size > 1
        return [_SHUFFLES] * self._samplers.shuffles + [_MAY_OVERLAP] * may_overlap

    def _shard_size(self, batches: float) -> int | None:
        dataset, batch_size = getattr(self.loader, "dataset", None), getattr(self.loader, "batch_size", None)
        size = length(dataset) if self.is_stream or self._samplers.images is None else self._samplers.images
        if not self.is_partial or size is None:
            return size
        return min(size, int(batches * batch_size if batch_size else math.ceil(size * batches / len(self.loader))))


def count_listed(loader: Any, images_in: Callable[[Any], int]) -> int | None:
    """Count the images in a plain list of batches. Any other loader would need a pass, and gives None."""
    return sum(map(images_in, loader)) if isinstance(loader, list | tuple) else None


def class_names(loader: Any) -> list[str] | None:
    """Find the class names, in label order, on a loader's data set or on one that it wraps."""
    found = (getattr(dataset, key, None) for dataset in wrapped_datasets(loader) for key in ("wnids", "classes"))
    return next(([str(name) for name in names] for names in found if isinstance(names, Sized)), None)  # type: ignore[attr-defined]


def listed_labels(loader: Any) -> Tensor | None:
    """Find all labels without a pass, where the data set keeps them in the usual way."""
    for dataset in wrapped_datasets(loader):
        if isinstance(dataset, ConcatDataset):
            return None
        columns = dataset.tensors[1:2] if isinstance(dataset, TensorDataset) else ()
        for labels in (*columns, getattr(dataset, "targets", None), getattr(dataset, "labels", None)):
            with suppress(TypeError, ValueError, RuntimeError):
                return torch.as_tensor(labels)
    return None


def wrapped_datasets(loader: Any) -> Iterator[Any]:
    """A loader's data set, and those that it wraps, from the outside in."""
    dataset = getattr(loader, "dataset", None)
    for _ in range(8):
        yield dataset
        dataset = next(iter(getattr(dataset, "datasets", ())), getattr(dataset, "dataset", None))
