"""Keep the chosen images of one pass over a loader."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from hint_lightning.causal.options import MIN_IMAGES, CausalOptions
from hint_lightning.concepts.witness import LabelWitness
from hint_lightning.concepts.wordnet import in_words
from hint_lightning.core.errors import ConfigurationError, listing
from hint_lightning.core.ranks import Ranks
from hint_lightning.data.backlog import Backlog, on_host
from hint_lightning.data.batches import Batch
from hint_lightning.data.feed import Feed
from hint_lightning.data.selection import Selection


@dataclass(frozen=True)
class Sample:
    """Images in the data set's order, on the CPU.

    Attributes:
        images: The model's inputs.
        labels: As the loader gave them.
        held_out: Marks the quarter that nothing is fitted to.
        classes: The class names, if the data set has them.
    """

    images: Tensor
    labels: Tensor
    held_out: Tensor
    classes: list[str] | None = None


class SampleKeeper:
    """Copies the chosen images out of each batch, and joins those of all ranks."""

    def __init__(self, feed: Feed, options: CausalOptions, classes: list[str] | None) -> None:
        self._feed = feed
        self._classes = classes
        self._witness = LabelWitness(feed)
        self._selection = Selection(feed.total, options.max_images, options.seed)
        self._parts: list[tuple[Tensor, Tensor, Tensor]] = []
        self._backlog: Backlog[tuple[Tensor, Tensor, Tensor]] = Backlog()

    def add(self, batch: Batch) -> None:
        """Take in the loader's next batch."""
        places = batch.without_left_out(self._feed.advance(len(batch)))
        self._witness.add(places, batch.labels)
        ordinals = self._selection.ordinals(places)
        if len(rows := np.flatnonzero(ordinals >= 0)):
            kept = Batch(batch.images, batch.labels).take(rows)
            due = self._backlog.add((torch.from_numpy(ordinals[rows]), kept.images, kept.labels))
            self._parts += on_host(due)

    def gather(self, ranks: Ranks) -> Sample:
        """Give every rank the whole sample. This is a collective call."""
        self._parts += on_host(self._backlog.rest())
        self._witness.check(len(self._classes or ()), ranks)
        parts = []
        for index in range(max(ranks.gather(len(self._parts)))):  # batch by batch, as NCCL sends through the GPU
            parts += [part for own in ranks.gather(self._parts[index : index + 1]) for part in own]
        self._parts = []
        if (count := sum(len(ordinals) for ordinals, _, _ in parts)) < MIN_IMAGES:
            raise ConfigurationError(f"Causal concepts need at least {MIN_IMAGES} images; got {count}.")
        if len(shapes := {tuple(images.shape[1:]) for _, images, _ in parts}) > 1:
            raise ConfigurationError(f"Causal concepts need images of one size; got {listing(sorted(shapes), 4)}.")
        ordinals, images, labels = (torch.cat(column) for column in zip(*parts, strict=True))
        parts.clear()
        ordinals, order = ordinals.sort()
        held_out = torch.from_numpy(self._selection.held_out(ordinals.numpy()))
        return Sample(images[order], labels[order], held_out, in_words(self._classes))
