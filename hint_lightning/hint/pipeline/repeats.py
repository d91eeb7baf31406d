"""Keep images that repeat, or that belong together, from making a layer look better than it is."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from hint_lightning.core.devices import from_host
from hint_lightning.data.selection import Selection
from hint_lightning.data.signatures import Copies
from hint_lightning.hint.pipeline.evidence import LayerEvidence
from hint_lightning.hint.stats.image_scores import FEWEST_IMAGES


def with_copies_joined(
    layer: LayerEvidence, copies: Copies, selection: Selection, *, is_shuffled: bool
) -> LayerEvidence:
    """Let copies count as one image, and score no classifier on a copy of an image that it was fitted to."""
    held_out = layer.held_out_rows
    if copies.count < len(copies.ordinals) and layer.pooled.groups is None:
        fitted_sets = copies.firsts[~selection.held_out(copies.ordinals)]
        leaked = copies.ordinals[np.isin(copies.firsts, fitted_sets)]
        held_out = held_out[~torch.isin(held_out.images, from_host(leaked, held_out.images.device))]
    return replace(layer, pooled=layer.pooled.by_content(copies, is_shuffled=is_shuffled), held_out_rows=held_out)


def repeat_notes(layer: LayerEvidence, copies: Copies) -> Iterator[str]:
    """Say where copies or the user's groups leave far fewer images than there seem to be."""
    images = len(copies.ordinals)
    groups = layer.pooled.groups
    if groups is None and 0 < 2 * copies.count <= images:
        yield (
            f"The {images} images are copies or near-copies of only {copies.count}, as a video's frames or a loader "
            f"that repeats itself give. Each set counts as one image. For selectivity, which needs whole sets held "
            f'out, name them under the batch\'s "group".'
        )
    if groups is not None and (count := len(groups.unique())) < FEWEST_IMAGES:
        yield (
            f'The batches name {count} values of "group". A group is held out whole and counts as one image, '
            f"so that is too few to judge a change. If it is not a patient or a video, pass "
            f'batch_fn=lambda batch: batch | {{"group": None}}.'
        )
