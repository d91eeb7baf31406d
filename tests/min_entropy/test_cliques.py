import pytest
import torch
from torchvision.ops import box_iou

from hint_lightning.min_entropy.cliques import clique_means, partition


def one_clique_at_a_time(boxes, scores, top, linkage):
    """The paper's procedure, word for word."""
    linked, admits = (box_iou(boxes, boxes) >= 0.7).tolist(), {"every": all, "any": any}[linkage]
    leaders, left = list(range(len(boxes))), scores.argsort(descending=True)[:top].tolist()
    while left:
        clique = [left.pop(0)]
        while joining := [box for box in left if admits(linked[box][member] for member in clique)]:
            left.remove(joining[0])
            clique.append(joining[0])
            leaders[joining[0]] = clique[0]
    return leaders


@pytest.mark.parametrize("linkage", ["every", "any"])
@pytest.mark.parametrize("top", [1, 25, 100])
def test_partition_matches_the_sequential_procedure(random_boxes, linkage, top):
    boxes, scores = random_boxes(6, 40), torch.rand(6, 40, generator=torch.Generator().manual_seed(1))
    cliques = partition(boxes, scores, top=top, linkage=linkage)
    assert cliques.tolist() == [one_clique_at_a_time(*image, top, linkage) for image in zip(boxes, scores, strict=True)]
    assert torch.equal(cliques.gather(1, cliques), cliques)  # each leader is in its own clique
    assert (scores.gather(1, cliques) >= scores).all()
    assert (len(cliques[0].unique()) < 40) == (top > 1)


@pytest.mark.parametrize(("linkage", "expected"), [("every", [0, 0, 2, 2, 4]), ("any", [0, 0, 0, 0, 4])])
def test_a_chain_is_one_clique_only_under_any_linkage_and_padding_joins_none(linkage, expected):
    boxes = torch.tensor([[[shift, 0, shift + 20.0, 10] for shift in (0, 3, 6, 9)] + [[0, 0, 0, 0]]])
    assert partition(boxes, torch.tensor([[4.0, 3, 2, 1, 9]]), linkage=linkage).tolist() == [expected]


def test_means_are_at_the_leaders():
    means = clique_means(torch.tensor([[[1.0], [2], [6]]]), torch.tensor([[2, 1, 2]]))
    assert means.flatten().tolist() == [0, 2, 3.5]
