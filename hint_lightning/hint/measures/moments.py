"""Running sums of a layer's rows, from which every concept's classifier follows. A row is one position's neurons."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from hint_lightning.core.ranks import Ranks

_BLOCK = 256
LARGE = 2**24  # values in a matrix; beyond this, memory matters more than the last digits


@dataclass(frozen=True)
class Statistics:
    """Standardised moments of the fit rows, in float64. A matrix of more than `LARGE` values is in float32.

    Attributes:
        mean: ``(neurons,)``.
        inverse_std: ``(neurons,)``; 0 for a neuron that never varies.
        correlation: ``(neurons, neurons)``, with a unit diagonal.
        class_share: ``(classes,)``: the share of all rows that is responsible for each class.
        class_covariance: ``(classes, neurons)``: of each class's 0/1 target with each standardised neuron.
        class_noise: ``(classes, neurons)``: one draw of the error that the choice of images puts on that covariance.
    """

    mean: Tensor
    inverse_std: Tensor
    correlation: Tensor
    class_share: Tensor
    class_covariance: Tensor
    class_noise: Tensor


class Moments:
    """Sums of fixed size, so memory does not grow with the data and ranks merge by adding.

    Rows are shifted by the first batch's mean and added up in float64, against cancellation.
    """

    def __init__(self, neurons: int, classes: int, device: torch.device) -> None:
        def zeros(*shape: int) -> Tensor:
            return torch.zeros(shape, dtype=_type_for(math.prod(shape)), device=device)

        self._shift = zeros(neurons)
        self._count = zeros()
        self._sum = zeros(neurons)
        # Strips that cover the upper triangle, which is half the work and half the memory.
        self._gram = {}
        for start in range(0, neurons, _BLOCK):
            self._gram[start] = zeros(min(_BLOCK, neurons - start), neurons - start)
        # The second entry along the first axis counts each image with a random sign.
        self._class_count = zeros(2, classes)
        self._class_sum = zeros(2, classes, neurons)

    def update(self, rows: Tensor, owners: Tensor, labels: Tensor, usable: Tensor, signs: Tensor) -> None:
        """Add a batch.

        Args:
            rows: ``(images, positions, neurons)``, in float32.
            owners: ``(images, slots, positions)``, as in `Regions`.
            labels: ``(images, slots)`` class indices, padded with -1. Or, if there is one slot, ``(images, classes)``
                booleans: those of the first half hold in that slot's region, and the others in the whole image.
            usable: ``(images,)`` or ``(images, positions)``; the others are left out, whatever they hold.
            signs: ``(images,)`` of 1 and -1, at random.
        """
        usable = usable.view(len(rows), -1).expand(rows.shape[:2])
        means = torch.where(usable.any(1, keepdim=True), rows.mean(1), 0)
        first_shift = means.sum(0) / usable.any(1).sum().clamp_min(1)
        self._shift = torch.where(self._count > 0, self._shift, first_shift.double())
        shifted = torch.empty(rows.shape, dtype=rows.dtype, device=rows.device)
        torch.sub(rows, self._shift.to(rows.dtype), out=shifted).masked_fill_(~usable[:, :, None], 0)
        self._count += usable.sum()
        whole = shifted.sum(1)
        self._sum += whole.sum(0, dtype=torch.float64)
        flat = shifted.flatten(0, 1)
        for start, strip in self._gram.items():
            strip += flat[:, start : start + _BLOCK].T @ flat[:, start:]
        weights = torch.stack([torch.ones_like(signs), signs]).double()[:, :, None]
        counts = weights * owners.sum(2)
        sums = weights[..., None] * (owners.to(rows.dtype) @ shifted)
        if labels.dtype == torch.bool:
            inside, anywhere = labels.to(rows.dtype).chunk(2, dim=1)
            self._class_count += torch.cat([counts * inside, weights * rows.shape[1] * anywhere], dim=2).sum(1)
            region_sums = inside.T @ sums[:, :, 0].to(rows.dtype)
            image_sums = anywhere.T @ (weights * whole).to(rows.dtype)
            self._class_sum += torch.cat([region_sums, image_sums], dim=1)
        else:
            classes = labels.clamp_min(0).flatten()
            self._class_count.index_add_(1, classes, counts.flatten(1, 2))
            self._class_sum.index_add_(1, classes, sums.flatten(1, 2).to(self._class_sum))

    def statistics(self, ranks: Ranks) -> Statistics:
        """Merge all ranks' sums and standardise them in place, which uses them up. This is a collective call."""
        count = ranks.sum(self._count).clamp_min(1)
        mean = ranks.sum(self._sum + self._count * self._shift) / count
        offset = self._shift - mean
        gram = self._merged_gram(offset, ranks)
        class_count = ranks.sum(self._class_count)
        self._class_sum.addcmul_(self._class_count[:, :, None].to(self._class_sum), offset.to(self._class_sum))
        total, noise = ranks.sum(self._class_sum)

        variance = gram.diagonal() / count
        inverse_std = torch.where(variance > 1e-12 * mean.square(), variance.double().rsqrt(), 0)
        correlation = gram.mul_((inverse_std[:, None] / count).to(gram)).mul_(inverse_std.to(gram)).fill_diagonal_(1)
        mean_sign = class_count[1] / class_count[0].clamp_min(1)
        noise.addcmul_(mean_sign[:, None].to(noise), total, value=-1)
        scale = (inverse_std / count).to(total)
        return Statistics(
            mean=mean,
            inverse_std=inverse_std,
            correlation=correlation,
            class_share=class_count[0] / count,
            class_covariance=total.mul_(scale),
            class_noise=noise.mul_(scale),
        )

    def _merged_gram(self, offset: Tensor, ranks: Ranks) -> Tensor:
        """All ranks' products of the neurons about their common mean, which lies ``offset`` below this rank's shift."""
        centred_sum = self._sum + self._count * offset
        gram = offset.new_zeros(len(offset), len(offset), dtype=_type_for(len(offset) ** 2))
        for start in list(self._gram):
            own = slice(start, start + _BLOCK)
            strip = self._gram.pop(start).addr_(self._sum[own], offset[start:]).addr_(offset[own], centred_sum[start:])
            strip = ranks.sum(strip).triu_()
            gram[own, start:] = strip
            gram[start:, own] += strip.triu_(1).T
        return gram


def _type_for(values: int) -> torch.dtype:
    return torch.float64 if values <= LARGE else torch.float32
