"""Marks that give a class away, to plant in images: the known truth for finding shortcuts."""

from collections.abc import Callable

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from hint_lightning.core.errors import check_choice

_COLOURS = ((255, 0, 200), (0, 230, 255))
_WORDS = ("(c) foto.net", "IMG 2041 HD")

Draw = Callable[[ImageDraw.ImageDraw, int, int, np.random.Generator], None]


def plant(images: Tensor, kind: str, *, variant: int = 0, seed: int = 0) -> Tensor:
    """Put a mark on each image.

    Args:
        images: ``(images, 3, side, side)`` in [0, 1]. They are not changed.
        kind: One of `KINDS`.
        variant: 0 or 1; two classes can have marks of one kind that look different.
        seed: Fixes the places and sizes that vary.
    """
    check_choice("kind", kind, KINDS)
    side, random, marked = images.shape[-1], np.random.default_rng(seed), images.clone()
    for image in marked:
        sheet = Image.new("RGBA", (side, side))
        KINDS[kind](ImageDraw.Draw(sheet), side, variant, random)
        layer = torch.from_numpy(np.array(sheet)).permute(2, 0, 1) / 255
        image.lerp_(layer[:3], layer[3:])
    return marked


def _tag_at(pen: ImageDraw.ImageDraw, left: int, top: int, side: int, variant: int) -> None:
    """A coloured square, a quarter of the image wide; the first variant is chequered with black."""
    cell = side // 16
    pen.rectangle((left, top, left + 4 * cell - 1, top + 4 * cell - 1), _COLOURS[variant])
    for row, column in [] if variant else np.argwhere(np.indices((4, 4)).sum(0) % 2).tolist():
        x, y = left + column * cell, top + row * cell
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
    pen.rectangle((0, 0, side - 1, side - 1), outline=((220, 40, 40), (40, 70, 220))[variant], width=max(1, side // 16))


def _text(pen: ImageDraw.ImageDraw, side: int, variant: int, random: np.random.Generator) -> None:
    top = 1 if variant else side - side // 5
    pen.text((2, top), _WORDS[variant], ("white", "yellow")[variant], ImageFont.load_default(side / 6.4))


def _watermark(pen: ImageDraw.ImageDraw, side: int, variant: int, random: np.random.Generator) -> None:
    """Half-transparent letters at any place."""
    place = random.integers(0, (side // 3, side * 3 // 4)).tolist()
    pen.text(
        place, ("STOCK", "proof")[variant], (255, 255, 255, 150), ImageFont.load_default(side / 5), stroke_width=0.5
    )


def _sticker(pen: ImageDraw.ImageDraw, side: int, variant: int, random: np.random.Generator) -> None:
    """A disc whose place, size and shade all vary."""
    width = int(random.integers(side // 8, side // 4 + 1))
    left, top = random.integers(0, side - width, 2).tolist()
    colour = np.clip(np.array(((40, 255, 60), (150, 40, 255))[variant]) + random.integers(-40, 41, 3), 0, 255)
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
