"""Silence neurons in the real network. A Shapley value explains a classifier; this shows what the network relies on."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hint_lightning.core.devices import from_host, statistics_device
from hint_lightning.core.hooks import intercept
from hint_lightning.core.logits import Inputs, LogitsFn, class_logits, each_input, split_inputs, two_sided
from hint_lightning.core.ranks import Ranks

RANDOM_SETS = 5


@dataclass(frozen=True)
class Ablation:
    """What silencing one concept's top neurons costs. Accuracies are shares of images; NaN where there are none.

    Attributes:
        neurons: The silenced channels.
        images: The images of the concept's classes.
        accuracy: On those images, with nothing silenced.
        lost: The accuracy lost on them.
        lost_on_others: The accuracy lost on all other images.
        random_lost: ``lost`` for as many random neurons, averaged over several draws.
        random_lost_on_others: The same for ``lost_on_others``.
        probability_lost: The mean softmax probability of the true class that is lost on the concept's images. It
            moves long before accuracy does.
        probability_lost_on_others: The same on all other images.
        random_probability_lost: ``probability_lost`` for as many random neurons.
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


class AblationTally:
    """Counts right answers with each set of neurons set to zero.

    Args:
        result: The `LayerResult` that names the layer and ranks its neurons.
        concepts: Those whose top neurons to silence, where they have any.
        top: How many neurons.
        controls: How many random sets of as many.
        seed: Fixes those.
    """

    def __init__(
        self, result: Any, concepts: Sequence[str], *, top: int, controls: int = RANDOM_SETS, seed: int
    ) -> None:
        silenced = {result.hierarchy.resolve(c): neurons for c in concepts if (neurons := result.top_neurons(c, top))}
        self._layer, self._layout, self._silenced = result.layer, result.layout, silenced
        self._membership = result.hierarchy.membership(silenced)
        generator, size = np.random.default_rng(seed), max(map(len, silenced.values()), default=0)
        random = [generator.choice(result.neurons, size, replace=False).tolist() for _ in range(controls)]
        self._sets: list[list[int]] = [[], *silenced.values(), *random]
        # The last row counts images. Then: right answers or probabilities, concepts, and inside or outside each.
        self._right = torch.zeros(len(self._sets) + 1, 2, len(silenced), 2, dtype=torch.float64, device="cpu")

    def update(self, model: nn.Module, inputs: Inputs, labels: Tensor, logits_fn: LogitsFn | None) -> None:
        """Add a batch with ``(images, slots)`` labels; any of an image's labels is right. Call inside `observing`."""
        device = statistics_device(split_inputs(inputs)[0].device)
        labels, self._membership, self._right = (part.to(device) for part in (labels, self._membership, self._right))
        inside = (self._membership[labels] & (labels >= 0)[:, :, None]).any(1)
        sides = (torch.stack([inside, ~inside], dim=2) & (labels >= 0).any(1)[:, None, None]).double()
        self._right[-1] += sides.sum(0)
        for right, neurons in zip(self._right, self._sets, strict=False):
            with torch.no_grad(), intercept(model, {self._layer: partial(self._silence, neurons)}):
                logits = class_logits(model, each_input(inputs, torch.clone), logits_fn).to(device).double()
            chances = (two_sided(logits) / 2 if logits.shape[1] == 1 else logits).softmax(1)
            hits = (chances.argmax(1, keepdim=True) == labels).any(1)
            chance = (chances.gather(1, labels.clamp_min(0)) * (labels >= 0)).sum(1).nan_to_num(0)
            right += torch.tensordot(torch.stack([hits.double(), chance]), sides, dims=1)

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
            )
            for c, (concept, neurons) in enumerate(self._silenced.items())
        }

    def _silence(self, neurons: Sequence[int], output: Tensor) -> Tensor:
        index = from_host(np.array(neurons, dtype=np.int64), output.device)
        return output.index_fill(self._layout.neuron_axis, index, 0)
