"""What a data set's ``target_transform`` does to the numbers of its labels."""

import copy
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any

import torch

from hint_lightning.concepts.names import as_label
from hint_lightning.core.isolation import isolated


def renumbering(transform: Any, labels: Iterable[int]) -> dict[int, int] | None:
    """Try a transform on each label.

    Returns:
        The new label of each that it takes. None if it takes none, as where there is no transform, or one for masks.
        Empty if it gives what is no class label, or draws its labels at random.
    """
    if not callable(transform):
        return None
    labels = sorted(labels)
    with suppress(Exception):  # a copy keeps any state of the user's own out of this
        transform = copy.deepcopy(transform)
    with isolated():
        first = _outcomes(transform, labels)
        second = _outcomes(transform, labels)
    if not first:
        return None
    moves = {label: new for label, new in first.items() if new is not None}
    return moves if moves == first == second else {}


def _outcomes(transform: Callable[[Any], Any], labels: Iterable[int]) -> dict[int, int | None]:
    outcomes = {}
    for label in labels:
        for form in (int, torch.tensor):
            with suppress(Exception):  # it need not take a class that the data set leaves out
                outcomes[label] = _label_in(transform(form(label)))
                break
    return outcomes


def _label_in(target: Any) -> int | None:
    """Read a number, a one-hot row, or a mapping that holds one of these. None is a label that is left out."""
    if target is None:
        return -1
    if isinstance(target, Mapping):
        found = {_label_in(value) for value in target.values()}
        return found.pop() if len(found) == 1 else None
    try:
        values = torch.as_tensor(target).double().flatten().tolist()
    except (TypeError, ValueError, RuntimeError):
        return None
    if len(values) == 1:
        return as_label(values[0])
    is_one_hot = abs(sum(values) - 1) < 1e-3 and values.count(max(values)) == 1
    return values.index(max(values)) if is_one_hot else None
