"""Find image files by the names that tables give them, and read them."""

import unicodedata
from collections import defaultdict
from pathlib import Path, PurePosixPath

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from hint_lightning.core.errors import ConfigurationError, describe, listing

_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp", ".gif", ".ppm", ".pgm")


class ImageIndex:
    """The images in and below a folder. A name may lack its suffix or leading folders, and its case does not count."""

    def __init__(self, folder: Path) -> None:
        if not folder.is_dir():
            raise ConfigurationError(f"{folder} is not a folder.")
        self.folder = folder
        self._by_stem: dict[str, list[Path]] = defaultdict(list)
        for path in sorted(folder.rglob("*")):
            if path.suffix.lower() in _SUFFIXES:
                self._by_stem[_parts(path.stem)[-1]].append(path)

    def find(self, name: str) -> Path | None:
        """The file with that name, or None. Raises if there are several."""
        *folders, file = _parts(name)
        stem = PurePosixPath(file).stem if file.endswith(_SUFFIXES) else file
        found = [path for path in self._by_stem.get(stem, ()) if file in (stem, _parts(path.name)[-1])]
        found = [path for path in found if self._lies_in(path, folders)]
        if len(found) > 1:
            found = [path for path in found if path == self.folder / name.replace("\\", "/")] or found
        if len(found) > 1:
            raise ConfigurationError(f"{name!r} could be {listing(str(p.relative_to(self.folder)) for p in found)}")
        return found[0] if found else None

    def _lies_in(self, path: Path, folders: list[str]) -> bool:
        """Whether the folders agree, as far up as both the name and the index go."""
        own = _parts(path.relative_to(self.folder).as_posix())[:-1]
        return all(given == real for given, real in zip(reversed(folders), reversed(own), strict=False))


def check_image(path: Path) -> None:
    """Refuse a file that does not start like an image of 8 or 16 bits, without decoding it."""
    try:
        with Image.open(path) as image:
            mode = image.mode
    except (OSError, Image.DecompressionBombError) as error:
        raise _unreadable(path, error) from error
    if mode in ("F", "I"):
        raise ConfigurationError(f"{path} has 32-bit pixels, whose range is unknown; save it with 8 or 16 bits")


def read_image(path: Path, size: int) -> Tensor:
    """Read an image upright, scaled to a square without cropping, as ``(3, size, size)`` in [-1, 1]."""
    image = _decoded(path)
    if image.mode.startswith("I;16"):  # converting to RGB would clip at 255
        return (_resized(np.asarray(image) / 65535, size) * 2 - 1).repeat(3, 1, 1)
    pixels = np.array(image.convert("RGB").resize((size, size), Image.Resampling.BILINEAR))
    return torch.from_numpy(pixels).permute(2, 0, 1) / 127.5 - 1


def read_mask(path: Path, size: int) -> Tensor:
    """Read a mask, whose marked pixels are the brighter ones, as boolean ``(size, size)``."""
    image = _decoded(path)
    pixels = np.asarray(image) if image.mode.startswith("I;16") else np.asarray(image.convert("RGB")).max(2)
    return _resized(pixels > pixels.max() / 2, size) >= 0.5


def _decoded(path: Path) -> Image.Image:
    try:
        with Image.open(path) as image:
            return ImageOps.exif_transpose(image)
    except (OSError, Image.DecompressionBombError) as error:
        raise _unreadable(path, error) from error


def _resized(values: np.ndarray, size: int) -> Tensor:
    plane = Image.fromarray(values.astype(np.float32)).resize((size, size), Image.Resampling.BILINEAR)
    return torch.from_numpy(np.array(plane))


def _unreadable(path: Path, error: Exception) -> ConfigurationError:
    return ConfigurationError(f"{path} cannot be read as an image ({describe(error)})")


def _parts(name: str) -> list[str]:
    text = " ".join(unicodedata.normalize("NFC", name).casefold().split())
    return list(PurePosixPath(text.replace("\\", "/")).parts) or [""]
