"""Batches that list their images' labels one by one, as a detector's do. Their images may differ in size."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from hint_lightning.data.batches import IMAGES, LABELS, named


def stacked_parts(batch: Any) -> list[Any]:
    """Split such a batch into batches of one image, in which tensors have a batch axis. Any other stays whole."""
    if isinstance(batch, Mapping):
        images = named([batch], IMAGES)
        labels = named([batch], ("segments", *LABELS))
    elif isinstance(batch, tuple | list) and len(batch) >= 2:
        images, labels = batch[:2]
    else:
        return [batch]
    if not (isinstance(labels, tuple | list) and _has_rows(images, len(labels))):
        return [batch]
    if isinstance(batch, Mapping):
        lists = {key: rows for key, rows in batch.items() if _has_rows(rows, len(labels))}
        return [{key: _alone(rows[row]) for key, rows in lists.items()} for row in range(len(labels))]
    return [[_alone(rows[row]) for rows in batch if _has_rows(rows, len(labels))] for row in range(len(labels))]


def _has_rows(value: Any, count: int) -> bool:
    return (isinstance(value, tuple | list) or (isinstance(value, Tensor) and value.ndim > 0)) and len(value) == count


def _alone(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _alone(part) for key, part in value.items()}
    if isinstance(value, Real):
        return torch.tensor([value], device="cpu")
    return value.as_subclass(Tensor)[None] if isinstance(value, Tensor) else value
