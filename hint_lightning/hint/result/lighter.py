"""What a `LayerResult` leaves out where no image may be stored, and in most snapshots of a long run."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

MOST_EXACT_NEURONS = 256  # a wider layer's matrices are rounded
EXACT_TOP = 32  # but not each concept's top neurons

# Significant binary digits.
_VALUE_BITS = 6
_ERROR_BITS = 3


def without_images(result: Any) -> Any:
    """Leave out everything that holds input pixels."""
    scores = result.image_scores
    if scores is not None:
        scores = scores.without_input_values()
    return replace(result, gallery=None, gallery_labels=(), crops=None, mistakes=None, image_scores=scores)


def lightened(result: Any) -> Any:
    """Leave out the pictures and what refitting needs. All that scores and verdicts rest on stays exact."""
    nothing = torch.empty(0, device="cpu")
    fit = replace(result.fit, triangle=nothing)
    result = replace(without_images(result), sample=None, fit=fit)
    if len(result.neurons) <= MOST_EXACT_NEURONS:
        return result
    use = result.use
    if use is not None:
        use = replace(use, reliance=_rounded(use.reliance, _VALUE_BITS, exact=_is_top(use.reliance)))
    is_top = _is_top(result.shapley)
    return replace(
        result,
        shapley=_rounded(result.shapley, _VALUE_BITS, exact=is_top),
        shapley_error=_rounded(result.shapley_error, _ERROR_BITS, exact=is_top),
        use=use,
        fit=replace(fit, targets=fit.targets.sign(), weights=nothing, mean=nothing, inverse_std=nothing),
    )


def _is_top(values: Tensor) -> Tensor:
    """Each column's largest values, and those that rounding could put among them."""
    last = values.topk(EXACT_TOP, dim=0).values[-1]
    return values >= last - last.abs() / 2 ** (_VALUE_BITS - 1)


def _rounded(values: Tensor, bits: int, *, exact: Tensor) -> Tensor:
    """Keep only the first bits of each value. The zeros after them take no space in a compressed file."""
    fraction, exponent = values.double().frexp()
    rounded = (fraction * 2**bits).round() * 2.0 ** (exponent.double() - bits)
    return torch.where(exact, values, rounded.to(values.dtype))
