"""Sum the findings of one validation up in a result."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torchmetrics.detection import MeanAveragePrecision
from torchmetrics.functional.classification import binary_average_precision
from torchvision.ops import box_iou

from hint_lightning.data.boxes import best_box_iou
from hint_lightning.data.colours import natural_colours, widest_range
from hint_lightning.data.selection import scramble
from hint_lightning.min_entropy.batches import UNKNOWN
from hint_lightning.min_entropy.findings import Finding
from hint_lightning.min_entropy.result import RegionExample, RegionResult

_REGIONS_DRAWN = 3

Boxes = dict[str, Tensor]


def evaluate(
    findings: Sequence[Finding], classes: Sequence[str], *, share: float, run: str, previous: RegionResult | None
) -> tuple[RegionResult, list[str]]:
    """Give the result of one validation, and notes on what limits it.

    Args:
        findings: From all ranks, in any order.
        classes: The class names.
        share: As given to `examine`.
        run: A label for this snapshot in the examples' trails.
        previous: The last result on the same images, against which movement is measured.
    """
    if not findings:
        raise ValueError("No labelled image was seen.")
    finite = [finding for finding in findings if finding.logits.isfinite().all()]
    if not finite:
        raise ValueError("The model's scores are NaN or infinite.")
    finite.sort(key=lambda finding: finding.place)
    labels = torch.stack([finding.labels for finding in finite])
    logits = torch.stack([finding.logits for finding in finite])

    # Most measures have a value for each pair of an image and one of its true classes.
    pair_images, pair_classes = labels.nonzero().unbind(1)
    per_class = {}
    for name in finite[0].measures:
        values = torch.cat([finding.measures[name] for finding in finite])
        per_class[name] = _class_means(values, pair_classes, len(classes))
    per_class["average_precision"] = _average_precisions(logits, labels)
    image_keys = [finite[image].key for image in pair_images.tolist()]
    keys = torch.from_numpy(scramble(image_keys, pair_classes.numpy()))
    chosen = torch.cat([finding.chosen / finding.scale for finding in finite])

    metrics = {
        "accuracy": _accuracy(logits, labels, multilabel=finite[0].multilabel),
        **{name: float(values.nanmean()) for name, values in per_class.items()},
        "map_50": _detection_precision(finite),
        "movement": _movement(keys, chosen, previous),
    }
    colours = widest_range([finding.colours for finding in finite])
    result = RegionResult(
        classes=classes,
        metrics=metrics,
        per_class=per_class | {"images": labels.sum(0)},
        share=share,
        examples=[example for finding in finite if (example := _example(finding, colours, share))],
        runs=[run],
        keys=keys,
        chosen=chosen,
    )
    return _continued(result, previous), _notes(findings, finite)


def _class_means(values: Tensor, labels: Tensor, classes: int) -> Tensor:
    """Average the values of each class, without those that are NaN."""
    known = ~values.isnan()
    sums = values.new_zeros(classes).index_add(0, labels[known], values[known])
    return sums / labels[known].bincount(minlength=classes)


def _accuracy(logits: Tensor, labels: Tensor, *, multilabel: bool) -> float:
    if multilabel:
        right = ((logits > 0) == labels).all(1)
    else:
        right = labels.gather(1, logits.argmax(1, keepdim=True))
    return float(right.double().mean())


def _average_precisions(logits: Tensor, labels: Tensor) -> Tensor:
    precisions = logits.new_full(logits.shape[1:], torch.nan)
    for label in labels.any(0).nonzero()[:, 0].tolist():
        precisions[label] = binary_average_precision(logits[:, label].double().sigmoid(), labels[:, label].long())
    return precisions


def _detection_precision(findings: Sequence[Finding]) -> float:
    """Mean average precision at IoU 0.5, without the images whose objects are not all boxed and named."""
    complete = []
    for finding in findings:
        boxed_classes = set(finding.truth["labels"].tolist())
        if finding.detections is not None and boxed_classes.issuperset(_true_classes(finding)):
            complete.append(without_difficult(finding.detections, finding.truth))
    if not any(len(truth["boxes"]) for _, truth in complete):
        return math.nan
    metric = MeanAveragePrecision(iou_thresholds=[0.5], sync_on_compute=False)
    metric.update([found for found, _ in complete], [truth for _, truth in complete])
    value = float(metric.compute()["map_50"])
    return value if value >= 0 else math.nan


def _true_classes(finding: Finding) -> list[int]:
    return finding.labels.nonzero()[:, 0].tolist()


def without_difficult(found: Boxes, truth: Boxes) -> tuple[Boxes, Boxes]:
    """Drop an image's difficult objects, and the detections that find them: VOC's devkit counts neither.

    A detection finds the object of its class that it overlaps most, from an IoU of 0.5. COCO's crowds are no
    substitute, as they also excuse any small box inside them.
    """
    if len(truth["boxes"]):
        own_class = found["labels"][:, None] == truth["labels"]
        overlaps = box_iou(found["boxes"].float(), truth["boxes"]).nan_to_num(0)
        best, nearest = (overlaps * own_class).max(1)
        counts = (best < 0.5) | ~truth["difficult"][nearest]
        found = {name: values[counts] for name, values in found.items()}
    return found, {name: truth[name][~truth["difficult"]] for name in ("boxes", "labels")}


def _movement(keys: Tensor, chosen: Tensor, previous: RegionResult | None) -> float:
    """One minus the mean IoU between each chosen region and the one chosen before."""
    if previous is None:
        return math.nan
    before = {key: row for row, key in enumerate(previous.keys.tolist())}
    pairs = [(row, before[key]) for row, key in enumerate(keys.tolist()) if key in before]
    if not pairs:
        return math.nan
    now, then = map(list, zip(*pairs, strict=True))
    return float(1 - best_box_iou(chosen[now], previous.chosen[then, None]).mean())


def _example(finding: Finding, colours: Tensor, share: float) -> RegionExample | None:
    if finding.drawn is None:
        return None
    image, explanation = finding.drawn
    needed = len(explanation.fewest(share))
    kept = max(needed, _REGIONS_DRAWN)
    chosen = finding.chosen if len(finding.chosen) else explanation.boxes  # an image may have no true class
    return RegionExample(
        key=finding.key,
        labels=_true_classes(finding),
        predicted=explanation.label,
        score=explanation.score,
        needed=needed,
        pixels=natural_colours(image, colours)[0],
        boxes=explanation.boxes[:kept] / finding.scale,
        shares=explanation.shares[:kept].float(),
        truth=finding.truth["boxes"] / finding.scale,
        trail=chosen[:1] / finding.scale,
    )


def _continued(result: RegionResult, previous: RegionResult | None) -> RegionResult:
    """Put the earlier trails in front, if the same images are drawn."""
    if previous is None or [e.key for e in previous.examples] != [e.key for e in result.examples]:
        return result
    pairs = zip(previous.examples, result.examples, strict=True)
    examples = [replace(now, trail=torch.cat([then.trail, now.trail])) for then, now in pairs]
    return replace(result, examples=examples, runs=[*previous.runs, *result.runs])


def _notes(findings: Sequence[Finding], finite: Sequence[Finding]) -> list[str]:
    notes = []
    if broken := len(findings) - len(finite):
        notes.append(f"{broken} of {len(findings)} images have NaN or infinite scores and are left out.")
    if outside := sum(finding.outside for finding in finite):
        notes.append(f"{outside} true boxes lie wholly outside their images and are left out. Boxes are in pixels.")
    if any((finding.truth["labels"] == UNKNOWN).any() for finding in finite):
        notes.append(
            "Some images have several classes and boxes without box_labels. CorLoc accepts any of their boxes, and "
            "mAP leaves them out."
        )
    return notes
