"""The discovery and localization branches, on top of a feature map."""

from collections.abc import Sequence
from typing import Any, get_args

import torch
from torch import Tensor, nn
from torchvision.ops import MLP

from hint_lightning.core.errors import ConfigurationError, check_choice, check_count
from hint_lightning.data.boxes import area
from hint_lightning.min_entropy.boxes import enlarge, has_area, pool_boxes
from hint_lightning.min_entropy.cliques import Linkage, clique_means, clique_sizes, partition
from hint_lightning.min_entropy.losses import two_streams
from hint_lightning.min_entropy.scores import RegionScores

_TYPICAL_AREA = 0.16  # of the image; a box this large has its contrast weighted by 1


class RegionHead(nn.Module):
    """Scores proposals on a feature map and adds the scores up to class probabilities.

    What a box holds is read from its inside. Where an object is, is read from the contrast between a box and its
    surroundings, weighted by the box's area: without these two, the smallest telling part of an object wins.

    Args:
        channels: The feature map's.
        classes: How many there are.
        bins: RoI Align's bins along each side of a box.
        hidden: The widths of fully connected layers between pooling and scoring.
        context: The surroundings are the box enlarged by this factor. None scores the inside alone.
        extent: The contrast is weighted by area to this power. Raise it if boxes come out too small.
        localizers: How many localization heads there are. 0 removes the local loss and the recurrence.
        recurrence: How far the localization branch's object probability scales the discovery branch's features.
        clique_overlap: The IoU at which boxes join a clique.
        clique_boxes: How many of the best boxes are grouped into cliques.
        linkage: Whether a box must overlap ``"every"`` member of a clique or ``"any"``.

    Example:
        >>> boxes = torch.tensor([[[0.0, 0, 32, 32], [16, 16, 64, 64]]])
        >>> scores = RegionHead(channels=8, classes=3)(torch.rand(1, 8, 4, 4), boxes, (64, 64))
        >>> scores.logits.shape, scores.chosen().shape
        (torch.Size([1, 3]), torch.Size([1, 3, 4]))
    """

    def __init__(
        self,
        channels: int,
        classes: int,
        *,
        bins: int = 1,
        hidden: Sequence[int] = (),
        context: float | None = 1.5,
        extent: float = 0.75,
        localizers: int = 2,
        recurrence: float = 0.5,
        clique_overlap: float = 0.7,
        clique_boxes: int = 100,
        linkage: Linkage = "every",
    ) -> None:
        super().__init__()
        for option, count in {"channels": channels, "classes": classes, "bins": bins}.items():
            check_count(option, count)
        check_count("localizers", localizers, minimum=0)
        check_count("clique_boxes", clique_boxes)
        check_choice("linkage", linkage, get_args(Linkage))
        if not isinstance(hidden, Sequence) or not all(isinstance(width, int) and width > 0 for width in hidden):
            raise ConfigurationError(f"hidden must be a list of widths, such as [256]; got {hidden!r}.")
        for option, value in {"extent": extent, "recurrence": recurrence}.items():
            if not 0 <= value <= 1:
                raise ConfigurationError(f"{option} must lie in [0, 1]; got {value!r}.")
        if not 0 < clique_overlap <= 1:
            raise ConfigurationError(f"clique_overlap must lie in (0, 1]; got {clique_overlap!r}.")
        if context is not None and not 1 < context <= 10:
            raise ConfigurationError(f"context must lie in (1, 10], or be None; got {context!r}.")
        self.channels = channels
        self.bins = bins
        self.context = context
        self.extent = extent
        self.recurrence = recurrence if localizers else 0.0
        self.clique_overlap = clique_overlap
        self.clique_boxes = clique_boxes
        self.linkage = linkage

        self._widths = list(hidden)
        self.hidden: nn.Module | None = None
        width = channels * bins**2
        if hidden:
            self.hidden = nn.Sequential(MLP(width, list(hidden)), nn.ReLU())
            width = hidden[-1]
        # Every branch scores a box's inside and its contrast: the two halves of one linear layer.
        self._branches = [classes, localizers * (classes + 1)]
        self.score = nn.Linear(width, 2 * sum(self._branches), bias=False)
        self.class_bias = nn.Parameter(torch.zeros(classes))
        self.localization_bias = nn.Parameter(torch.zeros(localizers, classes + 1), requires_grad=localizers > 0)

    def options(self) -> dict[str, Any]:
        """Every argument but ``classes``, in Python's own types."""
        return {
            "channels": int(self.channels),
            "bins": int(self.bins),
            "hidden": self._widths,
            "context": None if self.context is None else float(self.context),
            "extent": float(self.extent),
            "localizers": len(self.localization_bias),
            "recurrence": float(self.recurrence),
            "clique_overlap": float(self.clique_overlap),
            "clique_boxes": int(self.clique_boxes),
            "linkage": self.linkage,
        }

    def forward(self, maps: Tensor, boxes: Tensor, size: Sequence[int]) -> RegionScores:
        """Score the regions of a batch.

        Args:
            maps: ``(images, channels, height, width)``.
            boxes: ``(images, proposals, 4)``, from `stack_proposals`.
            size: The images' height and width.
        """
        inside, contrast = self._read(maps, boxes, size)
        what, located_inside = inside.split(self._branches, -1)
        where, located_contrast = contrast.split(self._branches, -1)
        localization = (located_inside + located_contrast).reshape(*boxes.shape[:2], *self.localization_bias.shape)
        localization = (localization + self.localization_bias).movedim(2, 0)
        if self.recurrence:  # the layers have no bias, so scaling their outputs is scaling the features
            is_object = localization.detach().softmax(-1).mean(0)[..., :-1].amax(-1, keepdim=True)
            weight = 1 - self.recurrence + self.recurrence * is_object
            what = what * weight
            where = where * weight
        what = what + self.class_bias
        real = has_area(boxes)

        discovery, _ = two_streams(what.detach(), where.detach(), real)
        cliques = partition(
            boxes, discovery.amax(-1), threshold=self.clique_overlap, top=self.clique_boxes, linkage=self.linkage
        )
        is_leader = real & (clique_sizes(cliques) > 0)
        log_q, logits = two_streams(clique_means(what, cliques), clique_means(where, cliques), is_leader)
        return RegionScores(
            boxes=boxes,
            logits=logits,
            cliques=cliques,
            log_contributions=log_q,
            discovery=discovery,
            localization=localization,
        )

    def _read(self, maps: Tensor, boxes: Tensor, size: Sequence[int]) -> tuple[Tensor, Tensor]:
        """Score each box's inside, and its weighted contrast, in at least single precision."""
        pooled_boxes = boxes
        if self.context is not None:
            pooled_boxes = torch.cat([boxes, enlarge(boxes, self.context)], 1)
        if self.hidden is None and self.bins == 1:  # a linear layer commutes with averaging, and has fewer outputs
            score_maps = self.score(maps.movedim(1, -1)).movedim(-1, 1)
            scores = pool_boxes(score_maps, pooled_boxes, size, 1)
        else:
            features = pool_boxes(maps, pooled_boxes, size, self.bins)
            if self.hidden is not None:
                features = self.hidden(features)
            scores = self.score(features)
        scores = scores.to(torch.promote_types(scores.dtype, torch.float32))
        own, *around = scores.split(boxes.shape[1], 1)
        inside, contrast = own.chunk(2, -1)
        if around:
            contrast = contrast - around[0].chunk(2, -1)[1]
        covered = area(boxes)[..., None] / (size[0] * size[1])
        return inside, contrast * (covered / _TYPICAL_AREA) ** self.extent
