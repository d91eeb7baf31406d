"""Stage 4: find the pixels that change when a latent moves along a concept's direction."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.transforms.v2.functional import gaussian_blur

from hint_lightning.core.devices import full_precision, statistics_device
from hint_lightning.core.errors import ConfigurationError, check_count
from hint_lightning.data.otsu import otsu_thresholds

_PAPER_SIGMA = 3.0
_PAPER_SIZE = 256
_PAPER_FLOOR = 5.0
_FLOOR = 1.0
_RIM = 0.1  # of the image's side
_RIDGE = 0.1  # of the rim's variance
IMAGES_AT_ONCE = 8  # each holds all its counterfactuals in memory


@dataclass(frozen=True, kw_only=True)
class GroundingOptions:
    """How counterfactuals become a mask.

    Attributes:
        magnitudes: The steps along the direction, in standard deviations; negative ones weaken a concept that is
            present. Most do, because strengthening it further draws a halo around it rather than the thing itself.
        batch_size: How many images the generator draws at once.
        sigma: The Gaussian's width in pixels; by default 3 at 256 px, and in proportion at other sizes.
        percentile: By default a mask holds the pixels that change most beyond any tint of the whole image, however
            many those are. With a number, it holds those that reach this percentile of all changes; the paper has 95.
        floor: A pixel must also change by this much, on a scale of 0 to 255: by default 1, or 5 with a percentile.
        votes: At how many magnitudes a pixel must pass both tests.

    Example:
        >>> GroundingOptions(percentile=75).votes  # masks of about a quarter of the image
        5
    """

    magnitudes: tuple[float, ...] = (-5.0, -4.5, -4.0, -3.5, -3.0, -2.5, -2.0, -1.5, -1.0, 1.0)
    batch_size: int = 32
    sigma: float | None = None
    percentile: float | None = None
    floor: float | None = None
    votes: int = 5

    def __post_init__(self) -> None:
        object.__setattr__(self, "magnitudes", tuple(map(float, self.magnitudes)))
        check_count("batch_size", self.batch_size)
        check_count("votes", self.votes)
        if not all(0 < abs(magnitude) < math.inf for magnitude in self.magnitudes):
            raise ConfigurationError(f"magnitudes must be finite numbers other than 0; got {self.magnitudes!r}.")
        if self.votes > len(self.magnitudes):
            raise ConfigurationError(
                f"votes must be at most the number of magnitudes, {len(self.magnitudes)}; got {self.votes!r}."
            )
        if self.sigma is not None and not 0 <= self.sigma < math.inf:
            raise ConfigurationError(f"sigma must be 0 or more; got {self.sigma!r}.")
        if self.percentile is not None and not 0 <= self.percentile <= 100:
            raise ConfigurationError(f"percentile must be from 0 to 100; got {self.percentile!r}.")
        if self.floor is not None and not 0 < self.floor <= 255:
            raise ConfigurationError(f"floor must be above 0 and at most 255; got {self.floor!r}.")

    @property
    def least_change(self) -> float:
        """The ``floor``, or its default."""
        return self.floor or (_FLOOR if self.percentile is None else _PAPER_FLOOR)


@dataclass(frozen=True)
class Grounding:
    """The evidence for one concept in some images.

    Attributes:
        reconstructions: ``(images, channels, H, W)`` in [-1, 1].
        counterfactuals: ``(images, magnitudes, channels, H, W)`` in [-1, 1].
        differences: Their smoothed distance from the reconstruction, ``(images, magnitudes, H, W)``, from 0 to 255.
        votes: At how many magnitudes each pixel passed the threshold, ``(images, H, W)``.
        masks: The pixels with enough votes, boolean ``(images, H, W)``.
        is_withheld: Whether the concept is not grounded, so that ``votes`` and ``masks`` are left empty.
    """

    reconstructions: Tensor
    counterfactuals: Tensor
    differences: Tensor
    votes: Tensor
    masks: Tensor
    is_withheld: bool = False

    def withheld(self) -> "Grounding":
        """The same without masks."""
        return replace(self, votes=torch.zeros_like(self.votes), masks=torch.zeros_like(self.masks), is_withheld=True)


@torch.no_grad()
def ground(
    generator: nn.Module, latents: Tensor, direction: Tensor, options: GroundingOptions | None = None
) -> Grounding:
    """Move latents along a direction, and vote on the pixels that change.

    Args:
        generator: Maps W+ to images in [-1, 1]; it is put in eval mode.
        latents: ``(images, styles, latent_size)``.
        direction: The step of magnitude 1, ``(styles, latent_size)`` or one for each image.
        options: The magnitudes and thresholds.

    Example:
        >>> from hint_lightning.synthetic.exact_generator import ExactGenerator
        >>> generator = ExactGenerator()  # each of its directions draws one patch
        >>> direction = generator.directions[0]
        >>> found = ground(generator, direction[None], direction, GroundingOptions(sigma=0))
        >>> found.masks[0].equal(generator.regions[0].bool())
        True
    """
    options = options or GroundingOptions()
    magnitudes = direction.new_tensor([0.0, *options.magnitudes])[:, None, None]
    moved = (latents[:, None] + magnitudes * direction.unsqueeze(-3)).to(latents.dtype)
    generator.eval()
    drawn = torch.cat([generator(chunk) for chunk in moved.flatten(0, 1).split(options.batch_size)])
    drawn = drawn.float().clamp(-1, 1).unflatten(0, moved.shape[:2])
    reconstructions = drawn[:, 0]
    counterfactuals = drawn[:, 1:]
    changes = 127.5 * (counterfactuals - reconstructions[:, None])
    if options.percentile is None:
        with full_precision(changes.device):
            differences = smooth(_beyond_the_tint(changes), options.sigma)
        passed = _in_upper_group(differences, floor=options.least_change)
    else:
        differences = smooth(changes.abs().mean(2), options.sigma)
        passed = above_threshold(differences, percentile=options.percentile, floor=options.least_change)
    votes = passed.sum(1)
    return Grounding(reconstructions, counterfactuals, differences, votes, masks=votes >= options.votes)


def _beyond_the_tint(changes: Tensor) -> Tensor:
    """Say how far each pixel of ``(..., channels, H, W)`` changes towards the colour of the main change.

    A counterfactual often tints the whole image. That tint is read from the image's rim, and taken off first. Colours
    in which the rim's change varies count for less, as in Fisher's linear discriminant.
    """
    channels = changes.shape[-3]
    depth = math.ceil(_RIM * min(changes.shape[-2:]))
    sides = changes[..., :depth, :], changes[..., -depth:, :], changes[..., :depth], changes[..., -depth:]
    rim = torch.cat([side.flatten(-2) for side in sides], -1)
    changes = changes - rim.sort(-1).values[..., rim.shape[-1] // 2, None, None]
    main_colour = functional.normalize(changes.mean((-2, -1)), dim=-1)

    rim = rim - rim.mean(-1, keepdim=True)
    ridge = _RIDGE * rim.square().mean((-2, -1), keepdim=True) + 1e-3
    covariance = rim @ rim.mT / rim.shape[-1] + ridge * torch.eye(channels, device=rim.device)
    device = statistics_device(changes.device)
    weights = torch.linalg.solve_ex(covariance.to(device), main_colour.to(device)[..., None]).result[..., 0].to(changes)
    weights = weights / (weights * main_colour).sum(-1, keepdim=True).clamp_min(1e-12)
    return (changes * weights[..., None, None]).sum(-3).clamp_min(0) / math.sqrt(channels)


def _in_upper_group(maps: Tensor, *, floor: float) -> Tensor:
    """Say where ``(..., H, W)`` maps reach both their own best cut into two groups and the floor."""
    thresholds = otsu_thresholds(maps.flatten(-2).to(statistics_device(maps.device))).float().to(maps.device)
    return maps >= thresholds.clamp_min(floor)[..., None, None]


def smooth(maps: Tensor, sigma: float | None = None) -> Tensor:
    """Blur ``(images, maps, H, W)`` with a Gaussian; by default the paper's, scaled to this size."""
    side = min(maps.shape[-2:])
    if sigma is None:
        sigma = _PAPER_SIGMA * side / _PAPER_SIZE
    if sigma == 0:
        return maps
    width = 2 * min(math.ceil(3 * sigma), side - 1) + 1
    return gaussian_blur(maps, [width, width], [sigma, sigma])


def above_threshold(maps: Tensor, *, percentile: float, floor: float) -> Tensor:
    """Say where ``(..., H, W)`` maps reach both their own percentile and the floor.

    Reaching it is enough: with a strict test, a flat region of more than ``100 - percentile`` per cent would vanish.
    """
    values = maps.flatten(-2).to(statistics_device(maps.device))  # a quantile takes float64
    thresholds = values.quantile(percentile / 100, dim=-1).clamp_min(floor).to(maps.device)
    return maps >= thresholds[..., None, None]
