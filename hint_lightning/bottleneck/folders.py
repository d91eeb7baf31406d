"""Find image files by the names that tables give them, and read them."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from hint_lightning.core.errors import ConfigurationError, listing
from hint_lightning.core.images import is_hidden, opened, quarter_turn, read_upright, to_channels

_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp", ".gif", ".ppm", ".pgm")


class ImageIndex:
    """The images in and below a folder. A name may lack its suffix or leading folders, and its case does not count."""

    def __init__(self, folder: Path) -> None:
        if not folder.is_dir():
            raise ConfigurationError(f"{folder} is not a folder.")
        self.folder = folder
        self._by_stem: dict[str, list[Path]] = defaultdict(list)
        for path in sorted(folder.rglob("*")):
            if path.suffix.lower() in _SUFFIXES and not is_hidden(path, folder):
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
    with opened(path):
        pass


def read_image(path: Path, size: int) -> Tensor:
    """Read an image upright, scaled to a square without cropping, as ``(3, size, size)`` in [-1, 1]."""
    return to_channels(read_upright(path).resize((size, size), Image.Resampling.BILINEAR)) * 2 - 1


def read_masks(paths: Sequence[Path | None], size: int, image_path: Path) -> Tensor:
    """Read an image's masks, whose marked pixels are the brighter ones, as boolean ``(masks, size, size)``.

    A mask fits the upright image, unless its shape shows that it was drawn on the pixels as they are stored.
    """
    with opened(image_path) as image:
        turn = quarter_turn(image)
    width, height = (0, 0) if turn is None else read_upright(image_path).size
    masks = torch.zeros(len(paths), size, size, dtype=torch.bool)
    for place, path in enumerate(paths):
        if path is not None:
            mask = read_upright(path)
            lies_across = (mask.width - mask.height) * (width - height) < 0
            masks[place] = _marked(mask.transpose(turn) if turn is not None and lies_across else mask, size)
    return masks


def _marked(mask: Image.Image, size: int) -> Tensor:
    pixels = np.atleast_3d(np.asarray(mask)).max(2)
    plane = Image.fromarray((pixels > pixels.max() / 2).astype(np.float32))
    return torch.from_numpy(np.array(plane.resize((size, size), Image.Resampling.BILINEAR))) >= 0.5


def _parts(name: str) -> list[str]:
    text = " ".join(unicodedata.normalize("NFC", name).casefold().split())
    return list(PurePosixPath(text.replace("\\", "/")).parts) or [""]
