"""Know an image by its content, so that copies and near-copies count once.

A signature has an image's mean colour, and its pattern: the rest, averaged down to about 12 x 12 and projected onto a
few fixed directions. Two images are near-copies if their distance is under a quarter of what is usual for each: among
all images, and within its own class, as a class whose images merely look alike is no video. Their patterns must be
alike too, as there are so few colours that unrelated images share one.
"""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from scipy.sparse import coo_array, csgraph
from torch import Tensor
from torch.nn import functional

from hint_lightning.core.devices import from_host, to_host
from hint_lightning.core.ranks import Ranks
from hint_lightning.data.selection import Indices, scramble

_PATTERN_WIDTH = 44
_TINTS = 4
WIDTH = _PATTERN_WIDTH + _TINTS
_CELLS = 144
_NEAR = 0.25
_ALIKE = 0.35  # of the usual distance between patterns
_SAME = 0.01  # rounding, as a share of the usual distance
_FEWEST_VALUES = 64  # in fewer dimensions, unrelated images come near each other too
_SAMPLED = 128  # the images that the usual distances are measured to
_FEWEST_OF_A_CLASS = 8
_ROWS_AT_ONCE = 512


def signatures_of(images: Tensor, positions: list[int]) -> Tensor:
    """``(images, WIDTH)`` in float32, without waiting for the device. ``positions`` are the axes to average over."""
    values = images.movedim(positions, list(range(-len(positions), 0)))
    size = values.shape[values.ndim - len(positions) :]
    values = values.reshape(len(values), -1, *size).float()
    if positions:
        side = round(_CELLS ** (1 / len(positions)))
        pool = getattr(functional, f"adaptive_avg_pool{len(positions)}d")
        values = pool(values, [min(side, length) for length in size])
    values = values.flatten(2).nan_to_num(0, 0, 0) if positions else values[:, :, None].nan_to_num(0, 0, 0)
    tints = values.new_zeros(len(values), _TINTS)
    channels = values.shape[1]
    if positions and channels <= _TINTS:
        means = values.mean(2, keepdim=True)
        values = values - means
        tints[:, :channels] = means[:, :, 0] * math.sqrt(_PATTERN_WIDTH / channels)  # on the pattern's scale
    flat = values.flatten(1)
    return torch.cat([flat @ from_host(_directions(flat.shape[1]), flat.device), tints], dim=1)


@cache
def _directions(values: int) -> np.ndarray:
    signs = scramble(np.arange(values)[:, None], np.arange(_PATTERN_WIDTH)) % 2 * 2 - 1
    return (signs / math.sqrt(values)).astype(np.float32)


@dataclass(frozen=True)
class Copies:
    """Which images of a pass are copies of one another.

    Attributes:
        ordinals: The images' numbers, sorted.
        firsts: For each, the number of the first image that it is a copy or a near-copy of, or else its own.
        signatures: ``(images, WIDTH)``, on the CPU.
    """

    ordinals: Indices
    firsts: Indices
    signatures: Tensor

    @property
    def count(self) -> int:
        """How many images are left once each set of copies counts as one."""
        return len(np.unique(self.firsts))

    def places(self, ordinals: Indices) -> Indices:
        """Where some images are in these arrays."""
        return np.searchsorted(self.ordinals, ordinals).clip(max=len(self.ordinals) - 1)

    def joined(self, ordinals: Indices, groups: Indices | None) -> Indices:
        """Give rows a number that the copies of an image share, as do the images of one of the user's groups."""
        places = self.places(ordinals)
        firsts = np.where(self.ordinals[places] == ordinals, self.firsts[places], ordinals)
        if groups is None or not len(groups):
            return firsts
        own = np.unique(firsts, return_inverse=True)[1]
        named = np.unique(groups, return_inverse=True)[1] + own.max() + 1
        return _components(own, named, int(named.max()) + 1)[own]


class SignatureTally:
    """One rank's signatures while they grow."""

    def __init__(self) -> None:
        self._ordinals: list[Indices] = []
        self._signatures: list[Tensor] = []
        self._labels: list[Tensor] = []
        self._has_detail = True

    def add(self, images: Tensor, positions: list[int], ordinals: Indices, labels: Tensor | None = None) -> None:
        """Add some images, with their numbers and any ``(images,)`` classes."""
        found = signatures_of(images, positions)
        self._ordinals.append(ordinals)
        self._signatures.append(found)
        self._labels.append(found.new_full((len(found),), -1) if labels is None else labels.to(found))
        self._has_detail &= images[0].numel() >= _FEWEST_VALUES

    def copies(self, ranks: Ranks) -> Copies:
        """Compare all ranks' images. This is a collective call."""
        own = []
        if self._ordinals:
            table = torch.cat([torch.cat(self._signatures), torch.cat(self._labels)[:, None]], dim=1)
            own.append((np.concatenate(self._ordinals), to_host([table])[0], self._has_detail))
        parts = [part for shard in ranks.gather(own) for part in shard]
        if not parts:
            return Copies(np.arange(0), np.arange(0), torch.zeros(0, WIDTH, device="cpu"))
        ordinals = np.concatenate([numbers for numbers, _, _ in parts])
        order = ordinals.argsort(kind="stable")
        table = torch.cat([rows for _, rows, _ in parts])[order]
        near = _NEAR if all(has_detail for _, _, has_detail in parts) else 0
        sets = sets_of_copies(table[:, :WIDTH], table[:, WIDTH].long(), near)
        firsts = np.unique(sets, return_index=True)[1]
        return Copies(ordinals[order], ordinals[order][firsts][sets], table[:, :WIDTH])


def sets_of_copies(signatures: Tensor, labels: Tensor, near: float = _NEAR) -> Indices:
    """Number the images so that copies, near-copies and chains of them share a number. A label of -1 is no class."""
    centred = signatures - signatures.mean(0)
    usual = _usual_distances(centred, 0.5)
    reach = near * usual
    for label in labels[labels >= 0].unique():
        members = labels == label
        if members.sum() >= _FEWEST_OF_A_CLASS:
            reach[members] = reach[members].minimum(near * _usual_distances(centred[members], 0.8))
    same = (_SAME * usual if near else usual / 1e4).clamp_min(1e-12).square()
    reach = reach.square().maximum(same)
    patterns = signatures[:, :_PATTERN_WIDTH]
    contrasts = patterns.norm(dim=1).maximum(1e-3 * usual).clamp_min(1e-12)
    patterns = patterns / contrasts[:, None]  # else all dim images would be alike
    pattern_reach = _ALIKE * _usual_distances(patterns, 0.5) - 1e-3  # flat images have only rounding
    lengths = centred.square().sum(1)
    rounding = 1e-6 * lengths  # of the squared distances below
    sources = [np.arange(0)]
    targets = [np.arange(0)]
    for start in range(0, len(centred), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        squares = torch.addmm(lengths[start:], centred[rows], centred[start:].T, alpha=-2)
        squares.diagonal().fill_(torch.inf)
        limits = reach[rows] + rounding[rows] - lengths[rows]
        some = (squares.amin(1) < limits).nonzero()[:, 0]  # in most data, none
        own = start + some
        distances = squares[some] + (lengths - rounding)[own, None]
        is_near = distances < reach[own, None].minimum(reach[start:])
        is_alike = torch.cdist(patterns[own], patterns[start:]) < pattern_reach[own, None].minimum(
            pattern_reach[start:]
        )
        links = (is_near & (is_alike | (distances < same[own, None]))).nonzero().numpy()
        sources.append(own.numpy()[links[:, 0]])
        targets.append(start + links[:, 1])
        if len(links) > len(centred):  # a long video has millions, and one for each image keeps its sets
            found = _components(np.concatenate(sources), np.concatenate(targets), len(centred))
            sources = [np.arange(len(centred))]
            targets = [np.unique(found, return_index=True)[1][found]]
    return _components(np.concatenate(sources), np.concatenate(targets), len(centred))


def _usual_distances(signatures: Tensor, share: float) -> Tensor:
    """For each image, the distance within which that share of the others lies."""
    sampled = np.unique(scramble(np.arange(_SAMPLED)) % len(signatures))
    others = signatures if len(signatures) <= _SAMPLED else signatures[sampled]
    return torch.cdist(signatures, others).kthvalue(min(len(others), int(share * len(others)) + 1), dim=1).values


def _components(sources: Indices, targets: Indices, count: int) -> Indices:
    links = coo_array((np.ones(len(sources), dtype=bool), (sources, targets)), shape=(count, count))
    return csgraph.connected_components(links, directed=False)[1].astype(np.int64)
