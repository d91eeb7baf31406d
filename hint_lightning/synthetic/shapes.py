"""Cluttered images of twelve shapes that form a hierarchy, with the mask of each shape."""

import math
from collections.abc import Callable

import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional
from torch.utils.data import TensorDataset

from hint_lightning.concepts import ConceptHierarchy

HIERARCHY = {
    "round": ["disc", "ring", "crescent", "target"],
    "angular": ["boxy", "pointed"],
    "boxy": ["square", "frame", "window"],
    "pointed": ["triangle", "star"],
    "patterned": ["stripes", "grid", "dots"],
}


def _star(x: Tensor, y: Tensor, points: int, inner: float) -> Tensor:
    sector = math.pi / points
    angle = (torch.atan2(x, y) % (2 * sector) - sector).abs()
    across, along = x.hypot(y) * angle.sin(), x.hypot(y) * angle.cos()
    return (along - inner) * math.sin(sector) * 1.15 < across * (1.15 * math.cos(sector) - inner)


def _box(x: Tensor, y: Tensor) -> Tensor:
    return x.abs().maximum(y.abs()) / 0.85


# Whether the point (x, y) is painted; a shape spans about -1 to 1.
_SHAPES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "disc": lambda x, y: x.hypot(y) < 1,
    "ring": lambda x, y: (x.hypot(y) - 0.82).abs() < 0.18,
    "crescent": lambda x, y: (x.hypot(y) < 1) & ((x - 0.55).hypot(y) > 0.75),
    "target": lambda x, y: ((x.hypot(y) - 0.82).abs() < 0.18) | (x.hypot(y) < 0.33),
    "square": lambda x, y: _box(x, y) < 1,
    "frame": lambda x, y: (_box(x, y) - 0.82).abs() < 0.18,
    "window": lambda x, y: (_box(x, y) < 1) & ((_box(x, y) > 0.7) | (x.abs().minimum(y.abs()) < 0.12)),
    "triangle": lambda x, y: _star(x, y, 3, 0.575),
    "star": lambda x, y: _star(x, y, 5, 0.5),
    "stripes": lambda x, y: (x.hypot(y) < 1.1) & ((x * 14).cos() > 0),
    "grid": lambda x, y: (x.hypot(y) < 1.1) & ((x * 14).cos().maximum((y * 14).cos()) > 0.45),
    "dots": lambda x, y: (x.hypot(y) < 1.1) & ((x * 14).cos().minimum((y * 14).cos()) > -0.2),
}


class Shapes(TensorDataset):
    """One shape per image, of any colour, among strokes on a blotchy ground. Items are ``(image, label, mask)``.

    Args:
        images: How many.
        size: Their side in pixels.
        seed: Fixes them; the global random generator is not used.
    """

    def __init__(self, images: int, *, size: int = 48, seed: int = 0) -> None:
        self.classes = list(_SHAPES)
        self._generator = torch.Generator().manual_seed(seed)
        self.labels = torch.arange(images) % len(self.classes)
        self.images = functional.interpolate(self._uniform(0, 0.45, images, 3, 4, 4), size, mode="bilinear")
        for _ in range(5):
            x, y = self._coordinates(size, self._uniform(0.05, 0.12, images, 1, 1), math.pi)
            self._paint((x.abs() < 1) & (y.abs() < 0.25))
        x, y = self._coordinates(size, self._uniform(0.2, 0.28, images, 1, 1), 0.3)
        painted = torch.zeros_like(x, dtype=torch.bool)
        for label, shape in enumerate(_SHAPES.values()):
            painted[self.labels == label] = shape(x[self.labels == label], y[self.labels == label])
        self._paint(painted)
        self.images = (self.images + self._uniform(-0.05, 0.05, images, 3, size, size)).clamp(0, 1)
        grown = functional.max_pool2d(functional.avg_pool2d(painted[:, None].float(), 2), 5, 1, 2)
        closed = -functional.max_pool2d(-grown, 5, 1, 2)[:, 0] > 0  # closing fills the gaps of a pattern
        self.masks = torch.stack([torch.from_numpy(ndimage.binary_fill_holes(mask)) for mask in closed.numpy()])
        super().__init__(self.images, self.labels, self.masks)

    @property
    def hierarchy(self) -> ConceptHierarchy:
        """The shapes' hierarchy."""
        return ConceptHierarchy.from_dict(HIERARCHY, classes=self.classes)

    def _uniform(self, low: float, high: float, *shape: int) -> Tensor:
        return low + (high - low) * torch.rand(shape, generator=self._generator)

    def _coordinates(self, size: int, radius: Tensor, turn: float) -> tuple[Tensor, Tensor]:
        """Each pixel's place relative to a randomly placed and turned figure, at twice the resolution."""
        axis, count = (torch.arange(2 * size) + 0.5) / (2 * size), len(radius)
        centre = radius + (1 - 2 * radius) * self._uniform(0, 1, 2, count, 1, 1)
        angle = self._uniform(-turn, turn, count, 1, 1)
        x, y = (axis - centre[0]) / radius, (axis[:, None] - centre[1]) / radius
        return x * angle.cos() + y * angle.sin(), y * angle.cos() - x * angle.sin()

    def _paint(self, where: Tensor) -> None:
        colour = self._uniform(0.1, 1, len(where), 3, 1, 1)
        self.images.lerp_(colour / colour.amax(1, keepdim=True), functional.avg_pool2d(where[:, None].float(), 2))
