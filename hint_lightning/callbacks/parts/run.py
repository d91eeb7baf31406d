"""One pass of a callback over its data, from the first batch to the snapshot."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from lightning.pytorch import LightningModule, Trainer

from hint_lightning.callbacks.parts.failures import FailurePolicy
from hint_lightning.callbacks.parts.trainer import steps_taken
from hint_lightning.core.devices import Stopwatch
from hint_lightning.core.errors import describe
from hint_lightning.core.ranks import Ranks
from hint_lightning.data.feed import Feed
from hint_lightning.data.run_pass import Observer
from hint_lightning.model.network import Network
from hint_lightning.model.step.reader import StepReader
from hint_lightning.storage.snapshot import Snapshot, Stamp


@dataclass
class Run:
    """One pass over the validation, test or probe data. After a failure it does no more work.

    Attributes:
        trainer: The user's Trainer.
        module: The user's module.
        network: That module, and how to call it.
        ranks: This process among the Trainer's.
        feed: Gives the images their places; call its ``advance`` once for each batch.
        failures: The callback's policy.
        stopwatch: Counts the callback's own time.
        step: Reads the user's own steps; None where there are none to read.
        observer: The method's, from `start` until the run finishes or fails.
        results: By name, after `finish`.
        notes: Warnings to issue, once per callback, and to store with the snapshot.
        error: The first failure.
        epoch: The snapshot's, if it is not the Trainer's current one.
        global_step: Likewise.
    """

    trainer: Trainer
    module: LightningModule
    network: Network
    ranks: Ranks
    feed: Feed
    failures: FailurePolicy
    stopwatch: Stopwatch
    step: StepReader | None = None
    observer: Observer | None = None
    results: Mapping[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    error: Exception | None = None
    epoch: int | None = None
    global_step: int | None = None

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Time a part of the run, and apply the failure policy to it. The snapshot will tell of a failure."""
        with self.stopwatch.running(), self.failures.attempt(self._fail):
            yield

    def start(self, make_observer: "MakeObserver") -> None:
        """Get the method's observer. This is a collective call."""
        with self.attempt(), self.ranks.together():
            self.observer = make_observer(self)

    def add(self, batch: Any, *, may_be_last: bool) -> None:
        """Give the observer a batch. After the last one, weight averaging may put other weights into the model."""
        if self.observer is None:
            return
        with self.attempt():
            self.observer.add(batch)
            if may_be_last:
                self.observer.flush()

    def length(self) -> int | None:
        """How many places the pass has covered; None if a failure cut it short. This is a collective call."""
        places = self.feed.places_seen()
        return None if any(self.ranks.gather(self.error is not None)) else places

    def finish(self) -> None:
        """Work out the results, or fail on all ranks. This is a collective call."""
        with self.attempt(), self.ranks.together():
            if self.error is not None:
                raise self.error
            assert self.observer is not None
            self.results, notes = self.observer.finish(self.ranks)
            self.notes += notes
        self.close()

    def close(self) -> None:
        """Drop what was gathered."""
        if self.observer is not None:
            self.observer.close()
        self.observer = None

    def snapshot(self) -> Snapshot[Any]:
        """The results, or the reason why there are none."""
        return Snapshot(self.results if self.error is None else {}, self.stamp())

    def stamp(self) -> Stamp:
        """Describe the snapshot that this run gives."""
        return Stamp(
            epoch=self.trainer.current_epoch if self.epoch is None else self.epoch,
            step=steps_taken(self.trainer) if self.global_step is None else self.global_step,
            stage=getattr(self.trainer.state.fn, "value", "validate"),
            seconds=self.stopwatch.seconds,
            failure=None if self.error is None else describe(self.error),
            notes=tuple(dict.fromkeys([*self.feed.notes, *self.notes])),
        )

    def _fail(self, error: Exception) -> None:
        self.error = error
        self.close()


MakeObserver = Callable[[Run], Observer]
