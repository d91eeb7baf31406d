"""Read a batch's ``"group"``: the patient or the video that each image is of."""

import hashlib
from collections.abc import Mapping, Sized
from typing import Any

import numpy as np

from hint_lightning.core.errors import ConfigurationError
from hint_lightning.data.selection import Indices

KEY = "group"


def read_groups(batches: list[Any], images: int) -> Indices | None:
    """Give each image's group as a number. A tensor on an accelerator is waited for.

    Args:
        batches: Forms of one batch. The first that has the key decides, also if its value is None.
        images: How many images it holds.
    """
    found = next((values for batch in batches for values in _under_key(batch)), None)
    if found is None:
        return None
    values = _plain(found)
    if isinstance(values, str) or not isinstance(values, Sized) or len(values) != images:
        raise ConfigurationError(
            f"The batch's {KEY!r} must hold a number or a name for each of its {images} images; got {found!r:.80}."
        )
    return np.array([_number(_plain(value)) for value in values], dtype=np.int64)  # type: ignore[attr-defined]


def _under_key(batch: Any) -> list[Any]:
    if isinstance(batch, Mapping):
        return [batch[KEY]] if KEY in batch else []
    if not isinstance(batch, tuple | list):
        return []
    found = [item[KEY] for item in batch if isinstance(item, Mapping) and KEY in item]
    listed = (item for item in batch if isinstance(item, tuple | list) and item)
    return found + [[one[KEY] for one in item] for item in listed if isinstance(item[0], Mapping) and KEY in item[0]]


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def _number(value: Any) -> int:
    if isinstance(value, int) and abs(value) < 2**62:
        return value
    return int.from_bytes(hashlib.sha256(repr(value).encode()).digest()[:7])
