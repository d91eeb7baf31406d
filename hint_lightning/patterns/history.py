"""The patterns of several layers, and a run's history of them."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Self

import torch

from hint_lightning.core.errors import StoreError, unknown_name
from hint_lightning.patterns.curves import PatternCurves, read_back
from hint_lightning.patterns.result import Patterns
from hint_lightning.storage.history import BaseHistory
from hint_lightning.storage.snapshot import Record, Stamp

_LEAST_SHARED = 0.9  # of the cells


class PatternResult(Mapping[str, Patterns]):
    """The result of one snapshot of `PatternCallback`: each layer's `Patterns`, by its name."""

    def __init__(self, layers: Mapping[str, Patterns]) -> None:
        self._layers = dict(layers)

    def __getitem__(self, layer: str) -> Patterns:
        if layer not in self._layers:
            raise unknown_name("layer", layer, self._layers)
        return self._layers[layer]

    def __iter__(self) -> Iterator[str]:
        return iter(self._layers)

    def __len__(self) -> int:
        return len(self._layers)

    def __repr__(self) -> str:
        return f"PatternResult({list(self.values())})"

    def without_images(self) -> Self:
        """A copy without anything that holds input pixels."""
        return type(self)({layer: patterns.without_images() for layer, patterns in self.items()})

    def lightened(self) -> Self:
        """A copy with what most snapshots of a long run keep: all but the crops."""
        return self.without_images()

    def to_record(self) -> Record:
        """Take the result apart for storing."""
        records = [patterns.to_record() for patterns in self.values()]
        tensors = {f"{place}/{name}": one for place, own in enumerate(records) for name, one in own.tensors.items()}
        return Record({"names": list(self), "layers": [record.meta for record in records]}, tensors)

    @classmethod
    def from_record(cls, record: Record) -> Self:
        """Undo `to_record`."""
        records = [Record(meta, record.under(place)) for place, meta in enumerate(record.meta["layers"])]
        return cls(dict(zip(record.meta["names"], map(Patterns.from_record, records), strict=True)))


class PatternHistory(BaseHistory[PatternResult]):
    """The snapshots of a `PatternCallback`, oldest first. Each finds its own patterns, so their numbers differ."""

    method = "patterns"
    result_type = PatternResult

    def last_patterns(self) -> PatternResult:
        """The patterns of the last snapshot of training, with their curves; or without training, of the last of all."""
        indices = [index for index, stamp in enumerate(self.stamps) if not stamp.failure]
        of_training = [index for index in indices if self.stamps[index].stage == "fit"]
        if not indices:
            raise LookupError("There are no patterns yet. PatternCallback finds them in each validation or test run.")
        result = self[(of_training or indices)[-1]].result
        return self.with_curves(result) if of_training else result

    def with_curves(self, result: PatternResult) -> PatternResult:
        """Look for some patterns in this run's cells. They may be those of another run on the same images.

        Cells count only where their image is the same, so a loader that shuffles or augments gives NaN.
        """
        rows: dict[str, list[tuple[torch.Tensor, torch.Tensor]]] = {layer: [] for layer in result}
        stamps: dict[str, list[Stamp]] = {layer: [] for layer in result}
        for index, stamp in enumerate(self.stamps):
            for layer, earlier in self._with_cells(index).items():
                if layer in result:
                    rows[layer].append(_read_back(result[layer], earlier))
                    stamps[layer].append(stamp)
        layers = dict(result)
        for layer in [layer for layer in result if rows[layer]]:
            readability, push = map(torch.stack, zip(*rows[layer], strict=True))
            layers[layer] = replace(result[layer], curves=PatternCurves(stamps[layer], readability, push))
        return PatternResult(layers)

    def _with_cells(self, index: int) -> dict[str, Patterns]:
        if self.stamps[index].stage != "fit":
            return {}
        try:
            snapshot = self[index]
        except StoreError as error:
            self.note_unreadable(error)
            return {}
        return {layer: own for layer, own in snapshot.result.items() if own.kept is not None} if snapshot else {}


def _read_back(patterns: Patterns, earlier: Patterns) -> tuple[torch.Tensor, torch.Tensor]:
    assert earlier.kept is not None
    here, there = patterns.keys.shared_with(earlier.keys)
    if len(here) < _LEAST_SHARED * min(len(patterns.keys.keys), len(earlier.keys.keys)):
        here, there = here[:0], there[:0]  # a score from a few images would not be comparable with the others
    owners, groups = patterns.owners[here].long().unbind(1)
    pushed = None if patterns.pushes is None else patterns.pushes.argmax(1)
    return read_back(earlier.kept, there, owners, groups, pushed, len(patterns))
