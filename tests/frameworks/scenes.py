"""Noisy images with one tinted box each. The tints of the classes overlap, so no network can read them perfectly."""

from dataclasses import dataclass

import torch
from torch.utils.data import Dataset

CLASSES = 3
COUNT = 240


@dataclass(frozen=True)
class Scene:
    """An image in [0, 1], the class of its box from 0, and the box as one slice for each axis."""

    image: torch.Tensor
    label: int
    place: tuple[slice, ...]

    @property
    def mask(self):
        """0 outside the box, and the class from 1 inside."""
        mask = torch.zeros(self.image.shape[1:], dtype=torch.long)
        mask[self.place] = self.label + 1
        return mask

    @property
    def box(self):
        rows, columns = self.place
        return [columns.start, rows.start, columns.stop, rows.stop]


def scenes(count=COUNT, sizes=((32, 32),), *, bands=3, seed=1):
    generator = torch.Generator().manual_seed(seed)
    found = []
    for _ in range(count):
        size = sizes[_below(len(sizes), generator)]
        label = _below(CLASSES, generator)
        place = tuple(_stretch(side, generator) for side in size)
        tint = 0.1 * torch.randn(bands, generator=generator)
        tint[label] += 0.14
        image = 0.4 + 0.08 * torch.randn(bands, *size, generator=generator)
        image[:, *place] += tint.reshape(-1, *[1] * len(size))
        found.append(Scene(image.clamp(0, 1), label, place))
    return found


def _below(end, generator):
    return int(torch.randint(end, (), generator=generator))


def _stretch(side, generator):
    length = side * 5 // 8 + _below(side // 4, generator)
    start = _below(side - length + 1, generator)
    return slice(start, start + length)


class Labelled(Dataset):
    """Images and labels, as a class that a YAML file can name."""

    def __init__(self, count: int = COUNT, seed: int = 1):
        self.scenes = scenes(count, seed=seed)
        self.targets = [scene.label for scene in self.scenes]

    def __len__(self):
        return len(self.scenes)

    def __getitem__(self, index):
        return self.scenes[index].image, self.targets[index]
