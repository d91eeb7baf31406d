"""Whether to lay images out with their channels last in memory, the order in which a CPU convolves faster."""

from collections.abc import Callable

from torch import Tensor


def takes_channels_last(images: Tensor, input_axes: str, trial: Callable[[], object]) -> bool:
    """Say whether that order would help with these images, and the model accepts it.

    Args:
        images: A batch, on the model's device.
        input_axes: The model's `input_axes`. Only the usual ones, which are written as "", can be reordered.
        trial: Runs the model on a few images in that order. It is called only where the order would help.
    """
    if images.ndim != 4 or images.device.type != "cpu" or input_axes:
        return False
    try:
        trial()
    except (RuntimeError, AssertionError):  # such as from `view`
        return False
    return True
