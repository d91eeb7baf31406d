"""Choose images so that every concept has enough, even among thousands of classes."""

import numpy as np
from torch import Tensor

from hint_lightning.concepts import ConceptHierarchy
from hint_lightning.core.ranks import Ranks
from hint_lightning.data.labels import class_slots
from hint_lightning.data.selection import Indices, Selection

# Images of a concept.
TOO_FEW = 12
ENOUGH = 32


class ImageChoice:
    """An even spread over the data set. Where that would starve some concepts, their classes get places of their own.

    Those places take at most half of ``max_images``, and go to each class's first images. Reading the labels for this
    waits for the device once a batch.

    Args:
        selection: The even spread.
        hierarchy: The analysed concepts; None if the labels are not class labels.
        ranks: The processes that share the data set.
    """

    def __init__(self, selection: Selection, hierarchy: ConceptHierarchy | None, ranks: Ranks) -> None:
        self._spread = selection
        self._ranks = ranks
        self._quota = 0
        total = selection.total
        limit = selection.limit
        if hierarchy is None or total is None or limit is None or total <= limit:
            return
        self._classes = len(hierarchy.classes)
        members = map(hierarchy.classes_of, hierarchy.concepts)
        rare = sorted({label for own in members if len(own) * limit < TOO_FEW * self._classes for label in own})
        quota = min(ENOUGH, limit // 2 // max(1, len(rare))) // 4 * 4  # one of every four is held out
        if rare and quota * self._classes >= 2 * limit:  # otherwise they would gain little
            self._quota = quota
            self._slots = {label: slot for slot, label in enumerate(rare)}
            self._taken = [0] * len(rare)
            self._spread = Selection(total, limit - quota * len(rare), selection.seed)

    def ordinals(self, places: Indices, labels: Tensor) -> Indices:
        """Number the chosen images of a batch, each below ``max_images``, and the others -1."""
        ordinals = self._spread.ordinals(places)
        if not self._quota:
            return ordinals
        ordinals = np.where(ordinals >= 0, ordinals + self._quota * len(self._slots), -1)
        for row, own in enumerate(class_slots(labels, self._classes).tolist()):
            slot = min((self._slots[c] for c in own if c in self._slots), key=self._taken.__getitem__, default=None)
            if slot is not None and places[row] >= 0:
                turn = self._taken[slot] * self._ranks.size + self._ranks.rank
                self._taken[slot] += 1
                ordinals[row] = slot * self._quota + turn if turn < self._quota else -1
        return ordinals
