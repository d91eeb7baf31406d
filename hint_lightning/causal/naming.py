"""Name discovered concepts after known ones that lie in the same places."""

from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor, nn

from hint_lightning.causal.network import batches
from hint_lightning.core.colours import resize
from hint_lightning.core.logits import to_model


class KnownConcepts(Protocol):
    """Named concepts that can be drawn on images. HINT's result for a layer is one."""

    @property
    def concepts(self) -> Sequence[str]:
        """Their names."""

    def concept_maps(self, model: nn.Module, images: Tensor, concept: str) -> Tensor:
        """Draw one as ``(images, H, W)``; its mask is where the map reaches 0.5."""


def name_concepts(
    maps: Tensor, known: KnownConcepts, model: nn.Module, images: Tensor
) -> tuple[list[str | None], Tensor]:
    """Find the known concept whose mask overlaps each discovered one most.

    Args:
        maps: The discovered concepts on the images, ``(images, concepts, h, w)`` in [0, 1].
        known: The candidates.
        model: The original network.
        images: Its inputs.

    Returns:
        Each concept's name, or None if it touches no mask, and that intersection over union of all the images' masks.
    """
    names = list(known.concepts)
    shared, either = maps.new_zeros(2, maps.shape[1], 1 + len(names))  # the first column stands for no name
    for part in batches(torch.arange(len(images), device="cpu")):
        found = (resize(maps[part], images.shape[-2:]) >= 0.5).float()
        for column, name in enumerate(names, start=1):
            mask = (known.concept_maps(model, to_model(images[part], model), name) >= 0.5).float().cpu()
            both = torch.einsum("nkhw,nhw->k", found, mask)
            shared[:, column] += both
            either[:, column] += found.sum(dim=(0, 2, 3)) + mask.sum() - both
    overlaps, best = (shared / either.clamp_min(1)).max(dim=1)
    return [[None, *names][column] for column in best.tolist()], overlaps
