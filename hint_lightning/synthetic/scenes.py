"""Cluttered scenes with a known box round each object, for methods that must find objects from labels alone."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import Dataset

from hint_lightning.core.errors import check_count

__all__ = ["PatternScenes", "scene_backbone"]

_OBJECT_COUNTS = (1, 2, 2, 1, 0)  # of scenes with several labels, in turn


class PatternScenes(Dataset[dict[str, Any]]):
    """Patterned objects among plain ones on a blotchy ground. Only the pattern tells the class.

    Colour, outline, size and place are random, and the plain objects are drawn from the same ones. An item is
    ``{"image": (3, size, size) in [0, 1], "label", "boxes": (objects, 4), "box_labels": (objects,)}``.

    Args:
        count: How many scenes.
        size: Their side in pixels.
        multilabel: Draw none, one or two patterned objects and give multi-hot labels, not one object and its index.
        seed: The same seed gives the same scenes.

    Example:
        >>> from hint_lightning.synthetic.scenes import PatternScenes
        >>> scene = PatternScenes(4)[2]
        >>> PatternScenes.classes[scene["label"]], scene["boxes"].shape
        ('checks', torch.Size([1, 4]))
    """

    classes = ("rows", "columns", "checks", "dots")

    def __init__(self, count: int, *, size: int = 48, multilabel: bool = False, seed: int = 0) -> None:
        check_count("count", count)
        check_count("size", size, minimum=24)
        self.size = size
        self.multilabel = multilabel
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
            shuffled = self._random(len(self.classes)).argsort()
            kinds = shuffled[: _OBJECT_COUNTS[index % len(_OBJECT_COUNTS)]]
        ground = 0.3 + 0.4 * self._random(1, 3, 4, 4)
        image = functional.interpolate(ground, self.size, mode="bilinear")[0]
        for _ in range(3):
            self._paint(image, self._box(), None)
        boxes = self._separate_boxes(len(kinds))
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

    def _separate_boxes(self, count: int) -> Tensor:
        """Draw at most two boxes until they do not overlap."""
        while True:
            first = self._box()
            second = self._box()
            are_apart = (first[:2].maximum(second[:2]) >= first[2:].minimum(second[2:])).any()
            if count < 2 or are_apart:
                return torch.stack([first, second])[:count]

    def _paint(self, image: Tensor, box: Tensor, kind: int | None) -> None:
        """Paint an object into a box, with the pattern of a class, or plain if ``kind`` is None."""
        left, top, right, bottom = box.tolist()
        height = bottom - top
        width = right - left
        y, x = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
        power = 2 + 6 * self._random(1)  # from an ellipse to nearly a rectangle
        distance = ((2 * y + 1) / height - 1).abs() ** power + ((2 * x + 1) / width - 1).abs() ** power
        rows = y % 4 < 2
        columns = x % 4 < 2
        patterns = (rows, columns, rows ^ columns, rows & columns)
        dark = torch.zeros_like(rows) if kind is None else patterns[kind]
        colour = self._random(3, 1, 1)
        colour = colour / colour.max() * torch.where(dark, 0.2, 1.0)
        image[:, top:bottom, left:right] = torch.where(distance <= 1, colour, image[:, top:bottom, left:right])


def scene_backbone(channels: int = 32) -> nn.Sequential:
    """Two convolutions, at stride 4. Each position sees 10 pixels, less than the smallest object.

    Example:
        >>> import torch
        >>> from hint_lightning.synthetic.scenes import scene_backbone
        >>> scene_backbone()(torch.rand(2, 3, 48, 48)).shape
        torch.Size([2, 32, 12, 12])
    """

    def block(inputs: int, outputs: int, stride: int) -> nn.Sequential:
        convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(), nn.AvgPool2d(stride))

    return nn.Sequential(block(3, channels // 2, 2), block(channels // 2, channels, 2))
