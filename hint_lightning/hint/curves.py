"""One layer's scores over a run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from hint_lightning.concepts import ConceptHierarchy
from hint_lightning.core.snapshot import Stamp, time_unit
from hint_lightning.hint.changes import Change, changes_between
from hint_lightning.hint.result import LayerResult

BASELINE = -1  # its place in `Curves.indices`
WITHOUT_READABILITY = (
    "This run was stored without readability, so its verdicts rest on selectivity, which follows the head."
)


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

    @property
    def turnover(self) -> Tensor:
        """``(snapshots, concepts)``: the share of the top neurons that is new since the snapshot before."""
        kept = (self.top[1:, :, :, None] == self.top[:-1, :, None]).any(3).float().mean(2)
        defined = (self.top[1:, :, 0] >= 0) & (self.top[:-1, :, 0] >= 0)
        return torch.cat([torch.full((1, self.top.shape[1]), torch.nan), torch.where(defined, 1 - kept, torch.nan)])

    @property
    def measure(self) -> str:
        """What verdicts rest on: ``"readability"``, or ``"selectivity"`` for a run that was stored without it."""
        counted = self.scores.get("readability_images")
        return "selectivity" if counted is None or counted[-1].isnan().all() else "readability"

    @property
    def has_start(self) -> bool:
        """Whether the first row is of the model before training."""
        return self.indices[0] == BASELINE or self.stamps[0].step == 0

    def headline(self, part: str = "") -> Tensor:
        """The `measure`, or its ``"low"``, ``"among_siblings"`` or another such part, as ``(snapshots, concepts)``."""
        return self.scores[(f"readability_{part}" if self.measure == "readability" else part) if part else self.measure]

    def moment(self, row: int) -> str:
        """Name a row in a sentence."""
        return "the start" if self.has_start and row % len(self.stamps) == 0 else self.when(row)

    def label(self, row: int) -> str:
        """Name a row on an axis."""
        return "start" if self.stamps[row].step == 0 else self.when(row).partition(" ")[2]

    def when(self, row: int) -> str:
        """A row's epoch, as in ``"epoch 3"``, or its step if an epoch has several rows."""
        unit = time_unit(self.stamps)
        return f"{unit} {getattr(self.stamps[row], unit)}"

    def changes(self, since: int, until: int, *, among_siblings: bool = False) -> dict[str, Change]:
        """Judge the changes between two rows."""
        return self.changes_to(since, self, until, among_siblings=among_siblings)

    def changes_to(
        self, row: int, other: "Curves", other_row: int, *, among_siblings: bool = False
    ) -> dict[str, Change]:
        """Judge the changes from one of these rows to one of another run's."""
        before, after = self.read and self.read(row), other.read and other.read(other_row)
        alone = other is self and row % len(self.stamps) == other_row % len(self.stamps)
        if before and after and not alone:
            return changes_between(before, after, among_siblings=among_siblings)
        reason = "there is only one snapshot to judge by" if alone else "a snapshot was not stored, or cannot be read"
        then = dict(zip(self.hierarchy.concepts, self.scores["readability"][row].tolist(), strict=True))
        now = zip(other.hierarchy.concepts, other.scores["readability"][other_row].tolist(), strict=True)
        return {name: Change("unknown", then.get(name, torch.nan), value, torch.nan, reason) for name, value in now}
