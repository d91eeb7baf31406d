"""Which axis of a model's input counts channels, and which are positions.

They are written one letter an axis, after the batch's: ``c`` for channels, and ``t``, ``hw`` or ``dhw`` for a signal, a
picture or a volume. ``"hwc"`` is a channels-last picture, and ``"dchw"`` a video with its frames first. The empty
string is the usual case: a picture in the last two axes, or no positions at all.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from hint_lightning.model.functions import FunctionCall

Size = tuple[int, ...]

POSITIONS = {1: "t", 2: "hw", 3: "dhw"}
READERS = ("conv1d", "conv2d", "conv3d", "linear", "lstm", "gru", "rnn_tanh", "rnn_relu")
_MOST_COLOURS = 4


def find_input_axes(shape: Sequence[int], calls: Sequence[FunctionCall]) -> str:
    """Tell a batch's axes from how the model reads it.

    Args:
        shape: The batch's shape.
        calls: The model's calls of `READERS` on that batch.
    """
    own = tuple(shape[1:])
    for call in calls:
        if call.name.startswith("conv"):
            return _as_convolved(own, tuple(call.argument.shape[1:]), int(call.name[4]))
        if len(own) - 1 in POSITIONS and (axes := _as_rows(tuple(shape), tuple(call.argument.shape))) is not None:
            return axes
    return "hwc" if len(own) == 3 and own[2] <= _MOST_COLOURS < own[0] else ""


def position_axes(shape: Sequence[int], axes: str) -> list[int]:
    """The axes of a batch that are positions."""
    if axes:
        return [axis for axis, letter in enumerate(axes, 1) if letter != "c"]
    return [len(shape) - 2, len(shape) - 1] if len(shape) >= 3 else []


def input_size(shape: Sequence[int], axes: str) -> Size:
    """A batch's length, height and width, or depth, height and width. Without positions it counts as one pixel."""
    return tuple(shape[axis] for axis in position_axes(shape, axes)) or (1, 1)


def is_picture(axes: str) -> bool:
    """Say whether such an input is neither a signal nor a volume."""
    return axes.replace("c", "") in ("", "hw")


def as_pictures(images: Tensor, axes: str) -> Tensor:
    """Put a batch of pictures' channels first, and bytes on the scale from 0 to 1."""
    if "c" in axes:
        images = images.movedim(axes.index("c") + 1, 1)
    return images / 255 if images.dtype == torch.uint8 else images


def with_channels_first(images: Tensor, axes: str) -> Tensor:
    """`as_pictures`, where grey images without a channel axis get one."""
    pictures = as_pictures(images, axes)
    return pictures[:, None] if pictures.ndim == 3 else pictures


def as_inputs(pictures: Tensor, axes: str, like: Tensor) -> Tensor:
    """Undo `with_channels_first`, and give ``(images, channels, H, W)`` the axes and the type of a batch ``like``."""
    if like.ndim == 3:
        images = pictures[:, 0]
    else:
        images = pictures.movedim(1, axes.index("c") + 1) if "c" in axes else pictures
    if not like.is_floating_point():
        images = (images * 255 if like.dtype == torch.uint8 else images).round()
    return images.to(like.dtype).contiguous()


def _as_rows(shape: Size, seen: Size) -> str | None:
    """Find the input's axis that a linear or recurrent layer read as its features; None if it saw something else."""
    if len(seen) == 3 and seen[0] != shape[0]:  # time first
        seen = (seen[1], seen[0], seen[2])
    for axis in reversed(range(1, len(shape))):
        if (*shape[:axis], *shape[axis + 1 :], shape[axis]) == seen:
            return _with_channels(POSITIONS[len(shape) - 2], axis - 1)
    return None


def _with_channels(letters: str, place: int) -> str:
    axes = f"{letters[:place]}c{letters[place:]}"
    return "" if axes == "chw" else axes


def _as_convolved(own: Size, seen: Size, dimensions: int) -> str:
    """Find the input's axis that became the channels of the first convolution, which saw ``seen``."""
    letters = POSITIONS[dimensions]
    if len(own) != dimensions + 1:
        return letters if len(own) == dimensions != 2 else ""
    unchanged = [axis for axis in range(len(own)) if own[:axis] + own[axis + 1 :] == seen[1:]]
    as_many = [axis for axis, length in enumerate(own) if length == seen[0]]  # the model may crop or resize
    by_shape = dimensions if own[-1] <= _MOST_COLOURS < own[0] else 0
    channels = [*unchanged, *as_many, by_shape][0]
    return _with_channels(letters, channels)
