"""Marks that give a class away, to plant in images: the known truth for finding shortcuts."""

from collections.abc import Callable

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from hint_lightning.core.errors import check_choice

__all__ = ["plant"]

# Each pair is for the two variants.
_COLOURS = ((255, 0, 200), (0, 230, 255))
_FRAME_COLOURS = ((220, 40, 40), (40, 70, 220))
_STICKER_COLOURS = ((40, 255, 60), (150, 40, 255))
_TEXTS = ("(c) foto.net", "IMG 2041 HD")
_TEXT_COLOURS = ("white", "yellow")
_WATERMARKS = ("STOCK", "proof")

Draw = Callable[[ImageDraw.ImageDraw, int, int, np.random.Generator], None]


def plant(images: Tensor, kind: str, *, variant: int = 0, seed: int = 0) -> Tensor:
    """Put a mark on each image.

    Args:
        images: ``(images, 3, side, side)`` in [0, 1]. They are not changed.
        kind: ``"tag"``, ``"moving tag"``, ``"small tag"``, ``"frame"``, ``"text"``, ``"watermark"``, ``"sticker"`` or
            ``"tint"``.
        variant: 0 or 1; two classes can have marks of one kind that look different.
        seed: Fixes the places and sizes that vary.

    Example:
        >>> import torch
        >>> from hint_lightning.synthetic.marks import plant
        >>> tagged = plant(torch.ones(1, 3, 32, 32), "tag")
        >>> int((tagged < 1).any(dim=1).sum())  # the pixels that changed
        64
    """
    check_choice("kind", kind, KINDS)
    side = images.shape[-1]
    random = np.random.default_rng(seed)
    marked = images.clone()
    for image in marked:
        sheet = Image.new("RGBA", (side, side))
        KINDS[kind](ImageDraw.Draw(sheet), side, variant, random)
        rgba = torch.from_numpy(np.array(sheet)).permute(2, 0, 1) / 255
        image.lerp_(rgba[:3], rgba[3:])
    return marked


def _tag_at(pen: ImageDraw.ImageDraw, left: int, top: int, side: int, variant: int) -> None:
    """A coloured square, a quarter of the image wide; the first variant is chequered with black."""
    cell = side // 16
    pen.rectangle((left, top, left + 4 * cell - 1, top + 4 * cell - 1), _COLOURS[variant])
    if variant:
        return
    for row, column in np.ndindex(4, 4):
        if (row + column) % 2:
            x = left + column * cell
            y = top + row * cell
            pen.rectangle((x, y, x + cell - 1, y + cell - 1), "black")


def _tag(pen: ImageDraw.ImageDraw, side: int, variant: int, random: np.random.Generator) -> None:
    corner = side - side // 4 - 2 if variant else 2
    _tag_at(pen, corner, corner, side, variant)


def _moving_tag(pen: ImageDraw.ImageDraw, side: int, variant: int, random: np.random.Generator) -> None:
    left, top = random.integers(0, side - side // 4 + 1, 2).tolist()
    _tag_at(pen, left, top, side, variant)


def _small_tag(pen: ImageDraw.ImageDraw, side: int, variant: int, random: np.random.Generator) -> None:
    left, top = random.integers(0, side - side // 8 + 1, 2).tolist()
    _tag_at(pen, left, top, side // 2, variant)


def _frame(pen: ImageDraw.ImageDraw, side: int, variant: int, random: np.random.Generator) -> None:
    pen.rectangle((0, 0, side - 1, side - 1), outline=_FRAME_COLOURS[variant], width=max(1, side // 16))


def _text(pen: ImageDraw.ImageDraw, side: int, variant: int, random: np.random.Generator) -> None:
    top = 1 if variant else side - side // 5
    pen.text((2, top), _TEXTS[variant], _TEXT_COLOURS[variant], ImageFont.load_default(side / 6.4))


def _watermark(pen: ImageDraw.ImageDraw, side: int, variant: int, random: np.random.Generator) -> None:
    """Half-transparent letters at any place."""
    place = random.integers(0, (side // 3, side * 3 // 4)).tolist()
    font = ImageFont.load_default(side / 5)
    pen.text(place, _WATERMARKS[variant], (255, 255, 255, 150), font, stroke_width=0.5)


def _sticker(pen: ImageDraw.ImageDraw, side: int, variant: int, random: np.random.Generator) -> None:
    """A disc whose place, size and shade all vary."""
    width = int(random.integers(side // 8, side // 4 + 1))
    left, top = random.integers(0, side - width, 2).tolist()
    colour = np.clip(np.array(_STICKER_COLOURS[variant]) + random.integers(-40, 41, 3), 0, 255)
    pen.ellipse((left, top, left + width, top + width), tuple(colour.tolist()))


def _tint(pen: ImageDraw.ImageDraw, side: int, variant: int, random: np.random.Generator) -> None:
    """A colour cast over the whole image."""
    pen.rectangle((0, 0, side, side), (*_COLOURS[variant], 50))


KINDS: dict[str, Draw] = {
    "tag": _tag,
    "moving tag": _moving_tag,
    "frame": _frame,
    "text": _text,
    "small tag": _small_tag,
    "watermark": _watermark,
    "sticker": _sticker,
    "tint": _tint,
}
