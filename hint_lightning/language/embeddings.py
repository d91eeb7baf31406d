"""Embeddings by content, so that no image or text is embedded twice, whatever order it comes in."""

import hashlib
import uuid
from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from hint_lightning.core.errors import describe, warn
from hint_lightning.storage.files import write_atomically

MOST_KEPT = 2**17  # 200 MB of SigLIP's


def image_keys(pixels: Tensor) -> list[str]:
    """A key for each of ``(images, 3, H, W)`` bytes, from its row and column sums. This waits for the device once."""
    sums = torch.cat([pixels.sum(axis, dtype=torch.int32).flatten(1) for axis in (2, 3)], dim=1)
    return [_key(b"image" + row.tobytes()) for row in sums.cpu().numpy()]


def text_keys(texts: Sequence[str]) -> list[str]:
    """A key for each text."""
    return [_key(b"text" + text.encode()) for text in texts]


class EmbeddingCache:
    """One model's embeddings, on the CPU in half precision.

    Args:
        folder: Where they are also kept between runs. Each save is a new file, so processes may share a folder.
    """

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._rows: dict[str, Tensor] = {}
        self._is_read = False
        self._unsaved: list[str] = []

    def lacking(self, keys: Sequence[str]) -> list[int]:
        """The first place of each key that is not known yet."""
        if self._folder is not None and not self._is_read:
            self._read(self._folder)
        places: dict[str, int] = {}
        for place, key in enumerate(keys):
            if key not in self._rows:
                places.setdefault(key, place)
        return list(places.values())

    def keep(self, keys: Sequence[str], rows: Tensor) -> None:
        """Remember ``(keys, width)`` embeddings."""
        self._rows.update(zip(keys, rows.half().cpu(), strict=True))
        self._unsaved += keys

    def rows(self, keys: Sequence[str]) -> Tensor:
        """``(keys, width)`` in float32."""
        return torch.stack([self._rows[key] for key in keys]).float()

    def flush(self) -> None:
        """End a pass: save what is new, and forget the oldest where there are too many."""
        new = self._unsaved
        self._unsaved = []
        if new and self._folder is not None:
            try:
                content = save({key: self._rows[key].clone() for key in new})
                write_atomically(self._folder / f"{uuid.uuid4().hex}.safetensors", content)
            except OSError as error:
                warn(f"Could not keep the language model's embeddings in {self._folder}. {describe(error)}")
        surplus = max(0, len(self._rows) - MOST_KEPT)
        for key in list(self._rows)[:surplus]:
            del self._rows[key]

    def _read(self, folder: Path) -> None:
        self._is_read = True
        for path in sorted(folder.glob("*.safetensors")):
            try:
                self._rows |= load_file(path)
            except (SafetensorError, OSError) as error:
                warn(f"{path} is damaged, so its embeddings are made again. {describe(error)}")


def _key(content: bytes) -> str:
    return hashlib.blake2b(content, digest_size=16).hexdigest()
