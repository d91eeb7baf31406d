"""Choose the cells that show each pattern best, and cut their crops."""

import io
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from hint_lightning.core.ranks import Ranks
from hint_lightning.data.thumbnails import Thumbnails

BEST = 6  # a pattern's best examples; as many again follow, each from another class
SLOTS = 2 * BEST
SIDE = 48  # of a crop; whole blocks of a JPEG, so that crops do not bleed into each other
CANDIDATES = 256  # cells of each pattern


def choose_examples(candidates: np.ndarray, images: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Give ``(patterns, SLOTS)`` cells, best first and padded with -1. No two of a pattern's are of one image.

    Args:
        candidates: ``(patterns, cells)``: each pattern's own cells, best first and padded with -1.
        images: For each cell, a number that only the copies of its image share.
        labels: Its image's class, or -1.
    """
    chosen = np.full((len(candidates), SLOTS), -1)
    for own, cells in zip(chosen, candidates, strict=True):
        cells = cells[cells >= 0]
        cells = cells[np.sort(np.unique(images[cells], return_index=True)[1])]
        is_new_class = np.zeros(len(cells), dtype=bool)
        is_new_class[np.unique(labels[cells], return_index=True)[1]] = True
        is_wanted = is_new_class | (np.arange(len(cells)) < BEST)
        places = np.sort(np.argsort(~is_wanted, kind="stable")[:SLOTS])
        own[: len(places)] = cells[places]
    return chosen


@dataclass(frozen=True)
class Sheet:
    """The crops of all examples, as one JPEG file's bytes. It has a row for each pattern."""

    jpeg: Tensor

    @classmethod
    def cut(cls, places: np.ndarray, thumbnails: Thumbnails, ranks: Ranks) -> "Sheet":
        """Cut at ``(patterns, SLOTS, 4)`` places; see `Place`. Each rank cuts its own. This is a collective call."""
        is_own = np.isin(places[..., 0], thumbnails.numbers)
        own = thumbnails.patches([(int(image), y, x, side) for image, y, x, side in places[is_own].tolist()], SIDE)
        pixels = np.full((*places.shape[:2], SIDE, SIDE, 3), 128, dtype=np.uint8)
        for where, patches in ranks.gather((is_own, own)):
            pixels[where] = patches.permute(0, 2, 3, 1).numpy()
        file = io.BytesIO()
        Image.fromarray(pixels.swapaxes(1, 2).reshape(-1, SLOTS * SIDE, 3)).save(file, "jpeg", quality=85)
        return cls(torch.from_numpy(np.frombuffer(file.getvalue(), np.uint8).copy()))

    def pixels(self) -> Tensor:
        """``(patterns, SLOTS, 3, SIDE, SIDE)`` bytes."""
        tiled = np.array(Image.open(io.BytesIO(self.jpeg.numpy().tobytes()), formats=["JPEG"]))
        return torch.from_numpy(tiled).view(-1, SIDE, SLOTS, SIDE, 3).permute(0, 2, 4, 1, 3)
