"""Cartoon skin lesions whose concepts have known masks."""

import torch
from torch import Tensor
from torch.utils.data import StackDataset

__all__ = ["CLASSES", "CONCEPTS", "Lesions"]

CONCEPTS = ("globule", "veil", "streak", "ring")
CLASSES = ("benign", "malignant")
SIZE = 32

# For each concept: its colour, the usual place of its centre (x and y from the image's), and its points.
_COLOURS = ((0.16, 0.09, 0.07), (0.62, 0.74, 0.90), (0.95, 0.90, 0.62), (0.86, 0.14, 0.20))
_HOMES = ((-6.5, -6.5), (6.5, -6.5), (-6.5, 6.5), (6.5, 6.5))
_POINTS = (1.0, 2.0, 1.0, 2.0)
_WANDER = 3.0  # pixels from the usual place, at most


class Lesions(StackDataset):
    """32 x 32 images of a lesion on skin, with up to four signs that each cover about 5% of the image.

    Skin tone and the lesion's shade, size and place vary. Each sign is present in half of the images and wanders
    within its own quarter. As on a dermatologist's checklist, a veil or a ring scores two points and a globule or a
    streak one; three points make the lesion malignant. Items are laid out like those of ``ConceptImages``.

    Example:
        >>> from hint_lightning.synthetic.lesions import Lesions
        >>> item = Lesions(8)[0]
        >>> item["image"].shape, item["masks"].shape
        (torch.Size([3, 32, 32]), torch.Size([4, 32, 32]))
    """

    concepts = CONCEPTS
    classes = CLASSES

    def __init__(self, count: int, *, seed: int = 0) -> None:
        generator = torch.Generator().manual_seed(seed)
        self.present = (torch.rand(count, len(CONCEPTS), generator=generator) < 0.5).float()
        self.labels = (self.present @ torch.tensor(_POINTS) >= 3).long()
        cover = _signs(count, generator) * self.present[:, :, None, None]
        images = _skin_with_lesion(count, generator)
        for alpha, colour in zip(cover.unbind(1), _COLOURS, strict=True):
            images = images.lerp(torch.tensor(colour)[:, None, None], alpha[:, None])
        images += 0.01 * torch.randn(images.shape, generator=generator)
        self.images = images.clamp(0, 1) * 2 - 1
        self.masks = cover >= 0.5
        super().__init__(image=self.images, concepts=self.present, label=self.labels, masks=self.masks)  # type: ignore[arg-type]


def _uniform(low: float, high: float, count: int, generator: torch.Generator) -> Tensor:
    return low + (high - low) * torch.rand(count, 1, 1, generator=generator)


def _offsets(home: tuple[float, float], wander: float, count: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Each pixel's x and y distance from a point near ``home``, which is measured from the image's centre."""
    axis = torch.arange(SIZE) - (SIZE - 1) / 2
    x = _uniform(home[0] - wander, home[0] + wander, count, generator)
    y = _uniform(home[1] - wander, home[1] + wander, count, generator)
    return axis[None, None, :] - x, axis[None, :, None] - y


def _fill(distance: Tensor, softness: float = 1.0) -> Tensor:
    """Turn a signed distance from an outline into anti-aliased coverage."""
    return (0.5 - distance / softness).clamp(0, 1)


def _skin_with_lesion(count: int, generator: torch.Generator) -> Tensor:
    def shade(first: tuple[float, ...], second: tuple[float, ...]) -> Tensor:
        ends = torch.tensor([first, second])[:, :, None, None]
        return ends[0].lerp(ends[1], _uniform(0, 1, count, generator)[:, None])

    skin = shade((0.93, 0.78, 0.70), (0.76, 0.58, 0.46))
    lesion = shade((0.62, 0.43, 0.30), (0.46, 0.30, 0.23))
    distance = torch.hypot(*_offsets((0, 0), 1.5, count, generator)) - _uniform(12, 15, count, generator)
    return skin.lerp(lesion, _fill(distance, softness=3)[:, None])


def _signs(count: int, generator: torch.Generator) -> Tensor:
    """The coverage of every sign, ``(images, concepts, SIZE, SIZE)``."""
    globule, veil, streak, ring = (_offsets(home, _WANDER, count, generator) for home in _HOMES)
    distances = [
        torch.hypot(*globule) - 4,
        torch.maximum(veil[0].abs(), veil[1].abs()) - 3.5,
        torch.maximum(streak[0].abs() - 6, streak[1].abs() - 2),
        (torch.hypot(*ring) - 3.6).abs() - 1.1,
    ]
    return _fill(torch.stack(distances, 1))
