"""One layer's scores over a run."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from hint_lightning.concepts import ConceptHierarchy
from hint_lightning.hint.result.layer_result import LayerResult
from hint_lightning.hint.stats.changes import ONE_SNAPSHOT, WITHOUT_READABILITY, Change, changes_between
from hint_lightning.storage.snapshot import Stamp, time_unit

BASELINE = -1  # its place in `Curves.indices`


def of_training(stamps: Sequence[Stamp], indices: list[int]) -> list[int]:
    """Of some snapshots, leave out the test runs and the validations after training, unless there are no others."""
    last_fit = max((index for index in indices if stamps[index].stage == "fit"), default=len(stamps))
    return [index for index in indices if index <= last_fit and stamps[index].stage != "test"] or indices


@dataclass(frozen=True)
class Curves:
    """One layer's scores over a run, with a row for each snapshot. `History.curves` gathers them.

    Attributes:
        hierarchy: The concepts, in column order.
        stamps: When each row's snapshot was taken.
        indices: Their places in the history; -1 is the baseline.
        scores: Each field of `Score` as ``(snapshots, concepts)``.
        top: ``(snapshots, concepts, 10)``: the top neurons by Shapley value, or -1 where a concept is undefined.
        read: Gives a row's whole result, or None if that cannot be read any more.
        use: ``"lift"``, as in `Use`, and ``"top_reliance"``, that of the top ten neurons by reliance together. Each is
            ``(snapshots, concepts)``, and NaN where there is no reliance.
        phrases: The concepts that a language model labelled.
    """

    hierarchy: ConceptHierarchy
    stamps: Sequence[Stamp]
    indices: Sequence[int]
    scores: dict[str, Tensor]
    top: Tensor
    read: Callable[[int], LayerResult | None] | None = field(default=None, repr=False, compare=False)
    use: dict[str, Tensor] = field(default_factory=dict)
    phrases: tuple[str, ...] = ()
    _judged: dict[object, dict[str, Change]] = field(default_factory=dict, init=False, repr=False, compare=False)

    @property
    def turnover(self) -> Tensor:
        """``(snapshots, concepts)``: the share of the top neurons that is new since the snapshot before."""
        kept = (self.top[1:, :, :, None] == self.top[:-1, :, None]).any(3).float().mean(2)
        defined = (self.top[1:, :, 0] >= 0) & (self.top[:-1, :, 0] >= 0)
        return torch.cat([torch.full((1, self.top.shape[1]), torch.nan), torch.where(defined, 1 - kept, torch.nan)])

    @property
    def has_readability(self) -> bool:
        """Whether readability was measured. A run that was stored without it has curves, but no verdicts."""
        images = self.scores.get("readability_images")
        return images is not None and not images[-1].isnan().all()

    @property
    def measure(self) -> str:
        """What charts show: ``"readability"``, or ``"selectivity"`` for a run that was stored without it."""
        return "readability" if self.has_readability else "selectivity"

    @property
    def has_start(self) -> bool:
        """Whether the first row is of the model before training."""
        return self.indices[0] == BASELINE or self.stamps[0].step == 0

    def headline(self, part: str = "") -> Tensor:
        """The `measure`, or its ``"low"``, ``"among_siblings"`` or another such part, as ``(snapshots, concepts)``."""
        if not part:
            return self.scores[self.measure]
        if self.has_readability:
            return self.scores[f"readability_{part}"]
        return self.scores[part]

    def moment(self, row: int) -> str:
        """Name a row in a sentence."""
        if self.has_start and row % len(self.stamps) == 0:
            return "the start"
        return self.when(row)

    def label(self, row: int) -> str:
        """Name a row on an axis."""
        if self.stamps[row].step == 0:
            return "start"
        return str(getattr(self.stamps[row], time_unit(self.stamps)))

    def when(self, row: int) -> str:
        """A row's epoch, as in ``"epoch 3"``, or its step if an epoch has several rows."""
        unit = time_unit(self.stamps)
        return f"{unit} {getattr(self.stamps[row], unit)}"

    def changes(self, since: int, until: int, *, among_siblings: bool = False) -> dict[str, Change]:
        """Judge the changes between two rows."""
        key = (since % len(self.stamps), until % len(self.stamps), among_siblings)
        if key not in self._judged:
            self._judged[key] = self.changes_to(since, self, until, among_siblings=among_siblings)
        return dict(self._judged[key])

    def changes_to(
        self, row: int, other: "Curves", other_row: int, *, among_siblings: bool = False
    ) -> dict[str, Change]:
        """Judge the changes from one of these rows to one of another run's."""
        if not (self.has_readability and other.has_readability):
            reason = WITHOUT_READABILITY
        elif other is self and row % len(self.stamps) == other_row % len(self.stamps):
            reason = ONE_SNAPSHOT
        else:
            before = self.result(row)
            after = other.result(other_row)
            if before and after:
                return changes_between(before, after, among_siblings=among_siblings)
            reason = "a snapshot was not stored, or cannot be read"
        earlier = self.by_concept("readability", row)
        return {
            concept: Change("unknown", earlier.get(concept, math.nan), value, math.nan, reason)
            for concept, value in other.by_concept("readability", other_row).items()
        }

    def result(self, row: int) -> LayerResult | None:
        """A row's whole result, or None if that cannot be read any more."""
        return self.read(row) if self.read else None

    def by_concept(self, score: str, row: int) -> dict[str, float]:
        """One row of one of the `scores`."""
        return dict(zip(self.hierarchy.concepts, self.scores[score][row].tolist(), strict=True))
