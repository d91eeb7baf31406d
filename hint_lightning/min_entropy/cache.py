"""Proposals that are worked out once for each image."""

import hashlib
import os
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from hint_lightning.core.errors import ConfigurationError, check_count
from hint_lightning.min_entropy.proposals import GridProposals, Proposals


class CachedProposals:
    """Remembers proposals by the image's content, so that shuffling and copies of the data set make no difference.

    Args:
        proposals: The callable to run for an image not seen before.
        dirpath: Also keep the boxes in this folder, where loader workers and later runs find them. Files are told
            apart by ``repr(proposals)``, so that should name its options.
        max_images: How many images' boxes to hold in memory.

    Example:
        >>> proposals = CachedProposals(lambda image: torch.rand(5, 4))  # (channels, H, W) to (proposals, 4)
        >>> proposals(torch.zeros(3, 8, 8)).equal(proposals(torch.zeros(3, 8, 8)))
        True
    """

    def __init__(self, proposals: Proposals, *, dirpath: str | Path | None = None, max_images: int = 20_000) -> None:
        check_count("max_images", max_images, minimum=0)
        self.proposals = proposals
        self.max_images = max_images
        self.dirpath = None if dirpath is None else Path(dirpath).expanduser()
        self._memory: dict[str, Tensor] = {}

    def __call__(self, image: Tensor) -> Tensor:
        digest = hashlib.sha256(f"{self.proposals!r} {tuple(image.shape)}".encode())
        digest.update(image.detach().cpu().float().contiguous().numpy().data)
        key = digest.hexdigest()
        boxes = self._memory.get(key)
        if boxes is None:
            if self.dirpath is None:
                boxes = self._find(image)
            else:
                boxes = self._read_or_find(self.dirpath / key, image)
            if len(self._memory) < self.max_images:  # evicting would always drop what the next epoch needs first
                self._memory[key] = boxes
        return boxes.clone()

    def __repr__(self) -> str:
        return f"CachedProposals({self.proposals!r})"

    def _find(self, image: Tensor) -> Tensor:
        return torch.as_tensor(self.proposals(image), device="cpu").detach().float().contiguous()

    def _read_or_find(self, path: Path, image: Tensor) -> Tensor:
        """Read an image's boxes from its file. If that is missing or damaged, find them and write it."""
        try:
            return load(path.read_bytes())["boxes"]
        except (FileNotFoundError, SafetensorError):
            boxes = self._find(image)
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}")  # two workers may reach one image together
        partial.write_bytes(save({"boxes": boxes}))
        partial.replace(path)
        return boxes


def cached(proposals: Proposals | None) -> Proposals:
    """Wrap proposals in a cache in memory, unless they have one or need none. None gives the default grid."""
    if proposals is None:
        return GridProposals()
    if not callable(proposals) or isinstance(proposals, type):
        raise ConfigurationError(f"proposals must be a callable such as SegmentProposals(); got {proposals!r}.")
    if isinstance(proposals, GridProposals | CachedProposals):
        return proposals
    return CachedProposals(proposals)
