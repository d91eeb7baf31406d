"""Which snapshots are a run's own. Folders and step counts cannot say: other runs have the same ones."""

import hashlib
import time
import uuid
from dataclasses import dataclass, field

from hint_lightning.core.snapshot import Stamp


def new_identity() -> str:
    """Draw from the operating system, so that no seed repeats it and no generator of the user's moves."""
    return uuid.uuid4().hex


@dataclass(frozen=True)
class Origin:
    """Where a snapshot's file comes from. It is the same in every copy of that file.

    Attributes:
        run: The run's identity.
        leg: The identity of the stretch of training, from one start or resume to the next.
        written: When, in nanoseconds; 0 for a file of a release that stored no origin.
    """

    run: str
    leg: str
    written: int

    @classmethod
    def unmarked(cls, stamp: str) -> "Origin":
        """Know a file without an origin by its stamp's text, as a run and a leg of its own."""
        digest = hashlib.sha256(stamp.encode()).hexdigest()[:32]
        return cls(digest, digest, 0)


@dataclass(frozen=True)
class Lineage:
    """The training that led to some weights. Two resumes of one checkpoint share a run, and then part ways.

    Attributes:
        run: The run's identity, which resuming keeps.
        leg: The identity of the stretch of training that is going on.
        earlier: The stretches before it, each with the step at which it was left.
    """

    run: str = field(default_factory=new_identity)
    leg: str = field(default_factory=new_identity)
    earlier: dict[str, int] = field(default_factory=dict)

    def resumed(self, step: int) -> "Lineage":
        """Go on from a step, in a new leg."""
        left = {leg: min(last, step) for leg, last in self.earlier.items()}
        return Lineage(self.run, earlier={self.leg: step} | left)

    def origin(self) -> Origin:
        """The mark for a file that is written now."""
        return Origin(self.run, self.leg, time.time_ns())

    def is_related(self, origin: Origin) -> bool:
        """Say whether a snapshot is of this run, even if of a leg that was given up."""
        return origin.run == self.run or origin.leg in self.earlier

    def holds(self, origin: Origin, stamp: Stamp) -> bool:
        """Say whether a snapshot was taken on the way to these weights."""
        return origin.leg == self.leg or stamp.step <= self.earlier.get(origin.leg, -1)
