"""What a loader's samplers say about the order of its images, however they are wrapped."""

from typing import Any

from torch import Generator
from torch.utils.data import (
    BatchSampler,
    DistributedSampler,
    RandomSampler,
    SequentialSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)

from hint_lightning.core.private import wrapped_sampler


class Samplers:
    """A loader's samplers, from the outermost in.

    Attributes:
        splitter: The one that splits the images among the ranks, if any.
        images_at_once: How many images it gives a rank at a time: a whole batch if it wraps a `BatchSampler`.
    """

    def __init__(self, loader: Any) -> None:
        self._chain: list[Any] = []
        outer = getattr(loader, "batch_sampler", None)
        sampler = getattr(loader, "sampler", None) if outer is None else outer
        while sampler is not None and len(self._chain) < 8:
            self._chain.append(sampler)
            sampler = wrapped_sampler(sampler)
        self.splitter = next((own for own in self._chain if isinstance(own, DistributedSampler)), None)
        inner = self._chain[self._chain.index(self.splitter) :] if self.splitter is not None else []
        self._split_batches = next((own for own in inner if isinstance(own, BatchSampler)), None)
        self.images_at_once = 1 if self._split_batches is None else self._split_batches.batch_size

    @property
    def shuffles(self) -> bool:
        """Whether the order changes from one pass to the next."""
        random = RandomSampler, SubsetRandomSampler, WeightedRandomSampler
        return any(isinstance(own, random) or getattr(own, "shuffle", False) is True for own in self._chain)

    @property
    def keeps_order(self) -> bool:
        """Whether they give the data set's images in its own order."""
        plain = BatchSampler, SequentialSampler, DistributedSampler
        return bool(self._chain) and not self.shuffles and all(type(own) in plain for own in self._chain)

    @property
    def generators(self) -> list[Generator]:
        """The random generators that the samplers were given."""
        return [own.generator for own in self._chain if isinstance(getattr(own, "generator", None), Generator)]

    @property
    def unpadded(self) -> int | None:
        """How many images the splitter has. It repeats some to make the shards equal, and those come last."""
        if self.splitter is None:
            return None
        if self._split_batches is None:
            return length(self.splitter.dataset)
        return min(length(self._split_batches.sampler) or 0, len(self._split_batches) * self.images_at_once)

    @property
    def images(self) -> int | None:
        """How many images this rank gets, if the samplers tell."""
        if self._split_batches is not None:
            return (length(self.splitter) or 0) * self.images_at_once
        batcher = next((own for own in self._chain if hasattr(own, "batch_size") and hasattr(own, "sampler")), None)
        return length(self.splitter if batcher is None else batcher.sampler)


def length(collection: Any) -> int | None:
    """The length, or None if there is none."""
    try:
        return len(collection)
    except (TypeError, NotImplementedError):
        return None
