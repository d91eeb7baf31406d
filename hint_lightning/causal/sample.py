"""Keep the chosen images of one pass over a loader."""

from dataclasses import dataclass

import torch
from torch import Tensor

from hint_lightning.causal.options import MIN_IMAGES, CausalOptions
from hint_lightning.concepts.wordnet import in_words
from hint_lightning.core.errors import ConfigurationError, listing
from hint_lightning.core.ranks import Ranks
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
        self._selection = Selection(feed.total, options.max_images, options.seed)
        self._parts: list[tuple[Tensor, Tensor, Tensor]] = []

    def add(self, batch: Batch) -> None:
        """Take in the loader's next batch."""
        places = batch.without_left_out(self._feed.advance(len(batch)))
        ordinals = torch.from_numpy(self._selection.ordinals(places))
        chosen = ordinals >= 0
        if chosen.any():
            kept = batch[chosen]
            self._parts.append((ordinals[chosen], kept.images.detach().cpu(), kept.labels.detach().cpu()))

    def gather(self, ranks: Ranks) -> Sample:
        """Give every rank the whole sample. This is a collective call."""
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
