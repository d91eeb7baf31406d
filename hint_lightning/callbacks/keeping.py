"""How a callback's history goes into checkpoints, and which one each call of the Trainer adds to."""

import hashlib
from functools import cached_property
from pathlib import Path
from typing import Any, Generic

from lightning.pytorch import LightningModule, Trainer

from hint_lightning.callbacks import trainer as facts
from hint_lightning.callbacks.archive import Archive, H
from hint_lightning.callbacks.bookmark import Bookmark
from hint_lightning.callbacks.continuity import OTHER_OPTIONS, Continuity, unclaimed_states
from hint_lightning.callbacks.guarded import GuardedCallback
from hint_lightning.core.errors import listing
from hint_lightning.core.room import Reserve
from hint_lightning.core.store import Series


class KeepingCallback(GuardedCallback, Generic[H]):
    """Keeps a history of snapshots, each with its own run."""

    history_type: type[H]

    def __init__(self, dirpath: str | Path | None, name: str | None, strict: bool) -> None:
        super().__init__(strict)
        self.dirpath, self.name, self._series_name = dirpath, name, name
        self._archive, self._continuity, self._reserve = Archive(self.history_type), Continuity(), Reserve()

    @property
    def history(self) -> H:
        """The snapshots taken so far, oldest first."""
        return self._archive.history

    @property
    def prefix(self) -> str:
        """What every tag starts with."""
        return "/".join(filter(None, [self.history_type.method, self._series_name]))

    @cached_property  # Lightning asks for it in every hook of every step
    def state_key(self) -> str:
        return f"{type(self).__qualname__}[{self.name or self._options_key}]"

    def state_dict(self) -> dict[str, Any]:
        return self._archive.bookmark().state_dict() | {"options": self._options_key}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._continuity.restored = Bookmark.from_state(state_dict, self.history_type.method)
        self._continuity.notes = [OTHER_OPTIONS] * (state_dict.get("options", self._options_key) != self._options_key)

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        if "epoch" in checkpoint and "global_step" in checkpoint:
            self._continuity.position = checkpoint["epoch"], checkpoint["global_step"]
        if self.state_key in checkpoint.get("callbacks", {}):
            return
        states = unclaimed_states(trainer, checkpoint, type(self).__qualname__)
        if own := [state for state in states if state.get("name") == self._series_name]:
            self.load_state_dict(own[0] | {"options": None})
        elif states and trainer.is_global_zero:
            self._warn_once(
                f"The checkpoint has no history for {self.prefix!r}, so that starts here. To go on with one of its "
                f"own, give the callback that name=: {listing(state.get('name') for state in states)}."
            )

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        callbacks = trainer.callbacks  # type: ignore[attr-defined]
        twins = [c for c in callbacks if getattr(c, "history_type", None) is self.history_type and c.name is None]
        self._series_name = str(twins.index(self) + 1) if self in twins[1:] else self.name
        self._series(trainer)  # refuses a URL that fsspec cannot reach

    def _settings(self) -> object:
        """The options that set this callback apart, as a value whose ``repr`` is the same in every process."""
        raise NotImplementedError

    @cached_property
    def _options_key(self) -> str:
        return hashlib.sha256(repr(self._settings()).encode()).hexdigest()[:12]

    def _open_history(self, trainer: Trainer) -> None:
        """Find the run that this call of the Trainer is of, and write to its history from now on. Collective."""
        archive, continuity, is_training = self._archive, self._continuity, trainer.state.fn == "fit"
        restored, continuity.restored = continuity.restored, None
        with self._guarded("open its history"):
            archive.catch_up()
            if is_training and not trainer.global_step and restored == archive.bookmark():
                restored = None  # a tuner has put the Trainer back to the start
            if restored is None and not continuity.goes_on(trainer, self.history.stamps):
                self._begin_history()
            self._reserve = facts.reserve_of(trainer)
            if is_training:
                continuity.position = None
                archive.train(self._series(trainer), self._reserve, trainer.global_step, restored)
            else:
                archive.evaluate(self._series(trainer), self._reserve, restored)
        continuity.remember(trainer)
        lineage = trainer.strategy.broadcast(archive.lineage)
        if not trainer.is_global_zero:
            archive.follow(lineage)
        for note in continuity.notes if trainer.is_global_zero else ():
            self._warn_once(note)

    def _begin_history(self) -> None:
        """Forget the run so far."""
        self._archive.begin()

    def _series(self, trainer: Trainer) -> Series | None:
        method = self.history_type.method
        directory = facts.results_directory(trainer, self.dirpath, method) if trainer.is_global_zero else None
        return None if directory is None else Series(directory, method, self._series_name)
