"""Check a concept's masks without true ones: an edit inside them must move that concept, and little else."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from hint_lightning.bottleneck.grounding import IMAGES_AT_ONCE, GroundingOptions, ground
from hint_lightning.bottleneck.head import LayerwiseHead

_IMAGES = 16
_LEAST_SHIFT = 0.1  # of the step that was asked for


@dataclass(frozen=True)
class MaskCheck:
    """What the model reads from images that are edited inside a concept's masks only. NaN if that was not tried.

    The shifts are in standard deviations of a concept's logit, for each standard deviation of the edit.

    Attributes:
        own: How far the concept moves in the direction of the edit.
        other: The largest move of another concept, beyond what its correlation with this one explains.
        chance: How far the concept typically moves when the edit follows a random direction that should leave it alone.

    Example:
        >>> MaskCheck(own=0.4, other=0.2, chance=0.1).fails, MaskCheck(own=0.4, other=0.5, chance=0.1).fails
        (False, True)
    """

    own: float = math.nan
    other: float = math.nan
    chance: float = math.nan

    @property
    def fails(self) -> bool:
        """Whether the concept is *not grounded*: its masks hold too little of it, or more of something else."""
        return any(self.own < rival for rival in (_LEAST_SHIFT, self.other, self.chance))


@torch.no_grad()
def check_masks(
    encoder: nn.Module, generator: nn.Module, head: LayerwiseHead, concept: int, options: GroundingOptions
) -> MaskCheck:
    """Try a concept on some of the training latents that have it, at the middle one of the magnitudes."""
    latents = head.sample().to(head.centre.dtype)
    logits = head(latents).float()
    spreads = logits.std(0, correction=0).clamp_min(1e-12)
    chosen = latents[_examples(logits[:, concept])]
    magnitude = sorted(options.magnitudes)[(len(options.magnitudes) - 1) // 2]
    one_step = replace(options, magnitudes=(magnitude,), votes=1)

    def shifts(directions: Tensor, options: GroundingOptions) -> Tensor:
        parts = []
        for own, direction in zip(chosen.split(IMAGES_AT_ONCE), directions.split(IMAGES_AT_ONCE), strict=True):
            found = ground(generator, own, direction, options)
            whole_edit = found.counterfactuals[:, options.magnitudes.index(magnitude)]
            edited = torch.where(found.masks[:, None], whole_edit, found.reconstructions)
            before, after = (head(encoder.eval()(images.to(own.dtype))) for images in (found.reconstructions, edited))
            parts.append((after - before).float() / spreads / magnitude)
        return torch.cat(parts)

    direction = head.directions()[concept]
    moves = shifts(direction.expand_as(chosen), options).mean(0)
    by_chance = shifts(_random_directions(head, direction, len(chosen)), one_step)[:, concept].square().mean().sqrt()
    standard = (logits - logits.mean(0)) / spreads
    correlations = (standard * standard[:, concept, None]).mean(0)
    unexplained = moves - correlations * moves[concept]
    return MaskCheck(*torch.stack([moves[concept], unexplained.abs().max(), by_chance]).tolist())


def _examples(logits: Tensor) -> Tensor:
    """Spread a few indices over the latents that have a concept. For a rare one, take those that come closest."""
    ranked = logits.argsort(descending=True, stable=True)[: max(_IMAGES, int((logits >= 0).sum()))]
    return ranked[:: max(1, len(ranked) // _IMAGES)][:_IMAGES]


def _random_directions(head: LayerwiseHead, direction: Tensor, count: int) -> Tensor:
    """Mixtures of the training latents, at right angles to a concept's direction. White noise would change no pixel."""
    centred = head.sample() - head.centre
    centred[:, : head.skipped] = 0
    weights = torch.randn(count, len(centred), generator=torch.Generator().manual_seed(0), device="cpu")
    mixtures = torch.tensordot(weights.to(centred), centred, 1)
    unit = direction / direction.norm().clamp_min(1e-12)
    return head.scaled_to_spread(mixtures - (mixtures * unit).sum((1, 2), keepdim=True) * unit)
