"""Where in each image the model finds its label.

A position's reliance is the sum over neurons of (activation - the neuron's mean) x gradient: to first order, what the
label's margin loses when that position is replaced by the mean.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from hint_lightning.core.devices import from_host, to_host
from hint_lightning.data.editing import squares
from hint_lightning.data.selection import Indices
from hint_lightning.model.layout.geometry import Geometry
from hint_lightning.shortcuts.passes import Passes
from hint_lightning.shortcuts.pool import KeptImages

_FOR_THE_MEAN = 24  # images
_GRID = 32  # the peak is placed to this fraction of the image


@dataclass(frozen=True)
class RelianceMaps:
    """One row an image, on the CPU.

    Attributes:
        predicted: The class that the model sees.
        centres: ``(images, 2)``: (y, x), from 0 to 1, of the square that the label relies on most.
        peaks: The reliance there.
        neurons: ``(images, neurons)``: each neuron's reliance within that square.
        outside: The share of the positive reliance that lies outside the object.
        area: The share of the image that does; 1 without a box or mask.
    """

    predicted: Tensor
    centres: Tensor
    peaks: Tensor
    neurons: Tensor
    outside: Tensor
    area: Tensor


def measure_reliance(passes: Passes, kept: KeptImages, rows: Indices) -> RelianceMaps:
    """Run some of the kept images forwards, and backwards as far as the layer. It waits for the device at the end."""
    usual = kept.pictures[:_FOR_THE_MEAN]
    labels = from_host(kept.labels[rows], passes.device)
    anything = labels.new_zeros(len(usual))
    means = passes.in_parts(len(usual), lambda rows: passes.gradients(usual[rows], anything[rows])[1].mean((2, 3)))
    mean = torch.cat(means).mean(0)[:, None, None]

    def measure(part: slice) -> tuple[Tensor, ...]:
        pictures, objects = kept.take(rows[part])
        logits, features, gradient = passes.gradients(pictures, labels[part])
        return _summarise(logits, (features - mean) * gradient, objects, passes.geometry)

    columns = zip(*passes.in_parts(len(rows), measure), strict=True)
    is_finite, *fields = to_host([torch.cat(parts) for parts in columns])
    if not is_finite.all():
        raise FloatingPointError("The model's logits or gradients are not finite, so nothing can be said of shortcuts.")
    return RelianceMaps(*fields)


def _summarise(logits: Tensor, reliance: Tensor, objects: Tensor, geometry: Geometry) -> tuple[Tensor, ...]:
    """From ``(images, neurons, h, w)`` reliance: whether each image's is finite, and the fields of `RelianceMaps`."""
    maps = reliance.sum(1, keepdim=True)
    grid = reliance.shape[2:]
    positive = maps.clamp_min(0)
    drawn = geometry.draw(positive[:, 0], (_GRID, _GRID))[:, None]
    smooth = functional.avg_pool2d(drawn, 7, stride=1, padding=3, count_include_pad=False)
    peaks, places = smooth.flatten(1).max(1)
    centres = (torch.stack([places // _GRID, places % _GRID], dim=1) + 0.5) / _GRID
    inside = geometry.on_grid(squares(centres, (_GRID, _GRID)), grid)[:, None]
    neurons = (reliance * inside).sum((2, 3))
    background = 1 - geometry.on_grid(objects, grid)[:, None]
    outside = (positive * background).sum((1, 2, 3)) / positive.sum((1, 2, 3))
    area = (~objects).float().mean((1, 2))
    is_finite = (logits.sum(1) + maps.sum((1, 2, 3))).isfinite()
    return is_finite, logits.argmax(1), centres, peaks, neurons, outside, area
