"""The pictures, table and scalars of a generative concept bottleneck."""

from functools import partial

from PIL import Image
from torch import Tensor

from hint_lightning.bottleneck import BottleneckHistory, BottleneckResult
from hint_lightning.bottleneck.result import Evidence
from hint_lightning.reporting.drawing import heat_map, image_grid, overlay, to_image
from hint_lightning.reporting.report import Picture, Report, Table, tag_part

HISTORY = BottleneckHistory
_SIDE, _STRIP_SIDE = 96, 72
_UNTRUSTED = "Do not trust these: the reconstructions are too poor. "
_CAPTIONS = {
    "reconstructions": "Masks are found in the reconstruction. A concept that it loses cannot be grounded.",
    "counterfactuals": "An image moved along each concept's direction, in standard deviations. "
    "Only that concept should fade and grow.",
    "masks": "The bright, outlined pixels change with the concept. If they lie elsewhere, it is read from a shortcut; "
    "a dark image has an empty mask.",
    "layer_shares": "Where in W+ each concept is read, from the coarse layers on the left to the fine ones.",
}


def summary(result: BottleneckResult) -> dict[str, float]:
    """The scalars that sum up a result."""
    return {name: getattr(result, name) for name in ("concept_auc", "grounding_iou", "label_accuracy", "fidelity")}


def report(result: BottleneckResult) -> Report:
    """Everything there is to show of a result."""
    scalars, drawings = summary(result), {"reconstructions": _reconstructions}
    for name, score in result.scores.items():
        scalars |= {f"auc/{tag_part(name)}": score.auc, f"iou/{tag_part(name)}": score.iou}
    if result.evidence:
        drawings |= {"counterfactuals": _counterfactuals, "masks": _masks}
    if result.scores:
        drawings["layer_shares"] = _layer_shares
    pictures = {tag: Picture(partial(draw, result)) for tag, draw in drawings.items()}
    return Report(scalars, pictures, {"concepts": _table(result)} if result.scores else {})


def _table(result: BottleneckResult) -> Table:
    rows = [(name, s.auc, s.iou, s.positives, s.negatives, s.true_masks) for name, s in result.scores.items()]
    caption = f"Concepts on {result.image_count} images. AUC needs images with and without; IoU needs true masks."
    return Table(("concept", "AUC", "IoU", "with", "without", "true masks"), rows, caption)


def _reconstructions(result: BottleneckResult) -> Image.Image:
    verdict = "" if result.trusted else ", too poor for masks to be trusted"
    return image_grid(
        [[to_image(pixels, _SIDE) for pixels in row] for row in (result.images, result.reconstructions)],
        title=f"Reconstructions: fidelity {result.fidelity:.2f}{verdict}",
        note=_CAPTIONS["reconstructions"],
        row_labels=["image", "reconstruction"],
    )


def _counterfactuals(result: BottleneckResult) -> Image.Image:
    steps = sorted([0.0, *result.magnitudes])
    return image_grid(
        [[to_image(pixels, _STRIP_SIDE) for pixels in _strip(e, result.magnitudes)] for e in result.evidence.values()],
        title="Counterfactuals",
        note=_note(result, "counterfactuals"),
        row_labels=[name if e.probabilities[0] >= 0.5 else f"{name} (missed)" for name, e in result.evidence.items()],
        column_labels=["image", *(f"{step:+g}" if step else "0" for step in steps)],
    )


def _strip(evidence: Evidence, magnitudes: list[float]) -> list[Tensor]:
    steps = [0.0, *magnitudes]
    return [evidence.images[0], *(evidence.strip[place] for place in sorted(range(len(steps)), key=steps.__getitem__))]


def _masks(result: BottleneckResult) -> Image.Image:
    annotated = any(evidence.true_masks.any() for evidence in result.evidence.values())
    labels = ["found", "true"] if annotated else ["image", "found"]
    return image_grid(
        [_mask_row(evidence, annotated=annotated) for evidence in result.evidence.values()],
        title="Where each concept is read from",
        note=_note(result, "masks"),
        row_labels=list(result.evidence),
        column_labels=labels * max(len(evidence.images) for evidence in result.evidence.values()),
    )


def _mask_row(evidence: Evidence, *, annotated: bool) -> list[Image.Image | None]:
    row: list[Image.Image | None] = []
    for pixels, mask, truth in zip(evidence.images, evidence.masks, evidence.true_masks, strict=True):
        image = to_image(pixels, _SIDE)
        found = overlay(image, mask.float() / 255)
        row += [found, overlay(image, truth.float() / 255) if truth.any() else None] if annotated else [image, found]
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
    return ("" if result.trusted else _UNTRUSTED) + _CAPTIONS[tag]
