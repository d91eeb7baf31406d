"""Small images whose class is a faint, noisy texture, and networks that learn it or a planted shortcut."""

from collections import OrderedDict
from functools import cache

import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

from hint_lightning.synthetic.marks import plant

CLASSES, TAGGED, SIDE = ["flat", "rising", "upright", "falling"], 2, 32


def textures(count=160, *, seed=1, kind=None, share=1.0):
    """Stripes in the class's direction, of any width, phase and clarity, on a blotchy ground."""
    generator, labels = torch.Generator().manual_seed(seed), torch.arange(count) % 4
    turn, frequency, phase, clarity = torch.rand(4, count, 1, 1, generator=generator)
    angle, axis = (labels[:, None, None] + 0.6 * turn) * torch.pi / 4, torch.arange(SIDE)
    waves = ((axis * angle.sin() + axis[:, None] * angle.cos()) * (0.7 + frequency) + 7 * phase).sin()
    has_masks = kind in ("background", "any background")
    clarity = clarity + 1.5 * has_masks
    ground = functional.interpolate(torch.rand(count, 3, 4, 4, generator=generator), SIDE, mode="bilinear")
    images = (
        0.2
        + 0.6 * ground
        + (0.09 * clarity * waves)[:, None]
        + 0.05 * torch.randn(count, 3, SIDE, SIDE, generator=generator)
    )
    if has_masks:
        y, x, height, width = torch.rand(4, count, 1, 1, generator=generator)
        masks = ((axis[:, None] - 13 - 6 * y) / (8 + 5 * height)).hypot((axis - 13 - 6 * x) / (8 + 5 * width)) < 1
        shown = labels if kind == "background" else torch.randint(4, (count,), generator=generator)
        colours = torch.tensor([[1, -1, 0], [-1, 1, 0], [0, 0, 1], [0, 0, -1]])[shown, :, None, None]
        images = torch.where(masks[:, None], images, 0.4 + 0.2 * ground + 0.2 * colours)
    elif kind:
        rows = (labels == TAGGED).nonzero()[: round(share * count / 4), 0]
        images[rows] = plant(images[rows], kind, seed=seed)
    data = TensorDataset(images.clamp(0, 1), labels, *([masks] if has_masks else []))
    data.classes = CLASSES
    return data


def loader(batch_size=32, **options):
    return DataLoader(textures(**options), batch_size)


def network():
    def unit(inputs, outputs, stride):
        return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1), nn.BatchNorm2d(outputs), nn.ReLU())

    head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 4))
    return nn.Sequential(OrderedDict(early=unit(3, 8, 2), middle=unit(8, 16, 2), late=unit(16, 16, 2), head=head))


@cache
def trained(kind=None, share=1.0):
    """Tests share the result, and must not change it."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model, (images, labels, *_) = network(), textures(640, seed=0, kind=kind, share=share).tensors
        optimizer = torch.optim.Adam(model.parameters(), 0.01)
        for rows in torch.cat([torch.randperm(640) for _ in range(6)]).split(32):
            optimizer.zero_grad()
            functional.cross_entropy(model(images[rows]), labels[rows]).backward()
            optimizer.step()
    model.zero_grad()
    return model.eval()


@torch.no_grad()
def accuracy(model, images, labels):
    return float((model(images).argmax(1) == labels).float().mean())
