"""From evidence to results: fit, share out the credit, and score. It needs no model, no Trainer and no file."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hint_lightning.core.devices import from_host, full_precision, to_host
from hint_lightning.core.errors import listing
from hint_lightning.core.ranks import Ranks
from hint_lightning.hint.measures import localization
from hint_lightning.hint.measures.classifiers import (
    Classifier,
    Linear,
    fit_to_rows,
    least_squares,
    solve,
    target_correlations,
    with_ridge,
)
from hint_lightning.hint.measures.controls import control_groups
from hint_lightning.hint.measures.fit import ConceptClassifier, Fit, pack_triangle, prior_logits
from hint_lightning.hint.measures.paper_shapley import paper_shapley
from hint_lightning.hint.measures.readability import readability
from hint_lightning.hint.measures.samples import Rows
from hint_lightning.hint.measures.shapley import Shapley, variance_shapley
from hint_lightning.hint.pictures.gallery import make_gallery
from hint_lightning.hint.pictures.mistakes import find_mistakes
from hint_lightning.hint.pipeline.evidence import RunEvidence
from hint_lightning.hint.pipeline.options import Options
from hint_lightning.hint.result.layer_result import LayerResult
from hint_lightning.hint.stats import roc
from hint_lightning.hint.stats.image_scores import FEWEST_IMAGES, ImageScores, parent_columns
from hint_lightning.hint.targets.phrases import Phrases
from hint_lightning.language.naming.fitting import fit_names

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
    """Say which images were left out, and which concepts have too few. ``is_partial``: the loader was cut short."""
    for result in results:
        for fault, text in _FAULTS.items():
            if result.counts[fault]:
                share = f"{result.counts[fault]} of {result.counts['probed']}"
                yield f"In {result.layer}, {share} images {text} and were left out."
    if all(result.has_diverged for result in results):  # more images would not help, nor where there is no result
        return
    concepts = results[0].concepts
    cause = " limit_val_batches stops before the loader's end." if is_partial else ""
    unseen = [concept for concept in concepts if not any(_has_images(result, concept) for result in results)]
    if unseen:
        yield f"These concepts lack fit or held-out images, so they have no selectivity: {listing(unseen, 40)}.{cause}"
    own = torch.stack([result.scores["readability_images"] for result in results]).amax(0)
    others = torch.stack([result.scores["readability_other_images"] for result in results]).amax(0)
    few = list(compress(concepts, own.minimum(others) < FEWEST_IMAGES))
    if few:
        yield (
            f"These concepts have fewer than {FEWEST_IMAGES} images, or fewer others, too few to judge a change: "
            f"{listing(few)}.{cause or ' Raise max_images, give more validation images, or choose broader concepts.'}"
        )


def _has_images(result: LayerResult, concept: str) -> bool:
    score = result.score(concept)
    return bool(score.fit_images and score.images)


class _LayerAnalysis:
    """The steps from one layer's evidence to its `result`, and the values that they share."""

    def __init__(self, evidence: RunEvidence, layer: str, options: Options, ranks: Ranks) -> None:
        self._layer = layer
        self._options = options
        self._ranks = ranks
        self._plan = evidence.plan
        self._thumbnails = evidence.thumbnails
        self._evidence = evidence.layers[layer]
        self._fit_rows = self._evidence.fit_rows
        self._held_out = self._evidence.held_out_rows
        self._responsible = self._held_out[self._held_out.classes >= 0]
        self._statistics = statistics = self._evidence.statistics
        self._host_membership = self._plan.hierarchy.membership(self._plan.hierarchy.concepts)
        self._membership = self._host_membership.to(statistics.mean.device)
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
        """Run all steps. This is a collective call."""
        evidence = self._evidence
        options = self._options
        hierarchy = self._plan.hierarchy
        layer = self._plan.layers[self._layer]
        linear, logits = self._classifiers()
        cutoffs = self._cutoffs(logits)
        classifier = ConceptClassifier(
            neurons=layer.neurons,
            mean=self._statistics.mean,
            inverse_std=self._statistics.inverse_std,
            logits=logits,
            cutoffs=cutoffs,
            priors=prior_logits(options.classifier, self._prevalence, cutoffs),
        )
        controls = self._controls()
        del self._factor  # Shapley values need the memory
        shapley, noise_turnover = self._shapley()
        located = localization.score_localization(evidence.annotated, classifier, self._host_membership, self._ranks)
        scores = self._scores(logits, cutoffs) | controls | dict(zip(localization.METRICS, located, strict=True))
        scores["among_siblings"] = self._among_siblings(logits)
        scores["noise_turnover"] = self._or_nan(noise_turnover)
        scores["fit_images"] = self._fit_images()
        readable, image_scores = readability(
            evidence.pooled, hierarchy, seed=options.seed, has_controls=not self._kind.overlap
        )
        scores |= readable
        values, errors = _stored(self._or_nan(shapley.values), self._or_nan(shapley.errors))
        return LayerResult(
            layer=self._layer,
            layout=layer.layout,
            last_stage=self._plan.last_stage,
            grid=layer.maps[1:],
            hierarchy=hierarchy,
            neurons=layer.neurons,
            shapley=values,
            shapley_error=errors,
            scores=dict(zip(scores, _stored(*scores.values()), strict=True)),
            counts=evidence.counts,
            fit=self._fit(linear, cutoffs),
            classifier=options.classifier,
            method=options.shapley,
            seed=options.seed,
            sample=None if options.classifier == "least_squares" else _stored_rows(self._fit_rows),
            image_scores=image_scores,
            use=evidence.effects.use() if evidence.effects else None,
            regions=self._kind.regions,
            phrases=self._kind.concepts_in(hierarchy) if isinstance(self._kind, Phrases) else (),
            **self._pictures(classifier, image_scores),
        )

    def _pictures(self, classifier: ConceptClassifier, image_scores: ImageScores) -> dict[str, Any]:
        """The fields of `LayerResult` that hold pixels. Inputs that are not pictures have none."""
        thumbnails = self._thumbnails
        if thumbnails is None:
            return {}
        evidence = self._evidence
        ranks = self._ranks
        gallery = make_gallery(evidence.candidates, classifier.margins, self._host_membership, thumbnails, ranks)
        return {
            "gallery": gallery,
            "gallery_labels": self._captions(gallery.labels.tolist()) if gallery else (),
            "crops": evidence.peaks.crops(classifier.neurons, thumbnails, ranks),
            "mistakes": find_mistakes(image_scores, evidence.pooled.ordinals, self._plan.hierarchy, thumbnails, ranks),
        }

    def _fit(self, linear: Linear, cutoffs: Tensor) -> Fit:
        parts = {
            "mean": self._statistics.mean,
            "inverse_std": self._statistics.inverse_std,
            "triangle": pack_triangle(self._gram),
            "targets": self._targets,
            "prevalence": self._prevalence,
            "weights": linear.weights,
            "bias": linear.bias,
            "cutoffs": cutoffs,
        }
        return Fit(**dict(zip(parts, _stored(*parts.values()), strict=True)))

    def _fit_images(self) -> Tensor:
        """``(concepts,)``: on how many of a concept's images its classifier was fitted."""
        by_class = self._evidence.fit_images.double()
        if self._kind.overlap:
            return by_class.chunk(2)[0]
        return by_class @ self._membership.double()

    def _captions(self, labels: list[int]) -> tuple[str, ...]:
        """One class would mislead where an image has many."""
        if self._kind.overlap or self._kind.by_position:
            return tuple(f"image {number + 1}" for number in range(len(labels)))
        return tuple(self._plan.class_names[label] for label in labels)

    def _for_concepts(self, class_covariance: Tensor) -> Tensor:
        """Turn ``(classes, neurons)`` covariances into ``(neurons, concepts)`` correlations."""
        if not self._kind.overlap:
            covariance = (class_covariance.T @ self._membership.to(class_covariance)).double()
            return target_correlations(covariance, self._prevalence)
        # Where a concept is unknown, its target stands at the mean, and so speaks neither for a neuron nor against it.
        holds, known = class_covariance.T.double().chunk(2, dim=1)
        correlations = target_correlations(holds - self._prevalence * known, self._prevalence)
        return correlations / self._known.clamp_min(1e-30).sqrt()

    def _targets_and_weights(self, rows: Rows) -> tuple[Tensor, Tensor]:
        return rows.targets(self._membership), rows.weights_for(self._membership.shape[1])

    def _or_nan(self, values: Tensor) -> Tensor:
        return torch.where(self._defined, values, torch.nan)

    def _classifiers(self) -> tuple[Linear, Classifier]:
        """The linear classifiers to store, and the ones that the user chose."""
        linear = least_squares(self._factor, self._targets, self._prevalence)
        rows = self._fit_rows
        kind = self._options.classifier
        if kind == "least_squares" or not len(rows):
            return linear, linear
        chosen = fit_to_rows(kind, rows.values, *self._targets_and_weights(rows), self._factor, seed=self._options.seed)
        if isinstance(chosen, Linear):
            return chosen, chosen
        return linear, chosen

    def _cutoffs(self, logits: Classifier) -> Tensor:
        rows = self._fit_rows
        parts = _by_concepts(logits(rows.values), *self._targets_and_weights(rows))
        cutoffs = torch.cat([roc.best_cutoffs(*part) for part in parts])
        return self._or_nan(cutoffs.nan_to_num(0))  # a concept that the sample missed is cut at even odds

    def _shapley(self) -> tuple[Shapley, Tensor]:
        """The values, and the turnover of top neurons that noise alone gives.

        Two samples of images differ by sqrt(2) times the error of one, so the targets are moved by that much.
        """
        options = self._options
        concepts = self._targets.shape[1]
        moved = self._targets + 2**0.5 * self._for_concepts(self._statistics.class_noise)
        gram = self._gram.float()
        targets = torch.cat([self._targets, moved], dim=1).float()
        sampling: dict[str, Any] = {"permutations": options.permutations, "seed": options.seed, "ranks": self._ranks}
        if options.shapley == "paper":
            rows = _thinned(self._fit_rows, _PAPER_ROWS, options.seed)
            prevalence = self._prevalence.repeat(2).to(gram)
            both = paper_shapley(gram, targets, prevalence, rows.values, rows.weights, **sampling)
        else:
            both = variance_shapley(gram, targets, **sampling)
        values, other = both.values.split(concepts, dim=1)
        errors = both.errors[:, :concepts]
        jitter = torch.randn(values.shape, generator=torch.Generator().manual_seed(options.seed), device="cpu")
        top = _top_rows(values)
        other_top = _top_rows(other + 2**0.5 * errors * jitter.to(errors))
        return Shapley(values, errors), 1 - (top[:, None] == other_top).any(1).double().mean(0)

    def _scores(self, logits: Classifier, cutoffs: Tensor) -> dict[str, Tensor]:
        """Selectivity, F1 and their companions, on the held-out images."""
        rows = self._held_out
        responsible = (rows.classes >= 0).nonzero()[:, 0]
        chunks = []
        for margins, targets, weights in _by_concepts(logits(rows.values) - cutoffs, *self._targets_and_weights(rows)):
            found = roc.roc_area(*(part[responsible] for part in (margins, targets, weights, rows.images)))
            low, high = roc.wilson_interval(found.area, found.trials)
            f1 = roc.f1(margins, targets, weights)
            precision = roc.average_precision(margins, targets, weights)
            parts = [found.area, f1, precision, low, high, found.trials, found.images, found.other_images]
            chunks.append(torch.stack(parts))
        *measured, images, other_images = torch.cat(chunks, dim=1)
        names = "selectivity", "f1", "average_precision", "low", "high", "trials"
        scores = {name: self._or_nan(values) for name, values in zip(names, measured, strict=True)}
        return scores | {"images": images, "other_images": other_images}

    def _among_siblings(self, logits: Classifier) -> Tensor:
        """Knowing "dog" alone sets a husky apart from most classes, so a concept is also scored inside its parent."""
        rows = self._responsible
        own, weights = self._targets_and_weights(rows)
        family = own[:, from_host(np.array(parent_columns(self._plan.hierarchy)), own.device)]
        areas = []
        for values, targets, counted in _by_concepts(logits(rows.values), own, family * weights):
            found = roc.roc_area(values, targets, counted, rows.images)
            areas.append(found.area.where(found.images.minimum(found.other_images) >= _FEWEST_SIBLINGS, torch.nan))
        return self._or_nan(torch.cat(areas))

    def _controls(self) -> dict[str, Tensor]:
        """The selectivity of random groups of classes."""
        if self._kind.overlap:  # a random group's classifier is the sum of its classes' only if they exclude each other
            return dict.fromkeys(("control_mean", "control_high", "p_value"), self._prevalence * torch.nan)
        rows = self._responsible
        is_seen = (self._statistics.class_share > 0).index_fill(0, rows.classes, True)
        seen = is_seen.nonzero()[:, 0]
        weights = solve(self._factor, self._statistics.class_covariance[seen].T)
        logits = weights.T.to(rows.values) @ rows.values.T
        classes = (is_seen.cumsum(0) - 1)[rows.classes]
        controls = control_groups(logits, classes, rows.weights, self._membership[seen], seed=self._options.seed)
        return {
            "control_mean": self._or_nan(controls.mean),
            "control_high": self._or_nan(controls.high),
            "p_value": self._or_nan(controls.p_value),
        }


def _by_concepts(*tensors: Tensor) -> "zip[tuple[Tensor, ...]]":
    """Go through ``(rows, concepts)`` tensors a few concepts at a time, to bound the memory."""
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
