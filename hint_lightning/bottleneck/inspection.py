"""One look at a model's reconstructions, concepts and masks."""

import math
from collections.abc import Sequence
from itertools import chain, groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hint_lightning.bottleneck.batches import ConceptBatch, check_pixels, check_values, find_batch, find_images
from hint_lightning.bottleneck.grounding import GroundingOptions
from hint_lightning.bottleneck.inversion import EncoderTraining, reconstruct
from hint_lightning.bottleneck.model import ConceptBottleneck
from hint_lightning.bottleneck.result import BottleneckResult
from hint_lightning.bottleneck.tallies import ConceptFindings, ConceptTally, ReconstructionTally
from hint_lightning.core.devices import from_host
from hint_lightning.core.errors import ConfigurationError, NotMeasuredError, listing
from hint_lightning.core.ranks import Ranks
from hint_lightning.data.backlog import Backlog
from hint_lightning.data.batches import BatchFn
from hint_lightning.data.feed import Feed
from hint_lightning.data.run_pass import Observer
from hint_lightning.data.selection import Selection, scramble
from hint_lightning.model.network import Network
from hint_lightning.model.step.reader import StepReader

Inspectable = ConceptBottleneck | EncoderTraining

_OTHER_IMAGES = (
    "The step gives the encoder images of another size or number than the batch has, so its latents do not match the "
    "batch's labels and masks. Make that change in the model's batch_fn."
)


class Inspection(Observer):
    """Gathers a `BottleneckResult` from one pass over a loader, leaving the model as it was.

    Args:
        model: A bottleneck, or the stage before it, which has only reconstructions to show.
        feed: Gives each image its place in the data set.
        step: Reads the Trainer's steps. Where they show no call of the encoder, it is run on the batch's images.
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
        step: StepReader | None,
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
        self._step = step
        self._selection = selection
        self._options = options
        self._min_fidelity = min_fidelity
        self._batch_fn = batch_fn
        self._reconstructions = ReconstructionTally()
        self._concepts = ConceptTally(getattr(model, "concepts", ()), shown, examples, options)
        self._backlog: Backlog[tuple[list[int], list[Tensor]]] = Backlog()  # keys; latents and the batch's parts
        if step is not None:
            step.listens_to = [model.encoder]

    def check(self, batch: Any) -> None:
        self._check_values(self._read(batch)[0])

    def add(self, batch: Any) -> None:
        """Take the chosen images of the loader's next batch, and their latents."""
        parts, latents = self._read(batch)
        ordinals = self._selection.ordinals(self._feed.advance(len(parts[0])))
        rows = np.flatnonzero(ordinals >= 0)
        if not len(rows):
            return
        index = from_host(rows, parts[0].device)
        chosen = [part[index] for part in parts]
        if latents is None:
            with Network(self._model).observing(), torch.no_grad():
                latents = self._model.encoder(chosen[0])
        else:
            latents = latents.detach()[index].to(chosen[0].dtype)
        keys = scramble(self._selection.seed, ordinals[rows]).tolist()
        self._look_at(self._backlog.add((keys, [latents, *chosen])))

    def flush(self) -> None:
        self._look_at(self._backlog.rest())

    def finish(self, ranks: Ranks) -> tuple[dict[str, BottleneckResult], list[str]]:
        """Merge the ranks. This is a collective call."""
        self.flush()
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
        return {"result": result.with_masks_withheld()}, caveats(result)

    def _read(self, batch: Any) -> tuple[list[Tensor], Tensor | None]:
        """The parts of a batch, with the images first and as the step's encoder got them, and any latents it gave."""
        model = self._model
        batch_fn = self._batch_fn or model.batch_fn
        if isinstance(model, ConceptBottleneck):
            parts = [part for part in find_batch(batch, batch_fn, concepts=len(model.concepts)) if part is not None]
        else:
            parts = [find_images(batch, batch_fn)]
        if self._step is None or not self._step.heard or self._batch_fn is not None:
            return parts, None
        for call in self._step.heard:
            if call.inputs and call.inputs[0].shape == parts[0].shape:
                return [call.inputs[0].detach(), *parts[1:]], call.output
        raise NotMeasuredError(_OTHER_IMAGES)

    def _check_values(self, parts: list[Tensor]) -> None:
        if isinstance(self._model, ConceptBottleneck):
            check_values(ConceptBatch(*parts), len(self._model.classes))
        else:
            check_pixels(parts[0])

    def _look_at(self, due: list[tuple[list[int], list[Tensor]]]) -> None:
        model = self._model
        for _, alike in groupby(due, key=lambda item: [part.shape[1:] for part in item[1]]):
            key_lists, part_lists = zip(*alike, strict=True)
            keys = list(chain(*key_lists))
            latents, *parts = map(torch.cat, zip(*part_lists, strict=True))
            self._check_values(parts)
            with Network(model).observing(), torch.no_grad():
                size = self._options.batch_size
                pairs = zip(latents.split(size), parts[0].split(size), strict=True)
                drawn = torch.cat([reconstruct(model.generator, own, like=images) for own, images in pairs])
                self._reconstructions.add(keys, parts[0], drawn)
                if isinstance(model, ConceptBottleneck):
                    self._concepts.add(keys, model, ConceptBatch(*parts), latents)


def caveats(result: BottleneckResult) -> list[str]:
    """Say what limits a result, in words that stay the same from epoch to epoch."""
    notes = []
    if result.scores and not result.trusted:
        cause = (
            "Their fidelity is undefined: the images are all alike, or the networks give NaN."
            if math.isnan(result.fidelity)
            else "Their fidelity is below min_fidelity; train the encoder for longer, or make the networks wider."
        )
        notes.append(f"The reconstructions are too poor for masks, so none are given. {cause}")
    if lopsided := [name for name, score in result.scores.items() if not (score.positives and score.negatives)]:
        notes.append(f"There is no AUC for {listing(lopsided)}: it needs images labelled with and without the concept.")
    if result.layer_shares.isnan().any():
        notes.append("Some concepts have no direction: they are untrained, or the training has diverged.")
    return notes
