"""The arguments of a call, split into those with a row for each image, and the rest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from lightning_utilities.core.apply_func import apply_to_collection
from torch import Tensor

from hint_lightning.data.subclasses import plain

Images = Tensor | list[Tensor]  # a batch, or a detector's list of images of any sizes


@dataclass(frozen=True)
class _Slot:
    """Stands for the input with this index, where 0 is the images. Without an index, the argument is left out."""

    index: int | None
    is_list: bool = False


@dataclass(frozen=True, eq=False)
class Arguments:
    """A call's arguments, with slots in place of the images and the other inputs, so that it fits any batch."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @classmethod
    def split(
        cls, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> "tuple[Arguments, Images, tuple[Tensor, ...]] | None":
        """Copy a call's arguments, and take out the images and the other inputs. None if it has no batch."""
        images = _find_images([*args, *kwargs.values()])
        if images is None:
            return None
        extras: list[Tensor] = []

        def tensor_slot(tensor: Tensor) -> Any:
            if tensor is images:
                return _Slot(0)
            if tensor.shape[:1] != (len(images),):
                return _copy(tensor)
            extras.append(_copy(tensor))
            return _Slot(len(extras))

        def slot(value: Any) -> Any:
            if isinstance(value, list | tuple) and value is images:
                return _Slot(0, is_list=True)
            if _lists_each_image(value, len(images)):
                return _Slot(None)
            return apply_to_collection(value, Tensor, tensor_slot, allow_frozen=True)

        arguments = cls(tuple(map(slot, args)), {name: slot(value) for name, value in kwargs.items()})
        copied = _copy(images) if isinstance(images, Tensor) else [_copy(image) for image in images]
        return arguments, copied, tuple(extras)

    def filled(self, images: Images, extras: Sequence[Tensor]) -> tuple[list[Any], dict[str, Any]]:
        """Put a batch's inputs in. One that is not given is left out, or is None where it has no keyword."""
        inputs = [images, *extras]

        def is_missing(value: Any) -> bool:
            return isinstance(value, _Slot) and (value.index is None or value.index >= len(inputs))

        def fill(value: _Slot | Tensor) -> Any:
            if isinstance(value, Tensor):
                return value.clone()  # the model may change it in place
            if is_missing(value):
                return None
            found = inputs[value.index or 0]
            return list(found) if value.is_list else found

        kwargs = {name: value for name, value in self.kwargs.items() if not is_missing(value)}
        return apply_to_collection((list(self.args), kwargs), (_Slot, Tensor), fill, allow_frozen=True)


def first_image_tensor(args: Sequence[Any], kwargs: Mapping[str, Any]) -> Tensor | None:
    """The images among a call's arguments, or the first of a list of them, without copying."""
    images = _find_images([*args, *kwargs.values()])
    return images if images is None or isinstance(images, Tensor) else images[0]


def _find_images(values: Sequence[Any]) -> Any:
    """A list of single images, or else the first of the tensors that look most like a batch of them."""
    for value in values:
        if isinstance(value, list | tuple) and value and all(_has_axes(item, 3) for item in value):
            return value
    tensors: list[Tensor] = []
    apply_to_collection(list(values), Tensor, tensors.append, allow_frozen=True)
    batches = [tensor for tensor in tensors if tensor.ndim >= 2 and tensor.layout == torch.strided]
    return max(batches, key=lambda tensor: (_holds_pixels(tensor), tensor.ndim), default=None)


def _has_axes(value: Any, count: int) -> bool:
    return isinstance(value, Tensor) and value.ndim == count and _holds_pixels(value)


def _holds_pixels(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.dtype == torch.uint8


def _lists_each_image(value: Any, count: int) -> bool:
    """Recognise a detector's targets, or file names. They cannot be cut into micro-batches as a tensor can."""
    if not isinstance(value, list | tuple) or len(value) != count:
        return False
    return all(isinstance(item, Mapping | str) for item in value)


def _copy(tensor: Tensor) -> Tensor:
    return plain(tensor).detach().clone()
