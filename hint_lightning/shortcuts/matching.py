"""Find a mark that recurs in a class's images, and its outline. This needs no model, and runs on the CPU.

Images are compared by their edges, which a mark keeps on any ground, even if it is half transparent. A mark with a
fixed place shows in the mean of the class's edges. For one that moves, the patches that the model relies on are slid
over the other images. Either way, the images that match are laid on top of each other, and the mark is where their
edges agree.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.fft import irfft2, rfft2
from torch.nn import functional

from hint_lightning.data.colours import shrink

SIDE = 112  # larger pictures are scaled down to this
_FEWEST_CARRIERS = 5  # a carrier is an image that has the mark
_SMALLEST_SHARE = 0.25  # of the class's images
_LARGEST_AREA = 0.45  # more is a repeated image, and no mark
_STRONG_EDGE = 0.2  # of the range of colours
_AGREEMENT = 0.6  # the share of an edge's energy that the images have in common
_LEAST_MATCH = 0.6  # the cosine in an image with the mark
_MOST_USUAL_MATCH = 0.45  # the median cosine in other classes' images
# The shares of a patch's pixels, those with the strongest edges, that are searched for. A small, plain mark has few.
_SEARCHED_SHARES = (0.2, 0.07)
_LEAST_WIDTH = 0.15  # the share of a moving mark's edges that do not run in its main direction
_SAME_COLOUR = 0.06  # of the range of colours
_STEADY = 0.6  # how much colours may vary within a mark, as a share of how much they vary elsewhere


@dataclass(frozen=True)
class Mark:
    """A pattern that recurs in a class's images, at the size ``(h, w)`` at which they were compared.

    Attributes:
        edges: ``(2 * channels, h, w)``: what its edges look like; zero elsewhere.
        mask: ``(h, w)`` boolean: its outline, in one of the images.
        pixels: ``(channels, h, w)``: its usual values there, in the pictures' units.
        scale: ``(channels,)``: the range of those units.
        is_fixed: Whether it always has the same place.
    """

    edges: Tensor
    mask: Tensor
    pixels: Tensor
    scale: Tensor
    is_fixed: bool

    def locate(self, small: Tensor) -> tuple[Tensor, Tensor]:
        """Say which pictures of the mark's size have it, and give their ``(images, h, w)`` masks of it."""
        matches, shifts = EdgeMaps(small, self.scale).best(self.edges, is_fixed=self.is_fixed)
        masks = _rolled(self.mask.expand(len(small), -1, -1), shifts)
        if not self.is_fixed:
            masks = _unwrapped(masks)
        return matches >= _LEAST_MATCH, masks

    def copies(self, count: int, random: np.random.Generator) -> tuple[Tensor, Tensor]:
        """The pixels and masks of so many copies, at random places inside the picture. A fixed mark has only one."""
        if self.is_fixed:
            return self.pixels[None], self.mask[None]
        height, width = self.mask.shape
        places = self.mask.nonzero().numpy()
        down, across = random.integers(-places.min(0), (height, width) - places.max(0), (count, 2)).T
        shifts = torch.from_numpy(down % height * width + across % width)
        pixels = _rolled(self.pixels.expand(count, -1, -1, -1), shifts)
        masks = _rolled(self.mask.expand(count, -1, -1), shifts)
        return pixels, masks


class EdgeMaps:
    """The edges of ``(images, channels, h, w)`` pictures, ready to be searched. Strong edges all count alike."""

    def __init__(self, small: Tensor, scale: Tensor) -> None:
        values = (small / scale[:, None, None])[:, :3]
        down = functional.pad(values.diff(dim=2), (0, 0, 0, 1))
        across = functional.pad(values.diff(dim=3), (0, 1))
        steps = torch.cat([down, across], dim=1)
        strong_energy = values.shape[1] * _STRONG_EDGE**2 / 3
        self.edges = steps * (_energy(steps) + strong_energy).rsqrt()[:, None]
        self.energy = _energy(self.edges)

    @cached_property
    def _spectra(self) -> tuple[Tensor, Tensor]:
        return rfft2(self.edges), rfft2(self.energy)

    def correlations(self, templates: Tensor) -> Tensor:
        """The cosine of each template with what lies under it: ``(templates, images, h, w)``, by its shift."""
        size = templates.shape[2:]
        energy = _energy(templates)
        spectra = rfft2(templates).conj().resolve_conj()
        edge_spectra, energy_spectra = self._spectra
        products = spectra[:, None, 0] * edge_spectra[:, 0]
        for channel in range(1, spectra.shape[1]):
            products.addcmul_(spectra[:, None, channel], edge_spectra[:, channel])
        under = irfft2(rfft2((energy > 0).float()).conj()[:, None] * energy_spectra, size)
        return _cosines(irfft2(products, size), under, energy.sum((1, 2))[:, None, None, None])

    def best(self, template: Tensor, *, is_fixed: bool) -> tuple[Tensor, Tensor]:
        """A template's best match in each image, and its shift as an index into the flattened picture."""
        if not is_fixed:
            return self.correlations(template[None])[0].flatten(1).max(1)
        energy = _energy(template[None])
        products = (self.edges * template).sum((1, 2, 3))
        under = (self.energy * (energy > 0)).sum((1, 2))
        matches = _cosines(products, under, energy.sum())
        return matches, torch.zeros_like(matches, dtype=torch.long)


def small_pictures(pictures: Tensor) -> Tensor:
    """Scale pictures to the size at which they are compared."""
    first = shrink(pictures[:1], SIDE)
    small = first.new_empty(len(pictures), *first.shape[1:])
    for part, target in zip(pictures.split(4), small.split(4), strict=True):  # scaling makes copies
        target.copy_(shrink(part, SIDE))
    return small


def colour_scale(small: Tensor) -> Tensor:
    """The range of each channel, as four standard deviations."""
    return 4 * small.std((0, 2, 3)).clamp_min(1e-12)


class MarkSearch:
    """Looks for marks that a quarter or more of a class's images have, and that other classes' images lack.

    Args:
        own: The class's `small_pictures`.
        others: Some of other classes.
        scale: Their `colour_scale`.
    """

    def __init__(self, own: Tensor, others: Tensor, scale: Tensor) -> None:
        self._pictures = own
        self._other_pictures = others
        self._scale = scale
        self._own = EdgeMaps(own, scale)
        self._others = EdgeMaps(others, scale)
        self._needed = max(_FEWEST_CARRIERS, round(_SMALLEST_SHARE * len(own)))
        self._mean = self._own.edges.mean(0)
        # What all classes have, such as a scanner's border, is no part of a mark.
        common = _shared_edges(self._others.edges)
        lengths = (_energy(self._mean[None]) * _energy(common[None]))[0].sqrt()
        self._is_own = (self._mean * common).sum(0) <= 0.9 * lengths

    def fixed(self) -> Mark | None:
        """The mark that keeps its place."""
        mean = self._mean * self._is_own
        smooth = functional.avg_pool2d(_energy(mean[None]), 5, stride=1, padding=2)[0]
        template = mean * (smooth > smooth.max() / 2)
        matches, shifts = self._own.best(template, is_fixed=True)
        return self._refined(matches, shifts, is_fixed=True)

    def moving(self, images: Tensor, windows: Tensor) -> Mark | None:
        """The mark in some of the ``(images, h, w)`` boolean windows, on the class's images at these indices."""
        if not len(images):
            return None
        energy = self._own.energy[images] * (windows & self._is_own)
        for share in _SEARCHED_SHARES:
            if mark := self._from_strongest(images, energy, max(1, round(share * int(windows[0].sum())))):
                return mark
        return None

    def _from_strongest(self, images: Tensor, energy: Tensor, searched: int) -> Mark | None:
        """Slide so many of each patch's strongest edges over the images, and refine the patch that recurs best."""
        weakest = energy.flatten(1).topk(searched).values[:, -1, None, None]
        patches = self._own.edges[images] * (energy >= weakest.clamp_min(1e-6))[:, None]
        matches, shifts = self._own.correlations(patches).flatten(2).max(2)
        in_own = matches.topk(self._needed).values[:, 1:].mean(1)  # the first is the patch itself
        in_others = self._others.correlations(patches).amax((2, 3)).quantile(0.75, dim=1)
        best = int((in_own - in_others).argmax())
        return self._refined(matches[best], shifts[best], is_fixed=False)

    def _refined(self, matches: Tensor, shifts: Tensor, *, is_fixed: bool) -> Mark | None:
        """Search again for what the best matches share, and then for what all that were found share."""
        carriers = matches.topk(self._needed).indices
        for _ in range(2):
            aligned_edges = _rolled(self._own.edges[carriers] * self._is_own, shifts[carriers], back=True)
            template = _shared_edges(aligned_edges)
            if not template.any() or not (is_fixed or _is_wide(template)):
                return None
            matches, shifts = self._own.best(template, is_fixed=is_fixed)
            carriers = (matches >= _LEAST_MATCH).nonzero()[:, 0]
            if len(carriers) < self._needed:
                return None
        in_others, _ = self._others.best(template, is_fixed=is_fixed)
        if in_others.median() > _MOST_USUAL_MATCH:
            return None
        aligned = _rolled(self._pictures[carriers], shifts[carriers], back=True)
        return self._outlined(template, aligned, is_fixed)

    def _outlined(self, template: Tensor, aligned: Tensor, is_fixed: bool) -> Mark | None:
        """Make the mark, if colours vary less within it than elsewhere. A shape or a texture repeats only its edges."""
        pixels = aligned.median(0).values
        scale = self._scale[:, None, None]
        own_gaps = (aligned - pixels).abs() / scale
        other_gaps = (self._other_pictures - pixels).abs() / scale
        is_same = (_share_alike(own_gaps) >= 0.8) & (_share_alike(other_gaps) < 0.5)
        is_edge = _energy(template[None])[0] > 0
        mask = torch.from_numpy(_outline(is_edge.numpy(), is_same.numpy()))
        if mask.float().mean() > _LARGEST_AREA:
            return None
        spread = own_gaps.mean((0, 1))
        if spread[mask].quantile(0.25) > _STEADY * spread[~mask].median() + 1e-3:
            return None
        return Mark(edges=template, mask=mask, pixels=pixels * mask, scale=self._scale, is_fixed=is_fixed)


def _share_alike(gaps: Tensor) -> Tensor:
    """At each pixel, the share of images whose ``(images, channels, h, w)`` gaps to a colour are all small."""
    return (gaps <= _SAME_COLOUR).all(1).float().mean(0)


def _is_wide(template: Tensor) -> bool:
    """Say whether edges run in more than one direction. A straight line is found in almost any photograph."""
    down, across = template.flatten(1).chunk(2)
    steps = torch.stack([down.flatten(), across.flatten()])
    spreads = torch.linalg.eigvalsh(steps @ steps.T)
    return bool(spreads[0] >= _LEAST_WIDTH * spreads.sum())


def _cosines(products: Tensor, under: Tensor, own: Tensor) -> Tensor:
    """Divide dot products by the lengths, given the energy under the template and the template's own."""
    return products * (under.maximum(own / 4) * own + 1e-6).rsqrt()  # a faint copy is no match


def _shared_edges(aligned: Tensor) -> Tensor:
    """The mean of ``(images, channels, h, w)`` edges where they agree, without the specks that agree by chance."""
    mean = aligned.mean(0)
    shared = _energy(mean[None])[0]
    total = _energy(aligned).mean(0)
    agrees = ((shared > _AGREEMENT * total) & (shared > 0.2)).numpy()
    parts, _ = ndimage.label(agrees, np.ones((3, 3)))
    is_large = np.bincount(parts.ravel())[parts] >= max(5, min(agrees.shape) // 8)
    return mean * torch.from_numpy(agrees & is_large)


def _outline(edges: np.ndarray, is_same: np.ndarray) -> np.ndarray:
    """The pixels on both sides of the shared edges, those joined to them that never change, and any small holes."""
    mask = edges.copy()
    mask[1:] |= edges[:-1]
    mask[:, 1:] |= edges[:, :-1]
    near = ndimage.binary_propagation(mask, np.ones((3, 3)), mask=is_same)
    if near.mean() > _LARGEST_AREA:  # that colour has run into a plain background
        near = ndimage.binary_dilation(mask, np.ones((3, 3)), max(1, min(mask.shape) // 10), mask=is_same)
    holes, _ = ndimage.label(ndimage.binary_fill_holes(near) & ~near)
    hole_sizes = np.bincount(holes.ravel())[holes]
    return near | ((holes > 0) & (hole_sizes < mask.size / 8))


def _rolled(images: Tensor, shifts: Tensor, *, back: bool = False) -> Tensor:
    """Move each image by its shift, an index into the flattened picture. What leaves one border enters the other."""
    if not shifts.any():
        return images
    sign = -1 if back else 1
    width = images.shape[-1]
    moves = [(sign * (shift // width), sign * (shift % width)) for shift in shifts.tolist()]
    return torch.stack([image.roll(move, (-2, -1)) for image, move in zip(images, moves, strict=True)])


def _unwrapped(masks: Tensor) -> Tensor:
    """Drop the sliver of a mask that rolling has taken out at one border and in at the other."""
    for _ in range(2):  # the rows, and then the columns as the rows of the transpose
        rows = masks.sum(2)
        height = rows.shape[1]
        is_lower = torch.arange(height) >= height / 2
        is_split = (rows[:, 0] > 0) & (rows[:, -1] > 0) & (rows[:, height // 2] == 0)
        lies_low = rows[:, is_lower].sum(1) > rows[:, ~is_lower].sum(1)
        stays = ~is_split[:, None] | (is_lower == lies_low[:, None])
        masks = (masks & stays[:, :, None]).mT
    return masks


def _energy(edges: Tensor) -> Tensor:
    """The squared strength of ``(images, channels, h, w)`` edges, as ``(images, h, w)``."""
    return edges.square().sum(1)
