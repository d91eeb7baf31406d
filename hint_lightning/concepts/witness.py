"""Check that a data set's names belong to the labels in its batches.

Its own ``__getitem__``, a ``collate_fn`` or a ``batch_fn`` may renumber the labels, which no table shows. So the
labels that arrive are compared with those that the data set lists for the same images.
"""

from contextlib import suppress
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import ConcatDataset, Subset

from hint_lightning.concepts.finding import LABEL_LISTS, SAY_WHICH, find_class_names, folders_of
from hint_lightning.concepts.renumbering import renumbering
from hint_lightning.core.devices import to_host
from hint_lightning.core.errors import ConfigurationError
from hint_lightning.core.ranks import Ranks
from hint_lightning.data.feed import Feed
from hint_lightning.data.samplers import length
from hint_lightning.data.selection import Indices

_FEWEST_IMAGES = 4  # of one class; fewer may be wrong labels that were planted on purpose


class _Listed(NamedTuple):
    """Each image's label, after any ``target_transform``, and what else calls each label, such as a folder."""

    labels: Indices
    names: dict[int, str]


class LabelWitness:
    """Notes the class labels of one pass, without waiting for the device."""

    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        self._listed = _listed(getattr(feed.loader, "dataset", None))
        self._places: list[Indices] = []
        self._labels: list[Tensor] = []

    def add(self, places: Indices, labels: Tensor) -> None:
        """Add a batch's labels, and the places that the feed gave its images."""
        if self._listed is not None and labels.numel() == len(places):
            self._places.append(places)
            self._labels.append(labels.detach().flatten().to(torch.long, copy=True))

    def check(self, classes: int, ranks: Ranks) -> None:
        """Refuse names that have shown to be on other images. This is a collective call."""
        own = []
        if self._labels:
            own.append((np.concatenate(self._places), to_host([torch.cat(self._labels)])[0].numpy()))
        parts = [part for of_a_rank in ranks.gather(own) for part in of_a_rank]
        if not parts or self._listed is None:
            return
        places, given = map(np.concatenate, zip(*parts, strict=True))
        counted = (places >= 0) & (places < len(self._listed.labels))
        if self._feed.keeps_order:
            moves = _moves(self._listed.labels[places[counted]], given[counted])
        else:
            moves = _moves_by_counts(self._listed.labels, given[counted])
        if moves:
            self._refuse(self._listed, moves, classes)

    def _refuse(self, listed: _Listed, moves: dict[int, int], classes: int) -> None:
        names = find_class_names(self._feed.loader, None) or []
        if len(names) > classes or listed.labels.max() >= len(names):  # the names are not in use, or not of that list
            return
        for old, new in moves.items():
            if new < len(names) and listed.names.get(old) != names[new]:
                raise ConfigurationError(
                    f"The labels are renumbered on their way into the batches: images that the data set lists as "
                    f"{old} ({names[old]!r}) come as {new}, which its names call {names[new]!r}. {SAY_WHICH}"
                )


def _moves(listed: Indices, given: Indices) -> dict[int, int]:
    """The new number of each label that has one. None has if the images of one label come with several."""
    known = (listed >= 0) & (given >= 0)
    pairs, counts = np.unique(np.stack([listed[known], given[known]], axis=1), axis=0, return_counts=True)
    if len(np.unique(pairs[:, 0])) < len(pairs):
        return {}
    return {old: new for old, new in pairs[counts >= _FEWEST_IMAGES].tolist() if old != new}


def _moves_by_counts(listed: Indices, given: Indices) -> dict[int, int]:
    """`_moves` for a whole pass in unknown order. Classes of one size can swap their numbers unseen."""
    if len(listed) != len(given) or min(listed.min(), given.min()) < 0:
        return {}
    (old, old_counts), (new, new_counts) = (np.unique(labels, return_counts=True) for labels in (listed, given))
    if sorted(old_counts) != sorted(new_counts):
        return {}
    pairs = zip(old[old_counts.argsort(kind="stable")], new[new_counts.argsort(kind="stable")], strict=True)
    return {int(before): int(after) for before, after in pairs if before != after}


def _listed(dataset: Any) -> _Listed | None:
    """What a data set says of its images, in their order. None if it lists nothing, or has ``hint_classes``."""
    if dataset is None or getattr(dataset, "hint_classes", None) is not None:
        return None
    if isinstance(dataset, ConcatDataset):
        parts = [part for part in map(_listed, dataset.datasets) if part is not None]
        if len(parts) < len(dataset.datasets):
            return None
        return _Listed(np.concatenate([part.labels for part in parts]), parts[0].names)
    if isinstance(dataset, Subset):
        whole = _listed(dataset.dataset)
        return whole and _Listed(whole.labels[np.asarray(dataset.indices, dtype=int)], whole.names)
    inner = getattr(dataset, "dataset", None)
    found = _own_list(dataset)
    if found is None and inner is not dataset and length(inner) == length(dataset):
        found = _wrapped_list(inner)
    transform = getattr(dataset, "target_transform", None)
    if found is None or transform is getattr(inner, "target_transform", None):
        return found
    return _transformed(found, renumbering(transform, np.unique(found.labels).tolist()))


def _wrapped_list(inner: Any) -> _Listed | None:
    """A wrapper that renumbers may have its own names. Those inside then show whether it has moved them along."""
    found = _listed(inner)
    with suppress(ConfigurationError):
        names = find_class_names(SimpleNamespace(dataset=inner), None) or []
        return found and _Listed(found.labels, found.names | dict(enumerate(names)))
    return found


def _own_list(dataset: Any) -> _Listed | None:
    for attribute in LABEL_LISTS:
        with suppress(TypeError, ValueError, RuntimeError):  # there is none, or it is no list of numbers
            labels = np.asarray(getattr(dataset, attribute, None))
            if labels.dtype.kind in "iu" and labels.shape == (length(dataset),) and labels.size:
                return _Listed(labels.astype(int), folders_of(dataset))
    return None


def _transformed(listed: _Listed, moves: dict[int, int] | None) -> _Listed:
    if moves is None:
        return listed
    labels = np.array([moves.get(label, -1) for label in listed.labels.tolist()])
    return _Listed(labels, {moves[label]: name for label, name in listed.names.items() if label in moves})
