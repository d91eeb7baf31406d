"""Keep what patterns need of the images themselves: their places, labels, copies, thumbnails and words."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from hint_lightning.core.devices import to_host
from hint_lightning.core.ranks import Ranks
from hint_lightning.data.batches import Batch
from hint_lightning.data.selection import Indices, Selection
from hint_lightning.data.signatures import SignatureTally
from hint_lightning.data.thumbnails import Thumbnails
from hint_lightning.language.naming.evidence import NameTally
from hint_lightning.language.vocabulary import with_everyday_terms
from hint_lightning.model.layout.axes import as_pictures, input_size, is_picture, position_axes
from hint_lightning.patterns import push
from hint_lightning.patterns.analysis import SeenImages
from hint_lightning.patterns.kept import image_marks
from hint_lightning.patterns.options import PatternOptions

_PICTURED_IMAGES = 2048
_THUMBNAIL_SIDE = 128


class ImageTally:
    """One rank's `SeenImages` while they grow."""

    def __init__(self, options: PatternOptions, selection: Selection, device: torch.device) -> None:
        self._options = options
        self._selection = selection
        self._device = device
        self._signatures = SignatureTally()
        self._thumbnails = Thumbnails(_THUMBNAIL_SIDE)
        describer = options.describer
        self._words = None if describer is None else NameTally(describer, [], device, selection.count)
        self._rows: list[np.ndarray] = []  # number, place, group, height, width, and whether it is pictured
        self._labels: list[Tensor] = []
        self._marks: list[Tensor] = []
        self._for_slopes: dict[int, Batch] = {}

    def add(self, batch: Batch, ordinals: Indices, places: Indices, groups: Indices | None, axes: str) -> None:
        """Add some chosen images, whose axes are ``axes``."""
        images = batch.images.to(self._device)
        is_pictured = self._selection.among(ordinals, _PICTURED_IMAGES // 4)
        size = (1, *input_size(images.shape, axes))[-2:]
        columns: list[np.ndarray | int] = [ordinals, places, ordinals if groups is None else groups, *size, is_pictured]
        self._rows.append(np.stack(np.broadcast_arrays(*columns), axis=1))
        self._labels.append(batch.labels.to(self._device))
        self._marks.append(image_marks(images))
        self._signatures.add(images, position_axes(images.shape, axes), ordinals, self._labels[-1])
        if is_picture(axes):
            self._thumbnails.update(as_pictures(images, axes), ordinals, np.flatnonzero(is_pictured))
        for row in np.flatnonzero(self._selection.among(ordinals, push.IMAGES // 4)).tolist():
            self._for_slopes[int(ordinals[row])] = Batch(batch.images, batch.labels, extras=batch.extras).take(
                np.array([row])
            )
        if self._words is not None:
            self._words.add_images(images, axes, ordinals, groups)

    def for_slopes(self, ranks: Ranks) -> Batch | None:
        """A few images of one size from all over the loader; None without two. This is a collective call."""
        images = self._for_slopes
        if ranks.size > 1:
            own = {number: _on_host(batch) for number, batch in images.items()}
            images = {number: batch for part in ranks.gather(own) for number, batch in part.items()}
        ordered = [images[number] for number in sorted(images)]
        alike = [batch for batch in ordered if batch.form == ordered[0].form]
        return Batch.joined(alike[::2] + alike[1::2]) if len(alike) >= 2 else None

    def merged(self, classes: Sequence[str], ranks: Ranks) -> SeenImages:
        """Give every rank the same. The ``classes`` are added to the default vocabulary. This is a collective call."""
        own = []
        if self._rows:
            own.append((np.concatenate(self._rows), *to_host([torch.cat(self._labels), torch.cat(self._marks)])))
        rows, labels, marks = zip(*(part for of_a_rank in ranks.gather(own) for part in of_a_rank), strict=True)
        table = np.concatenate(rows)
        order = table[:, 0].argsort()
        table = table[order]
        copies = self._signatures.copies(ranks)
        words = None
        if self._words is not None:
            named = [name for name in classes if not name.startswith("output ")]
            terms = self._options.terms or with_everyday_terms(named)
            words = self._words.evidence(terms, copies, ranks)
        return SeenImages(
            ordinals=table[:, 0],
            places=table[:, 1],
            labels=torch.cat(labels).numpy()[order].clip(-1),
            groups=copies.joined(table[:, 0], table[:, 2]),
            sizes=table[:, 3:5],
            is_pictured=table[:, 5] > 0,
            marks=torch.cat(marks)[order],
            thumbnails=self._thumbnails.final(ranks),
            words=words,
        )


def _on_host(batch: Batch) -> Batch:
    images, labels, *extras = to_host([batch.images, batch.labels, *batch.extras])
    return replace(batch, images=images, labels=labels, extras=tuple(extras))
