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
    """

    images: Tensor
    labels: Tensor
    regions: Tensor
    margins: Tensor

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
    firsts = to_host([image.labels[0] for image in kept.values()])
    own = {number: int(label) for number, label in zip(kept, firsts, strict=True) if label >= 0}
    labels = {number: label for part in ranks.gather(own) for number, label in part.items()}
    chosen = _varied(labels, membership)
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
    classes = torch.tensor([labels[number] for number in chosen], device="cpu")
    return Gallery(
        pictures.round().byte(), classes, maps[:, 0].half(), maps[:, 1:].transpose(0, 1).clamp(-1e4, 1e4).half()
    )


def _maps(image: KeptImage, margins: Margins) -> Tensor:
    maps = torch.cat([image.region[None, None].float(), margins(image.features[None]).float()], dim=1)
    return shrink(maps, _GRID)[0]


def _varied(labels: Mapping[int, int], membership: Tensor) -> list[int]:
    """Pick greedily, preferring concepts that have been shown least, then sort in the hierarchy's order."""
    numbers = sorted(labels)
    concepts = membership[[labels[number] for number in numbers]].float()
    picked: list[int] = []
    for _ in range(min(IMAGES, len(numbers))):
        novelty = concepts @ 0.1 ** concepts[picked].sum(0)
        novelty[picked] = -1
        picked.append(int(novelty.argmax()))
    return [numbers[index] for index in sorted(picked, key=lambda index: ((-concepts[index]).tolist(), index))]
