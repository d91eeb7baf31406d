"""Which neurons the network uses for a concept.

A neuron's *effect* on an image is what the image's own logit loses, to first order, when the neuron is replaced by its
mean. Its *reliance* is the mean effect on the concept's images, less the mean effect on the other images. Without that
second term, the neurons that every class needs would come first for every concept.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from hint_lightning.concepts import ConceptHierarchy
from hint_lightning.core.devices import from_host, to_host
from hint_lightning.core.ranks import Ranks
from hint_lightning.hint.measures.effects import Effects, first_order

RANKINGS = {"shapley": "Shapley value", "reliance": "reliance"}
NO_RELIANCE = (
    "Reliance needs the plain gradient of the model's own logits. It is missing with saliency='guided_backprop', for "
    "concepts that are not the model's classes, beside phrases, and in results that were stored without it."
)


@dataclass(frozen=True)
class Use:
    """How the network uses one layer, in logits, over all probed images. An image counts once for each of its labels.

    Attributes:
        reliance: ``(neurons, concepts)``; NaN for a concept without images, or without other images.
        lift: ``(concepts,)``: how much higher a class's logit is on its own images than on the others, on average over
            the concept's images. It is measured, and the same in every layer. The sum of all neurons' effects cannot
            stand in for it: in a deep network that is sure of its answer, that sum is near zero or negative.
        images: ``(concepts,)``: how many images the concept has.
        means: ``(parts, neurons)``: the mean activations; see `hint_lightning.hint.measures.effects`.
    """

    reliance: Tensor
    lift: Tensor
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

    @cached_property
    def class_membership(self) -> Tensor:
        """``(classes, concepts)``: 1.0 where a class lies under a concept. It is built only if it is asked for."""
        return self.membership[self.of_class].float()


@dataclass(frozen=True)
class EffectSums:
    """All ranks' sums of ``(groups, neurons)`` effects and ``(groups,)`` lifts, their counts, and the means."""

    effects: Tensor
    lifts: Tensor
    counts: Tensor
    means: Tensor
    groups: ClassGroups

    def use(self) -> Use:
        """Average the effects by concept, on the CPU."""
        inside = self.groups.membership.float()
        images = self.counts.float() @ inside
        others = self.counts.float() @ (1 - inside)
        weights = inside / images.clamp_min(1) - (1 - inside) / others.clamp_min(1)
        reliance = (self.effects.T.float() @ weights).where(images.minimum(others) > 0, torch.nan)
        lift = self.lifts.float() @ inside / images
        return Use(*to_host([reliance, lift, images, self.means.float()]))


class EffectTally:
    """One rank's running sums of a layer's `Effects`. It never waits for the device."""

    def __init__(self, neurons: int, parts: int, groups: ClassGroups) -> None:
        def zeros(*shape: int) -> Tensor:
            return torch.zeros(shape, dtype=torch.float64, device=groups.of_class.device)

        classes = len(groups.of_class)
        self._groups = groups
        self._has_effects = False
        self._terms = zeros(len(groups.membership), 1 + parts, neurons)
        self._means = zeros(parts, neurons)
        self._images = zeros()
        self._counts = zeros(classes)
        self._own_logits = zeros(classes)  # each class's logit, over its own images
        self._all_logits = zeros(classes)  # and over all

    def update(self, effects: Effects, labels: Tensor) -> None:
        """Add images with ``(images, slots)`` labels. Those without a label, or not finite, are left out."""
        means = effects.means.to(labels.device)
        terms = effects.terms.to(labels.device)
        logits = effects.logits.to(labels.device)
        usable = (labels >= 0).any(1) & (means.sum((1, 2)) + logits.sum(1)).isfinite()
        self._means += means.where(usable[:, None, None], 0).sum(0, dtype=torch.float64)
        self._images += usable.sum()
        self._has_effects = True
        if terms.shape[1]:
            counted = usable[:, None] & (labels >= 0) & terms.sum((2, 3)).isfinite()
            classes = labels.clamp_min(0)
            terms = terms.where(counted[:, :, None, None], 0).flatten(0, 1)
            self._terms.index_add_(0, self._groups.of_class[classes.flatten()], terms.double())
            self._counts.index_add_(0, classes.flatten(), counted.flatten().double())
            logits = logits[:, : len(self._counts)]
            logits = (logits - logits.mean(1, keepdim=True)).where(usable[:, None], 0).double()
            self._own_logits.index_add_(0, classes.flatten(), (logits.gather(1, classes) * counted).flatten())
            self._all_logits += logits.sum(0)

    def merged(self, ranks: Ranks) -> EffectSums | None:
        """All ranks' sums; None if the targets gave no effects. This is a collective call."""
        if not any(ranks.gather(self._has_effects)):
            return None
        images = ranks.sum(self._images)
        means = ranks.sum(self._means) / images
        counts, own, every = ranks.sum(torch.stack([self._counts, self._own_logits, self._all_logits]))
        lifts = (own - counts * (every - own) / (images - counts)).where(counts < images, 0)
        by_group = counts.new_zeros(2, len(self._terms))
        by_group.index_add_(1, self._groups.of_class, torch.stack([lifts, counts]))
        effects = ranks.sum(first_order(self._terms, means))
        return EffectSums(effects=effects, lifts=by_group[0], counts=by_group[1], means=means, groups=self._groups)
