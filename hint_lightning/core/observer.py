"""What a method does during one pass over a loader."""

from collections.abc import Mapping, Sequence
from typing import Any

from hint_lightning.core.ranks import Ranks


class Observer:
    """Gathers from one pass over a loader, and then gives the results. Each pass has a new one."""

    def add(self, batch: Any) -> None:
        """Take in the next batch. Model passes belong here, where averaged weights are in place; collectives do not."""
        raise NotImplementedError

    def flush(self) -> None:
        """Make the model passes that were put off, because the last batch may have come."""

    def finish(self, ranks: Ranks) -> tuple[Mapping[str, Any], Sequence[str]]:
        """Give the results by name, the same on all ranks, and their warnings. Collective calls are allowed."""
        raise NotImplementedError
