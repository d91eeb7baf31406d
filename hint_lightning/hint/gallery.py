"""Concept masks over a few held-out images, the same ones every epoch."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from hint_lightning.core.colours import resize, shrink
from hint_lightning.core.devices import to_host
from hint_lightning.core.ranks import Ranks
from hint_lightning.hint.thumbnails import Thumbnails

CANDIDATES = 48
IMAGES = 10
_GRID = 28

Margins = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class KeptImage:
    """A held-out image's ``(slots,)`` labels, ``(neurons, h, w)`` features and ``(h, w)`` responsible region."""

    labels: Tensor
    features: Tensor
    region: Tensor


@dataclass(frozen=True)
class Gallery:
    """A few held-out images and what a layer sees in them.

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
    parts = to_host([part for image in kept.values() for part in (image.labels, image.region.any().long())])
    own = {
        n: slots
        for n, slots, has_region in zip(kept, parts[::2], parts[1::2], strict=True)
        if slots[0] >= 0 or has_region
    }
    labels = {number: label for part in ranks.gather(own) for number, label in part.items()}
    holds = {number: membership[found[found >= 0]].any(0) for number, found in labels.items()}
    chosen = _varied(holds, with_absence=any((found >= 0).sum() != 1 for found in labels.values()))
    mine = [number for number in chosen if number in own]
    mapped = to_host([_maps(kept[number], margins) for number in mine])
    tiles = {number: (thumbnails.picture(number), tile) for number, tile in zip(mine, mapped, strict=True)}
    tiles = {number: tile for part in ranks.gather(tiles) for number, tile in part.items()}
    if not chosen:
        return None
    pictures, maps = (
        torch.cat([resize(tiles[number][side][None], tiles[chosen[0]][side].shape[1:]) for number in chosen])
        for side in (0, 1)
    )
    classes, held = torch.stack([labels[n][0] for n in chosen]), torch.stack([holds[n] for n in chosen], dim=1)
    scaled = maps[:, 1:].transpose(0, 1).clamp(-1e4, 1e4).half()
    return Gallery(pictures.round().byte(), classes, maps[:, 0].half(), scaled, held)


def _maps(image: KeptImage, margins: Margins) -> Tensor:
    maps = torch.cat([image.region[None, None].float(), margins(image.features[None]).float()], dim=1)
    return shrink(maps, _GRID)[0]


def _varied(holds: Mapping[int, Tensor], *, with_absence: bool) -> list[int]:
    """Pick greedily, preferring concepts that have been shown least, then sort in the hierarchy's order.

    Where images have several labels, a concept's absence counts too, or the fullest images would fill the gallery.
    """
    if not (numbers := sorted(holds)):
        return []
    concepts = torch.stack([holds[number] for number in numbers]).float()
    concepts = torch.cat([concepts, 1 - concepts], dim=1) if with_absence else concepts
    picked: list[int] = []
    for _ in range(min(IMAGES, len(numbers))):
        novelty = concepts @ 0.1 ** concepts[picked].sum(0)
        novelty[picked] = -1
        picked.append(int(novelty.argmax()))
    return [numbers[index] for index in sorted(picked, key=lambda index: ((-concepts[index]).tolist(), index))]
