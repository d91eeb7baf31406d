"""A hand-made generator with an exact encoder, so that the right directions and masks are known."""

from typing import Any

import torch
from torch import Tensor, nn

__all__ = ["CLASSES", "CONCEPTS", "ExactEncoder", "ExactGenerator", "exact_samples"]

STYLES = 4
LATENT_SIZE = 8
SIZE = 32
CONCEPTS = ("red", "green", "blue", "watermark")
CLASSES = ("other", "red and green")
PATCH_LAYERS = (0, 2, 3)

_CORNERS = ((3, 4), (5, 20), (21, 11))
_SIDE = 7
_CONTRAST = 0.18


class ExactGenerator(nn.Module):
    """Draws three 7 x 7 patches on grey, patch k as strongly as ``latents . directions[k]``, and ignores all else.

    Attributes:
        directions: Unit vectors that each lie within one layer, ``(3, styles, latent_size)``.
        patches: ``(3, channels, 32, 32)``.

    Example:
        >>> import torch
        >>> from hint_lightning.synthetic.exact_generator import ExactGenerator
        >>> ExactGenerator()(torch.zeros(2, 4, 8)).shape
        torch.Size([2, 3, 32, 32])
    """

    styles = STYLES
    latent_size = LATENT_SIZE
    directions: Tensor
    patches: Tensor

    def __init__(self) -> None:
        super().__init__()
        directions = torch.zeros(3, STYLES, LATENT_SIZE)
        regions = torch.zeros(3, SIZE, SIZE, dtype=torch.bool)
        vectors = torch.randn(3, LATENT_SIZE, generator=torch.Generator().manual_seed(0))
        vectors = nn.functional.normalize(vectors, dim=1)
        for patch, (layer, (top, left)) in enumerate(zip(PATCH_LAYERS, _CORNERS, strict=True)):
            directions[patch, layer] = vectors[patch]
            regions[patch, top : top + _SIDE, left : left + _SIDE] = True
        self.register_buffer("directions", directions)
        colours = _CONTRAST * (2 * torch.eye(3) - 1)
        self.register_buffer("patches", colours[:, :, None, None] * regions[:, None])

    @property
    def regions(self) -> Tensor:
        """Where the patches are, as boolean ``(3, 32, 32)``. It is no buffer, since those get averaged."""
        return self.patches[:, 0] != 0

    def forward(self, latents: Tensor) -> Tensor:
        return torch.einsum("iln,kln,kchw->ichw", latents, self.directions, self.patches)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        state_dict.pop(f"{prefix}regions", None)  # earlier checkpoints hold it
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)


class ExactEncoder(nn.Module):
    """Inverts an `ExactGenerator`.

    Some images carry a faint watermark that the generator never draws. The encoder reads it into layer 1, which gives
    the latents a direction that varies and yet changes no pixel.

    Example:
        >>> import torch
        >>> from hint_lightning.synthetic.exact_generator import ExactEncoder, ExactGenerator
        >>> generator = ExactGenerator()
        >>> images = generator(torch.rand(2, 4, 8))
        >>> torch.allclose(generator(ExactEncoder()(images)), images, atol=1e-5)
        True
    """

    readers: Tensor
    directions: Tensor

    def __init__(self) -> None:
        super().__init__()
        generator = ExactGenerator()
        patterns = torch.cat([generator.patches, _watermark()[None]])
        unseen = torch.zeros(1, STYLES, LATENT_SIZE)
        unseen[0, 1, 0] = 1
        self.register_buffer("readers", patterns / patterns.square().sum((1, 2, 3), keepdim=True))
        self.register_buffer("directions", torch.cat([generator.directions, unseen]))

    def forward(self, images: Tensor) -> Tensor:
        return torch.einsum("ichw,kchw,kln->iln", images, self.readers, self.directions)


def exact_samples(count: int, *, seed: int = 0) -> list[dict[str, Tensor]]:
    """Items like those of ``ConceptImages``: three patches, then the watermark. The class is "red and green".

    Example:
        >>> from hint_lightning.synthetic.exact_generator import exact_samples
        >>> list(exact_samples(8)[0])
        ['image', 'concepts', 'label', 'masks']
    """
    generator = ExactGenerator()
    random = torch.Generator().manual_seed(seed)
    present = (torch.rand(count, 4, generator=random) < 0.5).float()
    strengths = 2 * present + 0.1 * torch.randn(count, 4, generator=random)
    patterns = torch.cat([generator.patches, _watermark()[None]])
    images = torch.einsum("ik,kchw->ichw", strengths, patterns)
    regions = torch.cat([generator.regions, torch.zeros_like(generator.regions[:1])])  # the watermark has no mask
    masks = regions & present.bool()[:, :, None, None]
    labels = (present[:, 0] * present[:, 1]).long()
    return [{"image": images[i], "concepts": present[i], "label": labels[i], "masks": masks[i]} for i in range(count)]


def _watermark() -> Tensor:
    watermark = torch.zeros(3, SIZE, SIZE)
    watermark[:, -2:] = 0.01
    return watermark
