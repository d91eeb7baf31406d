"""A run of HINT snapshots, read over time."""

from dataclasses import dataclass

import torch
from torch import Tensor

from hint_lightning.concepts import ConceptHierarchy
from hint_lightning.core.errors import StoreError, unknown_name
from hint_lightning.core.history import BaseHistory
from hint_lightning.core.snapshot import Snapshot, Stamp
from hint_lightning.hint import emergence
from hint_lightning.hint.emergence import PRESENT, Comparison, Curves, Event, Order
from hint_lightning.hint.result import LayerResult
from hint_lightning.hint.score import SCORE_NAMES

_TOP = 10


@dataclass(frozen=True)
class _Digest:
    """The kilobyte or two of a layer's result that its curves need."""

    hierarchy: ConceptHierarchy
    scores: Tensor
    top: Tensor


class History(BaseHistory[LayerResult]):
    """A sequence of snapshots, oldest first, each a mapping from layer name to `LayerResult`."""

    method = "hint"
    result_type = LayerResult

    def __init__(self) -> None:
        super().__init__()
        self._digests: dict[tuple[int, Stamp], dict[str, _Digest]] = {}
        self._hierarchy: ConceptHierarchy | None = None

    def append(self, snapshot: Snapshot[LayerResult]) -> None:
        """Add a snapshot and write it. Its curves outlive it even if it cannot be written."""
        self._digests[len(self), snapshot.stamp] = self._digest(snapshot)
        super().append(snapshot)

    @property
    def layers(self) -> list[str]:
        """The layers of any snapshot."""
        return list(dict.fromkeys(layer for index in range(len(self)) for layer in self._digest_at(index)))

    def curves(self, layer: str) -> Curves:
        """Gather a layer's scores over the course of training.

        Failed snapshots are left out, and so are test runs and validations after training, unless there are no others.
        """
        indices = [index for index in range(len(self)) if layer in self._digest_at(index)]
        if not indices:
            raise unknown_name("layer", layer, self.layers)
        last_fit = max((index for index in indices if self.stamps[index].stage == "fit"), default=len(self))
        indices = [i for i in indices if i <= last_fit and self.stamps[i].stage != "test"] or indices
        hierarchy = self._digest_at(indices[-1])[layer].hierarchy
        digests = {i: d for i in indices if (d := self._digest_at(i)[layer]).hierarchy.concepts == hierarchy.concepts}
        scores = dict(zip(SCORE_NAMES, torch.stack([d.scores for d in digests.values()], dim=1), strict=True))
        top = torch.stack([digest.top for digest in digests.values()])
        return Curves(hierarchy, [self.stamps[index] for index in digests], list(digests), scores, top)

    def events(self, layer: str, *, threshold: float = PRESENT) -> list[Event]:
        """List when each concept was there from the start, emerged, or was lost."""
        return emergence.find_events(self.curves(layer), threshold)

    def emergence(self, layer: str, *, threshold: float = PRESENT) -> dict[str, int | None]:
        """Map each concept to the epoch at which it was first present, or None.

        Present means a selectivity of at least ``threshold``, among its siblings too, that is above chance at the 5%
        level, corrected for the number of concepts. After the first snapshot, the next must agree. See `events`.
        """
        curves = self.curves(layer)
        first = emergence.first_arrivals(emergence.find_events(curves, threshold))
        return {concept: first[concept].epoch if concept in first else None for concept in curves.hierarchy.concepts}

    def order(self, layer: str, *, threshold: float = PRESENT) -> Order:
        """Say whether coarse concepts came before the fine ones under them."""
        curves = self.curves(layer)
        return emergence.emergence_order(curves.hierarchy, emergence.find_events(curves, threshold))

    def compare(
        self, other: "History", layer: str, other_layer: str | None = None, *, threshold: float = PRESENT
    ) -> list[Comparison]:
        """Say, concept by concept, how another run differs from this one."""
        return emergence.compare_curves(self.curves(layer), other.curves(other_layer or layer), threshold)

    def _digest_at(self, index: int) -> dict[str, _Digest]:
        key = index, self.stamps[index]
        if key not in self._digests:
            try:
                self._digests[key] = self._digest(self[index])
            except StoreError as error:
                if str(error) not in self.unreadable:
                    self.unreadable.append(str(error))
                return {}
        return self._digests[key]

    def _digest(self, snapshot: Snapshot[LayerResult]) -> dict[str, _Digest]:
        digests = {}
        for layer, result in snapshot.items():
            if self._hierarchy is None or self._hierarchy != result.hierarchy:  # one copy serves the whole run
                self._hierarchy = result.hierarchy
            values, rows = result.shapley.topk(min(_TOP, len(result.neurons)), dim=0)
            top = torch.where(values.isnan(), -1, torch.tensor(result.neurons)[rows]).T.int()
            digests[layer] = _Digest(self._hierarchy, torch.stack([result.scores[n] for n in SCORE_NAMES]), top)
        return digests
