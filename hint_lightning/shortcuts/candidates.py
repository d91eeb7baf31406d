"""Decide which parts of each class's images to put on trial."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hint_lightning.core.devices import to_host
from hint_lightning.data.editing import squares
from hint_lightning.data.selection import Indices, scramble
from hint_lightning.shortcuts.colours import Colours
from hint_lightning.shortcuts.matching import Mark, MarkSearch, colour_scale, small_pictures
from hint_lightning.shortcuts.options import FEWEST_IMAGES
from hint_lightning.shortcuts.passes import Passes
from hint_lightning.shortcuts.pool import KeptImages
from hint_lightning.shortcuts.reliance import measure_reliance
from hint_lightning.shortcuts.trials import BackgroundTrial, ColourTrial, PatchTrial, Trial, has_background

_MEASURED_PER_CLASS = 12  # images whose reliance is measured
_MEASURED_IN_ALL = 96  # few classes get more each, up to this many together
_WINDOWS = 6  # how many of a class's most relied-on places are searched for a moving mark
_WINDOW_WIDTH = 3 / 8  # of the image: a layer places its peak only roughly
_OTHERS = 8  # images of other classes, in which a mark must be missing
_NEURONS = 5
_FEWEST_DONORS = 4


class Candidates:
    """Measures reliance on some images of each class, and sets up the trials.

    A *row* is an index into the kept images. A *place* is an index into those of them that were measured.

    Args:
        passes: The model.
        kept: The images.
        labels: The classes to examine.
        seed: Chooses the hosts.

    Attributes:
        small: The kept images as `small_pictures`, on the CPU.
    """

    def __init__(self, passes: Passes, kept: KeptImages, labels: Sequence[int], seed: int) -> None:
        self._kept = kept
        self._seed = seed
        per_class = max(_MEASURED_PER_CLASS, _MEASURED_IN_ALL // len(labels))
        examined = [self._rows_of(label)[:per_class] for label in labels]
        only_hosts = np.flatnonzero(~np.isin(kept.labels, labels))[:_MEASURED_IN_ALL]
        self._rows = np.sort(np.concatenate([only_hosts, *examined]))
        self._labels = kept.labels[self._rows]

        self._maps = measure_reliance(passes, kept, self._rows)
        self._seen = np.full(len(kept.labels), -1)
        self._seen[self._rows] = self._maps.predicted.numpy()

        objects = torch.cat([small_pictures(part[:, None])[:, 0] > 0.5 for part in kept.objects.split(64)])
        self.small, self._objects = to_host([small_pictures(kept.pictures), objects])
        self._scale = colour_scale(self.small)
        self._colours = Colours.of(self.small, self._objects) if self.small.shape[1] > 1 else None
        self._has_background = has_background(self._maps.area.numpy())

    def trials(self, label: int) -> list[Trial]:
        """One for each mark, the patches, any backgrounds and any colours. There is none without images to flip."""
        hosts = self._hosts(label)
        if len(hosts) < FEWEST_IMAGES:
            return []
        own = self._by_reliance(label)
        trials: list[Trial] = [*self._patch_trials(label, own, self._rows[hosts])]

        host_rows = self._rows[hosts[self._has_background[hosts]]]
        donor_rows = self._rows[np.sort(own[self._has_background[own]])]
        if len(host_rows) >= FEWEST_IMAGES and len(donor_rows) >= _FEWEST_DONORS:
            trials.append(BackgroundTrial(**self._common(label, donor_rows, host_rows)))
        if self._colours is not None:
            is_own = self._kept.labels == label
            cast = self._colours.cast(is_own)
            common = self._common(label, self._rows_of(label), self._rows[hosts])
            trials.append(ColourTrial(**common, cast=cast, is_cast=self._colours.is_cast(is_own)))
        return trials

    def neurons(self, trial: Trial) -> list[int]:
        """The neurons with the most reliance in the patches of a trial's donors."""
        places = np.flatnonzero(np.isin(self._rows, trial.donors))
        if not len(places):
            places = np.flatnonzero(self._labels == trial.label)
        reliance = self._maps.neurons[torch.from_numpy(places)].mean(0)
        return [neuron for neuron in reliance.argsort(descending=True)[:_NEURONS].tolist() if reliance[neuron] > 0]

    def background(self, label: int) -> tuple[float, float]:
        """The mean shares of a class's reliance, and of its area, that lie outside the objects."""
        own = torch.from_numpy((self._labels == label) & self._has_background)
        return float(self._maps.outside[own].nanmean()), float(self._maps.area[own].mean())

    def _common(self, label: int, donors: Indices, hosts: Indices) -> dict[str, Any]:
        """The fields that every trial has."""
        is_taken = self._seen[self._rows] == label
        is_own = self._labels == label
        is_told_apart = (is_taken & is_own).sum() > max(is_taken.sum(), is_own.sum()) / 2
        rows = {"donors": donors, "hosts": hosts, "before": self._seen[hosts]}
        return {"kept": self._kept, "label": label, "is_told_apart": bool(is_told_apart), **rows}

    def _rows_of(self, label: int) -> Indices:
        return np.flatnonzero(self._kept.labels == label)

    def _hosts(self, label: int) -> Indices:
        """The places of images that can flip to the class, in a random order, with the recognised ones first."""
        seen = self._maps.predicted.numpy()
        order = np.lexsort([scramble(self._seed, label, self._rows), seen != self._labels])
        return order[(self._labels[order] != label) & (seen[order] != label)]

    def _others(self, hosts: Indices) -> Indices:
        """The first hosts, with no class making up half. What its mark covers would seem to be missing from all."""
        labels = self._kept.labels[hosts]
        earlier_of_its_class = np.tril(labels[:, None] == labels, -1).sum(1)
        is_surplus = earlier_of_its_class >= _OTHERS // 2 - 1
        return hosts[np.argsort(is_surplus, kind="stable")[:_OTHERS]]

    def _by_reliance(self, label: int) -> Indices:
        """The places of a class's images, from the highest peak of reliance."""
        own = np.flatnonzero(self._labels == label)
        return own[np.argsort(-self._maps.peaks.numpy()[own], kind="stable")]

    def _patch_trials(self, label: int, places: Indices, hosts: Indices) -> Iterator[PatchTrial]:
        """One for each recurring mark, and one for the squares that the images at ``places`` rely on most."""
        rows = self._rows_of(label)
        for mark in self._marks(rows, places, hosts):
            has_it, outlines = mark.locate(self.small[rows])
            yield self._patch_trial(label, rows[has_it.numpy()], hosts, outlines[has_it], mark)
        strongest = places[: max(_FEWEST_DONORS, 2 * len(places) // 3)]
        outlines = squares(self._maps.centres[strongest], self.small.shape[2:])
        yield self._patch_trial(label, self._rows[strongest], hosts, outlines)

    def _marks(self, rows: Indices, places: Indices, hosts: Indices) -> list[Mark]:
        """Look in a class's rows for a fixed mark, and for a moving one wherever else the model looks."""
        search = MarkSearch(self.small[rows], self.small[self._others(hosts)], self._scale)
        fixed = search.fixed()
        places = places[:_WINDOWS]
        images = torch.from_numpy(np.searchsorted(rows, self._rows[places]))
        windows = squares(self._maps.centres[places], self.small.shape[2:], _WINDOW_WIDTH)
        if fixed is not None:
            is_elsewhere = ~(windows & fixed.mask).flatten(1).any(1)
            images = images[is_elsewhere]
            windows = windows[is_elsewhere]
        moving = search.moving(images, windows)
        return [mark for mark in (fixed, moving) if mark is not None]

    def _patch_trial(
        self, label: int, donors: Indices, hosts: Indices, outlines: Tensor, mark: Mark | None = None
    ) -> PatchTrial:
        objects = self._objects[donors]
        return PatchTrial(
            **self._common(label, donors, hosts),
            outlines=outlines,
            mark=mark,
            share=len(donors) / len(self._rows_of(label)) if mark else 0.0,
            is_object=bool((outlines & objects).sum() > 0.5 * objects.sum()),
        )
