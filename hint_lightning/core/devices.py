"""Work on an accelerator without waiting for it, and in float32 that is really float32."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

_SIGNS_OF_NO_MEMORY = (
    "out of memory",
    "can't allocate memory",
    "ALLOC_FAILED",
    "ALLOCATION_FAILED",
    # cuDNN tries one way after another, and says this once none has found room.
    "unable to find an engine",
    "Unable to find a valid cuDNN algorithm",
    "CUDNN_STATUS_NOT_SUPPORTED",
)


def statistics_device(device: torch.device) -> torch.device:
    """The model's device, unless it has no float64."""
    return torch.device("cpu") if device.type == "mps" else device


def from_host(array: np.ndarray, device: torch.device) -> Tensor:
    """Put a small array on a device. The copy joins a GPU's queue, and does not wait for it to empty."""
    return torch.from_numpy(array).to(device, non_blocking=device.type == "cuda")


def to_host(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Bring tensors to the CPU. Every copy waits for the device, so they travel together, as bytes."""
    found = list(tensors)
    by_type = defaultdict(list)
    for place in sorted(range(len(found)), key=lambda place: -found[place].itemsize):  # so each type stays aligned
        if found[place].device.type != "cpu":
            by_type[found[place].dtype].append(place)
    if not by_type:
        return found
    parts = [torch.cat([found[place].detach().flatten() for place in places]) for places in by_type.values()]
    copies = torch.cat([_as_bytes(part) for part in parts]).cpu().split([part.nbytes for part in parts])
    for (dtype, places), copy in zip(by_type.items(), copies, strict=True):
        values = copy.view(dtype) if len(copy) else copy.to(dtype)
        for place, own in zip(places, values.split([found[place].numel() for place in places]), strict=True):
            found[place] = own.view(found[place].shape)
    return found


def _as_bytes(values: Tensor) -> Tensor:
    return values.view(torch.uint8) if len(values) else values.to(torch.uint8)


def is_out_of_memory(error: BaseException) -> bool:
    """Recognise the ways in which torch and its libraries say that memory ran out."""
    if isinstance(error, torch.OutOfMemoryError | MemoryError):
        return True
    return any(sign in str(error) for sign in _SIGNS_OF_NO_MEMORY)


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Turn off autocast and TF32 for a block of statistics, and put the user's settings back afterwards.

    Products in float64 would need no setting, but are 32 to 64 times slower on consumer cards.
    """
    by_backend = _precision_by_backend()
    is_reduced = any(own in ("tf32", "bf16") for _, own in by_backend)
    if is_reduced:  # reading the overall setting raises while a backend's disagrees with it
        for matmul, _ in by_backend:
            matmul.fp32_precision = "ieee"
    overall = torch.get_float32_matmul_precision()
    is_reduced |= overall != "highest"
    try:
        if is_reduced:
            torch.set_float32_matmul_precision("highest")
        with torch.autocast(device.type, enabled=False):
            yield
    finally:
        if is_reduced:
            torch.set_float32_matmul_precision(overall)
            for matmul, own in by_backend:
                matmul.fp32_precision = "none"
                if matmul.fp32_precision != own:  # it was not merely inherited
                    matmul.fp32_precision = own


def _precision_by_backend() -> list[tuple[Any, str]]:
    """Each backend's settings for products, with their precision. Before torch 2.9 there is only the overall one."""
    found = []
    for backend in (torch.backends.cuda, torch.backends.mkldnn):
        matmul = getattr(backend, "matmul", None)
        if own := getattr(matmul, "fp32_precision", None):
            found.append((matmul, own))
    return found


class Stopwatch:
    """Adds up blocks of work. Each counts for as long as it kept the host or the device busy, whichever is longer."""

    def __init__(self, device: torch.device) -> None:
        self._device = statistics_device(device)
        self._blocks: list[tuple[float, Any, Any]] = []

    @contextmanager
    def running(self) -> Iterator[None]:
        """Count a block, without waiting for the device."""
        start = time.perf_counter()
        first = self._mark()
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
