"""Concept masks over a few held-out images, the same ones every epoch."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from hint_lightning.core.devices import to_host
from hint_lightning.core.ranks import Ranks
from hint_lightning.data.colours import resize, shrink
from hint_lightning.data.thumbnails import Thumbnails
from hint_lightning.model.layout.geometry import Geometry

CANDIDATES = 48
IMAGES = 10
_GRID = 28
_UNSEEN = -16.0  # the margin of what the model crops away

Margins = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class KeptImage:
    """A held-out image's ``(slots,)`` labels, ``(neurons, h, w)`` features and ``(h, w)`` responsible region.

    ``geometry`` says where those lie on it.
    """

    labels: Tensor
    features: Tensor
    region: Tensor
    geometry: Geometry


@dataclass(frozen=True)
class Gallery:
    """A few held-out images and what a layer sees in them. The maps lie evenly on the images.

    Attributes:
        images: ``(images, 3, H, W)`` bytes.
        labels: ``(images,)``: each one's first class.
        regions: ``(images, h, w)`` in [0, 1]: the responsible regions.
        margins: ``(concepts, images, h, w)``: each classifier's logit less its cut-off.
        holds: ``(concepts, images)``: whether the image's labels include the concept. Older files lack it.
    """

    images: Tensor
    labels: Tensor
    regions: Tensor
    margins: Tensor
    holds: Tensor | None = None

    def masks(self, concept: int, size: tuple[int, int] | None = None) -> Tensor:
        """The concept in that column as ``(images, H, W)`` maps in [0, 1], by default at the images' size."""
        return resize(self.margins[concept, :, None], size or self.images.shape[2:])[:, 0].sigmoid()


def make_gallery(
    kept: Mapping[int, KeptImage], margins: Margins, membership: Tensor, thumbnails: Thumbnails, ranks: Ranks
) -> Gallery | None:
    """Choose images that show as many concepts as possible, and map them. This is a collective call.

    Args:
        kept: This rank's candidates, by number.
        margins: Takes ``(images, neurons, h, w)`` features to ``(images, concepts, h, w)``.
        membership: ``(classes, concepts)``, on the CPU.
        thumbnails: Holds the candidates' pictures.
        ranks: The processes that hold the other candidates.
    """
    own = _labels_of_useful(kept)
    labels = _from_all_ranks(own, ranks)
    holds = {number: membership[slots[slots >= 0]].any(0) for number, slots in labels.items()}
    chosen = _varied(holds, with_absence=any((slots >= 0).sum() != 1 for slots in labels.values()))
    mine = [number for number in chosen if number in own]
    mapped = to_host([_maps(kept[number], margins) for number in mine])
    own_tiles = {number: (thumbnails.picture(number), maps) for number, maps in zip(mine, mapped, strict=True)}
    tiles = _from_all_ranks(own_tiles, ranks)
    if not chosen:
        return None
    pictures = _stacked([tiles[number][0] for number in chosen])
    maps = _stacked([tiles[number][1] for number in chosen])
    return Gallery(
        images=pictures.round().byte(),
        labels=torch.stack([labels[number][0] for number in chosen]),
        regions=maps[:, 0].half(),
        margins=maps[:, 1:].transpose(0, 1).clamp(-1e4, 1e4).half(),
        holds=torch.stack([holds[number] for number in chosen], dim=1),
    )


def _labels_of_useful(kept: Mapping[int, KeptImage]) -> dict[int, Tensor]:
    """The labels, on the CPU, of the images that have a label or a region to show."""
    parts = to_host([part for image in kept.values() for part in (image.labels, image.region.any().long())])
    useful = {}
    for number, slots, has_region in zip(kept, parts[::2], parts[1::2], strict=True):
        if slots[0] >= 0 or has_region:
            useful[number] = slots
    return useful


def _from_all_ranks(own: dict[int, Any], ranks: Ranks) -> dict[int, Any]:
    return {number: value for part in ranks.gather(own) for number, value in part.items()}


def _stacked(tiles: list[Tensor]) -> Tensor:
    """Stack ``(channels, h, w)`` tiles at the size of the first."""
    return torch.cat([resize(tile[None], tiles[0].shape[1:]) for tile in tiles])


def _maps(image: KeptImage, margins: Margins) -> Tensor:
    """``(1 + concepts, h, w)``: the responsible region, and then each concept's margins."""
    region = image.geometry.upright(image.region[None].float(), _GRID)
    concepts = image.geometry.upright(margins(image.features[None])[0].float(), _GRID, _UNSEEN)
    return shrink(torch.cat([region, concepts])[None], _GRID)[0]


def _varied(holds: Mapping[int, Tensor], *, with_absence: bool) -> list[int]:
    """Pick greedily, preferring concepts that have been shown least, then sort in the hierarchy's order.

    Where images have several labels, a concept's absence counts too, or the fullest images would fill the gallery.
    """
    numbers = sorted(holds)
    if not numbers:
        return []
    concepts = torch.stack([holds[number] for number in numbers]).float()
    if with_absence:
        concepts = torch.cat([concepts, 1 - concepts], dim=1)
    picked: list[int] = []
    for _ in range(min(IMAGES, len(numbers))):
        novelty = concepts @ 0.1 ** concepts[picked].sum(0)
        novelty[picked] = -1
        picked.append(int(novelty.argmax()))
    picked.sort(key=lambda index: ((-concepts[index]).tolist(), index))
    return [numbers[index] for index in picked]
