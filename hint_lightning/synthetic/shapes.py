"""Cluttered images of twelve shapes that form a hierarchy, with the mask of each shape."""

import math
from collections.abc import Callable

import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional
from torch.utils.data import TensorDataset

from hint_lightning.concepts import ConceptHierarchy

__all__ = ["Shapes"]

HIERARCHY = {
    "round": ["disc", "ring", "crescent", "target"],
    "angular": ["boxy", "pointed"],
    "boxy": ["square", "frame", "window"],
    "pointed": ["triangle", "star"],
    "patterned": ["stripes", "grid", "dots"],
}


def _star(x: Tensor, y: Tensor, points: int, inner: float) -> Tensor:
    """Whether (x, y) lies in a star with so many points, whose inner corners are ``inner`` from its centre."""
    sector = math.pi / points
    angle = (torch.atan2(x, y) % (2 * sector) - sector).abs()
    across = x.hypot(y) * angle.sin()
    along = x.hypot(y) * angle.cos()
    return (along - inner) * math.sin(sector) * 1.15 < across * (1.15 * math.cos(sector) - inner)


def _box(x: Tensor, y: Tensor) -> Tensor:
    """The distance from the centre, by a measure that is 1 all along a square's edge."""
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

    Example:
        >>> from hint_lightning.synthetic.shapes import Shapes
        >>> shapes = Shapes(12, size=32)
        >>> image, label, mask = shapes[1]
        >>> shapes.classes[label], image.shape
        ('ring', torch.Size([3, 32, 32]))
    """

    def __init__(self, images: int, *, size: int = 48, seed: int = 0) -> None:
        self.classes = list(_SHAPES)
        self._generator = torch.Generator().manual_seed(seed)
        self.labels = torch.arange(images) % len(self.classes)
        self.images = functional.interpolate(self._uniform(0, 0.45, images, 3, 4, 4), size, mode="bilinear")
        for _ in range(5):  # the strokes
            x, y = self._coordinates(size, self._uniform(0.05, 0.12, images, 1, 1), math.pi)
            self._paint((x.abs() < 1) & (y.abs() < 0.25))
        x, y = self._coordinates(size, self._uniform(0.2, 0.28, images, 1, 1), 0.3)
        painted = torch.zeros_like(x, dtype=torch.bool)
        for label, shape in enumerate(_SHAPES.values()):
            rows = self.labels == label
            painted[rows] = shape(x[rows], y[rows])
        self._paint(painted)
        self.images = (self.images + self._uniform(-0.05, 0.05, images, 3, size, size)).clamp(0, 1)
        self.masks = _filled(painted)
        super().__init__(self.images, self.labels, self.masks)

    @property
    def hierarchy(self) -> ConceptHierarchy:
        """The shapes' hierarchy."""
        return ConceptHierarchy.from_dict(HIERARCHY, classes=self.classes)

    def _uniform(self, low: float, high: float, *shape: int) -> Tensor:
        return low + (high - low) * torch.rand(shape, generator=self._generator)

    def _coordinates(self, size: int, radius: Tensor, turn: float) -> tuple[Tensor, Tensor]:
        """Each pixel's place relative to a randomly placed and turned figure, at twice the resolution."""
        count = len(radius)
        axis = (torch.arange(2 * size) + 0.5) / (2 * size)
        centre = radius + (1 - 2 * radius) * self._uniform(0, 1, 2, count, 1, 1)
        angle = self._uniform(-turn, turn, count, 1, 1)
        x = (axis - centre[0]) / radius
        y = (axis[:, None] - centre[1]) / radius
        return x * angle.cos() + y * angle.sin(), y * angle.cos() - x * angle.sin()

    def _paint(self, where: Tensor) -> None:
        colour = self._uniform(0.1, 1, len(where), 3, 1, 1)
        coverage = functional.avg_pool2d(where[:, None].float(), 2)
        self.images.lerp_(colour / colour.amax(1, keepdim=True), coverage)


def _filled(painted: Tensor) -> Tensor:
    """The masks of shapes that were painted at twice the resolution, with their gaps and holes filled."""
    coverage = functional.avg_pool2d(painted[:, None].float(), 2)
    grown = functional.max_pool2d(coverage, 5, stride=1, padding=2)
    closed = -functional.max_pool2d(-grown, 5, stride=1, padding=2)[:, 0] > 0
    return torch.stack([torch.from_numpy(ndimage.binary_fill_holes(mask)) for mask in closed.numpy()])
