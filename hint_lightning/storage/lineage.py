"""Which snapshots are a run's own. Folders and step counts cannot say: other runs have the same ones.

A *stretch* is the training from one start or resume to the next. Files and checkpoints store it under the key ``leg``.
"""

import hashlib
import time
import uuid
from dataclasses import dataclass, field
from typing import Any

from hint_lightning.storage.snapshot import Stamp


def new_identity() -> str:
    """Draw from the operating system, so that no seed repeats it and no generator of the user's moves."""
    return uuid.uuid4().hex


@dataclass(frozen=True)
class Origin:
    """The identity of a snapshot. It is the same in every file that holds it.

    Attributes:
        run: The run's identity.
        stretch: The identity of the stretch of training.
        written: When, in nanoseconds; 0 for a file that stores no origin.
    """

    run: str
    stretch: str
    written: int

    @classmethod
    def from_stamp(cls, text: str) -> "Origin":
        """Know a file that stores no origin by its stamp's text, as a run and a stretch of its own."""
        digest = hashlib.sha256(text.encode()).hexdigest()[:32]
        return cls(run=digest, stretch=digest, written=0)

    @property
    def is_stored(self) -> bool:
        """Whether the file names its run."""
        return self.written > 0


@dataclass(frozen=True)
class Past:
    """What a snapshot's file says of the history before it, so that a reader can put that together.

    Attributes:
        stretches: The earlier stretches, each with the step at which it was left.
        snapshots: How many snapshots of training were stored before it.
        folders: Where else the history has files, relative to the folder that the run wrote to.
    """

    stretches: dict[str, int]
    snapshots: int
    folders: list[str]


@dataclass(frozen=True)
class Lineage:
    """The training that led to some weights. Two resumes of one checkpoint share a run, and then part ways.

    Attributes:
        run: The run's identity, which resuming keeps.
        stretch: The identity of the stretch of training that is going on.
        earlier: The stretches before it, each with the step at which it was left.
    """

    run: str = field(default_factory=new_identity)
    stretch: str = field(default_factory=new_identity)
    earlier: dict[str, int] = field(default_factory=dict)

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Lineage":
        """Undo `state_dict`."""
        return cls(run=state["run"], stretch=state["leg"], earlier=state["earlier"])

    def state_dict(self) -> dict[str, Any]:
        """Plain values for a checkpoint."""
        return {"run": self.run, "leg": self.stretch, "earlier": dict(self.earlier)}

    def resumed(self, step: int) -> "Lineage":
        """Go on from a step, in a new stretch."""
        earlier = {stretch: min(last, step) for stretch, last in self.earlier.items()}
        return Lineage(self.run, earlier={self.stretch: step} | earlier)

    def origin(self) -> Origin:
        """The identity for a snapshot that is taken now."""
        return Origin(self.run, self.stretch, written=time.time_ns())

    def is_related(self, origin: Origin) -> bool:
        """Say whether a snapshot is of this run, even if of a stretch that was given up."""
        return origin.run == self.run or origin.stretch in self.earlier

    def holds(self, origin: Origin, stamp: Stamp) -> bool:
        """Say whether a snapshot was taken on the way to these weights."""
        return origin.stretch == self.stretch or stamp.step <= self.earlier.get(origin.stretch, -1)
