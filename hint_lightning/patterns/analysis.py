"""From one layer's cells to its patterns. It needs no model, no Trainer and no file."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hint_lightning.core.devices import from_host, to_host
from hint_lightning.core.errors import NotMeasuredError
from hint_lightning.core.ranks import Ranks
from hint_lightning.data.selection import Indices
from hint_lightning.data.thumbnails import Thumbnails
from hint_lightning.language.naming.evidence import NameEvidence
from hint_lightning.language.naming.fitting import fit_names
from hint_lightning.model.layout.layouts import Layout
from hint_lightning.patterns import examples, push
from hint_lightning.patterns.cells import Cells, unit_rows
from hint_lightning.patterns.clustering import agreement, spherical_k_means
from hint_lightning.patterns.kept import CellKeys, KeptCells, rows_to_keep
from hint_lightning.patterns.result import Patterns

_CELLS_A_PATTERN = 125  # by default
_FEWEST_CELLS_A_PATTERN = 4
_MOST_BY_DEFAULT = 256


@dataclass(frozen=True)
class SeenImages:
    """What is known of the chosen images of all ranks. Each array has a row for each, in the order of their numbers.

    Attributes:
        ordinals: Their numbers.
        places: Their places in the loader.
        labels: Their classes, or -1.
        groups: A number that only copies, and the images of one patient or video, share.
        sizes: ``(images, 2)``: their height and width.
        is_pictured: Which of them have a thumbnail.
        marks: See `CellKeys`.
        thumbnails: This rank's; None if the inputs are no pictures.
        words: What a language model sees in them, for names.
    """

    ordinals: Indices
    places: Indices
    labels: Indices
    groups: Indices
    sizes: Indices
    is_pictured: np.ndarray
    marks: Tensor
    thumbnails: Thumbnails | None
    words: NameEvidence | None


class LayerAnalysis:
    """Fits a layer's patterns when it is built. `result` then describes them.

    Args:
        cells: The layer's.
        images: Those that they come from.
        count: How many patterns the user wants, if they said.
        seed: Fixes every random choice.
    """

    def __init__(self, cells: Cells, images: SeenImages, count: int | None, seed: int) -> None:
        count = count or min(_MOST_BY_DEFAULT, max(2, len(cells) // _CELLS_A_PATTERN))
        if len(cells) < _FEWEST_CELLS_A_PATTERN * count:
            raise NotMeasuredError(
                f"{count} patterns need {_FEWEST_CELLS_A_PATTERN * count} cells, and there are {len(cells)} whose "
                f"values are finite. Give more images, or lower count="
            )
        self._cells = cells
        self._images = images
        self._seed = seed
        self._image_rows = np.searchsorted(images.ordinals, cells.images)
        self._mean = cells.values.mean(0)
        rows = unit_rows(cells.values, self._mean)
        directions = spherical_k_means(rows, count, seed)
        self._agreement = agreement(rows, directions, images.groups[self._image_rows], seed)
        self._order = self._agreement.values.nan_to_num(0).argsort(descending=True, stable=True)
        self._directions = directions[self._order]
        self._likeness = rows @ self._directions.T
        self._owners = self._likeness.argmax(1)

    def result(self, layer: str, layout: Layout, classes: tuple[str, ...], slopes: Tensor | None) -> Patterns:
        """Give all but the crops, the names and the kept cells. ``slopes`` are those of `measure_slopes`."""
        count = len(self._directions)
        ones = torch.ones_like(self._likeness[:, 0])
        parts = {
            "directions": self._directions,
            "mean": self._mean,
            "agreements": self._agreement.values[self._order],
            "shares": ones.new_zeros(count).index_add_(0, self._owners, ones) / len(ones),
            "chance": self._agreement.chance,
        }
        if slopes is not None:
            typical = push.typical_cells(self._cells.values - self._mean, self._owners, count)
            parts["pushes"], parts["steadiness"] = push.pushes(typical, slopes.to(typical))
        found: dict[str, Any] = dict(zip(parts, to_host(list(parts.values())), strict=True))
        is_steady = "steadiness" in found and bool(found.pop("steadiness") >= push.LEAST_AGREEMENT)
        pushes = found.pop("pushes", None)
        nothing = torch.zeros(0, device="cpu")
        return Patterns(
            layer=layer,
            layout=layout,
            classes=classes,
            chance=float(found.pop("chance")),
            pushes=pushes if is_steady else None,
            example_images=nothing,
            example_boxes=nothing,
            keys=CellKeys(nothing, nothing),
            owners=nothing,
            **found,
        )

    def with_examples(self, patterns: Patterns, side: float, ranks: Ranks) -> Patterns:
        """Add the examples, whose boxes have that share of an image's shorter side. This is a collective call."""
        images = self._images
        chosen, likeness = ranks.gather(self._best_cells())[0]  # rounding may differ from rank to rank
        rows = self._image_rows[chosen]
        centres = self._cells.centres[chosen]
        sizes = images.sizes[rows]
        lengths = side * sizes.min(-1, keepdims=True)
        corners = (centres * sizes - lengths / 2).clip(0, sizes - lengths)[..., ::-1]
        boxes = np.concatenate([corners, corners + lengths, likeness[..., None]], axis=-1)
        if not patterns.layout.is_drawn:
            boxes[..., :4] = np.nan
        found = np.where(chosen[..., None] >= 0, np.stack([images.places[rows], images.labels[rows]], axis=-1), -1)
        sheet = None
        if images.thumbnails is not None and patterns.layout.is_drawn:
            numbers = np.where(chosen >= 0, images.ordinals[rows], -1)[..., None]
            places = np.concatenate([numbers, centres, np.full_like(numbers, side, dtype=float)], axis=-1)
            sheet = examples.Sheet.cut(places, images.thumbnails, ranks)
        stored = torch.from_numpy(boxes.astype(np.float32))
        return replace(patterns, example_images=torch.from_numpy(found), example_boxes=stored, sheet=sheet)

    def with_cells(self, patterns: Patterns, slopes: Tensor | None, room: int) -> Patterns:
        """Add as many cells as fit into ``room`` bytes."""
        rows, keys = rows_to_keep(self._cells, len(patterns.classes), room)
        on_device = from_host(rows, self._mean.device)
        slopes = None if slopes is None or patterns.pushes is None else slopes.mean(0)
        groups = np.unique(self._images.groups, return_inverse=True)[1][self._image_rows[rows]]
        return replace(
            patterns,
            keys=CellKeys(torch.from_numpy(keys), self._images.marks[self._image_rows[rows]]),
            owners=torch.stack([self._owners[on_device].cpu(), torch.from_numpy(groups)], dim=1).short(),
            kept=KeptCells.of(self._cells.values[on_device] - self._mean, slopes, room),
        )

    def with_names(self, patterns: Patterns) -> Patterns:
        """Name the patterns as neurons are named, from how strongly each image's cells show them."""
        words = self._images.words
        if words is None:
            return patterns
        strengths = self._likeness.relu().square()
        sums = strengths.new_zeros(len(self._images.ordinals), len(patterns))
        sums.index_add_(0, from_host(self._image_rows, sums.device), strengths)
        counts = np.bincount(self._image_rows, minlength=len(sums)).astype(np.float32)
        evidence = replace(words, averages={patterns.layer: sums / from_host(counts, sums.device)[:, None]})
        return replace(patterns, names=fit_names(evidence, patterns.layer, range(len(patterns)), seed=self._seed))

    def _best_cells(self) -> tuple[np.ndarray, np.ndarray]:
        """The ``(patterns, slots)`` examples as cells, or -1, and their likeness."""
        device = self._likeness.device
        is_own = self._owners[:, None] == torch.arange(len(self._directions), device=device)
        is_own &= from_host(self._images.is_pictured[self._image_rows], device)[:, None]
        best = self._likeness.masked_fill(~is_own, -2).T.topk(min(examples.CANDIDATES, len(is_own)))
        values, cells = (part.numpy() for part in to_host(list(best)))
        images = self._images
        groups = images.groups[self._image_rows]
        if len(np.unique(groups)) < examples.SLOTS:  # a few videos, of which several frames must serve
            groups = self._image_rows
        chosen = examples.choose_examples(np.where(values > -2, cells, -1), groups, images.labels[self._image_rows])
        likeness = np.where(cells[:, None] == chosen[..., None], values[:, None], -2).max(-1)
        return chosen, likeness
