"""Put off work that must wait for an accelerator, so that one wait serves many batches."""

from collections.abc import Callable
from dataclasses import is_dataclass, replace
from typing import Any, Generic, TypeVar

from torch import Tensor

from hint_lightning.core.devices import to_host

T = TypeVar("T")

MOST_BYTES = 2**27  # on the device, beyond the last item


class Backlog(Generic[T]):
    """Holds items until their tensors fill `MOST_BYTES` of the device. Those on the CPU are due at once."""

    def __init__(self) -> None:
        self._items: list[T] = []
        self._bytes = 0

    def add(self, item: T) -> list[T]:
        """Add tensors in plain tuples, lists, dicts or dataclasses, and take out the items that are due, if any."""
        self._items.append(item)
        self._bytes += device_bytes(item)
        return [] if 0 < self._bytes < MOST_BYTES else self.rest()

    def rest(self) -> list[T]:
        """Take out all items."""
        items = self._items
        self._items = []
        self._bytes = 0
        return items


def device_bytes(item: Any) -> int:
    """How much of an accelerator's memory the tensors in an item take."""
    return sum(tensor.nbytes for tensor in _tensors(item) if tensor.device.type != "cpu")


def on_host(item: T) -> T:
    """Bring all the tensors in an item to the CPU, with one wait."""
    copies = iter(to_host(_tensors(item)))
    return _changed(item, lambda _: next(copies))


def _tensors(item: Any) -> list[Tensor]:
    found: list[Tensor] = []
    _changed(item, found.append)
    return found


def _changed(item: Any, change: Callable[[Tensor], Any]) -> Any:
    """Rebuild an item with its tensors changed. Lightning's ``apply_to_collection`` skips frozen dataclasses."""
    if isinstance(item, Tensor):
        return change(item)
    if is_dataclass(item) and not isinstance(item, type):
        return replace(item, **_changed(vars(item), change))
    if isinstance(item, dict):
        return {key: _changed(value, change) for key, value in item.items()}
    if isinstance(item, tuple | list):
        return type(item)(_changed(value, change) for value in item)
    return item
