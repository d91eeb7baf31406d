"""Split values into a low and a high group."""

import torch
from torch import Tensor


def otsu_thresholds(values: Tensor) -> Tensor:
    """For each row of ``(..., values)``, the cut that leaves the two groups tightest (Otsu's rule)."""
    ordered = values.double().sort(dim=-1).values
    count = ordered.shape[-1]
    below = torch.arange(1, count, device=ordered.device)
    sums_below = (ordered - ordered.mean(dim=-1, keepdim=True)).cumsum(dim=-1)[..., :-1]
    variance_between = sums_below.square() / (below * (count - below))
    cut = variance_between.argmax(dim=-1, keepdim=True)
    return (ordered.gather(-1, cut) + ordered.gather(-1, cut + 1))[..., 0] / 2
