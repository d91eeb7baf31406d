"""What one validation showed about the model's regions."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from torch import Tensor

from hint_lightning.storage.history import BaseHistory
from hint_lightning.storage.snapshot import Record


@dataclass(frozen=True)
class RegionExample:
    """One of the fixed images that are drawn. Boxes are xyxy, as shares of its width and height.

    Attributes:
        key: Identifies the image from one snapshot to the next.
        labels: The classes that it truly has.
        predicted: The most probable class, which the regions explain.
        score: That class's probability.
        needed: How many regions it takes to reach the result's ``share`` of the score.
        pixels: A thumbnail, ``(3, h, w)`` bytes.
        boxes: The best regions, at least the ``needed`` ones, ``(regions, 4)``.
        shares: Their shares of the score.
        truth: The true boxes, ``(objects, 4)``.
        trail: The region chosen for its first true class in each snapshot so far, ``(snapshots, 4)``.
    """

    key: int
    labels: list[int]
    predicted: int
    score: float
    needed: int
    pixels: Tensor
    boxes: Tensor
    shares: Tensor
    truth: Tensor
    trail: Tensor


@dataclass(frozen=True)
class RegionResult:
    """Measurements of a `MinEntropyClassifier` on one set of images. What is undefined is NaN.

    Attributes:
        classes: The class names.
        metrics: ``accuracy``, ``corloc`` and the rest, by name.
        per_class: ``images``, ``average_precision``, ``corloc`` and the two entropies, ``(classes,)`` each.
        share: The share of the score that the ``needed`` regions reach.
        examples: The images that are drawn.
        runs: A label, usually the epoch, for each step of the examples' trails.
        keys: Identifies each pair of an image and one of its true classes, ``(pairs,)``.
        chosen: The region that contributes most to each pair, ``(pairs, 4)`` as shares of the image's sides.
    """

    classes: Sequence[str]
    metrics: Mapping[str, float]
    per_class: Mapping[str, Tensor]
    share: float
    examples: Sequence[RegionExample]
    runs: Sequence[str]
    keys: Tensor
    chosen: Tensor

    def without_images(self) -> Self:
        """A copy without anything that holds input pixels."""
        examples = [replace(example, pixels=example.pixels[:, :0, :0]) for example in self.examples]
        return replace(self, examples=examples)

    def to_record(self) -> Record:
        """Take the result apart for storing."""
        tensors = {"keys": self.keys, "chosen": self.chosen}
        tensors |= {f"per_class/{name}": values for name, values in self.per_class.items()}
        examples = []
        for index, example in enumerate(self.examples):
            values = vars(example)
            tensors |= {f"{index}/{name}": value for name, value in values.items() if isinstance(value, Tensor)}
            examples.append({name: value for name, value in values.items() if not isinstance(value, Tensor)})
        meta = {
            "classes": list(self.classes),
            "metrics": {name: None if math.isnan(value) else value for name, value in self.metrics.items()},
            "share": self.share,
            "examples": examples,
            "runs": list(self.runs),
        }
        return Record(meta, tensors)

    @classmethod
    def from_record(cls, record: Record) -> Self:
        """Put a stored result together again."""
        meta = record.meta
        return cls(
            classes=meta["classes"],
            metrics={name: math.nan if value is None else value for name, value in meta["metrics"].items()},
            per_class=record.under("per_class"),
            share=meta["share"],
            examples=[RegionExample(**values, **record.under(index)) for index, values in enumerate(meta["examples"])],
            runs=meta["runs"],
            keys=record.tensors["keys"],
            chosen=record.tensors["chosen"],
        )


class RegionHistory(BaseHistory[RegionResult]):
    """The snapshots of a `RegionEntropyCallback`. ``RegionHistory.load(log_dir)`` reads them from disk."""

    method = "min_entropy"
    result_type = RegionResult
