"""Open users' image files: upright, at their full depth, and not the copies that systems leave among them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps
from torch import Tensor
from torchvision.transforms.functional import to_tensor

from hint_lightning.core.errors import ConfigurationError, describe

_QUARTER_TURNS = {
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def is_hidden(path: Path, folder: Path) -> bool:
    """Tell what is hidden below ``folder``, such as ``._a.jpg`` and all in ``.ipynb_checkpoints`` or ``__MACOSX``."""
    return any(part.startswith(".") or part == "__MACOSX" for part in path.relative_to(folder).parts)


@contextmanager
def opened(path: str | Path) -> Iterator[Image.Image]:
    """Open a file as it is stored, without decoding it yet. Errors name the file."""
    try:
        with Image.open(path) as image:
            _check_depth(image, path)
            yield image
    except (OSError, Image.DecompressionBombError) as error:
        raise ConfigurationError(f"{path} cannot be read as an image ({describe(error)})") from error


def read_upright(path: str | Path) -> Image.Image:
    """Read a file as a viewer shows it, in the form of `at_full_depth`."""
    with opened(path) as image:
        ImageOps.exif_transpose(image, in_place=True)
        return at_full_depth(image)


def at_full_depth(image: Image.Image) -> Image.Image:
    """Give RGB, or for 16-bit grey, which RGB would clip at 255, floats in [0, 1]."""
    _check_depth(image, "An image")
    if image.mode.startswith("I"):
        return Image.fromarray(np.asarray(image).astype(np.float32) / 65535)
    return image.convert("RGB")


def to_channels(image: Image.Image) -> Tensor:
    """Turn what `at_full_depth` gives into ``(3, H, W)`` in [0, 1]."""
    return to_tensor(image).expand(3, -1, -1).contiguous()


def quarter_turn(image: Image.Image) -> Image.Transpose | None:
    """Give the turn that an image's EXIF tag asks for, if it swaps height and width."""
    return _QUARTER_TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))


def _check_depth(image: Image.Image, name: str | Path) -> None:
    if image.mode == "F" or (image.mode == "I" and image.format != "PPM"):  # Pillow widens a 16-bit PGM file
        raise ConfigurationError(f"{name} has 32-bit pixels, whose range is unknown; save it with 8 or 16 bits")
