"""Decide which run a call of the Trainer belongs to: a checkpoint's, the one so far, or a new one."""

import weakref
from collections.abc import Sequence
from typing import Any

from lightning.pytorch import Trainer

from hint_lightning.callbacks.parts.bookmark import Bookmark
from hint_lightning.callbacks.parts.trainer import steps_taken
from hint_lightning.storage.snapshot import Stamp

OTHER_OPTIONS = (
    "The checkpoint was made with other options of this callback. Its history and baseline go on, so curves may jump "
    "from here. For a history apart, give the callback a new name=."
)
OTHER_MODULE = (
    "This module is not the one that the Trainer had before, so it may be of another run; its snapshot joins this "
    "one's history. To say which run it is of, pass ckpt_path=, or use a new Trainer."
)


class Continuity:
    """What a callback remembers of its last call, and of the checkpoint that has just been loaded.

    Attributes:
        restored: The checkpoint's bookmark, until a call takes it up.
        position: The epoch and step of the checkpoint whose weights are in the module. Evaluation does not restore the
            Trainer's own.
        notes: Doubts about the next snapshot's place in the history.
    """

    def __init__(self) -> None:
        self.restored: Bookmark | None = None
        self.position: tuple[int, int] | None = None
        self.notes: list[str] = []
        self._last: list[weakref.ref[Any]] = []

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_last": []}  # a spawned worker gets copies of both, and takes them for the same

    def goes_on(self, trainer: Trainer, stamps: Sequence[Stamp]) -> bool:
        """Say whether a call that has no bookmark continues the run with these snapshots."""
        same_trainer, same_module = self._recognise(trainer)
        if trainer.state.fn != "fit":
            if trainer.ckpt_path is None and same_trainer and not same_module and stamps:
                self.notes.append(OTHER_MODULE)
            if not same_module:
                self.position = None
            return (same_trainer or same_module) and bool(stamps or steps_taken(trainer))
        if steps_taken(trainer):
            return same_trainer and same_module and trainer.ckpt_path is None
        return same_module and bool(stamps) and all(stamp.step == 0 for stamp in stamps)  # validated before training

    def remember(self, trainer: Trainer) -> None:
        """Note the Trainer and its module, without keeping them alive."""
        self._last = [weakref.ref(trainer), weakref.ref(trainer.lightning_module)]

    def _recognise(self, trainer: Trainer) -> tuple[bool, bool]:
        if not self._last:
            return True, True
        return self._last[0]() is trainer, self._last[1]() is trainer.lightning_module


def unclaimed_states(trainer: Trainer, checkpoint: dict[str, Any], kind: str) -> list[dict[str, Any]]:
    """The states in a checkpoint of callbacks of a class that none of the Trainer's finds, as their options differ."""
    claimed = {callback.state_key for callback in trainer.callbacks}  # type: ignore[attr-defined]
    states = checkpoint.get("callbacks", {}).items()
    return [state for key, state in states if str(key).startswith(f"{kind}[") and key not in claimed]
