"""The partition of an image's proposals into cliques of overlapping boxes (the paper's equation 2)."""

from typing import Literal

import torch
from torch import Tensor

from hint_lightning.min_entropy.boxes import has_area, overlaps, take

Linkage = Literal["every", "any"]


@torch.no_grad()
def partition(
    boxes: Tensor, scores: Tensor, *, threshold: float = 0.7, top: int = 100, linkage: Linkage = "every"
) -> Tensor:
    """Group the best boxes: start from the best one left, add those that overlap enough, and repeat.

    Args:
        boxes: ``(images, proposals, 4)``.
        scores: ``(images, proposals)``; higher is better.
        threshold: The IoU that counts as overlapping.
        top: How many boxes take part. Each of the rest is a clique by itself.
        linkage: Whether a newcomer must overlap ``"every"`` member or ``"any"``.

    Returns:
        ``(images, proposals)``: for each box, the index of the best box of its clique.
    """
    order = scores.masked_fill(~has_area(boxes), -torch.inf).argsort(dim=1, descending=True, stable=True)[:, :top]
    best = take(boxes, order)
    linked = overlaps(best, best) >= threshold
    linked.diagonal(dim1=1, dim2=2).fill_(True)
    leaders = _link_every(linked) if linkage == "every" else _link_any(linked)
    alone = torch.arange(boxes.shape[1], device=boxes.device).expand_as(scores)
    return alone.scatter(1, order, order.gather(1, leaders))


def _link_every(linked: Tensor) -> Tensor:
    """Let each box in turn join the first clique that admits it, for all images and cliques at once."""
    images = torch.arange(len(linked), device=linked.device)
    admits = torch.zeros_like(linked)  # [image, leader, box]
    leaders = []
    for place in range(linked.shape[1]):
        admits[:, place] = linked[:, place]
        leader = admits[:, : place + 1, place].max(1).indices
        narrowed = admits[images, leader] & linked[:, place]
        admits[:, place] = False
        admits[images, leader] = narrowed
        leaders.append(leader)
    return torch.stack(leaders, 1)


def _link_any(linked: Tensor) -> Tensor:
    """Find connected components by squaring the adjacency matrix, which doubles the path length each time."""
    for _ in range(linked.shape[1].bit_length()):
        linked = linked.float() @ linked.float() > 0
    return linked.max(2).indices


def clique_means(values: Tensor, cliques: Tensor) -> Tensor:
    """Average ``(images, proposals, n)`` over each clique, into its leader's row; the other rows are zero."""
    sums = torch.zeros_like(values).scatter_add(1, cliques[..., None].expand_as(values), values)
    return sums / clique_sizes(cliques).clamp(min=1)[..., None]


def clique_sizes(cliques: Tensor) -> Tensor:
    """Count each clique's boxes, at its leader's place in ``(images, proposals)``; zero elsewhere."""
    return torch.zeros_like(cliques).scatter_add(1, cliques, torch.ones_like(cliques))
