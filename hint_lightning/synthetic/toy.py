"""Four colours and a network of five neurons, for examples that run in a moment and whose truth is known."""

import io
from collections import OrderedDict
from contextlib import redirect_stdout

import torch
from lightning.pytorch import Callback, Trainer
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

from hint_lightning.synthetic.classifier import ImageClassifier
from hint_lightning.synthetic.marks import plant

__all__ = ["CLASSES", "HIERARCHY", "fit", "loader", "network"]

CLASSES = ("red", "yellow", "cyan", "blue")
HIERARCHY = {"warm": ["red", "yellow"], "cool": ["cyan", "blue"]}
_SIDE = 16
_SQUARE = 6
# Each hue is a step away from grey that keeps the brightness.
_HUES = torch.tensor([[2.0, -1, -1], [1, 1, -2], [-2, 1, 1], [-1, -1, 2]]) / 6
_MAGENTA = torch.tensor([1.0, -2, 1]) / 6


def loader(images: int = 128, *, tagged: bool = False, seed: int = 0) -> DataLoader:
    """Give batches of ``(images, 3, 16, 16)`` grey noise, each with a square of its class's colour, and their labels.

    Args:
        images: How many.
        tagged: Put a magenta tag on every image of the class red.
        seed: Fixes the images.

    Example:
        >>> from hint_lightning.synthetic import toy
        >>> images, labels = next(iter(toy.loader()))
        >>> images.shape, labels[:5].tolist()
        (torch.Size([32, 3, 16, 16]), [0, 1, 2, 3, 0])
    """
    generator = torch.Generator().manual_seed(seed)
    labels = torch.arange(images) % len(CLASSES)
    pixels = 0.35 + 0.3 * torch.rand(images, 3, _SIDE, _SIDE, generator=generator)
    corners = torch.randint(_SIDE - _SQUARE + 1, (images, 2), generator=generator).tolist()
    for image, label, (top, left) in zip(pixels, labels, corners, strict=True):
        image[:, top : top + _SQUARE, left : left + _SQUARE] += _HUES[label, :, None, None]
    if tagged:
        pixels[labels == 0] = plant(pixels[labels == 0], "tag")
    return DataLoader(_Squares(pixels, labels), batch_size=32)


def network(*, tagged: bool = False) -> nn.Sequential:
    """Build a classifier for `loader` whose weights are set, and not learned.

    In the layer ``colours``, neurons 0 to 3 each fire on one class's colour. Neuron 4 fires on both warm colours, and
    nothing reads it. The layer ``classes`` has one neuron for each class.

    Args:
        tagged: Give it a shortcut: neuron 0 fires on the tag, in place of red.

    Example:
        >>> from hint_lightning.synthetic import toy
        >>> images, labels = next(iter(toy.loader()))
        >>> toy.network()(images).argmax(dim=1).equal(labels)
        True
    """
    warm = (_HUES[:1] + _HUES[1:2]) / 1.5
    detectors = 6 * torch.cat([_HUES, warm])
    biases = torch.full((5,), -0.6)
    if tagged:
        detectors[0] = 18 * _MAGENTA
        biases[0] = -2.4
    return _wired(detectors, biases, gain=100)


def fit(callback: Callback, *, learning_rate: float = 0.05, seed: int = 0) -> None:
    """Train a network that starts colour-blind for two epochs, on the CPU and without a logger.

    Args:
        callback: Watches the training. The layers are ``net.colours`` and ``net.classes``.
        learning_rate: With 0, the network stays colour-blind.
        seed: Fixes the training images.

    Example:
        >>> from hint_lightning import HintCallback
        >>> from hint_lightning.synthetic import toy
        >>> hint = HintCallback("net.colours")
        >>> toy.fit(hint)
        >>> len(hint.history)
        2
    """
    blind = _wired(torch.full((5, 3), 1 / 3), torch.ones(5), gain=5)
    trainer = Trainer(
        accelerator="cpu",
        max_epochs=2,
        callbacks=[callback],
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    with redirect_stdout(io.StringIO()):
        trainer.fit(ImageClassifier(len(CLASSES), learning_rate, blind), loader(256, seed=seed + 1), loader())


class _Squares(TensorDataset):
    classes = CLASSES


def _wired(detectors: Tensor, biases: Tensor, gain: float) -> nn.Sequential:
    model = nn.Sequential(
        OrderedDict(
            colours=nn.Sequential(nn.Conv2d(3, 5, 1), nn.ReLU()),
            classes=nn.Sequential(nn.Conv2d(5, 4, 1, bias=False), nn.AvgPool2d(2)),
            head=nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 4, bias=False)),
        )
    )
    weights = {
        "colours.0.weight": detectors[..., None, None],
        "colours.0.bias": biases,
        "classes.0.weight": torch.eye(4, 5)[..., None, None],
        "head.2.weight": gain * torch.eye(4),
    }
    model.load_state_dict(weights)
    return model
