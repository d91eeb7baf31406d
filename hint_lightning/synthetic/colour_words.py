"""A stand-in for a language model that knows three words and needs no download, and pictures to show it."""

import zlib
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from hint_lightning.language import LanguageModel

__all__ = ["ColourWords", "tinted_batches"]

WORDS = ("red", "green", "blue")
_WIDTH = 64


class ColourWords(LanguageModel):
    """It sees how much of each colour an image has. Any other text points in a direction of its own.

    Example:
        >>> import torch
        >>> from hint_lightning.synthetic.colour_words import ColourWords
        >>> ColourWords().encode_texts(["green"], torch.device("cpu"))[0, :3]
        tensor([0., 1., 0.])
    """

    def __init__(self) -> None:
        super().__init__("colour words", template="{}")

    def check(self) -> None:
        """There is nothing to load."""

    def encode_images(self, pixels: Tensor) -> Tensor:
        colours = pixels.float().mean((2, 3)) / 255
        with_constant = functional.pad(colours, (0, 1), value=1.0)
        return functional.pad(with_constant, (0, _WIDTH - 4))

    def encode_texts(self, texts: Sequence[str], device: torch.device) -> Tensor:
        return torch.stack([_direction(text) for text in texts]).to(device)


def tinted_batches(count: int = 320, batch_size: int = 32, seed: int = 0) -> list[Tensor]:
    """Noisy ``(images, 3, 8, 8)`` pictures in [0, 1], each with its own amounts of red, green and blue.

    Example:
        >>> from hint_lightning.synthetic.colour_words import tinted_batches
        >>> [len(batch) for batch in tinted_batches(80)]
        [32, 32, 16]
    """
    generator = torch.Generator().manual_seed(seed)
    tints = torch.rand(count, 3, 1, 1, generator=generator) ** 3
    noise = torch.rand(count, 3, 8, 8, generator=generator)
    return list((0.9 * tints + 0.1 * noise).split(batch_size))


def _direction(text: str) -> Tensor:
    """A colour's own axis, or for any other text a fixed random direction that is blind to colour."""
    if text in WORDS:
        return functional.one_hot(torch.tensor(WORDS.index(text)), _WIDTH).float()
    direction = torch.randn(_WIDTH, generator=torch.Generator().manual_seed(zlib.crc32(text.encode())))
    return direction.index_fill(0, torch.arange(len(WORDS)), 0)
