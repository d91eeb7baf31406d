"""Tell class labels from marks for "no label", and from other things that a batch may hold."""

from typing import Any

import torch
from torch import Tensor

from hint_lightning.core.batches import check_label_range, label_slots
from hint_lightning.core.errors import ConfigurationError

_MARKS = (99, 250, 254, 255, 999, 9999, 2**15 - 1, 2**16 - 1, 2**31 - 1, 2**63 - 1)  # the usual ignore_index values
_ROUNDING = 0.01


def class_slots(labels: Tensor, classes: int) -> Tensor:
    """`label_slots`, where a mark such as 255 also means no label. One past the last class is a mistake."""
    slots = label_slots(labels, classes)
    is_mark = torch.stack([slots == mark for mark in _MARKS if mark > classes]).any(0)
    return slots.masked_fill(is_mark, -1)


def checked_slots(labels: Tensor, classes: int) -> Tensor:
    """`class_slots`, refusing values that cannot be labels. It waits for the device."""
    slots = class_slots(labels, classes)
    if labels.is_floating_point() or labels.numel() > len(labels):
        values = labels.float().nan_to_num(-1)
        is_share = (values >= 0) & (values <= 1 + _ROUNDING) & (classes == 2 or labels.numel() > len(labels))
        fits = is_share | ((values - values.round()).abs() <= _ROUNDING)
        if not fits.all():
            raise ConfigurationError(
                f"The batch's labels hold {float(values[~fits][0]):.4g}, which is neither a class index nor a share "
                f"from 0 to 1. If they are metadata, pass batch_fn=lambda batch: (images, labels)."
            )
    check_label_range(int(slots.max()), classes)
    return slots


def count_classes(labels: Tensor) -> int:
    """How many classes a whole data set's labels speak of. A usual mark that stands apart from the rest is none."""
    if labels.ndim == 2 and labels.shape[1] > 1:
        return labels.shape[1]
    values = set(labels.float().nan_to_num(-1).unique().long().tolist())
    return max(2, 1 + max((value for value in values if value not in _MARKS or value - 1 in values), default=0))


def unlabelled_notes(unlabelled: int, images: int, fate: str = "were left out") -> list[str]:
    """Count the images without a label for the user, if there are any."""
    text = f"{unlabelled} of {images} images have no label (a negative one, or a mark such as 255) and {fate}."
    return [text] if unlabelled else []


def rival_label_notes(batch: Any, classes: int) -> list[str]:
    """Warn if a later item of a plain tuple could be the labels as well as the second. It may wait for the device."""
    if not isinstance(batch, tuple | list) or len(batch) < 3 or not isinstance(batch[1], Tensor):
        return []
    for place, item in enumerate(batch[2:], 2):
        if isinstance(item, Tensor) and item.shape == batch[1].shape[:1] and not item.is_floating_point():
            values = item.long().tolist()
            is_numbering = values == sorted(set(values))
            if not is_numbering and 0 <= min(values) < max(values) < classes:
                return [
                    f"Both batch[1] and batch[{place}] could be the labels, and batch[1] is taken. "
                    f"Say which with batch_fn=lambda batch: (batch[0], batch[1])."
                ]
    return []
