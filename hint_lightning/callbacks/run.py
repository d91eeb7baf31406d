"""One validation or test run, as a callback sees it."""

from dataclasses import dataclass, field

from lightning.pytorch import LightningModule, Trainer

from hint_lightning.core.copies import first_alike
from hint_lightning.core.feed import Feed
from hint_lightning.core.ranks import Ranks
from hint_lightning.core.snapshot import Stamp
from hint_lightning.core.stopwatch import Stopwatch


@dataclass
class Run:
    """What a callback needs during one pass over the loader that it watches.

    Attributes:
        trainer: The user's Trainer.
        module: The user's module.
        ranks: This process among the Trainer's.
        feed: Gives the images their places; call its ``advance`` once for each batch.
        batches: How many batches this rank will see; infinite if unknown.
        stopwatch: Counts the callback's own time.
        may_end: Whether the current batch can be the last, so that no model pass may be put off.
        notes: Warnings to issue, once per callback, and to store with the snapshot.
        epoch: The snapshot's, if it is not the Trainer's current one.
        step: Likewise.
        is_waiting: Whether the run starts only once the ranks have compared their first batches.
        first_batch: Its fingerprint, once it has come, where the ranks may see the same images.
    """

    trainer: Trainer
    module: LightningModule
    ranks: Ranks
    feed: Feed
    batches: float
    stopwatch: Stopwatch
    may_end: bool = False
    notes: list[str] = field(default_factory=list)
    error: Exception | None = None
    epoch: int | None = None
    step: int | None = None
    is_waiting: bool = False
    first_batch: list[str | None] = field(default_factory=list)

    def compare_ranks(self) -> list[int]:
        """For each rank, the first one that began with the same batch. This is a collective call."""
        return first_alike(self.ranks.gather(next(iter(self.first_batch), None)))

    def stamp(self, failure: str | None) -> Stamp:
        """Describe the snapshot that this run gives."""
        trainer, notes = self.trainer, tuple(dict.fromkeys([*self.feed.notes, *self.notes]))
        stage = getattr(trainer.state.fn, "value", "validate")
        epoch = trainer.current_epoch if self.epoch is None else self.epoch
        step = trainer.global_step if self.step is None else self.step
        return Stamp(epoch, step, stage, self.stopwatch.seconds, failure, notes)
