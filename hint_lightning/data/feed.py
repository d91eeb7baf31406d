"""Follow a pass over a loader: each image's place in the data set, and which ranks see the same images."""

import hashlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import ConcatDataset, IterableDataset, TensorDataset

from hint_lightning.core.ranks import Ranks
from hint_lightning.data.samplers import Samplers, length
from hint_lightning.data.selection import Indices

_SHUFFLES = (
    "The loader shuffles, so each run draws other images, and looks at others if it has more than max_images. Changes "
    "are then harder to tell from chance. Turn shuffle off."
)
_MAY_OVERLAP = (
    "The ranks have no DistributedSampler, and data sets of one length whose first batches differ. Those may be the "
    "same images, shuffled or augmented, so only the first rank's count. To use all, give each rank its part with a "
    "DistributedSampler."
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
        is_split: Whether the ranks surely have different images. Otherwise see `share`.
        compared: What `share` was told.
        ranks: This rank's shard among the different ones.
    """

    def __init__(self, loader: Any, ranks: Ranks, *, batches: float = math.inf, total: int | None = None) -> None:
        self.loader = loader
        self._processes = ranks
        self._seen = 0
        self._assumed_total = total
        self._samplers = Samplers(loader)
        self._unpadded = self._samplers.unpadded
        dataset = getattr(loader, "dataset", None)
        self.is_stream = isinstance(dataset, IterableDataset)
        self.is_partial = batches < (length(loader) or math.inf)
        is_split = ranks.size == 1 or getattr(self._samplers.splitter, "num_replicas", None) == ranks.size
        whole = length(dataset) if not self.is_stream and self._samplers.images == length(dataset) else None
        self._sizes, split, wholes = zip(*ranks.gather((self._shard_size(batches), is_split, whole)), strict=True)
        self.is_split = all(split)
        self._look_alike = None not in wholes and len(set(wholes)) == 1
        self.share(range(ranks.size))

    def share(self, first_alike: Sequence[int]) -> None:
        """Say, for each rank, the first that sees the same images. Only that one counts them. Call before `advance`."""
        self._may_overlap = self._look_alike and not self.is_split and len(set(first_alike)) > 1
        self.compared = list(first_alike)
        if self._may_overlap:
            first_alike = [0] * len(first_alike)
        shards = sorted(set(first_alike))
        rank = self._processes.rank
        self.ranks = replace(self._processes, rank=shards.index(first_alike[rank]), size=len(shards))
        self._is_copy = rank not in shards
        is_unknown = None in self._sizes or (self.is_stream and len(shards) > 1)  # its length may be of all shards
        self.total = self._assumed_total if is_unknown else max(self._sizes) * len(shards)
        if self.total is not None and self._unpadded is not None:
            self.total = min(self.total, self._unpadded)

    @classmethod
    def alone(cls, loader: Any, count_images: Callable[[Any], int]) -> "Feed":
        """Follow a pass outside any Trainer. ``count_images`` counts those of a batch, if the loader is a list."""
        return cls(loader, Ranks(), total=count_listed(loader, count_images))

    def advance(self, images: int) -> Indices:
        """Give the places of the next batch's images; padding, and images that another rank counts, get -1."""
        at_once = self._samplers.images_at_once
        turns, within = np.divmod(np.arange(self._seen, self._seen + images), at_once)
        places = (turns * self.ranks.size + self.ranks.rank) * at_once + within
        self._seen += images
        end = 0 if self._is_copy else self._unpadded
        return places if end is None else np.where(places < end, places, -1)

    def places_seen(self) -> int:
        """Count the places that the pass has covered. This is a collective call."""
        return min(max(self._processes.gather(self._seen)) * self.ranks.size, self._unpadded or 2**62)

    @property
    def shuffles(self) -> bool:
        """Whether the order of the images is known to change from one pass to the next."""
        return self._samplers.shuffles

    @property
    def keeps_order(self) -> bool:
        """Whether an image's place is surely its index in the data set."""
        return self._samplers.keeps_order and self.is_split

    @property
    def notes(self) -> list[str]:
        """Warnings about the loader."""
        notes = []
        if self.shuffles:
            notes.append(_SHUFFLES)
        if self._may_overlap:
            notes.append(_MAY_OVERLAP)
        return notes

    def _shard_size(self, batches: float) -> int | None:
        dataset = getattr(self.loader, "dataset", None)
        batch_size = getattr(self.loader, "batch_size", None)
        size = length(dataset) if self.is_stream or self._samplers.images is None else self._samplers.images
        if not self.is_partial or size is None:
            return size
        if batch_size:
            return min(size, int(batches * batch_size))
        return min(size, math.ceil(size * batches / len(self.loader)))


def count_listed(loader: Any, images_in: Callable[[Any], int]) -> int | None:
    """Count the images in a plain list of batches. Any other loader would need a pass, and gives None."""
    return sum(map(images_in, loader)) if isinstance(loader, list | tuple) else None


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


def fingerprint(batch: Any) -> str | None:
    """Hash the arrays in a batch of any form; None if it has none. This waits for the device."""
    digest = hashlib.sha256()
    arrays = list(_arrays(batch, depth=4))
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest() if arrays else None


def first_alike(fingerprints: Sequence[str | None]) -> list[int]:
    """For each rank, the first one that has its fingerprint."""
    return [rank if own is None else fingerprints.index(own) for rank, own in enumerate(fingerprints)]


def _arrays(value: Any, depth: int) -> Iterator[np.ndarray]:
    if isinstance(value, Tensor):
        if value.layout == torch.strided and value.numel():
            yield value.detach().cpu().flatten().contiguous().view(torch.uint8).numpy()
    elif isinstance(value, np.ndarray):
        if value.dtype.kind in "biuf":
            yield value
    elif depth:
        named = value if isinstance(value, Mapping) else getattr(value, "__dict__", {})
        for part in value if isinstance(value, list | tuple) else named.values():
            yield from _arrays(part, depth - 1)
