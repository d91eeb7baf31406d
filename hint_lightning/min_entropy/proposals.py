"""Where to look: callables from one image, ``(channels, height, width)``, to its ``(proposals, 4)`` boxes."""

import importlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torchvision.ops import box_area

from hint_lightning.core.errors import ConfigurationError, check_count
from hint_lightning.min_entropy.boxes import MAX_PROPOSALS

Proposals = Callable[[Tensor], Tensor]


@dataclass(frozen=True, kw_only=True)
class GridProposals:
    """Sliding windows of several sizes. They depend on the image's size alone, so they cost next to nothing.

    Args:
        scales: The windows' sides, as shares of the image's. Each height is paired with each width.
        max_aspect: Pairs that differ by more than this factor are left out.
        step: The longest move between neighbours, as a share of the window's side.

    Example:
        >>> GridProposals(scales=[0.5], step=1)(torch.zeros(3, 20, 40)).int().tolist()
        [[0, 0, 20, 10], [20, 0, 40, 10], [0, 10, 20, 20], [20, 10, 40, 20]]
    """

    scales: Sequence[float] = (0.25, 0.35, 0.5, 0.7, 1.0)
    max_aspect: float = 1.5
    step: float = 0.4

    def __post_init__(self) -> None:
        if not self.scales or not all(0 < share <= 1 for share in (*self.scales, self.step)) or self.max_aspect < 1:
            raise ConfigurationError(f"scales and step must lie in (0, 1], and max_aspect be at least 1; got {self}.")
        count = sum(self._places(height) * self._places(width) for height, width in self._windows())
        if count > MAX_PROPOSALS:
            raise ConfigurationError(f"{self} has {count} proposals; the limit is {MAX_PROPOSALS}.")

    def __call__(self, image: Tensor) -> Tensor:
        boxes = []
        for height, width in self._windows():
            tops = np.linspace(0, 1 - height, self._places(height))
            lefts = np.linspace(0, 1 - width, self._places(width))
            corners = np.stack(np.meshgrid(lefts, tops), -1).reshape(-1, 2)
            boxes.append(np.hstack([corners, corners + np.array([width, height])]))
        pixels_per_side = [image.shape[-1], image.shape[-2]] * 2
        return torch.from_numpy(np.vstack(boxes) * pixels_per_side).round().float()

    def _windows(self) -> list[tuple[float, float]]:
        """The height and width of each kind of window."""
        pairs = itertools.product(self.scales, repeat=2)
        return [(height, width) for height, width in pairs if self._is_compact(height, width)]

    def _is_compact(self, height: float, width: float) -> bool:
        return max(height, width) <= self.max_aspect * min(height, width)

    def _places(self, side: float) -> int:
        """How many places a window with this side takes along one axis."""
        return math.ceil((1 - side) / (side * self.step)) + 1


@dataclass(frozen=True, kw_only=True)
class _ContentProposals:
    """What the proposals that look at pixels share: any value range in, the largest distinct boxes out."""

    min_side: float = 0.08
    limit: int = 2000

    def __post_init__(self) -> None:
        check_count("limit", self.limit)

    def __call__(self, image: Tensor) -> Tensor:
        pixels = image.detach().cpu().double().movedim(0, -1).numpy()
        if not np.isfinite(pixels).all():
            raise ConfigurationError("Proposals cannot be found in an image that holds NaN or infinity.")
        pixels = (pixels - pixels.min()) / (np.ptp(pixels) or 1)
        boxes = torch.from_numpy(np.unique(np.vstack(list(self._find(pixels))), axis=0)).float()
        shorter_sides = (boxes[:, 2:] - boxes[:, :2]).amin(1)
        boxes = boxes[shorter_sides >= self.min_side * min(pixels.shape[:2])]
        return boxes[box_area(boxes).argsort(descending=True, stable=True)[: self.limit]]

    def _find(self, pixels: np.ndarray) -> Iterator[np.ndarray]:
        """Give sets of ``(boxes, 4)`` for an image of ``(height, width, channels)`` in [0, 1]."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class SegmentProposals(_ContentProposals):
    """Boxes round segments of like colour (Felzenszwalb and Huttenlocher), and round each pair that touches.

    Args:
        scales: One segmentation for each; higher values give larger segments.
        min_side: Drop boxes with a side under this share of the image's shorter side.
        limit: Keep at most this many, the largest.

    Example:
        >>> from torchvision.ops import box_iou
        >>> image = torch.zeros(3, 32, 32)
        >>> image[0, 8:24, 4:20] = 1
        >>> boxes = SegmentProposals()(image)  # (proposals, 4)
        >>> bool(box_iou(boxes, torch.tensor([[4, 8, 20, 24]])).max() > 0.7)
        True
    """

    scales: Sequence[float] = (100, 300, 1000)

    def _find(self, pixels: np.ndarray) -> Iterator[np.ndarray]:
        smallest = round((self.min_side * min(pixels.shape[:2])) ** 2)
        for scale in self.scales:
            segments = _scikit_image().segmentation.felzenszwalb(pixels, scale=scale, min_size=smallest)
            boxes = _bounds(segments + 1)
            pairs = boxes[_touching(segments)]
            yield boxes
            yield np.hstack([pairs[..., :2].min(1), pairs[..., 2:].max(1)])


@dataclass(frozen=True, kw_only=True)
class ComponentProposals(_ContentProposals):
    """Boxes round the connected components of the strongest edges, which suits objects on a calm ground.

    Args:
        quantiles: One edge map for each, of the pixels whose edge strength is above that quantile.
        min_side: Drop boxes with a side under this share of the image's shorter side.
        limit: Keep at most this many, the largest.

    Example:
        >>> from torchvision.ops import box_iou
        >>> image = torch.zeros(3, 32, 32)
        >>> image[0, 8:24, 4:20] = 1
        >>> boxes = ComponentProposals()(image)  # (proposals, 4)
        >>> bool(box_iou(boxes, torch.tensor([[4, 8, 20, 24]])).max() > 0.7)
        True
    """

    quantiles: Sequence[float] = (0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95)

    def _find(self, pixels: np.ndarray) -> Iterator[np.ndarray]:
        edges = _scikit_image().filters.sobel(pixels, axis=(0, 1)).max(-1)
        for threshold in np.quantile(edges, self.quantiles):
            components, _ = ndimage.label(edges > threshold, structure=np.ones((3, 3)))
            yield _bounds(components)


@dataclass(frozen=True, kw_only=True)
class SelectiveSearch(_ContentProposals):
    """The paper's proposals, by OpenCV. Needs the extra ``hint-lightning[selective-search]``.

    OpenCV ranks its boxes with random numbers that cannot be seeded, so its ranking is not used.

    Args:
        fast: OpenCV's fast mode rather than its quality mode.
        min_side: Drop boxes with a side under this share of the image's shorter side.
        limit: Keep at most this many, the largest.

    Example:
        >>> from torchvision.ops import box_iou
        >>> image = torch.zeros(3, 32, 32)
        >>> image[0, 8:24, 4:20] = 1
        >>> boxes = SelectiveSearch()(image)  # (proposals, 4)
        >>> bool(box_iou(boxes, torch.tensor([[4, 8, 20, 24]])).max() > 0.7)
        True
    """

    fast: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        _new_search()

    def _find(self, pixels: np.ndarray) -> Iterator[np.ndarray]:
        search = _new_search()
        bgr = np.broadcast_to(pixels[..., :3], (*pixels.shape[:2], 3))[..., ::-1]
        search.setBaseImage(np.ascontiguousarray((bgr * 255).round(), dtype=np.uint8))
        if self.fast:
            search.switchToSelectiveSearchFast()
        else:
            search.switchToSelectiveSearchQuality()
        corners, sides = np.hsplit(np.reshape(search.process(), (-1, 4)), 2)
        yield np.hstack([corners, corners + sides])


class CombinedProposals:
    """The boxes of several kinds of proposals together.

    Example:
        >>> whole, quarters = GridProposals(scales=[1]), GridProposals(scales=[0.5], step=1)
        >>> CombinedProposals([whole, quarters])(torch.zeros(3, 32, 32)).shape
        torch.Size([5, 4])
    """

    def __init__(self, kinds: Sequence[Proposals]) -> None:
        self.kinds = tuple(kinds)

    def __call__(self, image: Tensor) -> Tensor:
        return torch.cat([kind(image).reshape(-1, 4).float().cpu() for kind in self.kinds])

    def __repr__(self) -> str:
        return f"CombinedProposals({list(self.kinds)})"


def _scikit_image() -> Any:
    try:
        return importlib.import_module("skimage")
    except ImportError as error:
        raise ConfigurationError(
            "SegmentProposals and ComponentProposals need scikit-image: pip install 'hint-lightning[proposals]'."
        ) from error


def _new_search() -> Any:
    try:
        return importlib.import_module("cv2").ximgproc.segmentation.createSelectiveSearchSegmentation()
    except (ImportError, AttributeError) as error:
        raise ConfigurationError(
            "SelectiveSearch needs OpenCV's contrib build: pip install 'hint-lightning[selective-search]'."
        ) from error


def _bounds(labels: np.ndarray) -> np.ndarray:
    """The box of each label from 1 up."""
    boxes = [(x.start, y.start, x.stop, y.stop) for y, x in ndimage.find_objects(labels)]
    return np.array(boxes, dtype=np.int64).reshape(-1, 4)


def _touching(segments: np.ndarray) -> np.ndarray:
    """The ``(pairs, 2)`` of segments that share a border."""
    first = np.concatenate([segments[:-1].ravel(), segments[:, :-1].ravel()])
    second = np.concatenate([segments[1:].ravel(), segments[:, 1:].ravel()])
    return np.unique(np.stack([first, second], 1)[first != second], axis=0)
