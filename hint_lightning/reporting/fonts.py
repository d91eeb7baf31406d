"""The fonts of all pictures: matplotlib's DejaVu Sans, and this computer's for the letters that it lacks."""

import unicodedata
from functools import cache, lru_cache
from itertools import groupby
from pathlib import Path

import matplotlib
from matplotlib.ft2font import FT2Font
from PIL import ImageFont

from hint_lightning.core.errors import warn

_LIKELIEST = ("notosanscjk", "sourcehansans", "droidsansfallback", "wqy", "pingfang", "hiragino", "msyh", "yugoth")
_NO_FONT = (
    "No font on this computer has some letters of a name, so pictures show their codes, such as [732B]. "
    "For Chinese, Japanese and Korean, install one such as Debian's fonts-noto-cjk."
)


def pieces(words: str, size: int, *, bold: bool = False) -> list[tuple[ImageFont.FreeTypeFont, str]]:
    """Cut a line into stretches that one font each can draw. A letter that no font has is replaced by its code."""
    own = _own_font(bold)

    def font_for(letter: str) -> Path | None:
        return own if ord(letter) in _letters(own) else font_with(letter)

    by_font = groupby(drawable(words), key=font_for)
    return [(_font(path, size), "".join(letters)) for path, letters in by_font]


def text_width(words: str, size: int, *, bold: bool = False) -> float:
    """A line's width in pixels."""
    return sum(font.getlength(piece) for font, piece in pieces(words, size, bold=bold))


def drawable(words: str) -> str:
    """Join accents to their letters, turn line breaks into spaces, and spell out what no font can draw."""
    return "".join(map(_drawable_letter, unicodedata.normalize("NFC", words)))


def _drawable_letter(letter: str) -> str:
    if letter.isspace():
        return " "
    if font_with(letter):
        return letter
    return f"[{ord(letter):04X}]"


@cache
def font_with(letter: str) -> Path | None:
    """The file of the first font that has a letter. If there is none, warn."""
    own = _own_font(bold=False)
    if ord(letter) in _letters(own):
        return own
    if unicodedata.category(letter).startswith("C"):  # control codes, and the stand-ins for a folder name's odd bytes
        return None
    found = next((path for path in _system_fonts() if ord(letter) in _letters(path)), None)
    if found is None:
        warn(_NO_FONT)
    return found


def _own_font(bold: bool) -> Path:
    return _bundled("DejaVuSans-Bold.ttf" if bold else "DejaVuSans.ttf")


@cache
def _bundled(name: str) -> Path:
    return Path(matplotlib.get_data_path(), "fonts", "ttf", name)


@cache
def _system_fonts() -> list[Path]:
    """Listed only once a letter is missing, as that takes a second."""
    from matplotlib.font_manager import findSystemFonts

    def rank(path: Path) -> tuple[bool, bool, Path]:
        name = path.name.lower()
        return not name.startswith(_LIKELIEST), "regular" not in name, path

    return sorted(map(Path, findSystemFonts()), key=rank)


@cache
def _letters(path: Path) -> frozenset[int]:
    try:
        _font(path, 13)  # a font of coloured bitmaps has only its own sizes
        return frozenset(FT2Font(str(path)).get_charmap())
    except (OSError, RuntimeError):
        return frozenset()


@lru_cache(maxsize=64)
def _font(path: Path, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(path, size)
