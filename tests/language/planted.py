"""A network whose neurons' names are known, and a language model that counts its work."""

from collections import Counter, OrderedDict

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from hint_lightning.synthetic.colour_words import ColourWords, tinted_batches

NAMES = ["red", "green", "blue", "red + blue", "no clear name", "no clear name"]


def colour_copier():
    """Neurons 0 to 2 copy a colour, 3 adds red and some blue, 4 sees only noise, and 5 is dead."""
    copy = nn.Conv2d(3, 6, (1, 2), (1, 2), bias=False)
    mix = torch.tensor([[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 0, 0.7], [0, 0, 0], [0, 0, 0]])
    copy.weight.data = mix[:, :, None, None].repeat(1, 1, 1, 2)
    copy.weight.data[4, 0, 0] = torch.tensor([1.0, -1.0])
    head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(6, 3))
    head[2].weight.data, head[2].bias.data = torch.eye(3, 6), torch.zeros(3)
    return nn.Sequential(OrderedDict(copy=copy, later=nn.ReLU(), head=head))


def tinted_loader(count=320, seed=0, batch_size=32, change=lambda images: images):
    """Each image's class is its strongest colour."""
    images = torch.cat(tinted_batches(count, seed=seed))
    data = TensorDataset(change(images), images.mean((2, 3)).argmax(1))
    data.classes = ["poppy", "lawn", "sky"]
    return DataLoader(data, batch_size)


class Counting(ColourWords):
    def __init__(self):
        super().__init__()
        self.seen, self.read, self.is_loaded = [], Counter(), False

    def encode_images(self, pixels):
        self.seen, self.is_loaded = self.seen + list(pixels), True
        torch.rand(1)  # loading a real one draws random numbers too
        return super().encode_images(pixels)

    def encode_texts(self, texts, device):
        self.read.update(texts)
        self.is_loaded = True
        return super().encode_texts(texts, device)

    def release(self):
        self.is_loaded = False
        super().release()
