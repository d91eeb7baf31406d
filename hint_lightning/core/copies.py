"""Find the ranks that see the same images as another, by their first batches."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor


def fingerprint(batch: Any) -> str | None:
    """Hash the arrays in a batch of any form; None if it has none. This waits for the device."""
    digest, arrays = hashlib.sha256(), list(_arrays(batch, depth=4))
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest() if arrays else None


def first_alike(fingerprints: Sequence[str | None]) -> list[int]:
    """For each rank, the first one that has its fingerprint."""
    return [rank if own is None else fingerprints.index(own) for rank, own in enumerate(fingerprints)]


def _arrays(value: Any, depth: int) -> Iterator[np.ndarray]:
    if isinstance(value, Tensor):
        if value.layout == torch.strided and value.numel():
            yield value.detach().cpu().flatten().contiguous().view(torch.uint8).numpy()
    elif isinstance(value, np.ndarray):
        if value.dtype.kind in "biuf":
            yield value
    elif depth:
        named = value if isinstance(value, Mapping) else getattr(value, "__dict__", {})
        for part in value if isinstance(value, list | tuple) else named.values():
            yield from _arrays(part, depth - 1)
