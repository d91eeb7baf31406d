"""The results of one analysis of a model, at one moment of its training."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, Self, TypeVar

from hint_lightning.core.errors import UnknownNameError, unknown_name

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Record:
    """A result as it is stored: values that JSON can hold, and tensors.

    A snapshot's `shared` record may bring a ``lighter`` one, for most snapshots of a long run.
    """

    meta: dict[str, Any]
    tensors: dict[str, "Tensor"]
    lighter: "Record | None" = None

    def under(self, prefix: object) -> dict[str, Any]:
        """The tensors whose keys start with ``prefix/``, without it."""
        start = f"{prefix}/"
        return {key.removeprefix(start): tensor for key, tensor in self.tensors.items() if key.startswith(start)}


class Result(Protocol):
    """What a method's result must offer to be stored.

    It may also offer ``without_images()``, which ``show_images="nowhere"`` needs, and ``lightened()``, which gives what
    most snapshots of a long run keep.
    """

    def to_record(self) -> Record:
        """Take the result apart."""

    @classmethod
    def from_record(cls, record: Record) -> Self:
        """Put it together again."""


R = TypeVar("R", bound=Result)


@dataclass(frozen=True)
class Stamp:
    """When and how a snapshot was taken.

    Attributes:
        epoch: The Trainer's ``current_epoch``.
        step: The Trainer's ``global_step``; where manual optimisation leaves that at 0, the batches trained.
        stage: ``"fit"``, ``"validate"`` or ``"test"``.
        seconds: The time spent on the analysis.
        failure: Why the snapshot has no results, if it has none.
        notes: The warnings that came with it.
    """

    epoch: int = 0
    step: int = 0
    stage: str = "validate"
    seconds: float = 0.0
    failure: str | None = None
    notes: tuple[str, ...] = ()

    @property
    def label(self) -> str:
        """A short name for an axis: the epoch, or "start" for a model that has taken no step."""
        return "start" if self.step == 0 else str(self.epoch)


def time_unit(stamps: Iterable[Stamp]) -> str:
    """The field that tells a run's snapshots apart: ``"step"`` if an epoch has several, or else ``"epoch"``."""
    steps = {stamp.step: stamp.epoch for stamp in stamps if stamp.stage == "fit" and stamp.step}
    return "step" if len(set(steps.values())) < len(steps) else "epoch"


class Snapshot(Mapping[str, R]):
    """The results for a model at one moment of a run, as a read-only mapping from name to result.

    HINT's snapshots have a `LayerResult` for each layer. Those of the other methods have a single `result`.

    Attributes:
        stamp: When and how it was taken.
        shared: What belongs to no single result, as it is stored. A snapshot that is made from another keeps it.

    Example:
        >>> from hint_lightning import explain
        >>> from hint_lightning.synthetic import toy
        >>> snapshot = explain(toy.network(), toy.loader(), layers=["colours", "classes"], progress=False)
        >>> list(snapshot)
        ['colours', 'classes']
        >>> snapshot.result is snapshot["classes"]
        True
    """

    def __init__(self, results: Mapping[str, R], stamp: Stamp | None = None, shared: Record | None = None) -> None:
        self._results = dict(results)
        self.stamp = stamp or Stamp()
        self.shared: Record | None = shared
        if shared is None and isinstance(results, Snapshot):
            self.shared = results.shared

    @property
    def epoch(self) -> int:
        """The Trainer's ``current_epoch``."""
        return self.stamp.epoch

    @property
    def step(self) -> int:
        """The Trainer's ``global_step``."""
        return self.stamp.step

    @property
    def failure(self) -> str | None:
        """Why there are no results, if there are none."""
        return self.stamp.failure

    @property
    def is_empty(self) -> bool:
        """Whether it has neither results nor anything `shared`."""
        return not self._results and self.shared is None

    @property
    def result(self) -> R:
        """The only result, or the last layer's."""
        return self[next(reversed(self._results), "result")]

    def __getitem__(self, name: str) -> R:
        if self.failure and not self._results:
            raise UnknownNameError(f"The snapshot of epoch {self.epoch} has no results: {self.failure}")
        if self.shared is not None and not self._results:
            raise UnknownNameError(f"This snapshot has no results by name. {' '.join(self.stamp.notes)}")
        if name not in self._results:
            raise unknown_name("layer", name, self._results)
        return self._results[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._results)

    def __len__(self) -> int:
        return len(self._results)

    def __repr__(self) -> str:
        content = f"failure={self.failure!r}" if self.failure else f"results={list(self)}"
        return f"Snapshot(epoch={self.epoch}, step={self.step}, {content})"


def without_images(snapshot: Snapshot[Any]) -> Snapshot[Any]:
    """A copy of a snapshot without anything that holds input pixels."""
    results = {name: result.without_images() for name, result in snapshot.items()}
    return Snapshot(results, snapshot.stamp, snapshot.shared)


def lightened(snapshot: Snapshot[Any]) -> Snapshot[Any]:
    """A copy of a snapshot with what most snapshots of a long run keep."""
    results = {name: result.lightened() for name, result in snapshot.items()}
    shared = snapshot.shared
    if shared is not None and shared.lighter is not None:
        shared = shared.lighter
    return Snapshot(results, snapshot.stamp, shared)
