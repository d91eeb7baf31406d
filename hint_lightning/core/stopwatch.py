"""Time work whose end may still lie in a device's queue."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from hint_lightning.core.devices import statistics_device


class Stopwatch:
    """Adds up blocks of work. Each counts for as long as it kept the host or the device busy, whichever is longer."""

    def __init__(self, device: torch.device) -> None:
        self._device = statistics_device(device)
        self._blocks: list[tuple[float, Any, Any]] = []

    @contextmanager
    def running(self) -> Iterator[None]:
        """Count a block, without waiting for the device."""
        start, first = time.perf_counter(), self._mark()
        try:
            yield
        finally:
            self._blocks.append((time.perf_counter() - start, first, self._mark()))

    @property
    def seconds(self) -> float:
        """The total so far. This waits for the device."""
        if self._blocks and (last := self._blocks[-1][2]):
            last.synchronize()
        return sum(max(host, first.elapsed_time(last) / 1000 if first else 0) for host, first, last in self._blocks)

    def _mark(self) -> Any:
        """An event that notes when the device has worked off what is queued now."""
        if self._device.type == "cpu":
            return None
        module = torch.get_device_module(self._device)
        event = module.Event(enable_timing=True)
        event.record(module.current_stream(self._device))
        return event
