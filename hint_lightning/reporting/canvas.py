"""The smooth curves and boxes of diagrams. Pillow draws hard edges, so they are drawn larger and then shrunk."""

import numpy as np
from PIL import Image, ImageColor, ImageDraw

Point = tuple[float, float]
_SCALE = 2


class Canvas:
    """A white page. Take its `image` once all shapes are drawn, and paste the words onto that."""

    def __init__(self, width: int, height: int) -> None:
        self._page = Image.new("RGB", (width * _SCALE, height * _SCALE), "white")
        self._pen = ImageDraw.Draw(self._page, "RGBA")

    def band(self, start: Point, end: Point, thickness: float, colour: str, opacity: float = 1) -> None:
        """Draw an S-curve that is level at both ends, and as thick where it is steep as there."""
        along = np.linspace(0, 1, 40)
        middle = np.stack([along, along**2 * (3 - 2 * along)], axis=1) * np.subtract(end, start) + start
        across = np.gradient(middle, axis=0)[:, ::-1] * [-1, 1]
        across *= thickness / 2 / np.linalg.norm(across, axis=1, keepdims=True)
        self._fill(np.concatenate([middle + across, (middle - across)[::-1]]), colour, opacity)

    def arrow(self, start: Point, end: Point, thickness: float, colour: str, opacity: float = 1) -> None:
        """Draw a `band` to the right that ends in a tip."""
        x, y = end
        length = 6 + thickness
        half = 3 + thickness / 2
        self.band(start, (x - length, y), thickness, colour, opacity)
        self._fill(np.array([end, (x - length, y - half), (x - length, y + half)]), colour, opacity)

    def box(self, corner: Point, size: Point, colour: str, opacity: float = 1, outline: str | None = None) -> None:
        """Draw a rectangle from its upper left corner. With an outline, its corners are round."""
        corners = (np.array([corner, np.add(corner, size)]) * _SCALE).ravel().tolist()
        fill = _with_opacity(colour, opacity)
        if outline:
            self._pen.rounded_rectangle(corners, 4 * _SCALE, fill, outline, _SCALE)
        else:
            self._pen.rectangle(corners, fill)

    def image(self) -> Image.Image:
        """The page at its true size."""
        return self._page.reduce(_SCALE)

    def _fill(self, outline: np.ndarray, colour: str, opacity: float) -> None:
        self._pen.polygon((outline * _SCALE).ravel().tolist(), _with_opacity(colour, opacity))


def _with_opacity(colour: str, opacity: float) -> tuple[int, ...]:
    return *ImageColor.getrgb(colour)[:3], round(255 * opacity)
