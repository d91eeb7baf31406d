"""What the model makes of a batch's regions, and the explanations and detections that follow from it."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torchvision.ops import batched_nms

from hint_lightning.core.errors import ConfigurationError
from hint_lightning.min_entropy.boxes import has_area, take
from hint_lightning.min_entropy.cliques import clique_sizes
from hint_lightning.min_entropy.losses import local_loss, local_targets


def check_share(share: float) -> None:
    """Refuse a share outside (0, 1]."""
    if not 0 < share <= 1:
        raise ConfigurationError(f"share must lie in (0, 1]; got {share!r}.")


@dataclass(frozen=True)
class RegionExplanation:
    """One class's probability in one image, split among regions, largest part first.

    A region is a clique of overlapping proposals, and is shown by its best box.

    Attributes:
        label: The class's index.
        score: Its probability.
        boxes: ``(regions, 4)`` xyxy in pixels.
        shares: ``(regions,)``, summing to 1.
        sizes: ``(regions,)``: how many proposals each region holds.
    """

    label: int
    score: float
    boxes: Tensor
    shares: Tensor
    sizes: Tensor

    @property
    def contributions(self) -> Tensor:
        """``(regions,)``, summing to `score`."""
        return self.shares * self.score

    def fewest(self, share: float = 0.8) -> Tensor:
        """The boxes of the fewest regions that together give this share of the score."""
        check_share(share)
        if share == 1:
            return self.boxes
        too_few = int((self.shares.cumsum(0) < share).sum())
        return self.boxes[: too_few + 1]


@dataclass(frozen=True)
class RegionScores:
    """The output of `RegionHead`.

    Attributes:
        boxes: The proposals, ``(images, proposals, 4)``.
        logits: The logit of each class's probability ``P``, ``(images, classes)``.
        cliques: For each proposal, the index of its clique's best box, ``(images, proposals)``.
        log_contributions: ``log q`` of each clique at its best box's place, else ``-inf``,
            ``(images, proposals, classes)``.
        discovery: ``log q`` with every proposal on its own, of the same shape.
        localization: Each localization head's logits, ``(heads, images, proposals, classes + 1)``, background last.
    """

    boxes: Tensor
    logits: Tensor
    cliques: Tensor
    log_contributions: Tensor
    discovery: Tensor
    localization: Tensor

    def take(self, rows: Tensor) -> "RegionScores":
        """Copy the scores of some images."""
        parts = {name: part.detach() for name, part in vars(self).items()}
        localization = parts.pop("localization")[:, rows]
        return RegionScores(**{name: part[rows] for name, part in parts.items()}, localization=localization)

    def local_loss(self, labels: Tensor, labelled: Tensor | None = None) -> Tensor:
        """Sum the localization heads' losses, for boolean ``(images, classes)`` labels.

        The first head's pseudo-object is the discovery branch's best box. Each later head adds its forerunner's.
        Images whose ``labelled`` is False are left out.
        """
        objects = self.discovery.argmax(1, keepdim=True)
        total = self.logits.new_zeros(())
        rows = slice(None) if labelled is None else labelled
        for logits in self.localization:
            total = total + local_loss(logits[rows], local_targets(self.boxes, objects, labels)[rows])
            objects = torch.cat([objects, self._object_probabilities(logits).argmax(1, keepdim=True)], 1)
        return total

    def localized(self) -> Tensor:
        """The localization heads' mean probability ``f``, ``(images, proposals, classes)``; NaN with no head."""
        return self._object_probabilities(self.localization).mean(0)

    def chosen(self) -> Tensor:
        """The box of the region that contributes most to each class, ``(images, classes, 4)``."""
        return take(self.boxes, self.log_contributions.argmax(1))

    def global_entropy(self) -> Tensor:
        """The min-entropy of each class's shares: minus the log of the largest, ``(images, classes)``."""
        return -self.log_contributions.log_softmax(1).amax(1)

    def local_entropy(self) -> Tensor:
        """``-log f`` of each class's pseudo-object, ``(images, classes)``."""
        objects = self.discovery.argmax(1, keepdim=True)
        probabilities = self.localized().gather(1, objects)[:, 0]
        return -probabilities.clamp(min=1e-30).log()

    def explanation(self, image: int, label: int | None = None) -> RegionExplanation:
        """Explain one class in one image; by default, the most probable."""
        if label is None:
            label = int(self.logits[image].argmax())
        sizes = clique_sizes(self.cliques[image, None])[0] * has_area(self.boxes[image])
        is_leader = sizes > 0
        boxes = self.boxes[image, is_leader].detach().cpu()
        log_q = self.log_contributions[image, is_leader, label].detach().cpu()
        sizes = sizes[is_leader].cpu()
        log_q, order = log_q.double().sort(descending=True, stable=True)
        score = float(self.logits[image, label].detach().cpu().double().sigmoid())
        return RegionExplanation(label, score, boxes=boxes[order], shares=log_q.softmax(0), sizes=sizes[order])

    def detections(self, *, overlap: float = 0.3, floor: float = 0.005, limit: int = 100) -> list[dict[str, Tensor]]:
        """Give each image's ``boxes``, ``scores`` and ``labels``, best first, as torchvision's detectors do.

        A box's score is the geometric mean of what the two branches give it.

        Args:
            overlap: The IoU above which a better box of the same class suppresses a box.
            floor: The lowest score kept.
            limit: The most detections in an image.
        """
        scores = self.discovery.detach().exp().float()
        if len(self.localization):
            scores = (scores * self.localized().float()).sqrt()
        found = []
        for boxes, own in zip(self.boxes, scores, strict=True):
            places, labels = (own > floor).nonzero().unbind(1)
            kept = batched_nms(boxes[places], own[places, labels], labels, overlap)[:limit]
            places = places[kept]
            labels = labels[kept]
            found.append({"boxes": boxes[places], "scores": own[places, labels], "labels": labels})
        return found

    def _object_probabilities(self, logits: Tensor) -> Tensor:
        return logits.detach().softmax(-1)[..., :-1] * has_area(self.boxes)[..., None]
