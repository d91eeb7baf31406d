"""One look at a model's reconstructions, concepts and masks."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hint_lightning.bottleneck.batches import ConceptBatch, read_images
from hint_lightning.bottleneck.grounding import GroundingOptions
from hint_lightning.bottleneck.inversion import EncoderTraining, reconstruct
from hint_lightning.bottleneck.model import ConceptBottleneck
from hint_lightning.bottleneck.result import BottleneckResult
from hint_lightning.bottleneck.tallies import ConceptFindings, ConceptTally, ReconstructionTally
from hint_lightning.core.errors import ConfigurationError, listing
from hint_lightning.core.ranks import Ranks
from hint_lightning.data.batches import BatchFn
from hint_lightning.data.feed import Feed
from hint_lightning.data.run_pass import Observer
from hint_lightning.data.selection import Selection, scramble
from hint_lightning.model.network import Network

Inspectable = ConceptBottleneck | EncoderTraining


class Inspection(Observer):
    """Gathers a `BottleneckResult` from one pass over a loader, leaving the model as it was.

    Args:
        model: A bottleneck, or the stage before it, which has only reconstructions to show.
        feed: Gives each image its place in the data set.
        selection: Which places to look at.
        shown: The concepts to keep thumbnails of.
        examples: How many images to keep for each.
        options: How to ground them.
        min_fidelity: Below this, the masks are not trusted.
        batch_fn: Replaces the model's own.
    """

    def __init__(
        self,
        model: Inspectable,
        feed: Feed,
        selection: Selection,
        *,
        shown: Sequence[str],
        examples: int,
        options: GroundingOptions,
        min_fidelity: float,
        batch_fn: BatchFn | None = None,
    ) -> None:
        self._model = model
        self._feed = feed
        self._selection = selection
        self._options = options
        self._min_fidelity = min_fidelity
        self._batch_fn = batch_fn
        self._reconstructions = ReconstructionTally()
        self._concepts = ConceptTally(getattr(model, "concepts", ()), shown, examples, options)

    def check(self, batch: Any) -> None:
        read_for(self._model, batch, self._batch_fn)

    def add(self, batch: Any) -> None:
        """Look at the chosen images of the loader's next batch."""
        model = self._model
        parts = read_for(model, batch, self._batch_fn)
        ordinals = self._selection.ordinals(self._feed.advance(len(parts[0])))
        rows = np.flatnonzero(ordinals >= 0).tolist()
        if not rows:
            return
        keys = scramble(self._selection.seed, ordinals[rows]).tolist()
        chosen = [part[rows] for part in parts]
        with Network(model).observing(), torch.no_grad():
            latents = model.encoder(chosen[0])
            self._reconstructions.add(keys, chosen[0], reconstruct(model.generator, latents, like=chosen[0]))
            if isinstance(model, ConceptBottleneck):
                self._concepts.add(keys, model, ConceptBatch(*chosen), latents)

    def finish(self, ranks: Ranks) -> tuple[dict[str, BottleneckResult], list[str]]:
        """Merge the ranks. This is a collective call."""
        count, fidelity, thumbnails = self._reconstructions.finish(ranks)
        if not count:
            raise ConfigurationError("The loader gave no images to look at.")
        found = ConceptFindings({}, math.nan, torch.zeros(0, 0, device="cpu"), {})
        if isinstance(self._model, ConceptBottleneck):
            found = self._concepts.finish(ranks)
        result = BottleneckResult(
            **vars(found),
            fidelity=fidelity,
            trusted=fidelity >= self._min_fidelity,
            image_count=count,
            magnitudes=list(self._options.magnitudes),
            images=thumbnails[0],
            reconstructions=thumbnails[1],
        )
        return {"result": result}, caveats(result)


def read_for(model: Inspectable, batch: Any, batch_fn: BatchFn | None) -> list[Tensor]:
    """The parts of a batch that the model uses, images first."""
    if isinstance(model, ConceptBottleneck):
        return [part for part in model.read(batch, batch_fn) if part is not None]
    return [read_images(batch, batch_fn or model.batch_fn)]


def caveats(result: BottleneckResult) -> list[str]:
    """Say what limits a result, in words that stay the same from epoch to epoch."""
    notes = []
    if result.scores and not result.trusted:
        cause = (
            "Their fidelity is undefined: the images are all alike, or the networks give NaN."
            if math.isnan(result.fidelity)
            else "Their fidelity is below min_fidelity; train the encoder for longer, or make the networks wider."
        )
        notes.append(f"The reconstructions are too poor for the masks to be trusted. {cause}")
    if lopsided := [name for name, score in result.scores.items() if not (score.positives and score.negatives)]:
        notes.append(f"There is no AUC for {listing(lopsided)}: it needs images labelled with and without the concept.")
    if result.layer_shares.isnan().any():
        notes.append("Some concepts have no direction: they are untrained, or the training has diverged.")
    return notes
