"""Let chosen images wait until there are enough to work on."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hint_lightning.core.devices import statistics_device
from hint_lightning.data.backlog import MOST_BYTES, device_bytes
from hint_lightning.data.batches import Batch
from hint_lightning.data.selection import Indices
from hint_lightning.model.layout.axes import input_size
from hint_lightning.model.network import Network

# Per micro-batch. A CPU is fastest with activations near its cache.
_CPU_PIXELS = 16 * 224**2
_GPU_PIXELS = 2**23


@dataclass(frozen=True)
class Waiting:
    """Chosen images, with their numbers and any groups."""

    batch: Batch
    ordinals: Indices
    groups: Indices | None

    def take(self, rows: Indices) -> "Waiting":
        """Copy some of the images."""
        return Waiting(self.batch.take(rows), self.ordinals[rows], None if self.groups is None else self.groups[rows])


class WaitingRoom:
    """Gathers images of one form, and hands them on when they fill a micro-batch.

    Args:
        axes: Those of the model's input.
        network: The model.
    """

    def __init__(self, axes: str, network: Network) -> None:
        self._axes = axes
        self._network = network
        self._waiting: list[Waiting] = []
        self._largest_batch = 1

    def add(self, images: Waiting, batch_size: int, *, work_waits: bool) -> Iterator[list[Waiting]]:
        """Add those images whose number is not -1, and take out the ones that are due.

        Args:
            images: All or a part of a loader's batch.
            batch_size: The size of that batch.
            work_waits: Whether the work on them waits for the device. They are then held as a `Backlog` would.
        """
        batch = images.batch
        self._largest_batch = max(self._largest_batch, batch_size)
        if self._waiting and self._waiting[0].batch.form != batch.form:
            yield self.rest()
        held = MOST_BYTES * len(batch) // used if work_waits and (used := device_bytes(batch)) else 0
        rows = np.flatnonzero(images.ordinals >= 0)
        while len(rows):
            room = max(held, self.micro_batch_size(batch))
            free = max(1, room - sum(len(own.ordinals) for own in self._waiting))
            self._waiting.append(images.take(rows[:free]))
            if len(rows) >= free:
                yield self.rest()
            rows = rows[free:]

    def rest(self) -> list[Waiting]:
        """Take out all images."""
        waiting = self._waiting
        self._waiting = []
        return waiting

    def micro_batch_size(self, batch: Batch) -> int:
        """How many images of this form the model gets at once."""
        pixels = _CPU_PIXELS if statistics_device(self._network.device).type == "cpu" else _GPU_PIXELS
        positions = math.prod(input_size(batch.images.shape, self._axes))
        return max(1, min(self._largest_batch, pixels // positions, self._network.most_images))
