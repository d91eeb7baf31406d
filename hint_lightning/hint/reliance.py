"""Which neurons the network uses for a concept.

A neuron's *effect* on an image is what the image's own logit loses, to first order, when the neuron is replaced by its
mean. Its *reliance* is the mean effect on the concept's images, less the mean effect on the other images. Without that
second term, the neurons that every class needs would come first for every concept.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from hint_lightning.concepts import ConceptHierarchy
from hint_lightning.core.devices import from_host, to_host
from hint_lightning.core.ranks import Ranks
from hint_lightning.hint.effects import Effects, first_order

RANKINGS = {"shapley": "Shapley value", "reliance": "reliance"}
NO_RELIANCE = (
    "Reliance needs the plain gradient of the model's own logits. It is missing with saliency='guided_backprop', for "
    "concepts that are not the model's classes, and in results that were stored without it."
)


@dataclass(frozen=True)
class Use:
    """How the network uses one layer, in logits, over all probed images. An image counts once for each of its labels.

    Attributes:
        reliance: ``(neurons, concepts)``; NaN for a concept without images, or without other images.
        whole: ``(concepts,)``: the effects of all the neurons together, on the concept's images alone.
        images: ``(concepts,)``: how many of those there were.
        means: ``(parts, neurons)``: the mean activations; see `hint_lightning.hint.effects`.
    """

    reliance: Tensor
    whole: Tensor
    images: Tensor
    means: Tensor


@dataclass(frozen=True)
class ClassGroups:
    """Classes that lie under the same concepts share their sums, so thousands of classes need little memory.

    Attributes:
        of_class: ``(classes,)``: each one's group.
        membership: ``(groups, concepts)``, boolean.
    """

    of_class: Tensor
    membership: Tensor

    @classmethod
    def of(cls, hierarchy: ConceptHierarchy, device: torch.device) -> "ClassGroups":
        """Group a hierarchy's classes."""
        membership = hierarchy.membership(hierarchy.concepts).numpy()
        _, firsts, groups = np.unique(np.packbits(membership, axis=1), axis=0, return_index=True, return_inverse=True)
        return cls(from_host(groups.reshape(-1), device), from_host(membership[firsts], device))


@dataclass(frozen=True)
class EffectSums:
    """All ranks' ``(groups, neurons)`` summed effects, their ``(groups,)`` counts, and the means that they rest on."""

    effects: Tensor
    counts: Tensor
    means: Tensor
    groups: ClassGroups

    def use(self) -> Use:
        """Average the effects by concept, on the CPU."""
        inside = self.groups.membership.float()
        images, others = (self.counts.float() @ side for side in (inside, 1 - inside))
        weights = inside / images.clamp_min(1) - (1 - inside) / others.clamp_min(1)
        reliance = (self.effects.T.float() @ weights).where(images.minimum(others) > 0, torch.nan)
        return Use(*to_host([reliance, self.effects.sum(1).float() @ inside / images, images, self.means.float()]))


class EffectTally:
    """One rank's running sums of a layer's `Effects`. It never waits for the device."""

    def __init__(self, neurons: int, parts: int, groups: ClassGroups) -> None:
        def zeros(*shape: int) -> Tensor:
            return torch.zeros(shape, dtype=torch.float64, device=groups.of_class.device)

        self._groups, self._is_used, count = groups, False, len(groups.membership)
        self._terms, self._counts = zeros(count, 1 + parts, neurons), zeros(count)
        self._means, self._images = zeros(parts, neurons), zeros()

    def update(self, effects: Effects, labels: Tensor) -> None:
        """Add images with ``(images, slots)`` labels. Those without a label, or not finite, are left out."""
        self._is_used, means, terms = True, effects.means.to(labels.device), effects.terms.to(labels.device)
        usable = (labels >= 0).any(1) & means.sum((1, 2)).isfinite()
        self._means += means.where(usable[:, None, None], 0).sum(0, dtype=torch.float64)
        self._images += usable.sum()
        if terms.shape[1]:
            counted = (usable[:, None] & (labels >= 0) & terms.sum((2, 3)).isfinite()).flatten()
            groups = self._groups.of_class[labels.clamp_min(0).flatten()]
            self._terms.index_add_(0, groups, terms.flatten(0, 1).where(counted[:, None, None], 0).double())
            self._counts.index_add_(0, groups, counted.double())

    def merged(self, ranks: Ranks) -> EffectSums | None:
        """All ranks' sums; None if the targets gave no effects. This is a collective call."""
        if not any(ranks.gather(self._is_used)):
            return None
        means = ranks.sum(self._means) / ranks.sum(self._images)
        return EffectSums(ranks.sum(first_order(self._terms, means)), ranks.sum(self._counts), means, self._groups)
