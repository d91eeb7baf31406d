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
from hint_lightning.data.thumbnails import Thumbnails
from hint_lightning.hint.stats.image_scores import FEWEST_IMAGES, ImageScores, by_cluster, placements

PER_SIDE = 4
_SIDE = 64
_AT_ONCE = 128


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
        edges = [0, *self.lengths.cumsum(0).tolist()]
        files = self.files.numpy()
        sides = []
        for places, shares in zip(self.places[column].tolist(), self.shares[column].tolist(), strict=True):
            images = []
            for place, share in zip(places, shares, strict=True):
                if place >= 0:
                    jpeg = files[edges[place] : edges[place + 1]].tobytes()
                    images.append(WrongImage(jpeg, int(self.labels[place]), share))
            sides.append(images)
        return sides


def find_mistakes(
    scores: ImageScores, ordinals: Tensor, hierarchy: ConceptHierarchy, thumbnails: Thumbnails, ranks: Ranks
) -> Mistakes | None:
    """Choose among the images that have a thumbnail, given each row's image. This is a collective call."""
    numbers, firsts, images = np.unique(ordinals.numpy(), return_index=True, return_inverse=True)
    pictured = np.isin(numbers, [number for part in ranks.gather(thumbnails.numbers) for number in part])
    if not pictured.any():
        return None
    sides = scores.sides(hierarchy)
    rows = torch.from_numpy(images)
    wrong = (1 - placements(scores.scores, *sides)).nan_to_num(0)
    by_image = torch.stack([by_cluster(wrong * side, rows) / by_cluster(side, rows) for side in sides]).nan_to_num(0)
    ranked = (by_image.permute(2, 0, 1) * torch.from_numpy(pictured)).float().sort(descending=True, stable=True)
    shares = ranked.values[:, :, :PER_SIDE].numpy()
    worst = ranked.indices[:, :, :PER_SIDE].numpy()
    chosen = np.unique(worst[shares > 0])
    wanted = {number for part in ranks.gather(numbers[chosen].tolist()) for number in part}  # rounding may differ
    own = _jpeg_files(sorted(wanted & set(thumbnails.numbers)), thumbnails)
    by_number = {number: file for part in ranks.gather(own) for number, file in part.items()}
    files = [by_number[number] for number in numbers[chosen].tolist()]
    places = np.where(shares > 0, np.searchsorted(chosen, worst), -1)
    return Mistakes(
        places=torch.from_numpy(places.astype(np.int32)),
        shares=torch.from_numpy(shares.copy()),
        labels=torch.from_numpy(scores.labels[:, 0].numpy()[firsts[chosen]]),
        files=torch.from_numpy(np.frombuffer(b"".join(files), np.uint8).copy()),
        lengths=torch.from_numpy(np.array([len(file) for file in files], np.int32)),
    )


def confusions(scores: ImageScores, hierarchy: ConceptHierarchy, columns: list[int]) -> Tensor:
    """``(columns, concepts)``: how often a concept's probe ranks an image of another concept above one of its own.

    0 is never and 0.5 is chance. It is NaN where the two share a class, or the other has too few images without it.
    """
    holds, lacks = scores.sides(hierarchy)
    own = holds[:, columns]
    others = lacks[:, columns]
    of_other = (holds > 0).double()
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
            file = io.BytesIO()
            Image.fromarray(pixels).save(file, "jpeg", optimize=True)
            files[number] = file.getvalue()
    return files
