"""From evidence to results: fit, share out the credit, and score. It needs no model, no Trainer and no file."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hint_lightning.core.devices import from_host, full_precision, to_host
from hint_lightning.core.errors import listing
from hint_lightning.core.ranks import Ranks
from hint_lightning.hint import localization, scores
from hint_lightning.hint.classifiers import (
    Classifier,
    Linear,
    fit_to_rows,
    least_squares,
    solve,
    target_correlations,
    with_ridge,
)
from hint_lightning.hint.controls import control_groups
from hint_lightning.hint.evidence import RunEvidence
from hint_lightning.hint.fit import ConceptClassifier, Fit, pack_triangle, prior_logits
from hint_lightning.hint.gallery import make_gallery
from hint_lightning.hint.image_scores import parent_columns
from hint_lightning.hint.mistakes import find_mistakes
from hint_lightning.hint.naming import fit_names
from hint_lightning.hint.options import Options
from hint_lightning.hint.paper_shapley import paper_shapley
from hint_lightning.hint.phrases import Phrases
from hint_lightning.hint.readability import FEWEST_IMAGES, readability
from hint_lightning.hint.result import LayerResult
from hint_lightning.hint.samples import Rows
from hint_lightning.hint.shapley import Shapley, variance_shapley

TOP = 10
_FEWEST_SIBLINGS = 5
_PAPER_ROWS = 1024
_CONCEPTS_AT_ONCE = 128
_FAULTS = {
    "not_finite": "have NaN or infinite activations or saliency",
    "flat": "have the same saliency everywhere (as the plain gradient has before global pooling)",
}


def analyse(evidence: RunEvidence, options: Options, ranks: Ranks) -> tuple[dict[str, LayerResult], list[str]]:
    """Give each layer's result, and the warnings that go with them. The ranks share the work, on their devices."""
    results = {}
    for layer, gathered in evidence.layers.items():
        with full_precision(gathered.fit_images.device):
            results[layer] = _LayerAnalysis(evidence, layer, options, ranks).result()
            if evidence.names is not None:
                names = fit_names(evidence.names, layer, results[layer].neurons, seed=options.seed)
                results[layer] = replace(results[layer], names=names)
    return results, [*evidence.notes, *_notes(list(results.values()), evidence.is_partial)]


def _notes(results: list[LayerResult], is_partial: bool) -> Iterator[str]:
    for result in results:
        for fault, text in _FAULTS.items():
            if result.counts[fault]:
                share = f"{result.counts[fault]} of {result.counts['probed']}"
                yield f"In {result.layer}, {share} images {text} and were left out."
    unseen = [c for c in results[0].concepts if not any(r.score(c).fit_images and r.score(c).images for r in results)]
    cause = " limit_val_batches stops before the loader's end." if is_partial else ""
    if unseen:
        yield f"These concepts lack fit or held-out images, so they have no selectivity: {listing(unseen, 40)}.{cause}"
    own, others = (
        torch.stack([r.scores[f"readability_{n}"] for r in results]).amax(0) for n in ("images", "other_images")
    )
    if few := [c for c, fewest in zip(results[0].concepts, own.minimum(others), strict=True) if fewest < FEWEST_IMAGES]:
        yield (
            f"These concepts have fewer than {FEWEST_IMAGES} images, or fewer others, too few to judge a change: "
            f"{listing(few)}.{cause or ' Raise max_images, give more validation images, or choose broader concepts.'}"
        )


class _LayerAnalysis:
    def __init__(self, evidence: RunEvidence, layer: str, options: Options, ranks: Ranks) -> None:
        self._layer, self._plan, self._thumbnails = layer, evidence.plan, evidence.thumbnails
        self._evidence, self._options, self._ranks = evidence.layers[layer], options, ranks
        self._fit_rows, self._held_out = self._evidence.fit_rows, self._evidence.held_out_rows
        self._responsible = self._held_out[self._held_out.classes >= 0]
        self._statistics = statistics = self._evidence.statistics
        self._membership = self._plan.hierarchy.membership(self._plan.hierarchy.concepts).to(statistics.mean.device)
        self._gram = with_ridge(statistics.correlation)
        self._factor = torch.linalg.cholesky(self._gram)
        self._kind = evidence.plan.chosen_targets(options)
        if self._kind.overlap:
            holds, self._known = statistics.class_share.chunk(2)
            self._prevalence = holds / self._known.clamp_min(1e-30)
        else:
            self._prevalence = statistics.class_share @ self._membership.double()
        self._defined = self._prevalence * (1 - self._prevalence) > 1e-12
        self._targets = self._for_concepts(statistics.class_covariance)

    def result(self) -> LayerResult:
        evidence, plan, options, ranks = self._evidence, self._plan, self._options, self._ranks
        statistics, layer = self._statistics, plan.layers[self._layer]
        linear, logits = self._classifiers()
        cutoffs = self._cutoffs(logits)
        priors = prior_logits(options.classifier, self._prevalence, cutoffs)
        classifier = ConceptClassifier(layer.neurons, statistics.mean, statistics.inverse_std, logits, cutoffs, priors)
        controls = self._controls()
        del self._factor  # Shapley values need the room
        shapley, noise_turnover = self._shapley()
        membership = self._membership.cpu()
        located = localization.score_localization(evidence.annotated, classifier, membership, ranks)
        found = self._scores(logits, cutoffs) | controls | dict(zip(localization.METRICS, located, strict=True))
        found["among_siblings"] = self._among_siblings(logits)
        found["noise_turnover"] = self._or_nan(noise_turnover)
        counted, overlap = evidence.fit_images.double(), self._kind.overlap
        found["fit_images"] = counted.chunk(2)[0] if overlap else counted @ self._membership.double()
        readable, image_scores = readability(
            evidence.pooled, plan.hierarchy, seed=options.seed, has_controls=not overlap
        )
        found |= readable
        gallery, patches, mistakes = None, None, None
        if self._thumbnails is not None:
            gallery = make_gallery(evidence.candidates, classifier.margins, membership, self._thumbnails, ranks)
            patches = evidence.peaks.crops(layer.neurons, self._thumbnails, ranks)
            mistakes = find_mistakes(image_scores, evidence.pooled.ordinals, plan.hierarchy, self._thumbnails, ranks)
        fit = statistics.mean, statistics.inverse_std, pack_triangle(self._gram), self._targets, self._prevalence
        values, errors = _stored(self._or_nan(shapley.values), self._or_nan(shapley.errors))
        return LayerResult(
            layer=self._layer,
            layout=layer.layout,
            grid=layer.maps[1:],
            hierarchy=plan.hierarchy,
            neurons=layer.neurons,
            shapley=values,
            shapley_error=errors,
            scores=dict(zip(found, _stored(*found.values()), strict=True)),
            counts=evidence.counts,
            fit=Fit(*_stored(*fit, linear.weights, linear.bias, cutoffs)),
            classifier=options.classifier,
            method=options.shapley,
            seed=options.seed,
            sample=None if options.classifier == "least_squares" else _stored_rows(self._fit_rows),
            gallery=gallery,
            gallery_labels=self._captions(gallery.labels.tolist()) if gallery else (),
            crops=patches,
            image_scores=image_scores,
            mistakes=mistakes,
            use=evidence.effects.use() if evidence.effects else None,
            logits_fn=options.logits_fn,
            regions=self._kind.regions,
            phrases=self._kind.concepts_in(plan.hierarchy) if isinstance(self._kind, Phrases) else (),
        )

    def _captions(self, labels: list[int]) -> tuple[str, ...]:
        """One class would mislead where an image has many."""
        has_many = self._kind.overlap or self._kind.by_position
        return tuple(f"image {n}" if has_many else self._plan.class_names[label] for n, label in enumerate(labels, 1))

    def _for_concepts(self, class_covariance: Tensor) -> Tensor:
        if not self._kind.overlap:
            covariance = (class_covariance.T @ self._membership.to(class_covariance)).double()
            return target_correlations(covariance, self._prevalence)
        # Where a concept is unknown, its target stands at the mean, and so speaks neither for a neuron nor against it.
        holds, known = class_covariance.T.double().chunk(2, dim=1)
        return (
            target_correlations(holds - self._prevalence * known, self._prevalence)
            / self._known.clamp_min(1e-30).sqrt()
        )

    def _sides(self, rows: Rows) -> tuple[Tensor, Tensor]:
        return rows.targets(self._membership), rows.weights_for(self._membership.shape[1])

    def _or_nan(self, values: Tensor) -> Tensor:
        return torch.where(self._defined, values, torch.nan)

    def _classifiers(self) -> tuple[Linear, Classifier]:
        """The linear classifiers to store, and the ones that the user chose."""
        linear = least_squares(self._factor, self._targets, self._prevalence)
        rows, kind = self._fit_rows, self._options.classifier
        if kind == "least_squares" or not len(rows):
            return linear, linear
        chosen = fit_to_rows(kind, rows.values, *self._sides(rows), self._factor, seed=self._options.seed)
        return chosen if isinstance(chosen, Linear) else linear, chosen

    def _cutoffs(self, logits: Classifier) -> Tensor:
        rows = self._fit_rows
        parts = _by_concepts(logits(rows.values), *self._sides(rows))
        cutoffs = torch.cat([scores.best_cutoffs(*part) for part in parts])
        return self._or_nan(cutoffs.nan_to_num(0))  # a concept that the sample missed is cut at even odds

    def _shapley(self) -> tuple[Shapley, Tensor]:
        """The values, and the turnover of top neurons that noise alone gives.

        Two samples of images differ by sqrt(2) times the error of one, so the targets are moved by that much.
        """
        options, concepts = self._options, self._targets.shape[1]
        moved = self._targets + 2**0.5 * self._for_concepts(self._statistics.class_noise)
        gram, targets = self._gram.float(), torch.cat([self._targets, moved], dim=1).float()
        sampling: dict[str, Any] = {"permutations": options.permutations, "seed": options.seed, "ranks": self._ranks}
        if options.shapley == "paper":
            rows = _thinned(self._fit_rows, _PAPER_ROWS, options.seed)
            prevalence = self._prevalence.repeat(2).to(gram)
            both = paper_shapley(gram, targets, prevalence, rows.values, rows.weights, **sampling)
        else:
            both = variance_shapley(gram, targets, **sampling)
        (values, other), errors = both.values.split(concepts, dim=1), both.errors[:, :concepts]
        jitter = torch.randn(values.shape, generator=torch.Generator().manual_seed(options.seed), device="cpu")
        top, other_top = _top_rows(values), _top_rows(other + 2**0.5 * errors * jitter.to(errors))
        return Shapley(values, errors), 1 - (top[:, None] == other_top).any(1).double().mean(0)

    def _scores(self, logits: Classifier, cutoffs: Tensor) -> dict[str, Tensor]:
        rows, chunks = self._held_out, []
        responsible = (rows.classes >= 0).nonzero()[:, 0]
        for margins, targets, weights in _by_concepts(logits(rows.values) - cutoffs, *self._sides(rows)):
            roc = scores.roc_area(*(part[responsible] for part in (margins, targets, weights, rows.images)))
            low, high = scores.wilson_interval(roc.area, roc.trials)
            f1, precision = scores.f1(margins, targets, weights), scores.average_precision(margins, targets, weights)
            chunks.append(torch.stack([roc.area, f1, precision, low, high, roc.trials, roc.images, roc.other_images]))
        *measured, images, other_images = torch.cat(chunks, dim=1)
        names = "selectivity", "f1", "average_precision", "low", "high", "trials"
        found = {name: self._or_nan(values) for name, values in zip(names, measured, strict=True)}
        return found | {"images": images, "other_images": other_images}

    def _among_siblings(self, logits: Classifier) -> Tensor:
        """Knowing "dog" alone sets a husky apart from most classes, so a concept is also scored inside its parent."""
        rows = self._responsible
        own, weights = self._sides(rows)
        family = own[:, from_host(np.array(parent_columns(self._plan.hierarchy)), own.device)]
        parts = _by_concepts(logits(rows.values), own, family * weights)
        areas = (scores.roc_area(values, targets, weights, rows.images) for values, targets, weights in parts)
        enough = [roc.area.where(roc.images.minimum(roc.other_images) >= _FEWEST_SIBLINGS, torch.nan) for roc in areas]
        return self._or_nan(torch.cat(enough))

    def _controls(self) -> dict[str, Tensor]:
        rows, names = self._responsible, ("control_mean", "control_high", "p_value")
        if self._kind.overlap:  # a random group's classifier is the sum of its classes' only if they exclude each other
            return dict.fromkeys(names, self._prevalence * torch.nan)
        seen = (self._statistics.class_share > 0).index_fill(0, rows.classes, True)
        weights = solve(self._factor, self._statistics.class_covariance[seen].T)
        logits, classes = weights.T.to(rows.values) @ rows.values.T, (seen.cumsum(0) - 1)[rows.classes]
        controls = control_groups(logits, classes, rows.weights, self._membership[seen], seed=self._options.seed)
        return {name: self._or_nan(values) for name, values in zip(names, vars(controls).values(), strict=True)}


def _by_concepts(*tensors: Tensor) -> "zip[tuple[Tensor, ...]]":
    return zip(*(tensor.split(_CONCEPTS_AT_ONCE, dim=1) for tensor in tensors), strict=True)


def _top_rows(values: Tensor) -> Tensor:
    return values.topk(min(TOP, len(values)), dim=0).indices


def _thinned(rows: Rows, limit: int, seed: int) -> Rows:
    order = torch.randperm(len(rows), generator=torch.Generator().manual_seed(seed), device="cpu")
    return rows[order[:limit].to(rows.values.device)]


def _stored(*tensors: Tensor) -> list[Tensor]:
    return to_host([tensor.float().contiguous() for tensor in tensors])


def _stored_rows(rows: Rows) -> Rows:
    return replace(rows, values=rows.values.half()).to(torch.device("cpu"))
