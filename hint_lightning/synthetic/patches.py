"""Images with two correlated patches, of which only one decides the label, and networks that read them."""

from dataclasses import dataclass

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import Dataset

from hint_lightning.core.errors import ConfigurationError, check_count

__all__ = ["PatchClassifier", "Patches", "WiredPatchNet"]

SIZE = 32
PATCH = 8
CLASSES = ("without A", "with A")
_COLOURS = torch.tensor([[0.9, 0.1, 0.1], [0.1, 0.1, 0.9]])  # A is red, B is blue


@dataclass(frozen=True, eq=False)
class Patches(Dataset[tuple[Tensor, Tensor]]):
    """Grey noise with a red patch A and a blue patch B. The label is 1 where A is present.

    Attributes:
        backgrounds: ``(images, 3, 32, 32)``.
        places: Where A and B go, boolean ``(images, 2, 32, 32)``. They never overlap.
        present: Whether A and B are drawn, boolean ``(images, 2)``.

    Example:
        >>> from hint_lightning.synthetic.patches import Patches
        >>> patches = Patches.generate(100, correlation=1)
        >>> a, b = patches.present.T
        >>> a.equal(b)
        True
    """

    backgrounds: Tensor
    places: Tensor
    present: Tensor
    classes = CLASSES

    @classmethod
    def generate(cls, count: int, *, correlation: float = 0.9, seed: int = 0) -> "Patches":
        """Draw ``count`` images, half of them with A; ``correlation`` is Pearson's, between A's and B's presence."""
        check_count("count", count)
        if not -1 <= correlation <= 1:
            raise ConfigurationError(f"correlation must lie between -1 and 1; got {correlation!r}.")
        generator = torch.Generator().manual_seed(seed)
        a = torch.rand(count, generator=generator) < 0.5
        b = a ^ (torch.rand(count, generator=generator) < (1 - correlation) / 2)
        backgrounds = 0.35 + 0.3 * torch.rand(count, 3, SIZE, SIZE, generator=generator)
        return cls(backgrounds, _places(count, generator), torch.stack([a, b], dim=1))

    @property
    def masks(self) -> Tensor:
        """The pixels of A and of B, boolean ``(images, 2, 32, 32)``."""
        return self.places & self.present[..., None, None]

    @property
    def images(self) -> Tensor:
        """All images, ``(images, 3, 32, 32)`` in [0, 1]."""
        return _paint(self.backgrounds, self.masks)

    def without(self, patch: int) -> "Patches":
        """The same images with patch A (0) or B (1) erased: an intervention whose truth needs no method."""
        return Patches(self.backgrounds, self.places, self.present & (torch.arange(2) != patch))

    def __len__(self) -> int:
        return len(self.present)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        masks = self.places[index] & self.present[index, :, None, None]
        return _paint(self.backgrounds[index], masks), self.present[index, 0].long()


def _places(count: int, generator: torch.Generator) -> Tensor:
    """Put the two patches of each image at random spots of two different quarters."""
    quarters = torch.rand(count, 4, generator=generator).argsort(dim=1)[:, :2]
    corners = torch.stack([quarters // 2, quarters % 2], dim=-1) * (SIZE // 2)
    corners += torch.randint(SIZE // 2 - PATCH + 1, corners.shape, generator=generator)
    offsets = torch.arange(SIZE) - corners[..., None]
    rows, columns = ((offsets >= 0) & (offsets < PATCH)).unbind(dim=2)
    return rows[..., :, None] & columns[..., None, :]


def _paint(backgrounds: Tensor, masks: Tensor) -> Tensor:
    paint = torch.einsum("...phw,pc->...chw", masks.float(), _COLOURS)
    return torch.where(masks.any(dim=-3, keepdim=True), paint, backgrounds)


class WiredPatchNet(nn.Module):
    """A network with set weights that sees both patches and uses only A.

    In the layers ``colours`` and ``parts``, neuron 0 fires on A, neuron 1 on B and neuron 2 on greenish noise.

    Example:
        >>> from hint_lightning.synthetic.patches import Patches, WiredPatchNet
        >>> patches = Patches.generate(100)
        >>> WiredPatchNet()(patches.images).argmax(dim=1).bool().equal(patches.present[:, 0])
        True
    """

    def __init__(self) -> None:
        super().__init__()
        self.colours = nn.Sequential(nn.Conv2d(3, 3, 1), nn.ReLU(), nn.AvgPool2d(2))
        self.parts = nn.Sequential(nn.Conv2d(3, 3, 1, bias=False), nn.ReLU(), nn.AvgPool2d(2))
        self.head = nn.Linear(3, 2)
        detectors = torch.tensor([[2.5, -2.5, 0.0], [0.0, -2.5, 2.5], [-1.0, 2.0, -1.0]])
        weights = {
            "colours.0.weight": detectors[..., None, None],
            "colours.0.bias": torch.tensor([-1.0, -1.0, 0.0]),
            "parts.0.weight": torch.eye(3)[..., None, None],
            "head.weight": torch.tensor([[0.0, 0.0, 0.0], [8.0 * (SIZE / PATCH) ** 2, 0.0, 0.0]]),
            "head.bias": torch.tensor([0.0, -4.0]),
        }
        self.load_state_dict(weights)

    def forward(self, images: Tensor) -> Tensor:
        """Return logits, ``(images, 2)``."""
        return self.head(self.parts(self.colours(images)).mean(dim=(2, 3)))


class PatchNet(nn.Module):
    """A small untrained CNN for `Patches`, with the layers ``stage1`` (16x16) and ``stage2`` (8x8)."""

    def __init__(self, width: int = 16) -> None:
        super().__init__()
        self.stage1 = nn.Sequential(nn.Conv2d(3, width, 2, 2), nn.ReLU())
        self.stage2 = nn.Sequential(nn.Conv2d(width, width, 2, 2), nn.ReLU())
        self.head = nn.Linear(width, len(CLASSES))

    def forward(self, images: Tensor) -> Tensor:
        """Return logits, ``(images, 2)``."""
        return self.head(self.stage2(self.stage1(images)).mean(dim=(2, 3)))


class PatchClassifier(LightningModule):
    """Trains a small CNN on `Patches`. Its layers are ``net.stage1`` and ``net.stage2``.

    Example:
        >>> from hint_lightning.synthetic.patches import PatchClassifier, Patches
        >>> PatchClassifier()(Patches.generate(4).images).shape
        torch.Size([4, 2])
    """

    def __init__(self) -> None:
        super().__init__()
        self.net = PatchNet()

    def forward(self, images: Tensor) -> Tensor:
        return self.net(images)

    def training_step(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        return functional.cross_entropy(self(batch[0]), batch[1])

    def validation_step(self, batch: tuple[Tensor, Tensor]) -> None:
        self.log("accuracy", (self(batch[0]).argmax(dim=1) == batch[1]).float().mean(), prog_bar=True)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=0.01)
