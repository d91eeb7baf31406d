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
from hint_lightning.data.images import is_hidden, opened, quarter_turn, read_upright, to_channels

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
        if file.endswith(_SUFFIXES):
            same_stem = self._by_stem.get(PurePosixPath(file).stem, [])
            found = [path for path in same_stem if _parts(path.name)[-1] == file]
        else:
            found = self._by_stem.get(file, [])
        found = [path for path in found if self._lies_in(path, folders)]
        if not found:
            return None
        if len(found) == 1:
            return found[0]
        exact = self.folder / name.replace("\\", "/")
        if exact in found:
            return exact
        raise ConfigurationError(f"{name!r} could be {listing(str(path.relative_to(self.folder)) for path in found)}")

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
    """Read an image's masks, which are the brighter pixels of their files, as boolean ``(masks, size, size)``.

    A mask fits the upright image, unless its shape shows that it was drawn on the pixels as they are stored.
    """
    with opened(image_path) as image:
        turn = quarter_turn(image)
    upright_size = None if turn is None else read_upright(image_path).size
    masks = torch.zeros(len(paths), size, size, dtype=torch.bool)
    for place, path in enumerate(paths):
        if path is None:
            continue
        mask = read_upright(path)
        if turn is not None and upright_size is not None and _lies_across(mask.size, upright_size):
            mask = mask.transpose(turn)
        masks[place] = _bright_part(mask, size)
    return masks


def _lies_across(size: tuple[int, int], other: tuple[int, int]) -> bool:
    """Whether one of two sizes is a landscape, and the other a portrait."""
    return (size[0] - size[1]) * (other[0] - other[1]) < 0


def _bright_part(mask: Image.Image, size: int) -> Tensor:
    pixels = np.atleast_3d(np.asarray(mask)).max(2)
    plane = Image.fromarray((pixels > pixels.max() / 2).astype(np.float32))
    return torch.from_numpy(np.array(plane.resize((size, size), Image.Resampling.BILINEAR))) >= 0.5


def _parts(name: str) -> list[str]:
    """A name's folders and file, without differences of case, spacing or the kind of slash."""
    text = " ".join(unicodedata.normalize("NFC", name).casefold().split())
    return list(PurePosixPath(text.replace("\\", "/")).parts) or [""]
