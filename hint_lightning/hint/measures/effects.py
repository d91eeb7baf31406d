"""What a logit loses, to first order, when a neuron is replaced by its mean: the sum of (activation - mean) x gradient.

The mean is known only after the last image, so the two terms are added up apart.

A neuron has one mean for all its positions, and one more for each class or register token, whose values lie in a range
of their own. Those are its *parts*, the positions first.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from hint_lightning.model.layout.layouts import Layout


@dataclass(frozen=True)
class Effects:
    """One layer's sums over positions, for a few images, in float32.

    Attributes:
        means: ``(images, parts, neurons)``: the mean activations.
        terms: ``(images, slots, 1 + parts, neurons)``: for each label's logit, the sum of activation x gradient, and
            then each part's sum of the gradient. It has no slots where there is no plain gradient.
        logits: ``(images, outputs)``.
    """

    means: Tensor
    terms: Tensor
    logits: Tensor

    @classmethod
    def of(
        cls, layout: Layout, output: Tensor, gradients: Sequence[Tensor], products: Sequence[Tensor], logits: Tensor
    ) -> "Effects":
        """Sum up a layer's raw output, and for each slot its gradient and the product of the two."""
        means = part_means(layout, output)
        terms = []
        for gradient, product in zip(gradients, products, strict=True):
            product_sum = by_position(layout, product).sum(1, keepdim=True, dtype=torch.float32)
            terms.append(torch.cat([product_sum, _part_sums(layout, gradient)], dim=1))
        if not terms:
            images, parts, neurons = means.shape
            return cls(means, means.new_zeros(images, 0, 1 + parts, neurons), logits.float())
        return cls(means, torch.stack(terms, dim=1), logits.float())


def first_order(terms: Tensor, means: Tensor) -> Tensor:
    """Join ``(..., 1 + parts, neurons)`` terms of `Effects` with ``(parts, neurons)`` means, as ``(..., neurons)``."""
    return terms[..., 0, :] - (terms[..., 1:, :] * means).sum(-2)


def by_position(layout: Layout, output: Tensor) -> Tensor:
    """View a raw output as ``(images, positions, neurons)``, with any class and register tokens in front."""
    if layout.kind == "flat":
        return output[:, None]
    if layout.kind == "tokens_first":
        output = output.transpose(0, 1)
    return output.movedim(layout.neuron_axis, -1).flatten(1, -2)


def part_means(layout: Layout, output: Tensor) -> Tensor:
    """Average a raw output, as ``(images, parts, neurons)``."""
    sums = _part_sums(layout, output)
    positions = output.numel() // sums[:, 0].numel() - layout.extra_tokens
    return torch.cat([sums[:, :1] / positions, sums[:, 1:]], dim=1)


def spread_means(layout: Layout, means: Tensor, output: Tensor) -> Tensor:
    """Shape ``(parts, neurons)`` means so that they broadcast against a raw output."""
    means = means.to(output)
    if layout.extra_tokens:
        token_axis = 0 if layout.kind == "tokens_first" else 1
        patches = means[:1].expand(output.shape[token_axis] - layout.extra_tokens, -1)
        return torch.cat([means[1:], patches]).unsqueeze(1 - token_axis)
    return along_neurons(layout, means[0], output)


def along_neurons(layout: Layout, values: Tensor, output: Tensor) -> Tensor:
    """Shape ``(neurons,)`` values so that they broadcast against a raw output."""
    return values.view(*[1] * (output.ndim - 1), -1).movedim(-1, layout.neuron_axis)


def _part_sums(layout: Layout, output: Tensor) -> Tensor:
    rows = by_position(layout, output)
    sums = rows[:, layout.extra_tokens :].sum(1, keepdim=True, dtype=torch.float32)
    if not layout.extra_tokens:
        return sums
    return torch.cat([sums, rows[:, : layout.extra_tokens].float()], dim=1)
