"""Work on an accelerator without waiting for it, and in float32 that is really float32."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import numpy as np
import torch
from torch import Tensor


def statistics_device(device: torch.device) -> torch.device:
    """The model's device, unless it has no float64."""
    return torch.device("cpu") if device.type == "mps" else device


def from_host(array: np.ndarray, device: torch.device) -> Tensor:
    """Put a small array on a device. The copy joins a GPU's queue, and does not wait for it to empty."""
    return torch.from_numpy(array).to(device, non_blocking=device.type == "cuda")


def to_host(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Bring tensors to the CPU. Every copy waits for the device, so those of one type travel together."""
    found = list(tensors)
    for dtype in {tensor.dtype for tensor in tensors if tensor.device.type != "cpu"}:
        places = [place for place, t in enumerate(tensors) if t.dtype == dtype and t.device.type != "cpu"]
        joined = torch.cat([tensors[place].flatten() for place in places]).cpu()
        for place, part in zip(places, joined.split([tensors[place].numel() for place in places]), strict=True):
            found[place] = part.view(tensors[place].shape)
    return found


def is_out_of_memory(error: BaseException) -> bool:
    """Recognise the ways in which torch and its libraries say that memory ran out."""
    signs = "out of memory", "can't allocate memory", "ALLOC_FAILED"
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or any(sign in str(error) for sign in signs)


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Turn off autocast and TF32 for a block of statistics, and put the user's settings back afterwards.

    Products in float64 would need no setting, but are 32 to 64 times slower on consumer cards.
    """
    matmuls = (getattr(backend, "matmul", None) for backend in (torch.backends.cuda, torch.backends.mkldnn))
    by_backend = [(matmul, own) for matmul in matmuls if (own := getattr(matmul, "fp32_precision", None))]
    overall = "highest"
    with suppress(RuntimeError):  # since torch 2.9, where only a backend's own setting was changed
        overall = torch.get_float32_matmul_precision()
    is_reduced = overall != "highest" or any(own in ("tf32", "bf16") for _, own in by_backend)
    try:
        if is_reduced:
            torch.set_float32_matmul_precision("highest")
        with torch.autocast(device.type, enabled=False):
            yield
    finally:
        if is_reduced:
            torch.set_float32_matmul_precision(overall)
            for matmul, own in by_backend:
                matmul.fp32_precision = "none"  # type: ignore[union-attr]
                if matmul.fp32_precision != own:  # type: ignore[union-attr]  # it was not merely inherited
                    matmul.fp32_precision = own  # type: ignore[union-attr]
