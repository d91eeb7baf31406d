"""How a callback's history goes into checkpoints, and which one each call of the Trainer adds to."""

from pathlib import Path
from typing import Any, Generic

from lightning.pytorch import Trainer

from hint_lightning.callbacks.parts import trainer as facts
from hint_lightning.callbacks.parts.archive import Archive, H
from hint_lightning.callbacks.parts.bookmark import Bookmark
from hint_lightning.callbacks.parts.continuity import OTHER_OPTIONS, Continuity, unclaimed_states
from hint_lightning.callbacks.parts.failures import FailurePolicy
from hint_lightning.callbacks.parts.run import Run
from hint_lightning.core.errors import listing
from hint_lightning.storage.disk_space import Reserve
from hint_lightning.storage.store import Series


class HistoryKeeper(Generic[H]):
    """Keeps a history of snapshots, each with its own training run.

    Attributes:
        name: Tells this callback's files and tags from those of others of its kind.
        reserve: The disk space that must stay free for the user's checkpoints.
    """

    def __init__(
        self,
        history_type: type[H],
        dirpath: str | Path | None,
        name: str | None,
        failures: FailurePolicy,
        *,
        allows_images: bool,
    ) -> None:
        self.name = name
        self.reserve = Reserve()
        self._method = history_type.method
        self._dirpath = dirpath
        self._failures = failures
        self._archive = Archive(history_type, allows_images=allows_images)
        self._continuity = Continuity()
        self._resumed_at: int | None = None

    @property
    def history(self) -> H:
        """The snapshots taken so far, oldest first."""
        return self._archive.history

    @property
    def prefix(self) -> str:
        """What every tag starts with."""
        return self._method if self.name is None else f"{self._method}/{self.name}"

    def state_dict(self, options_key: str) -> dict[str, Any]:
        """What a checkpoint needs to find the history again, and to tell whether the options have changed."""
        return self._archive.bookmark().state_dict() | {"options": options_key}

    def load_state_dict(self, state: dict[str, Any], options_key: str) -> None:
        """Remember a checkpoint's bookmark until `open`."""
        self._continuity.restored = Bookmark.from_state(state, self._method)
        self._continuity.notes = []
        if state.get("options", options_key) != options_key:
            self._continuity.notes.append(OTHER_OPTIONS)

    def read_checkpoint(self, trainer: Trainer, checkpoint: dict[str, Any], state_key: str) -> dict[str, Any] | None:
        """Note where a checkpoint stands. Give the callback's state if Lightning will miss it for its options."""
        if "epoch" in checkpoint and "global_step" in checkpoint:
            self._continuity.position = (checkpoint["epoch"], facts.steps_in_checkpoint(trainer, checkpoint))
        if state_key in checkpoint.get("callbacks", {}):
            return None
        states = unclaimed_states(trainer, checkpoint, state_key.partition("[")[0])
        for state in states:
            if state.get("name") == self.name:
                return state | {"options": None}
        if states and trainer.is_global_zero:
            self._failures.warn_once(
                f"The checkpoint has no history for {self.prefix!r}, so that starts here. To go on with one of its "
                f"own, give the callback that name=: {listing(state.get('name') for state in states)}."
            )
        return None

    def check_folder(self, trainer: Trainer) -> None:
        """Refuse a URL that fsspec cannot reach."""
        self._series(trainer)

    def open(self, trainer: Trainer) -> bool:
        """Find the training run that this call of the Trainer is of, and say whether it is a new one. Collective."""
        archive = self._archive
        continuity = self._continuity
        restored = continuity.restored
        continuity.restored = None
        is_training = trainer.state.fn == "fit"
        is_new = False
        with self._failures.guarded("open its history"):
            archive.catch_up()
            if is_training and not facts.steps_taken(trainer) and restored == archive.bookmark():
                restored = None  # a tuner has put the Trainer back to the start
            is_new = restored is None and not continuity.goes_on(trainer, self.history.stamps)
            if is_new:
                archive.begin()
            self.reserve = facts.reserve_of(trainer)
            if is_training:
                continuity.position = None
                archive.train(self._series(trainer), self.reserve, facts.steps_taken(trainer), restored)
            else:
                archive.evaluate(self._series(trainer), self.reserve, restored)
        continuity.remember(trainer)
        lineage = trainer.strategy.broadcast(archive.lineage)
        if trainer.is_global_zero:
            for note in continuity.notes:
                self._failures.warn_once(note)
        else:
            archive.follow(lineage)
        if is_training:
            steps = [stamp.step for stamp in self.history.stamps if stamp.stage == "fit"]
            self._resumed_at = trainer.strategy.broadcast(max(steps, default=None))
        return is_new

    def is_repeat(self, trainer: Trainer) -> bool:
        """Say whether this moment has a snapshot. After a resume, Lightning may repeat the last validation."""
        return facts.steps_taken(trainer) == self._resumed_at

    def date(self, run: Run) -> None:
        """Tell a run what is known of its place in the history."""
        run.notes = [*self._continuity.notes, *run.notes]
        self._continuity.notes = []
        if self._continuity.position is not None:
            run.epoch, run.global_step = self._continuity.position

    def store_last_in_full(self) -> None:
        """A long run's snapshots are light, and which one is the last shows only now."""
        with self._failures.guarded("store its last snapshot in full"):
            self.history.store_last_in_full()

    def forget_checkpoint(self) -> None:
        """Drop a bookmark that no call has taken up."""
        self._continuity.restored = None
        self._continuity.notes = []

    def _series(self, trainer: Trainer) -> Series | None:
        if not trainer.is_global_zero:
            return None
        directory = facts.results_directory(trainer, self._dirpath, self._method)
        return None if directory is None else Series(directory, self._method, self.name)
