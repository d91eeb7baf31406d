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

from hint_lightning.core.colours import shrink

SIDE = 112  # larger pictures are scaled down to this
_FEWEST_CARRIERS, _SMALLEST_SHARE = 5, 0.25
_LARGEST_AREA = 0.45  # more is a repeated image, and no mark
_STRONG_EDGE = 0.2  # of the range of colours
_AGREEMENT = 0.6  # the share of an edge's energy that the images have in common
_LEAST_MATCH, _MOST_USUAL_MATCH = 0.6, 0.45  # cosines: in an image with the mark, and in the median stranger
_SEED_EDGES = 0.2  # the share of a patch's pixels, those with the strongest edges, that is searched for
_LEAST_WIDTH = 0.15  # the share of a moving mark's edges that do not run in its main direction
_SAME_COLOUR, _STEADY = 0.06, 0.6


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
        return matches >= _LEAST_MATCH, masks if self.is_fixed else _unwrapped(masks)

    def copies(self, count: int, random: np.random.Generator) -> tuple[Tensor, Tensor]:
        """The pixels and masks of so many copies, at random places inside the picture. A fixed mark has only one."""
        if self.is_fixed:
            return self.pixels[None], self.mask[None]
        (height, width), places = self.mask.shape, self.mask.nonzero().numpy()
        down, across = random.integers(-places.min(0), (height, width) - places.max(0), (count, 2)).T
        shifts = torch.from_numpy(down % height * width + across % width)
        return _rolled(self.pixels.expand(count, -1, -1, -1), shifts), _rolled(self.mask.expand(count, -1, -1), shifts)


class EdgeMaps:
    """The edges of ``(images, channels, h, w)`` pictures, ready to be searched. Strong edges all count alike."""

    def __init__(self, small: Tensor, scale: Tensor) -> None:
        values = (small / scale[:, None, None])[:, :3]
        steps = torch.cat(
            [functional.pad(values.diff(dim=2), (0, 0, 0, 1)), functional.pad(values.diff(dim=3), (0, 1))], dim=1
        )
        self.edges = steps * (_energy(steps) + values.shape[1] * _STRONG_EDGE**2 / 3).rsqrt()[:, None]
        self.energy = _energy(self.edges)

    @cached_property
    def _spectra(self) -> tuple[Tensor, Tensor]:
        return rfft2(self.edges), rfft2(self.energy)

    def correlations(self, templates: Tensor) -> Tensor:
        """The cosine of each template with what lies under it: ``(templates, images, h, w)``, by its shift."""
        size, energy = templates.shape[2:], _energy(templates)
        spectra, (edge_spectra, energy_spectra) = rfft2(templates).conj().resolve_conj(), self._spectra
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
        matches = _cosines(
            (self.edges * template).sum((1, 2, 3)), (self.energy * (energy > 0)).sum((1, 2)), energy.sum()
        )
        return matches, torch.zeros_like(matches, dtype=torch.long)


def small_pictures(pictures: Tensor) -> Tensor:
    """Scale pictures to the size at which they are compared."""
    return shrink(pictures, SIDE)


def colour_scale(small: Tensor) -> Tensor:
    """The range of each channel, as four standard deviations."""
    return 4 * small.std((0, 2, 3)).clamp_min(1e-12)


class MarkSearch:
    """Looks for marks that a quarter or more of a class's images have, and that other classes' images lack.

    Args:
        own: The class's `small_pictures`.
        strangers: Some of other classes.
        scale: Their `colour_scale`.
    """

    def __init__(self, own: Tensor, strangers: Tensor, scale: Tensor) -> None:
        self._pictures, self._stranger_pictures, self._scale = own, strangers, scale
        self._own, self._strangers = EdgeMaps(own, scale), EdgeMaps(strangers, scale)
        self._needed = max(_FEWEST_CARRIERS, round(_SMALLEST_SHARE * len(own)))
        self._mean, common = self._own.edges.mean(0), _shared_edges(self._strangers.edges)
        # What all classes have, such as a scanner's border, is no part of a mark.
        self._is_own = (self._mean * common).sum(0) <= 0.9 * (_energy(self._mean[None]) * _energy(common[None]))[
            0
        ].sqrt()

    def fixed(self) -> Mark | None:
        """The mark that keeps its place."""
        mean = self._mean * self._is_own
        smooth = functional.avg_pool2d(_energy(mean[None]), 5, 1, 2)[0]
        return self._refined(*self._own.best(mean * (smooth > smooth.max() / 2), is_fixed=True), is_fixed=True)

    def moving(self, seeds: Tensor, windows: Tensor) -> Mark | None:
        """The mark in some of the ``(seeds, h, w)`` boolean windows on these rows of the class's images."""
        if not len(seeds):
            return None
        energy = self._own.energy[seeds] * (windows & self._is_own)
        weakest = energy.flatten(1).topk(max(1, round(_SEED_EDGES * int(windows[0].sum())))).values[:, -1, None, None]
        patches = self._own.edges[seeds] * (energy >= weakest.clamp_min(1e-6))[:, None]
        matches, shifts = self._own.correlations(patches).flatten(2).max(2)
        usual = self._strangers.correlations(patches).amax((2, 3)).quantile(0.75, dim=1)
        best = int((matches.topk(self._needed).values[:, 1:].mean(1) - usual).argmax())  # the first is the patch itself
        return self._refined(matches[best], shifts[best], is_fixed=False)

    def _refined(self, matches: Tensor, shifts: Tensor, *, is_fixed: bool) -> Mark | None:
        """Search again for what the best matches share, and then for what all that were found share."""
        carriers = matches.topk(self._needed).indices
        for _ in range(2):
            template = _shared_edges(_rolled(self._own.edges[carriers] * self._is_own, shifts[carriers], back=True))
            if not template.any() or not (is_fixed or _is_wide(template)):
                return None
            matches, shifts = self._own.best(template, is_fixed=is_fixed)
            carriers = (matches >= _LEAST_MATCH).nonzero()[:, 0]
            if len(carriers) < self._needed:
                return None
        if self._strangers.best(template, is_fixed=is_fixed)[0].median() > _MOST_USUAL_MATCH:
            return None
        return self._outlined(template, _rolled(self._pictures[carriers], shifts[carriers], back=True), is_fixed)

    def _outlined(self, template: Tensor, aligned: Tensor, is_fixed: bool) -> Mark | None:
        """Make the mark, if colours vary less within it than elsewhere. A shape or a texture repeats only its edges."""
        pixels, scale = aligned.median(0).values, self._scale[:, None, None]
        own, other = ((pictures - pixels).abs() / scale for pictures in (aligned, self._stranger_pictures))
        own_share, other_share = ((gaps <= _SAME_COLOUR).all(1).float().mean(0) for gaps in (own, other))
        is_same = (own_share >= 0.8) & (other_share < 0.5)
        mask = torch.from_numpy(_outline(_energy(template[None])[0].numpy() > 0, is_same.numpy()))
        spread = own.mean((0, 1))
        if mask.float().mean() > _LARGEST_AREA or spread[mask].quantile(0.25) > _STEADY * spread[~mask].median() + 1e-3:
            return None
        return Mark(template, mask, pixels * mask, self._scale, is_fixed)


def _is_wide(template: Tensor) -> bool:
    """Say whether edges run in more than one direction. A straight line is found in almost any photograph."""
    down, across = template.flatten(1).chunk(2)
    steps = torch.stack([down.flatten(), across.flatten()])
    spreads = torch.linalg.eigvalsh(steps @ steps.T)
    return bool(spreads[0] >= _LEAST_WIDTH * spreads.sum())


def _cosines(products: Tensor, under: Tensor, own: Tensor) -> Tensor:
    return products * (under.maximum(own / 4) * own + 1e-6).rsqrt()  # a faint copy is no match


def _shared_edges(aligned: Tensor) -> Tensor:
    """The mean of ``(images, channels, h, w)`` edges where they agree, without the specks that agree by chance."""
    mean = aligned.mean(0)
    shared, total = _energy(mean[None])[0], _energy(aligned).mean(0)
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
    return near | ((holes > 0) & (np.bincount(holes.ravel())[holes] < mask.size / 8))


def _rolled(images: Tensor, shifts: Tensor, *, back: bool = False) -> Tensor:
    if not shifts.any():
        return images
    sign, width = -1 if back else 1, images.shape[-1]
    moves = [(sign * (shift // width), sign * (shift % width)) for shift in shifts.tolist()]
    return torch.stack([image.roll(move, (-2, -1)) for image, move in zip(images, moves, strict=True)])


def _unwrapped(masks: Tensor) -> Tensor:
    """Drop the sliver of a mask that rolling has taken out at one border and in at the other."""
    for _ in range(2):
        rows = masks.sum(2)
        is_late = torch.arange(rows.shape[1]) >= rows.shape[1] / 2
        is_split = (rows[:, 0] > 0) & (rows[:, -1] > 0) & (rows[:, rows.shape[1] // 2] == 0)
        lies_late = rows[:, is_late].sum(1) > rows[:, ~is_late].sum(1)
        masks = (masks & (~is_split[:, None] | (is_late == lies_late[:, None]))[:, :, None]).mT
    return masks


def _energy(edges: Tensor) -> Tensor:
    return edges.square().sum(1)
