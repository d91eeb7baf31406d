"""Which axes of a layer's output are neurons, and which are positions."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from torch import Tensor

from hint_lightning.core.errors import ConfigurationError, check_choice

Size = tuple[int, int]

_AXES = {"channels_first": 4, "channels_last": 4, "tokens": 3, "tokens_first": 3, "flat": 2}
_MOST_EXTRA_TOKENS = 16


@dataclass(frozen=True)
class Layout:
    """How to read a layer's output as feature maps.

    Attributes:
        kind: ``channels_first`` (images, neurons, h, w), ``channels_last`` (images, h, w, neurons), ``tokens``
            (images, tokens, neurons), ``tokens_first`` (tokens, images, neurons) or ``flat`` (images, neurons).
        extra_tokens: Class and register tokens in front of the patches.
    """

    kind: str
    extra_tokens: int = 0

    @classmethod
    def parse(cls, text: str) -> "Layout":
        """Read a layout as `str` writes it: ``"channels_last"``, or ``"tokens:1"`` for one class token."""
        kind, _, extra = str(text).partition(":")
        check_choice("A layout", kind, _AXES)
        if kind.startswith("tokens") != extra.isdecimal():
            raise ConfigurationError(
                f"Token layouts, and only those, end in the number of tokens before the patches, as in 'tokens:1'; "
                f"got {text!r}."
            )
        return cls(kind, int(extra or 0))

    def __str__(self) -> str:
        return f"{self.kind}:{self.extra_tokens}" if self.kind.startswith("tokens") else self.kind

    @property
    def neuron_axis(self) -> int:
        """The axis of the raw output that counts neurons."""
        return 1 if self.kind == "channels_first" else -1

    def fits(self, shape: Sequence[int], images: int) -> bool:
        """Say whether an output of this shape, for that many images, can have this layout."""
        if len(shape) != _AXES[self.kind]:
            return False
        batch_axis = int(self.kind == "tokens_first")
        return shape[batch_axis] == images and (len(shape) != 3 or shape[1 - batch_axis] > self.extra_tokens)

    def to_maps(self, output: Tensor, image_size: Size) -> Tensor:
        """View a raw output as ``(images, neurons, h, w)``."""
        if self.kind == "channels_first":
            return output
        if self.kind == "channels_last":
            return output.permute(0, 3, 1, 2)
        if self.kind == "flat":
            return output[:, :, None, None]
        patches = (output.transpose(0, 1) if self.kind == "tokens_first" else output)[:, self.extra_tokens :]
        return patches.unflatten(1, _nearest_grid(patches.shape[1], image_size)).permute(0, 3, 1, 2)


def possible_layouts(shape: Sequence[int], images: int, image_size: Size, *, grids: Collection[Size]) -> list[Layout]:
    """List the layouts that an output's shape allows. More than one means that the shape alone cannot tell.

    Args:
        shape: The raw output's shape.
        images: The batch size.
        image_size: The input's height and width.
        grids: Sizes of the convolution outputs that came before, such as a patch embedding's.
    """
    if len(shape) == 2:
        layouts = [Layout("flat")]
    elif len(shape) == 4:
        both = {"channels_first": (shape[2], shape[3]), "channels_last": (shape[1], shape[2])}
        layouts = [Layout(kind) for kind in [k for k, grid in both.items() if _is_scaled(grid, image_size)] or both]
    elif len(shape) == 3:
        kind, tokens = ("tokens", shape[1]) if shape[0] == images else ("tokens_first", shape[0])
        layouts = [Layout(kind, extra) for extra in _extra_token_counts(tokens, image_size, grids)]
    else:
        layouts = []
    return [layout for layout in layouts if layout.fits(shape, images)]


def _is_scaled(grid: Size, image_size: Size) -> bool:
    """Say whether a grid has the image's proportions, give or take what rounding and padding do."""
    (h, w), (height, width) = grid, image_size
    if height == width:
        return h == w
    return abs(h * width - w * height) <= 2 * max(height, width) and (h - w) * (height - width) >= 0


def _extra_token_counts(tokens: int, image_size: Size, grids: Collection[Size]) -> list[int]:
    height, width = image_size
    patches = range(1, min(image_size) + 1)
    merged = {math.ceil(h / 2**n) * math.ceil(w / 2**n) for h, w in grids for n in range(5)}
    whole = {(height // p) * (width // p) for p in patches if height % p == 0 and width % p == 0}
    cropped = {(height // p) * (width // p) for p in patches}
    for counts in (merged, whole, cropped):  # from the strongest evidence to the weakest
        extras = sorted(tokens - count for count in counts if 0 <= tokens - count <= min(count - 1, _MOST_EXTRA_TOKENS))
        if extras:
            return extras
    return []


def _nearest_grid(patches: int, image_size: Size) -> Size:
    ideal = math.sqrt(patches * image_size[0] / image_size[1])
    height = min((h for h in range(1, patches + 1) if patches % h == 0), key=lambda h: abs(math.log(h / ideal)))
    return height, patches // height
