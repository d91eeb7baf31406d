"""From a concept's map to a box.

A classifier fires on an object's telling parts, and also on other things of its kind, such as the hand that holds it.
So its map is weighted by where the network itself finds the class, and then spread over the cells that look alike.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from hint_lightning.data.batches import Inputs, split_inputs
from hint_lightning.data.boxes import area, strongest_part_boxes
from hint_lightning.data.colours import resize, shrink
from hint_lightning.hint.measures.fit import ConceptClassifier
from hint_lightning.model.head import two_sided
from hint_lightning.model.layout.axes import Size, with_channels_first
from hint_lightning.model.layout.geometry import Geometry
from hint_lightning.model.layout.layouts import Layout
from hint_lightning.model.network import Network

_SIDE = 56  # of the pictures in a `Scene`
_LARGEST_GRID = 32
_LIKE_THE_BORDER = 0.3  # what a map loses where the cells look most like those of the image's border
_LEAST_EVIDENCE = 0.03  # what a cell keeps where the network finds nothing
_OTHER_COLOUR = 0.3  # what two cells' likeness keeps if their colours differ
_SAME_COLOUR = 0.07  # as a share of the mean squared distance between an image's colours
_CUTS = (0.2, 0.25, 0.3, 0.35, 0.4)  # shares of a map's range
_MIDDLE_CUT = _CUTS[2]
_SMALL = 0.1  # shares of the cells above the middle cut
_LARGE = 0.3
# For a small object on a calm ground. Contrasts are squared distances from the ground's colour, over the ground's own.
_TRIMMED_AT = (32, 32)
_LEAST_GROUND = 0.65
_CALM_CONTRAST = 12
_OBJECT_CONTRAST = 4


@dataclass(frozen=True)
class Scene:
    """What a box rests on beside its layer. Both parts lie evenly on the images.

    Attributes:
        pictures: ``(images, channels, h, w)``: small copies. They are the finest layer that there is.
        evidence: ``(images, h, w)`` from `class_evidence`, if the model is a classifier.
    """

    pictures: Tensor
    evidence: Tensor | None = None

    @classmethod
    def of(cls, images: Tensor, axes: str, evidence: Tensor | None = None) -> "Scene":
        """Shrink a batch with these axes."""
        return cls(shrink(with_channels_first(images, axes), _SIDE), evidence)

    def __getitem__(self, rows: slice) -> "Scene":
        return Scene(self.pictures[rows], None if self.evidence is None else self.evidence[rows])


def class_evidence(network: Network, inputs: Inputs, layer: str, layout: Layout, classes: Tensor) -> Tensor:
    """Map what each cell of the last stage adds to a logit, as ``(images, h, w)`` in [0, 1].

    That is exact where the head averages over the cells. Where it does not, as in most transformers, the map is all 1.

    Args:
        network: With its head.
        inputs: A batch.
        layer: The last stage.
        layout: Its layout, with its geometry.
        classes: ``(images or 1, classes)`` boolean. The map is of the one among them with the highest logit.
    """
    shape = split_inputs(inputs)[0].shape
    with network.observing(), network.tapped(inputs, [layer]) as (logits, outputs):
        logits = two_sided(logits)[:, : classes.shape[1]]
        best = logits.masked_fill(~classes.to(logits.device), -torch.inf).argmax(1, keepdim=True)
        (gradient,) = torch.autograd.grad(logits.gather(1, best).sum(), outputs[layer])
    gradient = layout.to_maps(gradient, shape).float()
    added = (gradient * layout.to_maps(outputs[layer].detach(), shape)).sum(1)
    evenness = gradient.mean((2, 3)).square().sum(1) / gradient.square().mean((2, 3)).sum(1)
    maps = layout.geometry.draw(added, (_SIDE, _SIDE)).relu()
    peaks = maps.amax((1, 2), keepdim=True)
    return torch.where((evenness[:, None, None] > 0.4) & (peaks > 0), maps / peaks, 1)


def object_maps(
    classifier: ConceptClassifier, margins: Tensor, features: Tensor, geometry: Geometry, scene: Scene
) -> Tensor:
    """Turn ``(images, concepts, h, w)`` margins into maps that cover whole objects. A fine grid is shrunk.

    Args:
        classifier: Whose margins they are, with the same concepts.
        margins: Its logits less its cut-offs.
        features: ``(images, neurons, h, w)``: of its own neurons.
        geometry: The layer's.
        scene: The images'.
    """
    odds = margins + (classifier.cutoffs - classifier.priors).to(margins)[:, None, None]
    maps = shrink((2 * odds).sigmoid(), _LARGEST_GRID)  # soft, so that one strong part does not rule
    grid = maps.shape[2:]
    if scene.evidence is not None:
        maps = maps * (_LEAST_EVIDENCE + geometry.on_grid(scene.evidence.to(maps), grid)).sqrt()[:, None]
    colours = geometry.on_grid(scene.pictures.to(maps).flatten(0, 1), grid).unflatten(0, scene.pictures.shape[:2])
    return spread(maps, shrink(classifier.standardised(features), _LARGEST_GRID), colours)


def spread(maps: Tensor, features: Tensor, colours: Tensor) -> Tensor:
    """Average each cell of ``(images, maps, h, w)`` with those that look like it, two or three times over.

    A small object has few cells like its own, so where a map stays small, the weights are squared.

    Args:
        maps: What to spread.
        features: Standardised, ``(images, neurons, h, w)``. Their positive cosines are the weights. Only the
            most alike third of the cells counts, or a wide ground would drown a small object.
        colours: ``(images, channels, h, w)``. Features blur an object's edge, and colours keep it.
    """
    unit = functional.normalize(features.flatten(2), dim=1)
    colours = colours.flatten(2) - colours.mean((2, 3))[:, :, None]
    lengths = colours.square().sum(1, keepdim=True)
    distances = (lengths + lengths.mT - 2 * colours.mT @ colours).clamp_min(0)
    usual = distances.mean((1, 2), keepdim=True).clamp_min(1e-12)
    likeness = (unit.mT @ unit).relu_() * (_OTHER_COLOUR + (-distances / (_SAME_COLOUR * usual)).exp())
    least = likeness.topk(math.ceil(likeness.shape[1] / 3), dim=1).values[:, -1:]
    likeness = likeness * (likeness >= least)
    wide = _averaged(maps, likeness)
    share = (_from_zero_to_one(wide.flatten(2)) > _MIDDLE_CUT).float().mean(2)[:, :, None, None]
    largeness = ((share - _SMALL) / (_LARGE - _SMALL)).clamp(0, 1)
    return _averaged(maps, likeness.square()).lerp(wide, largeness.to(wide))


def _averaged(maps: Tensor, likeness: Tensor) -> Tensor:
    """Average with ``(images, cells, cells)`` weights, and dim what is like the image's border."""
    weights = functional.normalize(likeness, p=1, dim=1)
    twice = maps.flatten(2) @ weights @ weights
    values = _from_zero_to_one((twice + twice @ weights) / 2)
    border = functional.pad(maps.new_zeros([max(0, side - 2) for side in maps.shape[2:]]), (1, 1, 1, 1), value=1)
    like_border = border[: maps.shape[2], : maps.shape[3]].reshape(1, -1) @ weights @ weights
    return (values * (1 - _LIKE_THE_BORDER * _from_zero_to_one(like_border))).view_as(maps)


def _from_zero_to_one(values: Tensor) -> Tensor:
    values = values - values.amin(-1, keepdim=True)
    return values / values.amax(-1, keepdim=True).clamp_min(1e-6)


def boxes_from_maps(maps: Tensor, geometry: Geometry, size: Size, pictures: Tensor | None = None) -> Tensor:
    """Box each ``(images, h, w)`` map in an image of that ``size``: the mean box of its strongest part at a few cuts.

    With a `Scene`'s ``pictures``, the box of a small object on a calm ground is trimmed to what stands out from it.
    """
    maps = maps - maps.amin((1, 2), keepdim=True)
    drawn = _to_one(geometry.draw(maps, size))
    boxes = torch.stack([strongest_part_boxes(drawn, drawn > cut) for cut in _CUTS]).mean(0)
    if pictures is None:
        return boxes
    coarse = _to_one(geometry.draw(maps, _TRIMMED_AT))
    outlines = strongest_part_boxes(coarse, _standing_out(coarse, pictures.to(coarse)))
    outlines = outlines * outlines.new_tensor([size[1] / _TRIMMED_AT[1], size[0] / _TRIMMED_AT[0]] * 2)
    trimmed = torch.cat([boxes[:, :2].maximum(outlines[:, :2]), boxes[:, 2:].minimum(outlines[:, 2:])], dim=1)
    return torch.where(area(trimmed)[:, None] > 0, trimmed, boxes)


def _to_one(maps: Tensor) -> Tensor:
    return maps / maps.amax((1, 2), keepdim=True)


def _standing_out(maps: Tensor, pictures: Tensor) -> Tensor:
    """Mark the mapped pixels that differ from a calm ground; none if the ground is busy, or the object large.

    Cells see beyond their own pixels, so a map has a halo. That adds little to a large box, and doubles a small one.
    """
    colours = functional.avg_pool2d(resize(pictures, _TRIMMED_AT), 3, stride=1, padding=1, count_include_pad=False)

    def mean(values: Tensor, where: Tensor) -> Tensor:
        return (values * where).sum((-2, -1), keepdim=True) / where.sum((-2, -1), keepdim=True)

    ground = maps < min(_CUTS)
    distances = (colours - mean(colours, ground[:, None])).square().sum(1)
    contrasts = distances / mean(distances, ground).clamp_min(1e-3 * distances.amax((1, 2), keepdim=True))
    core = mean(contrasts, maps > 0.8)
    is_small = ground.float().mean((1, 2), keepdim=True) > _LEAST_GROUND
    stands_out = contrasts > (core / 8).clamp_min(_OBJECT_CONTRAST)
    return stands_out & ~ground & is_small & (core > _CALM_CONTRAST)


def concept_boxes(classifier: ConceptClassifier, features: Tensor, geometry: Geometry, scene: Scene) -> Tensor:
    """Box the concept of a refitted classifier, given a layer's ``(images, channels, h, w)`` features."""
    selected = features[:, list(classifier.neurons)]
    maps = object_maps(classifier, classifier.margins(selected), selected, geometry, scene)
    return boxes_from_maps(maps[:, 0], geometry, geometry.size, scene.pictures)
