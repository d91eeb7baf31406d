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
from hint_lightning.core.files import write_atomically

MOST_KEPT = 2**17  # 200 MB of SigLIP's


def image_keys(pixels: Tensor) -> list[str]:
    """A key for each of ``(images, 3, H, W)`` bytes, from its row and column sums. This waits for the device once."""
    sums = torch.cat([pixels.sum(axis, dtype=torch.int32).flatten(1) for axis in (2, 3)], dim=1)
    return [_key(b"image" + row.tobytes()) for row in sums.cpu().numpy()]


def text_keys(texts: Sequence[str]) -> list[str]:
    """A key for each text."""
    return [_key(b"text" + text.encode()) for text in texts]


class Memory:
    """One model's embeddings, on the CPU in half precision.

    Args:
        folder: Where they are also kept between runs. Each save is a new file, so processes may share a folder.
    """

    def __init__(self, folder: Path | None) -> None:
        self._folder, self._rows, self._is_read = folder, dict[str, Tensor](), folder is None
        self._unsaved: list[str] = []

    def lacking(self, keys: Sequence[str]) -> list[int]:
        """The first place of each key that is not known yet."""
        if not self._is_read:
            self._read()
        return list({key: place for place, key in reversed([*enumerate(keys)]) if key not in self._rows}.values())[::-1]

    def keep(self, keys: Sequence[str], rows: Tensor) -> None:
        """Remember ``(keys, width)`` embeddings."""
        self._rows.update(zip(keys, rows.half().cpu(), strict=True))
        self._unsaved += keys

    def rows(self, keys: Sequence[str]) -> Tensor:
        """``(keys, width)`` in float32."""
        return torch.stack([self._rows[key] for key in keys]).float()

    def settle(self) -> None:
        """End a run: save what is new, and forget the oldest where there are too many."""
        new, self._unsaved = self._unsaved, []
        if new and self._folder is not None:
            try:
                content = save({key: self._rows[key].clone() for key in new})
                write_atomically(self._folder / f"{uuid.uuid4().hex}.safetensors", content)
            except OSError as error:
                warn(f"Could not keep the language model's embeddings in {self._folder}. {describe(error)}")
        for key in list(self._rows)[: max(0, len(self._rows) - MOST_KEPT)]:
            del self._rows[key]

    def _read(self) -> None:
        self._is_read = True
        for path in sorted(self._folder.glob("*.safetensors")) if self._folder else ():
            try:
                self._rows |= load_file(path)
            except (SafetensorError, OSError) as error:
                warn(f"{path} is damaged, so its embeddings are made again. {describe(error)}")


def _key(content: bytes) -> str:
    return hashlib.blake2b(content, digest_size=16).hexdigest()
