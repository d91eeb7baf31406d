"""Tell class labels from codes for "no label", and from other things that a batch may hold."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from hint_lightning.core.errors import ConfigurationError
from hint_lightning.data.batches import LABELS, check_label_range, is_known, label_slots

_IGNORE_CODES = (99, 250, 254, 255, 999, 9999, 2**15 - 1, 2**16 - 1, 2**31 - 1, 2**63 - 1)
_ROUNDING = 0.01


def class_slots(labels: Tensor, classes: int, most: int | None = None) -> Tensor:
    """`label_slots`, where a code such as 255 also means no label. One past the last class is a mistake."""
    slots = label_slots(labels, classes, most)
    is_code = torch.stack([slots == code for code in _IGNORE_CODES if code > classes]).any(0)
    return slots.masked_fill(is_code, -1)


def checked_slots(labels: Tensor, classes: int) -> Tensor:
    """`class_slots`, refusing values that cannot be labels. It waits for the device."""
    slots = class_slots(labels, classes)
    if labels.is_floating_point() or labels.numel() > len(labels):
        values = labels.float().nan_to_num(-1)
        fits = is_label(values, labels.numel() > len(labels))
        if not fits.all():
            raise not_a_label(float(values[~fits][0]), labels.numel() > len(labels))
    smallest, largest = torch.stack([slots.where(slots >= 0, classes).min(), slots.max()]).tolist()
    check_label_range(largest, classes, may_count_from_one=smallest > 0)
    return slots


def is_label(values: Tensor, is_multi_hot: bool) -> Tensor:
    """Mark the values that can be class indices, or in a multi-hot row shares from 0 to 1 or unknown."""
    is_whole = (values - values.round()).abs() <= _ROUNDING
    if not is_multi_hot:
        return is_whole
    return ((values >= 0) & (values <= 1 + _ROUNDING)) | (is_whole & ~is_known(values))


def not_a_label(value: float, is_multi_hot: bool) -> ConfigurationError:
    """The error for a value that `is_label` refuses."""
    if is_multi_hot:
        return ConfigurationError(
            f"The batch's labels have several columns and hold {value:.4g}, which is no yes or no. If each column is "
            f"of one head or task, pick one, as in batch_fn=lambda batch: (batch[0], batch[1][:, 0])."
        )
    return ConfigurationError(
        f"The batch's labels hold {value:.4g}, which is no class index. If they are metadata, pass "
        f"batch_fn=lambda batch: (images, labels). If they are measurements or soft labels, make classes of them, as "
        f"in batch_fn=lambda batch: (batch[0], batch[1] > 0.5)."
    )


def is_label_column(value: Any) -> bool:
    """Say whether something has the form of class labels: one whole number for each image."""
    return isinstance(value, Tensor) and value.ndim == 1 and not value.is_floating_point()


def count_classes(labels: Tensor) -> int:
    """How many classes a whole data set's labels speak of. A usual code that stands apart from the rest is none."""
    if labels.ndim == 2 and labels.shape[1] > 1:
        return labels.shape[1]
    values = set(labels.float().nan_to_num(-1).unique().long().tolist())
    return max(2, 1 + max((value for value in values if value not in _IGNORE_CODES or value - 1 in values), default=0))


def unlabelled_notes(unlabelled: int, images: int, fate: str = "were left out") -> list[str]:
    """Count the images without a label for the user, if there are any."""
    text = f"{unlabelled} of {images} images have no label (a negative one, or a code such as 255) and {fate}."
    return [text] if unlabelled else []


def refuse_rival_labels(batch: Any, classes: int) -> None:
    """Refuse a batch in which another item could be the labels as well as the first. It may wait for the device."""
    if isinstance(batch, Mapping):
        items = {key: batch[key] for key in LABELS if key in batch}
    elif isinstance(batch, tuple | list):
        items = dict(enumerate(batch[1:], 1))  # type: ignore[arg-type]
    else:
        return
    keys = [key for key, item in items.items() if isinstance(item, Tensor)]
    if not keys or keys[0] != next(iter(items)):
        return
    labels = items[keys[0]]
    for key in keys[1:]:
        if not is_label_column(items[key]) or len(items[key]) != len(labels):
            continue
        values = items[key].long().tolist()
        is_numbering = values == sorted(set(values))
        if not is_numbering and 0 <= min(values) < max(values) < classes and values != labels.flatten().tolist():
            raise ConfigurationError(
                f"Both batch[{keys[0]!r}] and batch[{key!r}] could be the labels, and no loss or metric of a step "
                f"shows which. Say so with batch_fn=lambda batch: (images, labels)."
            )
