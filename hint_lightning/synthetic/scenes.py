"""Cluttered scenes with a known box round each object, for methods that must find objects from labels alone."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import Dataset

from hint_lightning.core.errors import check_count


class PatternScenes(Dataset[dict[str, Any]]):
    """Patterned objects among plain ones on a blotchy ground. Only the pattern tells the class.

    Colour, outline, size and place are random, and the plain objects are drawn from the same ones. An item is
    ``{"image": (3, size, size) in [0, 1], "label", "boxes": (objects, 4), "box_labels": (objects,)}``.

    Args:
        count: How many scenes.
        size: Their side in pixels.
        multilabel: Draw none, one or two patterned objects and give multi-hot labels, not one object and its index.
        seed: The same seed gives the same scenes.
    """

    classes = ("rows", "columns", "checks", "dots")

    def __init__(self, count: int, *, size: int = 48, multilabel: bool = False, seed: int = 0) -> None:
        check_count("count", count)
        check_count("size", size, minimum=24)
        self.size, self.multilabel = size, multilabel
        self._generator = torch.Generator().manual_seed(seed)
        self._scenes = [self._scene(index) for index in range(count)]
        del self._generator

    def __len__(self) -> int:
        return len(self._scenes)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self._scenes[index]

    def _scene(self, index: int) -> dict[str, Any]:
        kinds = torch.tensor([index % len(self.classes)])
        if self.multilabel:
            kinds = self._random(len(self.classes)).argsort()[: (1, 2, 2, 1, 0)[index % 5]]
        ground = 0.3 + 0.4 * self._random(1, 3, 4, 4)
        image = functional.interpolate(ground, self.size, mode="bilinear")[0]
        for _ in range(3):
            self._paint(image, self._box(), None)
        boxes = self._apart(len(kinds))
        for box, kind in zip(boxes, kinds.tolist(), strict=True):
            self._paint(image, box, kind)
        image = (image + 0.1 * (self._random(*image.shape) - 0.5)).clamp(0, 1)
        label = torch.bincount(kinds, minlength=len(self.classes)) if self.multilabel else kinds[0]
        return {"image": image, "label": label, "boxes": boxes.float(), "box_labels": kinds}

    def _random(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self._generator)

    def _box(self) -> Tensor:
        sides = (self.size * (0.25 + 0.22 * self._random(2))).round()
        corner = ((self.size - sides + 1) * self._random(2)).floor()
        return torch.cat([corner, corner + sides]).long()

    def _apart(self, count: int) -> Tensor:
        """Draw at most two boxes until they do not overlap."""
        while True:
            first, second = self._box(), self._box()
            if count < 2 or (first[:2].maximum(second[:2]) >= first[2:].minimum(second[2:])).any():
                return torch.stack([first, second])[:count]

    def _paint(self, image: Tensor, box: Tensor, kind: int | None) -> None:
        left, top, right, bottom = box.tolist()
        y, x = torch.meshgrid(torch.arange(bottom - top), torch.arange(right - left), indexing="ij")
        power = 2 + 6 * self._random(1)  # from an ellipse to nearly a rectangle
        inside = ((2 * y + 1) / (bottom - top) - 1).abs() ** power + ((2 * x + 1) / (right - left) - 1).abs() ** power
        row, column = y % 4 < 2, x % 4 < 2
        dark = torch.zeros_like(row) if kind is None else (row, column, row ^ column, row & column)[kind]
        colour = self._random(3, 1, 1)
        colour = colour / colour.max() * torch.where(dark, 0.2, 1.0)
        image[:, top:bottom, left:right] = torch.where(inside <= 1, colour, image[:, top:bottom, left:right])


def scene_backbone(channels: int = 32) -> nn.Sequential:
    """Two convolutions, at stride 4. Each position sees 10 pixels, less than the smallest object."""

    def block(inputs: int, outputs: int, stride: int) -> nn.Sequential:
        convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(), nn.AvgPool2d(stride))

    return nn.Sequential(block(3, channels // 2, 2), block(channels // 2, channels, 2))
