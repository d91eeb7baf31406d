"""Words, labelled grids and heat maps. Every logged picture is drawn with Pillow, so that it costs milliseconds."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from functools import lru_cache

import matplotlib
import numpy as np
from PIL import Image, ImageChops, ImageDraw
from torch import Tensor

from hint_lightning.data.colours import resize
from hint_lightning.reporting.fonts import pieces, text_width

INK = "#1f2328"
MUTED = "#59636e"
UNDEFINED = (208, 208, 208)
MARGIN = 12
LINE = 18  # the height of a line of text
_OUTLINE = (255, 214, 10)
_LONGEST_LABEL = 34
_ASCENT = 0.928  # of DejaVu Sans, on whose baseline the other fonts stand too


def to_image(pixels: Tensor, side: int | None = None) -> Image.Image:
    """Turn ``(3, H, W)`` bytes into an image, scaled so that its longer side is ``side``."""
    image = Image.fromarray(pixels.permute(1, 2, 0).cpu().numpy())
    if side is None:
        return image
    scale = side / max(image.size)
    size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    return image.resize(size, Image.Resampling.BICUBIC)


def overlay(image: Image.Image, values: Tensor) -> Image.Image:
    """Show a ``(h, w)`` map in [0, 1] on an image: dark at 0, natural colours from 0.5, where an outline runs."""
    return overlays(image, values[None])[0]


def overlays(image: Image.Image, maps: Tensor) -> list[Image.Image]:
    """Draw `overlay` for each of ``(maps, h, w)``, several times faster than one by one."""
    strength = resize(maps[:, None].cpu().nan_to_num(0), (image.height, image.width))[:, 0].numpy()
    inside = strength >= 0.5
    around = np.pad(inside, ((0, 0), (1, 1), (1, 1)), mode="edge")
    outline = inside & ~(around[:, :-2, 1:-1] & around[:, 2:, 1:-1] & around[:, 1:-1, :-2] & around[:, 1:-1, 2:])
    light = np.maximum(0.22 + 0.5 * strength, inside)
    pixels = np.stack([(light * np.asarray(channel)).astype(np.uint8) for channel in image.split()], axis=-1)
    pixels.reshape(-1, 3)[np.flatnonzero(outline)] = _OUTLINE
    return [Image.fromarray(one) for one in pixels]


def image_grid(
    cells: Sequence[Sequence[Image.Image | None]],
    *,
    title: str,
    note: str = "",
    row_labels: Sequence[str] = (),
    column_labels: Sequence[str] = (),
) -> Image.Image:
    """Lay out rows of images under a title, with labels on the left and on top."""
    sizes = [cell.size for row in cells for cell in row if cell is not None] or [(1, 1)]
    width = max(size[0] for size in sizes) + 4
    height = max(size[1] for size in sizes) + 4
    body = Image.new("RGB", (width * max(map(len, cells), default=1), height * max(1, len(cells))), "white")
    for y, row in enumerate(cells):
        for x, cell in enumerate(row):
            if cell is not None:
                body.paste(cell, (x * width + 2, y * height + 2))
    return titled(_labelled(body, row_labels, column_labels, (width, height), shorten=True), title=title, note=note)


def heat_map(
    values: Tensor,
    *,
    title: str,
    note: str = "",
    row_labels: Sequence[str],
    column_labels: Sequence[str],
    limits: tuple[float, float],
    legend: str,
    colours: str = "viridis",
    width: int = 760,
) -> Image.Image:
    """Draw ``(rows, columns)`` values with a colour scale. NaN is grey, and crowded column labels are thinned out."""
    rows, columns = values.shape
    cell = (min(56, max(1, width // max(1, columns))), LINE)
    scaled = (values.float().cpu().numpy() - limits[0]) / ((limits[1] - limits[0]) or 1)
    body = _colourised(scaled, colours).resize((columns * cell[0], rows * cell[1]), Image.Resampling.NEAREST)
    pen = ImageDraw.Draw(body)
    for y in range(1, rows):
        pen.line([(0, y * LINE), (body.width, y * LINE)], "white")
    if cell[0] >= 8:
        for x in range(1, columns):
            pen.line([(x * cell[0], 0), (x * cell[0], body.height)], "white")
    chart = _labelled(body, row_labels, column_labels, cell, shorten=False)
    return titled(_stacked([chart, _colour_bar(limits, legend, colours)]), title=title, note=note)


def titled(body: Image.Image, *, title: str, note: str = "") -> Image.Image:
    """Put a title and a wrapped note above a picture, and a margin around it."""
    heading = text(title, size=16, bold=True)
    lines = textwrap.wrap(note, max(body.width, heading.width, 420) // 7)
    page = _stacked([heading, *(text(line, colour=MUTED) for line in lines), Image.new("RGB", (1, 6), "white"), body])
    framed = Image.new("RGB", (page.width + 2 * MARGIN, page.height + 2 * MARGIN), "white")
    framed.paste(page, (MARGIN, MARGIN))
    return framed


@lru_cache(maxsize=2048)
def text(words: str, *, size: int = 13, bold: bool = False, colour: str = INK) -> Image.Image:
    """Render one line on white. Labels repeat every epoch, so they are cached: do not draw on the result."""
    image = Image.new("RGB", (math.ceil(text_width(words, size, bold=bold)) + 1, size + 4), "white")
    x = 0.0
    for font, piece in pieces(words, size, bold=bold):
        ImageDraw.Draw(image).text((x, math.ceil(_ASCENT * size)), piece, colour, font, anchor="ls")
        x += font.getlength(piece)
    return image


@lru_cache(maxsize=2048)
def label(words: str, width: int = _LONGEST_LABEL * 8) -> Image.Image:
    """Render a label, cut short with an ellipsis if it is wider than ``width`` pixels."""
    words = " ".join(words.splitlines())
    shown = words
    kept = min(len(words), _LONGEST_LABEL * 3)
    while kept and (len(shown) > _LONGEST_LABEL * 3 or text_width(shown, 13) > width):
        kept -= 1
        shown = f"{words[:kept]}\N{HORIZONTAL ELLIPSIS}"
    return text(shown)


def shortened(words: str, length: int) -> str:
    """Put words on one line, cut short with an ellipsis if they have more than ``length`` letters."""
    words = " ".join(words.split())
    return words if len(words) <= length else f"{words[: length - 1]}\N{HORIZONTAL ELLIPSIS}"


def write_over(page: Image.Image, words: Image.Image, middle: tuple[float, float]) -> None:
    """Centre a `text` on a point, and let what lies under it show through."""
    left = round(middle[0] - words.width / 2)
    top = round(middle[1] - words.height / 2)
    page.paste(ImageChops.multiply(page.crop((left, top, left + words.width, top + words.height)), words), (left, top))


def with_key(body: Image.Image, key: Mapping[str, str], indent: int = 0) -> Image.Image:
    """Put a row of names with their colours under a picture."""
    names = [text(name, colour=MUTED) for name in key]
    width = max(body.width, indent + sum(name.width + 30 for name in names))
    page = Image.new("RGB", (width, body.height + LINE + indent), "white")
    page.paste(body)
    x = indent
    for name, colour in zip(names, key.values(), strict=True):
        page.paste(colour, (x, body.height + 2, x + 12, body.height + 14))
        page.paste(name, (x + 16, body.height))
        x += name.width + 30
    return page


def _labelled(
    body: Image.Image, rows: Sequence[str], columns: Sequence[str], cell: tuple[int, int], *, shorten: bool
) -> Image.Image:
    """Label a grid's rows and columns. Wide column labels are cut short if ``shorten``, and else stand upright."""
    lefts = [label(words) for words in rows]
    tops = [label(words, cell[0] - 4) if shorten else label(words) for words in columns]
    if any(top.width > cell[0] for top in tops):
        tops = [top.rotate(90, expand=True) for top in tops]
    left = max((image.width + 8 for image in lefts), default=0)
    top = max((image.height + 3 for image in tops), default=0)
    page = Image.new("RGB", (left + body.width + 8, top + body.height), "white")
    for y, image in enumerate(lefts):
        page.paste(image, (0, top + y * cell[1] + (cell[1] - image.height + 1) // 2))
    every = math.ceil(max((image.width for image in tops), default=1) / (cell[0] + 2))
    for x, image in list(enumerate(tops))[::every]:
        page.paste(image, (left + x * cell[0] + (cell[0] - image.width) // 2, top - image.height - 3))
    page.paste(body, (left, top))
    return page


def _colourised(scaled: np.ndarray, colours: str) -> Image.Image:
    pixels = matplotlib.colormaps[colours](np.nan_to_num(scaled).clip(0, 1), bytes=True)[..., :3].copy()
    pixels[np.isnan(scaled)] = UNDEFINED
    return Image.fromarray(pixels)


def _colour_bar(limits: tuple[float, float], legend: str, colours: str) -> Image.Image:
    bar = _colourised(np.tile(np.linspace(0, 1, 160), (LINE - 2, 1)), colours)
    parts = [text(f"{limits[0]:.2g}"), bar, text(f"{limits[1]:.2g}"), text(legend, colour=MUTED)]
    strip = Image.new("RGB", (sum(part.width + 8 for part in parts), LINE + 10), "white")
    x = 0
    for part in parts:
        strip.paste(part, (x, 10))
        x += part.width + 8
    return strip


def _stacked(parts: Sequence[Image.Image]) -> Image.Image:
    page = Image.new("RGB", (max(part.width for part in parts), sum(part.height + 1 for part in parts)), "white")
    y = 0
    for part in parts:
        page.paste(part, (0, y))
        y += part.height + 1
    return page
