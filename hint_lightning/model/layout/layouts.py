"""Which axes of a layer's output are neurons, and which are positions."""

import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from hint_lightning.core.errors import ConfigurationError, check_choice
from hint_lightning.model.layout.axes import POSITIONS, Size, input_size, is_picture
from hint_lightning.model.layout.geometry import Geometry

_AXES = {"channels_first": (3, 4, 5), "channels_last": (3, 4, 5), "tokens": (3,), "tokens_first": (3,), "flat": (2,)}
_TEXT = re.compile(r"(.*?)(?: as ([1-9]\d*(?:x[1-9]\d*){1,2}))?(?: on (\w+))?( unordered)?", re.DOTALL)
_MOST_EXTRA_TOKENS = 16


@dataclass(frozen=True)
class Layout:
    """How to read a layer's output as feature maps, and how those lie on the input.

    Attributes:
        kind: ``channels_first`` (images, neurons, *grid), ``channels_last`` (images, *grid, neurons), ``tokens``
            (images, tokens, neurons), ``tokens_first`` (tokens, images, neurons) or ``flat`` (images, neurons).
        extra_tokens: Class and register tokens in front of the patches.
        patches: The grid that a row of patches forms, where it does not have the input's proportions.
        inputs: The input's axes; see `input_axes`.
        is_unordered: Whether the positions have no fixed places on the input, so that no map can be drawn.
        geometry: Otherwise where they lie, once `Network.placed` has measured it. `str` leaves it out.
    """

    kind: str
    extra_tokens: int = 0
    patches: Size = ()
    inputs: str = ""
    is_unordered: bool = False
    geometry: Geometry = field(default=Geometry(), compare=False)

    @classmethod
    def parse(cls, text: str, geometry: dict[str, Any] | None = None) -> "Layout":
        """Read a layout as `str` writes it: ``"channels_last"``, ``"tokens:1"``, ``"tokens:0 as 2x7x7 on cdhw"``."""
        start, patches, inputs, unordered = _parts(str(text))
        kind, _, extra = start.partition(":")
        check_choice("A layout", kind, _AXES)
        if kind.startswith("tokens") != extra.isdecimal():
            raise ConfigurationError(
                f"Token layouts, and only those, end in the number of tokens before the patches, as in 'tokens:1'; "
                f"got {text!r}."
            )
        if inputs and inputs.replace("c", "", 1) not in POSITIONS.values():
            raise ConfigurationError(f"An input's axes are 't', 'hw' or 'dhw', with a 'c' for channels; got {text!r}.")
        grid = tuple(map(int, re.findall(r"\d+", patches)))
        return cls(kind, int(extra or 0), grid, inputs, bool(unordered), Geometry.from_json(geometry))

    def __str__(self) -> str:
        text = self.kind
        if self.kind.startswith("tokens"):
            text += f":{self.extra_tokens}"
        if self.patches:
            text += f" as {'x'.join(map(str, self.patches))}"
        if self.inputs:
            text += f" on {self.inputs}"
        if self.is_unordered:
            text += " unordered"
        return text

    @property
    def neuron_axis(self) -> int:
        """The axis of the raw output that counts neurons."""
        return 1 if self.kind == "channels_first" else -1

    @property
    def is_drawn(self) -> bool:
        """Whether the maps can be laid over a picture."""
        return is_picture(self.inputs) and not self.is_unordered

    def fits(self, shape: Sequence[int], images: int) -> bool:
        """Say whether an output of this shape, for that many images, can have this layout."""
        batch_axis = int(self.kind == "tokens_first")
        if len(shape) not in _AXES[self.kind] or shape[batch_axis] != images:
            return False
        return len(shape) != 3 or shape[1 - batch_axis] > self.extra_tokens

    def to_grid(self, output: Tensor, input_shape: Sequence[int]) -> Tensor:
        """View a raw output as ``(images, neurons, *grid)``, given the shape of the batch that it came from."""
        if self.kind == "flat":
            return output[:, :, None, None]
        features = self._neurons_second(output)
        if features.ndim > 3:
            return features
        features = features[:, :, self.extra_tokens :]
        return features.unflatten(2, self._token_grid(features.shape[2], input_size(input_shape, self.inputs)))

    def to_averages(self, output: Tensor) -> Tensor:
        """Average a raw output over its positions, as ``(images, neurons)`` in float32."""
        if self.kind == "flat":
            return output.to(torch.float32, copy=True)
        features = self._neurons_second(output)[:, :, self.extra_tokens :]
        return features.mean(list(range(2, features.ndim)), dtype=torch.float32)

    def to_maps(self, output: Tensor, input_shape: Sequence[int]) -> Tensor:
        """`to_grid`, as ``(images, neurons, h, w)``; see `folded`."""
        return folded(self.to_grid(output, input_shape))

    def _neurons_second(self, output: Tensor) -> Tensor:
        if self.kind == "tokens_first":
            output = output.transpose(0, 1)
        return output.movedim(self.neuron_axis, 1)

    def _token_grid(self, count: int, size: Size) -> Size:
        if self.patches and math.prod(self.patches) != count:
            raise ConfigurationError(
                f"The layout '{self}' does not fit {count} patches. Inputs must keep the size of the first batch."
            )
        if self.patches:
            return self.patches
        return _nearest_grid(count, size) if len(size) == 2 else (count,)


def folded(features: Tensor) -> Tensor:
    """Give ``(images, neurons, *grid)`` two axes of positions: a signal is one row, and a volume's slices pile up."""
    return features[:, :, None] if features.ndim == 3 else features.flatten(2, -2)


def mean_over_views(views: Sequence[Tensor]) -> Tensor:
    """Average each view's ``(images, neurons, *grid)`` over its positions, and then the views, in float32."""
    return torch.stack([view.mean(list(range(2, view.ndim)), dtype=torch.float32) for view in views]).mean(0)


def unpadded(features: Tensor, shares: Sequence[float]) -> Tensor:
    """Keep the first shares of each axis of positions of ``(images, neurons, *grid)``.

    Where a share ends inside a cell, the cells are read between their places, so that they lie evenly on what is kept.
    """
    for axis, share in enumerate(shares, 2):
        filled = share * features.shape[axis]
        cells = max(1, round(filled))
        if math.isclose(filled, cells):
            features = features.narrow(axis, 0, cells)
            continue
        last = features.shape[axis] - 1
        places = ((torch.arange(cells, device=features.device) + 0.5) * filled / cells - 0.5).clamp(0, last)
        before = features.index_select(axis, places.floor().long())
        after = features.index_select(axis, places.ceil().long())
        weights = places.frac().view(-1, *[1] * (features.ndim - 1 - axis))
        features = before.lerp(after, weights.to(features.dtype))
    return features


def every_layout(shape: Sequence[int], images: int, size: Size, *, grids: Collection[Size]) -> list[Layout]:
    """List all the ways to read an output.

    Args:
        shape: The raw output's shape.
        images: The batch size.
        size: The input's; see `input_size`.
        grids: Sizes of the model's convolution outputs, such as a patch embedding's.
    """
    if len(shape) != 3:
        layouts = [Layout(kind) for kind in ("flat", "channels_first", "channels_last")]
    else:
        kind = "tokens"
        tokens = shape[1]
        if shape[0] != images:
            kind = "tokens_first"
            tokens = shape[0]
        layouts = [Layout(kind, *form) for form in _token_forms(tokens, size, grids)]
        forms = [(0, ())] if len(size) == 1 else _token_forms(shape[2], size, grids)
        layouts += [Layout("channels_first", *form) for form in forms if not form[0]]
    return [layout for layout in layouts if layout.fits(shape, images)]


def likely_layouts(layouts: list[Layout], shape: Sequence[int], size: Size) -> list[Layout]:
    """Keep those of `every_layout` that the shape speaks for. More than one means that the shape cannot tell."""
    if len(shape) == 4 and len(size) == 2:
        grids = {"channels_first": shape[2:], "channels_last": shape[1:3]}
        return [layout for layout in layouts if _is_scaled(grids[layout.kind], size)] or layouts
    if len(shape) == 3 and len(size) > 1:
        tokens = [layout for layout in layouts if layout.kind != "channels_first"]
        return [layout for layout in tokens if not layout.patches] or tokens
    return layouts


def _parts(text: str) -> tuple[str, ...]:
    match = _TEXT.fullmatch(text)
    return match.groups("") if match else (text, "", "", "")


def _is_scaled(grid: Sequence[int], size: Size) -> bool:
    """Say whether a grid has the image's proportions, give or take what rounding and padding do."""
    h, w = grid
    height, width = size
    if height == width:
        return h == w
    return abs(h * width - w * height) <= 2 * max(height, width) and (h - w) * (height - width) >= 0


def _token_forms(tokens: int, size: Size, grids: Collection[Size]) -> list[tuple[int, Size]]:
    """The ways to read a row of tokens, as `Layout`'s ``extra_tokens`` and ``patches``."""
    grids = [grid for grid in grids if len(grid) == len(size)]
    if len(size) == 1:
        lengths = {length for (length,) in (*grids, size)}
        if tokens in lengths:
            return [(0, ())]
        return [(extra, ()) for extra in _extras(tokens, lengths) or [0]]
    merged = {(*grid[:-2], *(math.ceil(side / 2**n) for side in grid[-2:])) for grid in grids for n in range(5)}
    forms = [(extra, grid) for grid in sorted(merged) for extra in _extras(tokens, [math.prod(grid)])]
    if len(size) == 3:
        return forms
    height, width = size
    patches = range(1, min(size) + 1)
    whole = {(height // p) * (width // p) for p in patches if height % p == 0 and width % p == 0}
    cropped = {(height // p) * (width // p) for p in patches}
    # From the strongest evidence to the weakest.
    extras = sorted({extra for extra, _ in forms}) or _extras(tokens, whole) or _extras(tokens, cropped)
    uneven = [(extra, grid) for extra, grid in forms if grid != _nearest_grid(tokens - extra, size)]
    return [(extra, ()) for extra in extras] + uneven


def _extras(tokens: int, counts: Collection[int]) -> list[int]:
    return sorted(tokens - count for count in counts if 0 <= tokens - count <= min(count - 1, _MOST_EXTRA_TOKENS))


def _nearest_grid(patches: int, size: Size) -> Size:
    ideal = math.sqrt(patches * size[0] / size[1])
    height = min((h for h in range(1, patches + 1) if patches % h == 0), key=lambda h: abs(math.log(h / ideal)))
    return height, patches // height
