"""The pictures, table and scalars of a generative concept bottleneck."""

import math
from dataclasses import astuple
from functools import partial

from PIL import Image
from torch import Tensor

from hint_lightning.bottleneck import BottleneckHistory, BottleneckResult
from hint_lightning.bottleneck.result import Evidence
from hint_lightning.core.errors import listing
from hint_lightning.reporting.drawing import heat_map, image_grid, overlay, to_image
from hint_lightning.reporting.report import Cell, Chart, Conclusion, Picture, Report, Table, tag_part

HISTORY = BottleneckHistory
_SIDE = 96
_STRIP_SIDE = 72
_UNTRUSTED = "Do not trust these: the reconstructions are too poor. "
_CAPTIONS = {
    "reconstructions": "Masks are found in the reconstruction. A concept that it loses cannot be grounded.",
    "counterfactuals": "An image moved along each concept's direction, in standard deviations. "
    "Only that concept should fade and grow.",
    "masks": "The bright, outlined pixels change with the concept. If they lie elsewhere, it is read from a shortcut; "
    "a dark image has an empty mask. A concept that is not grounded gets none.",
    "layer_shares": "Where in W+ each concept is read, from the coarse layers on the left to the fine ones.",
}


def summary(result: BottleneckResult) -> dict[str, float]:
    """The scalars that sum up a result."""
    return {name: getattr(result, name) for name in ("concept_auc", "grounding_iou", "label_accuracy", "fidelity")}


def report(result: BottleneckResult) -> Report:
    """Everything there is to show of a result."""
    scalars = summary(result)
    for name, score in result.scores.items():
        scalars[f"auc/{tag_part(name)}"] = score.auc
        scalars[f"iou/{tag_part(name)}"] = score.iou
    pictures = {}
    tables = {}
    if len(result.images):
        pictures["reconstructions"] = Picture(partial(_reconstructions, result))
    if result.evidence:
        pictures["counterfactuals"] = Picture(partial(_counterfactuals, result))
    if result.evidence and result.trusted:
        pictures["masks"] = Picture(partial(_masks, result))
    if result.scores:
        pictures["layer_shares"] = Chart(partial(_layer_shares, result))
        tables["concepts"] = _table(result)
    return Report(scalars, pictures, tables, [finding(result)])


def finding(result: BottleneckResult) -> Conclusion:
    """How well the concepts and the class are read, and whether the masks lie where the concepts do."""
    sentences = []
    if not math.isnan(result.concept_auc):
        sentences.append(f"The concepts are read with a mean ROC area of {result.concept_auc:.3f}.")
    if not math.isnan(result.label_accuracy):
        sentences.append(f"From the concepts alone, the class is right for {result.label_accuracy:.1%} of the images.")

    if math.isnan(result.fidelity):
        fidelity = "The reconstructions' fidelity is undefined"
    else:
        fidelity = f"The reconstructions have a fidelity of {result.fidelity:.3f}"
    if not result.trusted:
        sentences.append(f"{fidelity}, so no masks are given: they would not show where a concept is read from.")
        advice = "What to do: train the generator and the encoder further."
        return Conclusion("warning", "concepts", " ".join(sentences), "reconstructions", advice=advice)

    if failed := result.not_grounded:
        sentences.append(f"Not grounded, and so without masks: {listing(failed, 12)}.")
    masks = "other concepts' masks" if failed else "concepts' masks"
    if not math.isnan(result.grounding_iou):
        sentences.append(f"The {masks} overlap the true ones with a mean IoU of {result.grounding_iou:.3f}.")
    elif len(failed) < len(result.scores):
        sentences.append(f"Whether the {masks} lie in the right places is unknown, as there are no true ones.")
    sentences.append(f"{fidelity}.")
    return Conclusion("result", "concepts", " ".join(sentences), "concepts" if result.scores else "reconstructions")


def _table(result: BottleneckResult) -> Table:
    rows: list[tuple[Cell, ...]] = []
    for name, score in result.scores.items():
        counts = (score.positives, score.negatives, score.true_masks)
        rows.append((name, score.auc, score.iou, *counts, _verdict(result, name), *astuple(score.check)))
    columns = ("concept", "AUC", "IoU", "with", "without", "true masks", "check", "shift", "others", "by chance")
    caption = (
        f"Concepts on {result.image_count} images. AUC needs images with and without; IoU needs true masks. "
        "A concept is grounded if an edit inside its masks shifts it by at least 0.1 of the step, more than it shifts "
        "the others, and more than a random edit shifts it by chance."
    )
    return Table(columns, rows, caption)


def _verdict(result: BottleneckResult, concept: str) -> str:
    check = result.scores[concept].check
    if not result.trusted:
        return "withheld"
    if math.isnan(check.own):
        return "not checked"
    return "not grounded" if check.fails else "grounded"


def _reconstructions(result: BottleneckResult) -> Image.Image:
    title = f"Reconstructions: fidelity {result.fidelity:.2f}"
    if not result.trusted:
        title += ", too poor for masks"
    return image_grid(
        [[to_image(pixels, _SIDE) for pixels in row] for row in (result.images, result.reconstructions)],
        title=title,
        note=_CAPTIONS["reconstructions"],
        row_labels=["image", "reconstruction"],
    )


def _counterfactuals(result: BottleneckResult) -> Image.Image:
    cells = []
    names = []
    for name, evidence in result.evidence.items():
        cells.append([to_image(pixels, _STRIP_SIDE) for pixels in _strip(evidence, result.magnitudes)])
        names.append(name if evidence.probabilities[0] >= 0.5 else f"{name} (missed)")
    steps = [f"{step:+g}" if step else "0" for step in sorted([0.0, *result.magnitudes])]
    return image_grid(
        cells,
        title="Counterfactuals",
        note=_note(result, "counterfactuals"),
        row_labels=names,
        column_labels=["image", *steps],
    )


def _strip(evidence: Evidence, magnitudes: list[float]) -> list[Tensor]:
    """A concept's first image, and then its counterfactuals from the least of the concept to the most."""
    steps = [0.0, *magnitudes]
    order = sorted(range(len(steps)), key=steps.__getitem__)
    return [evidence.images[0], *(evidence.strip[place] for place in order)]


def _masks(result: BottleneckResult) -> Image.Image:
    annotated = any(evidence.true_masks.any() for evidence in result.evidence.values())
    labels = ["found", "true"] if annotated else ["image", "found"]
    failed = result.not_grounded
    return image_grid(
        [_mask_row(evidence, annotated=annotated) for evidence in result.evidence.values()],
        title="Where each concept is read from",
        note=_CAPTIONS["masks"],
        row_labels=[f"{name}: not grounded" if name in failed else name for name in result.evidence],
        column_labels=labels * max(len(evidence.images) for evidence in result.evidence.values()),
    )


def _mask_row(evidence: Evidence, *, annotated: bool) -> list[Image.Image | None]:
    row: list[Image.Image | None] = []
    for pixels, mask, truth in zip(evidence.images, evidence.masks, evidence.true_masks, strict=True):
        image = to_image(pixels, _SIDE)
        found = overlay(image, mask.float() / 255)
        if not annotated:
            row += [image, found]
        elif truth.any():
            row += [found, overlay(image, truth.float() / 255)]
        else:
            row += [found, None]
    return row


def _layer_shares(result: BottleneckResult) -> Image.Image:
    shares = result.layer_shares
    return heat_map(
        shares,
        title="Each layer's share of a concept",
        note=_CAPTIONS["layer_shares"],
        row_labels=result.concepts,
        column_labels=[str(layer) for layer in range(shares.shape[1])],
        limits=(0, float(shares.nan_to_num(0).max()) or 1),
        legend="share of variance",
    )


def _note(result: BottleneckResult, tag: str) -> str:
    if result.trusted:
        return _CAPTIONS[tag]
    return _UNTRUSTED + _CAPTIONS[tag]
