"""Find each neuron's name: the few terms whose presence, added up, best predicts its average activation."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from hint_lightning.core.devices import from_host, to_host
from hint_lightning.data.selection import Indices, scramble
from hint_lightning.language.naming.evidence import NameEvidence
from hint_lightning.language.naming.neuron_name import NeuronName, NeuronNames

MOST_TERMS = 3
FOLDS = 4
CLEAR_CORRELATION = 0.3
CLEAR_EVIDENCE = 3.0  # standard errors
FEW_IMAGES = 200
_SHORTLIST = 16  # terms for each neuron, by their own correlation; more changes nothing on ResNet-50
_LEAST_GAIN = 0.1  # a further term must explain this share of what the first one does
_VALUES_AT_ONCE = 2**22


class _Sums(NamedTuple):
    """``(neurons, MOST_TERMS)`` term indices and weights. A weight of 0 leaves its term out."""

    terms: Tensor
    weights: Tensor


def fit_names(evidence: NameEvidence, layer: str, neurons: Iterable[int], *, seed: int = 0) -> NeuronNames:
    """Choose each name on all images, and score it by cross-validation: each fold is predicted by a name chosen anew.

    An image that decides a term can therefore never vouch for it.
    """
    averages = evidence.averages[layer]
    rows = np.flatnonzero(averages.isfinite().all(1).cpu())
    units = np.unique(evidence.units[rows], return_inverse=True)[1]
    finite = from_host(rows, averages.device)
    presence = _standardised(evidence.presence[finite].T)
    activity = _standardised(averages[finite].T)
    products = activity @ presence.T
    folds = (units + scramble(seed, -5, units // FOLDS)) % FOLDS
    predicted = _out_of_fold(presence, activity, products, folds)
    correlation, support = _agreement(predicted, activity, units)
    terms, weights = _best_sums(presence, activity, products)
    is_clear = (correlation >= CLEAR_CORRELATION) & (support >= CLEAR_EVIDENCE) & (weights[:, 0] > 0)
    columns = [part.tolist() for part in to_host([terms, weights, correlation, is_clear])]
    names = {neuron: _name(evidence.terms, *parts) for neuron, *parts in zip(neurons, *columns, strict=True)}
    return NeuronNames.from_names(names)


def naming_notes(evidence: NameEvidence) -> Iterator[str]:
    """Warn where the images are too few for most neurons to get a name."""
    if (count := len(np.unique(evidence.units))) < FEW_IMAGES:
        yield f"The names rest on only {count} images or groups, so few will be clear. A thousand or more serve well."


def _out_of_fold(presence: Tensor, activity: Tensor, products: Tensor, folds: Indices) -> Tensor:
    """Predict each fold's activity by names that were chosen on the others. The rest is as in `_best_sums`."""
    predicted = torch.zeros_like(activity)
    if len(set(folds)) < 2:
        return predicted
    for fold in np.unique(folds):
        held_out = from_host(np.flatnonzero(folds == fold), activity.device)
        kept = from_host(np.flatnonzero(folds != fold), activity.device)
        own = presence[:, kept]
        other = presence[:, held_out]
        sums = _best_sums(own, activity[:, kept], torch.addmm(products, activity[:, held_out], other.T, alpha=-1))
        centred = other - own.mean(1, keepdim=True)
        predicted[:, held_out] = (centred[sums.terms] * sums.weights[..., None]).sum(1)
    return predicted


def _standardised(rows: Tensor) -> Tensor:
    """Give each row a mean of 0 and a length of 1, or all zeros if it never changes."""
    rows = rows.float()
    if rows.numel():
        rows = functional.normalize(rows, torch.inf, dim=1, eps=1e-30)  # so that no square overflows
    centred = (rows - rows.mean(1, keepdim=True)).contiguous()
    length = centred.norm(dim=1, keepdim=True)
    return centred * torch.where(length > 1e-5 * rows.shape[1] ** 0.5, 1 / length, 0)


def _best_sums(presence: Tensor, activity: Tensor, products: Tensor) -> _Sums:
    """Fit to ``(terms, images)`` and ``(neurons, images)``, whose ``(neurons, terms)`` products are at hand."""
    products = torch.addr(products, activity.sum(1), presence.mean(1).nan_to_num(0), alpha=-1)
    presence = presence - presence.mean(1, keepdim=True)
    length = presence.norm(dim=1)
    scale = torch.where(length > 1e-4, 1 / length, 0)
    fits, shortlists = (products * scale).topk(min(_SHORTLIST, len(presence)), dim=1)
    presence = presence * scale[:, None]
    neurons_at_once = max(1, _VALUES_AT_ONCE // (_SHORTLIST * max(1, presence.shape[1])))
    grams = []
    for some in shortlists.split(neurons_at_once):
        rows = presence[some]
        grams.append(rows @ rows.mT)
    places, weights = _add_terms(torch.cat(grams), fits)
    terms = shortlists.gather(1, places)
    return _Sums(terms, weights * scale[terms])


def _add_terms(grams: Tensor, fits: Tensor) -> _Sums:
    """Forward selection: take the term that explains most of what is left, and remove it from all the others.

    Args:
        grams: ``(neurons, shortlist, shortlist)``: the terms' correlations with each other.
        fits: ``(neurons, shortlist)``: their products with the activation.
    """
    every = torch.arange(len(fits), device=fits.device)
    rest = grams  # what remains of the correlations once the chosen terms are removed
    left = fits  # and of the products
    places = []
    gains = []
    is_used = []
    for _ in range(min(MOST_TERMS, fits.shape[1])):
        variance = rest.diagonal(dim1=1, dim2=2)
        gain, place = torch.where((variance > 0.05) & (left > 0), left.square() / variance, 0).max(1)
        places.append(place)
        gains.append(gain)
        is_used.append(gain > _LEAST_GAIN * gains[0])
        slope = rest[every, place] / variance[every, place, None].clamp_min(0.05) * is_used[-1][:, None]
        left = left - slope * left[every, place, None]
        rest = rest - slope[:, :, None] * rest[every, place][:, None]
    chosen = torch.stack(places, dim=1)
    used = torch.stack(is_used, dim=1)
    gram = grams[every[:, None, None], chosen[:, :, None], chosen[:, None]] * (used[:, :, None] & used[:, None])
    weights = torch.linalg.solve_ex(gram + torch.diag_embed(~used + 1e-4), fits.gather(1, chosen) * used).result
    return _Sums(chosen, weights.clamp_min(0))


def _agreement(predicted: Tensor, activity: Tensor, units: Indices) -> tuple[Tensor, Tensor]:
    """The correlation, and by how many standard errors it is above 0. One lucky image gives 1, however far out."""
    parts = _standardised(predicted) * activity
    by_unit = torch.zeros_like(parts).index_add_(1, from_host(units, parts.device), parts)
    correlation = parts.sum(1)
    return correlation.where(activity.any(1), torch.nan), correlation / by_unit.norm(dim=1).clamp_min(1e-12)


def _name(
    vocabulary: tuple[str, ...], terms: list[int], weights: list[float], correlation: float, is_clear: bool
) -> NeuronName:
    kept = [(vocabulary[term], round(weight, 4)) for term, weight in zip(terms, weights, strict=True) if weight > 0]
    return NeuronName(
        terms=tuple(term for term, _ in kept),
        weights=tuple(weight for _, weight in kept),
        correlation=round(correlation, 4),
        is_clear=is_clear,
    )
