"""Replace neurons in the real network. Shapley values and reliance rank them; this measures what their loss costs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hint_lightning.core.devices import from_host, statistics_device
from hint_lightning.core.errors import ConfigurationError, check_choice
from hint_lightning.core.ranks import Ranks
from hint_lightning.data.batches import Inputs
from hint_lightning.hint.measures.effects import along_neurons, spread_means
from hint_lightning.hint.measures.reliance import NO_RELIANCE, RANKINGS
from hint_lightning.model.head import two_sided
from hint_lightning.model.network import Network

RANDOM_SETS = 5
FILLS = {"zero": "set to zero", "mean": "replaced by their means"}


@dataclass(frozen=True)
class Ablation:
    """What replacing one concept's top neurons costs. Accuracies are shares of images; NaN where there are none.

    Attributes:
        neurons: The neurons that were replaced.
        images: How many images belong to the concept's classes.
        accuracy: The accuracy on those images, with nothing replaced.
        lost: The accuracy lost on them.
        lost_on_others: The accuracy lost on all other images.
        random_lost: ``lost`` for as many random neurons, averaged over several draws.
        random_lost_on_others: The same for ``lost_on_others``.
        probability_lost: The mean softmax probability of the true class that is lost on the concept's images. It
            moves long before accuracy does.
        probability_lost_on_others: The same on all other images.
        random_probability_lost: ``probability_lost`` for as many random neurons.
        margin_lost: The mean margin that is lost on the concept's images. The margin is the true class's logit less
            the log-sum-exp of the others. Unlike the probability, it does not level off where the network is sure.
        margin_lost_on_others: The same on all other images.
        random_margin_lost: ``margin_lost`` for as many random neurons.
        random_margin_lost_on_others: The same for ``margin_lost_on_others``.
        by: The ranking that chose the neurons: ``"shapley"`` or ``"reliance"``.
        fill: What they were replaced by: ``"zero"`` or ``"mean"``.
    """

    neurons: tuple[int, ...]
    images: int
    accuracy: float
    lost: float
    lost_on_others: float
    random_lost: float
    random_lost_on_others: float
    probability_lost: float
    probability_lost_on_others: float
    random_probability_lost: float
    margin_lost: float = math.nan
    margin_lost_on_others: float = math.nan
    random_margin_lost: float = math.nan
    random_margin_lost_on_others: float = math.nan
    by: str = "shapley"
    fill: str = "zero"


class AblationTally:
    """Adds up right answers, probabilities and margins with each set of neurons replaced.

    Args:
        result: The `LayerResult` that names the layer and ranks its neurons.
        concepts: Those whose top neurons to replace, where they have any.
        top: How many neurons.
        controls: How many random sets of as many.
        seed: Fixes those.
        by: The ranking; see `LayerResult.top_neurons`.
        fill: One of `FILLS`.
    """

    def __init__(
        self,
        result: Any,
        concepts: Sequence[str],
        *,
        top: int,
        controls: int = RANDOM_SETS,
        seed: int,
        by: str = "shapley",
        fill: str = "zero",
    ) -> None:
        check_choice("by", by, RANKINGS)
        check_choice("fill", fill, FILLS)
        if by == "reliance" and not result.has_reliance:
            raise ConfigurationError(f"{result.layer} has no ranking by reliance. {NO_RELIANCE}")
        silenced = {result.hierarchy.resolve(c): own for c in concepts if (own := result.top_neurons(c, top, by))}
        self._by = by
        self._fill = fill
        self._channels = np.array(result.neurons, dtype=np.int64)
        self._means = _means(result).numpy() if fill == "mean" else None
        self._layer = result.layer
        self._layout = result.layout
        self._silenced = silenced
        self._membership = result.hierarchy.membership(silenced)
        generator = np.random.default_rng(seed)
        size = max(map(len, silenced.values()), default=0)
        random = [generator.choice(result.neurons, size, replace=False).tolist() for _ in range(controls)]
        self._sets: list[list[int]] = [[], *silenced.values(), *random]
        # The last row counts images. Then: the three measures, the concepts, and inside or outside each.
        self._right = torch.zeros(len(self._sets) + 1, 3, len(silenced), 2, dtype=torch.float64, device="cpu")

    def update(self, network: Network, inputs: Inputs, labels: Tensor) -> None:
        """Add a batch with ``(images, slots)`` labels; any of an image's labels is right."""
        with network.observing(), torch.no_grad():
            self._add(network, inputs, labels)

    def _add(self, network: Network, inputs: Inputs, labels: Tensor) -> None:
        device = statistics_device(network.device)
        labels = labels.to(device)
        self._membership = self._membership.to(device)
        self._right = self._right.to(device)
        inside = (self._membership[labels] & (labels >= 0)[:, :, None]).any(1)
        sides = (torch.stack([inside, ~inside], dim=2) & (labels >= 0).any(1)[:, None, None]).double()
        self._right[-1] += sides.sum(0)
        for right, neurons in zip(self._right, self._sets, strict=False):
            logits = network.logits(inputs, {self._layer: partial(self._silence, neurons)}).to(device).double()
            logits = two_sided(logits) / 2 if logits.shape[1] == 1 else logits
            chances = logits.softmax(1)
            hits = (chances.argmax(1, keepdim=True) == labels).any(1)
            chance = (chances.gather(1, labels.clamp_min(0)) * (labels >= 0)).sum(1).nan_to_num(0)
            right += torch.tensordot(torch.stack([hits.double(), chance, _margins(logits, labels)]), sides, dims=1)

    def ablations(self, ranks: Ranks) -> dict[str, Ablation]:
        """The outcome by concept. This is a collective call."""
        right = ranks.sum(self._right.cpu())
        accuracy = right[:-1] / right[-1]
        lost = accuracy[0] - accuracy[1:]
        random = lost[len(self._silenced) :].mean(0)
        return {
            concept: Ablation(
                neurons=tuple(neurons),
                images=int(right[-1, 0, c, 0]),
                accuracy=float(accuracy[0, 0, c, 0]),
                lost=float(lost[c, 0, c, 0]),
                lost_on_others=float(lost[c, 0, c, 1]),
                random_lost=float(random[0, c, 0]),
                random_lost_on_others=float(random[0, c, 1]),
                probability_lost=float(lost[c, 1, c, 0]),
                probability_lost_on_others=float(lost[c, 1, c, 1]),
                random_probability_lost=float(random[1, c, 0]),
                margin_lost=float(lost[c, 2, c, 0]),
                margin_lost_on_others=float(lost[c, 2, c, 1]),
                random_margin_lost=float(random[2, c, 0]),
                random_margin_lost_on_others=float(random[2, c, 1]),
                by=self._by,
                fill=self._fill,
            )
            for c, (concept, neurons) in enumerate(self._silenced.items())
        }

    def _silence(self, neurons: Sequence[int], output: Tensor) -> Tensor:
        axis = self._layout.neuron_axis
        if self._means is None:
            return output.index_fill(axis, from_host(np.array(neurons, dtype=np.int64), output.device), 0)
        means = np.zeros((len(self._means), output.shape[axis]), dtype=np.float32)
        means[:, self._channels] = self._means
        chosen = from_host(np.isin(np.arange(output.shape[axis]), neurons), output.device)
        filling = spread_means(self._layout, from_host(means, output.device), output)
        return torch.where(along_neurons(self._layout, chosen, output), filling, output)


def _means(result: Any) -> Tensor:
    """``(parts, neurons)``. A result that has no `Use` knows the means of its fit positions, but of no class token."""
    if result.use is not None:
        return result.use.means
    if result.layout.extra_tokens or not result.fit.inverse_std.any():
        raise ConfigurationError(
            f"This result lacks the means of {result.layer}. Run explain again, or use fill='zero'."
        )
    return result.fit.mean[None]


def _margins(logits: Tensor, labels: Tensor) -> Tensor:
    """The log-odds that an image is given one of its ``(images, slots)`` labels; 0 where that is not finite."""
    own = (labels[:, :, None] == torch.arange(logits.shape[1], device=logits.device)).any(1)
    inside, outside = (logits.masked_fill(hidden, -torch.inf).logsumexp(1) for hidden in (~own, own))
    return (inside - outside).nan_to_num(0, 0, 0)
