"""Running sums of a layer's rows, from which every concept's classifier follows. A row is one position's neurons."""

from dataclasses import dataclass

import torch
from torch import Tensor

from hint_lightning.core.ranks import Ranks

_BLOCK = 256


@dataclass(frozen=True)
class Statistics:
    """Standardised moments of the fit rows, in float64.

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
            return torch.zeros(shape, dtype=torch.float64, device=device)

        self._shift = zeros(neurons)
        self._count, self._sum, self._gram = zeros(), zeros(neurons), zeros(neurons, neurons)
        # The second entry along the first axis counts each image with a random sign.
        self._class_count, self._class_sum = zeros(2, classes), zeros(2, classes, neurons)

    def update(self, rows: Tensor, owners: Tensor, labels: Tensor, usable: Tensor, signs: Tensor) -> None:
        """Add a batch.

        Args:
            rows: ``(images, positions, neurons)``, in float32.
            owners: ``(images, slots, positions)``, as in `Regions`.
            labels: ``(images, slots)`` class indices, padded with -1.
            usable: ``(images,)``; the others are left out, whatever they hold.
            signs: ``(images,)`` of 1 and -1, at random.
        """
        means = torch.where(usable[:, None], rows.mean(1), 0)
        first_shift = means.sum(0) / usable.sum().clamp_min(1)
        self._shift = torch.where(self._count > 0, self._shift, first_shift.double())
        shifted = torch.empty(rows.shape, dtype=rows.dtype, device=rows.device)
        torch.sub(rows, self._shift.to(rows.dtype), out=shifted).masked_fill_(~usable[:, None, None], 0)
        self._count += usable.sum() * rows.shape[1]
        self._sum += shifted.sum(1).sum(0, dtype=torch.float64)
        flat = shifted.flatten(0, 1)
        for start in range(0, flat.shape[1], _BLOCK):  # the upper triangle is half the work
            self._gram[start : start + _BLOCK, start:] += flat[:, start : start + _BLOCK].T @ flat[:, start:]
        weights = torch.stack([torch.ones_like(signs), signs]).double()[:, :, None]
        classes = labels.clamp_min(0).flatten()
        self._class_count.index_add_(1, classes, (weights * owners.sum(2)).flatten(1, 2))
        self._class_sum.index_add_(1, classes, (weights[..., None] * (owners.to(rows.dtype) @ shifted)).flatten(1, 2))

    def statistics(self, ranks: Ranks) -> Statistics:
        """Merge all ranks' sums and standardise them. This is a collective call."""
        count = ranks.sum(self._count).clamp_min(1)
        mean = ranks.sum(self._sum + self._count * self._shift) / count
        offset = self._shift - mean
        centred_sum = self._sum + self._count * offset
        gram = self._gram.addr(self._sum, offset).addr_(offset, centred_sum).triu_()
        gram = ranks.sum(gram)
        class_count = ranks.sum(self._class_count)
        class_sum = ranks.sum(self._class_sum + self._class_count[:, :, None] * offset)

        variance = gram.diagonal() / count
        inverse_std = torch.where(variance > 1e-12 * mean.square(), variance.rsqrt(), 0)
        correlation = (gram + gram.T).mul_(inverse_std[:, None] / count).mul_(inverse_std).fill_diagonal_(1)
        class_mean = class_sum[0] / class_count[0, :, None].clamp_min(1)
        noise = class_sum[1] - class_count[1, :, None] * class_mean
        scale = inverse_std / count
        return Statistics(mean, inverse_std, correlation, class_count[0] / count, class_sum[0] * scale, noise * scale)
