"""Decide which parts of each class's images to put on trial."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from hint_lightning.core.devices import from_host, to_host
from hint_lightning.core.selection import Indices, scramble
from hint_lightning.shortcuts.editing import squares
from hint_lightning.shortcuts.matching import Mark, MarkSearch, colour_scale, small_pictures
from hint_lightning.shortcuts.options import FEWEST_IMAGES
from hint_lightning.shortcuts.passes import Passes
from hint_lightning.shortcuts.pool import KeptImages
from hint_lightning.shortcuts.reliance import measure_reliance
from hint_lightning.shortcuts.trials import BackgroundTrial, PatchTrial, Trial, has_background

_PROBED, _PROBED_IN_ALL = 12, 96  # images of a class, or more where the classes are few
_SEEDS, _STRANGERS, _NEURONS = 6, 8, 5
_FEWEST_DONORS = 4
_SEED_WIDTH = 3 / 8  # of the image: a layer places its peak only roughly


class Candidates:
    """Measures reliance on some images of each class, and sets up the trials.

    Args:
        passes: The model.
        kept: The images.
        labels: The classes to examine.
        seed: Chooses the hosts.

    Attributes:
        small: The kept images as `small_pictures`, on the CPU.
    """

    def __init__(self, passes: Passes, kept: KeptImages, labels: Sequence[int], seed: int) -> None:
        self._kept, self._seed = kept, seed
        each = max(_PROBED, _PROBED_IN_ALL // len(labels))
        only_hosts = np.flatnonzero(~np.isin(kept.labels, labels))[:_PROBED_IN_ALL]
        self._rows = np.sort(np.concatenate([only_hosts, *(self._rows_of(label)[:each] for label in labels)]))
        self._labels = kept.labels[self._rows]
        pictures, objects = kept.take(self._rows)
        self._maps = measure_reliance(passes, pictures, from_host(self._labels, passes.device), objects, pictures)
        self._seen = np.full(len(kept.labels), -1)
        self._seen[self._rows] = self._maps.predicted.numpy()
        self.small, objects = to_host([small_pictures(kept.pictures), small_pictures(kept.objects[:, None])[:, 0]])
        self._objects, self._scale = objects > 0.5, colour_scale(self.small)
        self._has_background = has_background(self._maps.area.numpy())

    def trials(self, label: int) -> list[Trial]:
        """One for each mark, for the patches, and for any backgrounds. There is none without images to flip."""
        hosts, own = self._hosts(label), self._by_reliance(label)
        if len(hosts) < FEWEST_IMAGES:
            return []
        trials: list[Trial] = [*self._patch_trials(label, own, self._rows[hosts])]
        hosts, own = hosts[self._has_background[hosts]], np.sort(own[self._has_background[own]])
        if len(hosts) >= FEWEST_IMAGES and len(own) >= _FEWEST_DONORS:
            trials.append(
                BackgroundTrial(self._kept, label, self._rows[own], self._rows[hosts], self._seen[self._rows[hosts]])
            )
        return trials

    def neurons(self, trial: Trial) -> list[int]:
        """The neurons with the most reliance in the patches of a trial's donors."""
        own = np.flatnonzero(np.isin(self._rows, trial.donors))
        rows = own if len(own) else np.flatnonzero(self._labels == trial.label)
        reliance = self._maps.neurons[torch.from_numpy(rows)].mean(0)
        return [neuron for neuron in reliance.argsort(descending=True)[:_NEURONS].tolist() if reliance[neuron] > 0]

    def background(self, label: int) -> tuple[float, float]:
        """The mean shares of a class's reliance, and of its area, that lie outside the objects."""
        own = torch.from_numpy((self._labels == label) & self._has_background)
        return float(self._maps.outside[own].nanmean()), float(self._maps.area[own].mean())

    def _rows_of(self, label: int) -> Indices:
        return np.flatnonzero(self._kept.labels == label)

    def _hosts(self, label: int) -> Indices:
        """Probed images that can flip to the class, in a random order, those that the model gets right first."""
        seen = self._maps.predicted.numpy()
        order = np.lexsort([scramble(self._seed, label, self._rows), seen != self._labels])
        return order[(self._labels[order] != label) & (seen[order] != label)]

    def _strangers(self, hosts: Indices) -> Indices:
        """The first hosts, with no class making up half. What its mark covers would seem to be missing from all."""
        labels = self._kept.labels[hosts]
        earlier = np.tril(labels[:, None] == labels, -1).sum(1)
        return hosts[np.argsort(earlier >= _STRANGERS // 2 - 1, kind="stable")[:_STRANGERS]]

    def _by_reliance(self, label: int) -> Indices:
        own = np.flatnonzero(self._labels == label)
        return own[np.argsort(-self._maps.peaks.numpy()[own], kind="stable")]

    def _patch_trials(self, label: int, probed: Indices, hosts: Indices) -> Iterator[PatchTrial]:
        rows, centres, size = self._rows_of(label), self._maps.centres[probed], self.small.shape[2:]
        own = self.small[rows]
        search = MarkSearch(own, self.small[self._strangers(hosts)], self._scale)
        seeds = torch.from_numpy(np.searchsorted(rows, self._rows[probed[:_SEEDS]]))
        windows, fixed = squares(centres[:_SEEDS], size, _SEED_WIDTH), search.fixed()
        elsewhere = slice(None) if fixed is None else ~(windows & fixed.mask).flatten(1).any(1)
        for mark in filter(None, [fixed, search.moving(seeds[elsewhere], windows[elsewhere])]):
            has_it, outlines = mark.locate(own)
            yield self._patch_trial(label, rows[has_it.numpy()], hosts, outlines[has_it], mark)
        strongest = slice(max(_FEWEST_DONORS, 2 * len(probed) // 3))
        donors, outlines = self._rows[probed[strongest]], squares(centres[strongest], size)
        yield self._patch_trial(label, donors, hosts, outlines)

    def _patch_trial(
        self, label: int, donors: Indices, hosts: Indices, outlines: Tensor, mark: Mark | None = None
    ) -> PatchTrial:
        share, objects = len(donors) / len(self._rows_of(label)) if mark else 0.0, self._objects[donors]
        is_object = bool((outlines & objects).sum() > 0.5 * objects.sum())
        return PatchTrial(self._kept, label, donors, hosts, self._seen[hosts], outlines, mark, share, is_object)
