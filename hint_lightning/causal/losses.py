"""The losses of a concept autoencoder. Codes are non-negative, ``(images, concepts, H, W)``."""

import math
from dataclasses import asdict, dataclass
from numbers import Real

from torch import Tensor
from torch.nn import functional

from hint_lightning.core.errors import ConfigurationError

_EPSILON = 1e-6


@dataclass(frozen=True, kw_only=True)
class LossWeights:
    """The weight of each term in an autoencoder's loss.

    Attributes:
        shallow: Rebuild the layer's activations.
        deep: Keep the network's output.
        sparsity: Keep the maps dark.
        entropy: Let one concept own each position.
        smoothness: Keep the maps in one piece.

    Example:
        >>> import torch
        >>> LossWeights(sparsity=2, entropy=0).interpretability(torch.ones(1, 3, 4, 4))  # (images, concepts, H, W)
        tensor(2.)
    """

    shallow: float = 1.0
    deep: float = 10.0
    sparsity: float = 0.5
    entropy: float = 0.1
    smoothness: float = 0.1

    def __post_init__(self) -> None:
        for name, weight in asdict(self).items():
            if not isinstance(weight, Real) or not 0 <= float(weight) < math.inf:
                raise ConfigurationError(f"The loss weight {name} must be a number of at least 0; got {weight!r}.")

    def interpretability(self, codes: Tensor) -> Tensor:
        """The weighted sum of the three penalties on the maps."""
        return (
            self.sparsity * sparsity(codes) + self.entropy * entropy(codes) + self.smoothness * total_variation(codes)
        )


def shallow_loss(rebuilt: Tensor, activations: Tensor, scale: Tensor) -> Tensor:
    """The mean absolute error of the rebuilt activations, in units of the layer's ``scale``."""
    return (rebuilt - activations).abs().mean() / scale


def deep_loss(logits: Tensor, original_logits: Tensor) -> Tensor:
    """KL(original || autoencoded) between the two networks' outputs ``(images, classes)``, averaged over images."""
    return functional.kl_div(
        logits.log_softmax(dim=1), original_logits.log_softmax(dim=1), log_target=True, reduction="batchmean"
    )


def sparsity(codes: Tensor) -> Tensor:
    """The mean of the codes."""
    return codes.mean()


def entropy(codes: Tensor) -> Tensor:
    """The entropy of the concepts' shares of each position, weighted by how strongly the position is lit."""
    shares = (codes + _EPSILON) / (codes + _EPSILON).sum(dim=1, keepdim=True)
    entropies = -(shares * shares.log()).sum(dim=1)
    return (entropies * codes.sum(dim=1).detach()).mean()


def total_variation(codes: Tensor) -> Tensor:
    """The mean absolute step between vertical neighbours, plus that between horizontal ones."""
    steps = [codes.diff(dim=dim).abs().mean() for dim in (2, 3) if codes.shape[dim] > 1]
    return sum(steps, codes.new_zeros(()))
