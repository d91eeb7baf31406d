"""Where a concept's probe goes wrong: the concepts that it is confused with, and its worst images."""

import io
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from hint_lightning.concepts import ConceptHierarchy
from hint_lightning.core.ranks import Ranks
from hint_lightning.hint.image_scores import ImageScores, by_cluster, placements
from hint_lightning.hint.readability import FEWEST_IMAGES
from hint_lightning.hint.thumbnails import Thumbnails

PER_SIDE = 4
_SIDE, _AT_ONCE = 64, 128


class WrongImage(NamedTuple):
    """A JPEG file, its image's first class or -1, and the share of the other side that it is misranked against."""

    jpeg: bytes
    label: int
    share: float


@dataclass(frozen=True)
class Mistakes:
    """For each concept, its own images with the lowest scores, and the other images with the highest.

    Attributes:
        places: ``(concepts, 2, 4)``: the pictures' numbers, worst first, or -1. The concept's own come first.
        shares: The same shape: see `WrongImage`.
        labels: ``(pictures,)``: each one's first class, or -1.
        files: The bytes of the pictures' JPEG files, one after another.
        lengths: ``(pictures,)``: their sizes.
    """

    places: Tensor
    shares: Tensor
    labels: Tensor
    files: Tensor
    lengths: Tensor

    def of(self, column: int) -> list[list[WrongImage]]:
        """A concept's missed images, and the images that are mistaken for it."""
        edges, files = [0, *self.lengths.cumsum(0).tolist()], self.files.numpy()
        return [
            [
                WrongImage(files[edges[place] : edges[place + 1]].tobytes(), int(self.labels[place]), share)
                for place, share in zip(places, shares, strict=True)
                if place >= 0
            ]
            for places, shares in zip(self.places[column].tolist(), self.shares[column].tolist(), strict=True)
        ]


def find_mistakes(
    scores: ImageScores, ordinals: Tensor, hierarchy: ConceptHierarchy, thumbnails: Thumbnails, ranks: Ranks
) -> Mistakes | None:
    """Choose among the images that have a thumbnail, given each row's image. This is a collective call."""
    numbers, firsts, images = np.unique(ordinals.numpy(), return_index=True, return_inverse=True)
    pictured = np.isin(numbers, [number for part in ranks.gather(thumbnails.numbers) for number in part])
    if not pictured.any():
        return None
    sides, rows = scores.sides(hierarchy), torch.from_numpy(images)
    wrong = (1 - placements(scores.scores, *sides)).nan_to_num(0)
    by_image = torch.stack([by_cluster(wrong * side, rows) / by_cluster(side, rows) for side in sides]).nan_to_num(0)
    ranked = (by_image.permute(2, 0, 1) * torch.from_numpy(pictured)).float().sort(descending=True, stable=True)
    shares, worst = (part[:, :, :PER_SIDE].numpy() for part in ranked)
    chosen = np.unique(worst[shares > 0])
    wanted = {number for part in ranks.gather(numbers[chosen].tolist()) for number in part}  # rounding may differ
    own = _jpeg_files(sorted(wanted & set(thumbnails.numbers)), thumbnails)
    by_number = {number: file for part in ranks.gather(own) for number, file in part.items()}
    files = [by_number[number] for number in numbers[chosen].tolist()]
    parts = (
        np.where(shares > 0, np.searchsorted(chosen, worst), -1).astype(np.int32),
        shares.copy(),
        scores.labels[:, 0].numpy()[firsts[chosen]],
        np.frombuffer(b"".join(files), np.uint8).copy(),
        np.array([len(file) for file in files], np.int32),
    )
    return Mistakes(*map(torch.from_numpy, parts))


def confusions(scores: ImageScores, hierarchy: ConceptHierarchy, columns: list[int]) -> Tensor:
    """``(columns, concepts)``: how often a concept's probe ranks an image of another concept above one of its own.

    0 is never and 0.5 is chance. It is NaN where the two share a class, or the other has too few images without it.
    """
    holds, lacks = scores.sides(hierarchy)
    own, others, of_other = holds[:, columns], lacks[:, columns], (holds > 0).double()
    wrong = (1 - placements(scores.scores[:, columns], own, others)) * others
    classes = hierarchy.membership(hierarchy.concepts).float()
    is_known = (classes[:, columns].T @ classes == 0) & ((others > 0).double().T @ of_other >= FEWEST_IMAGES)
    return (wrong.T @ of_other / (others.T @ of_other)).where(is_known, torch.nan)


def _jpeg_files(numbers: list[int], thumbnails: Thumbnails) -> dict[int, bytes]:
    """The central square of each image."""
    files = {}
    for start in range(0, len(numbers), _AT_ONCE):
        some = numbers[start : start + _AT_ONCE]
        squares = thumbnails.patches([(number, 0.5, 0.5, 1.0) for number in some], _SIDE)
        for number, pixels in zip(some, squares.permute(0, 2, 3, 1).contiguous().numpy(), strict=True):
            Image.fromarray(pixels).save(file := io.BytesIO(), "jpeg", optimize=True)
            files[number] = file.getvalue()
    return files
