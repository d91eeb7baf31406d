"""Find each layer's `Geometry`, or the reason why it has none.

An output whose cells look at small areas is *sharp*, and its lines give a *frame*: what is cropped, padded or mirrored.
A deep layer's cells see most of the image, and all seem to lie near its middle. So it takes the frame of a sharp output
before it. Only its offset is its own: the cell that looks at the frame's middle lies there, however blurred it is.
"""

import enum
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter

import numpy as np
from torch import Tensor, nn

from hint_lightning.data.batches import Inputs, each_input, join_inputs, split_inputs
from hint_lightning.model.hooks import find_modules, hookable_modules, split_call
from hint_lightning.model.layout.axes import input_size, position_axes
from hint_lightning.model.layout.geometry import Geometry, Span
from hint_lightning.model.layout.layouts import Layout
from hint_lightning.model.layout.lines import Line, Lines
from hint_lightning.model.layout.responses import FAINT, Call, Experiment, Response, Watch, texture_like

Spans = tuple[Span | None, ...]

_CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
_DRAWS = 8  # of a random model; one that mirrors half of its inputs gets past them once in 128 times
_FAINT_BLUR = 0.25  # the most at which an output still gives a frame, if none is sharp
_LARGEST_OFFSET = 0.6  # of a blurred layer from its frame, in cells
_BLURS_OF_DOUBT = 5  # by which a halved grid must differ from an earlier frame to replace it
_EIGHTHS = 8  # an offset is measured to this part of a cell


class NoMaps(enum.Enum):
    """Why a layer has no geometry."""

    OUT_OF_ORDER = "are not in the input's order"
    MOVING = "lie elsewhere on the input from pass to pass"
    UNMATCHED = "could not be matched to parts of the input"

    def note(self, layer: str) -> str:
        """Say what follows, and what to do."""
        advice = "Choose a layer where the model has put them back."
        if self is NoMaps.MOVING:
            advice = "Choose an earlier layer, or crop and mirror the images before the model."
        elif self is NoMaps.UNMATCHED:
            advice = "If you know its layout, give it with layouts=."
        return (
            f"The positions of layer {layer!r} {self.value}, so it has scores but no maps, boxes or pictures. {advice}"
        )


@dataclass(frozen=True)
class _Placed:
    """A layer's spans, and those of the sharp output that they rest on. Both are empty where nothing was measured."""

    spans: Spans = ()
    frame: Spans = ()


def place_layers(
    model: nn.Module, watch: Watch, inputs: Inputs, layouts: Mapping[str, Layout], stated: Collection[str]
) -> dict[str, Geometry | NoMaps]:
    """Measure the geometry of some layers. `Network.placed` calls this.

    Args:
        model: The user's.
        watch: Runs it.
        inputs: Two images, on its device.
        layouts: The layers.
        stated: Those whose layout the user gave. Their tokens are drawn unless they are seen to lie elsewhere.
    """
    images, extras = split_inputs(inputs)
    axes = next(iter(layouts.values())).inputs
    size = input_size(images.shape, axes)
    if not position_axes(images.shape, axes):
        return dict.fromkeys(layouts, Geometry())
    survey = _Survey(model, watch, layouts, stated)
    texture = join_inputs(texture_like(images, axes), extras)
    found, is_random = survey.measure(texture)
    repeats = []
    if is_random:
        repeats = [survey.measure(texture, draw)[0] for draw in range(_DRAWS)]
        found = repeats[0]
    if not all(_is_plain(placed.frame) for placed in found.values() if isinstance(placed, _Placed)):
        for row in range(len(images)):  # what the model crops may depend on what it sees
            own = each_input(inputs, itemgetter(slice(row, row + 1)))
            repeats.append(survey.measure(own, 0 if is_random else None)[0])
    geometries: dict[str, Geometry | NoMaps] = {}
    for layer, placed in found.items():
        if isinstance(placed, NoMaps):
            geometries[layer] = placed
        elif any(_differ(placed, repeat[layer]) for repeat in repeats):
            geometries[layer] = NoMaps.MOVING
        else:
            geometries[layer] = Geometry(size, placed.spans)
    return geometries


class _Survey:
    """Measures the layers, and the outputs that may give them a frame: convolutions, and rows of tokens."""

    def __init__(self, model: nn.Module, watch: Watch, layouts: Mapping[str, Layout], stated: Collection[str]) -> None:
        paths = hookable_modules(model)
        modules = find_modules(model, layouts)
        self._layouts = layouts
        self._stated = stated
        self._calls = {layer: (paths[module], split_call(layer)[1] or 0) for layer, module in modules.items()}
        self._convolutions = {path for module, path in paths.items() if isinstance(module, _CONVOLUTIONS)}
        axes = next(iter(layouts.values())).inputs
        self._of_convolutions = Layout("channels_first", inputs=axes)
        self._experiment = Experiment(watch, axes, self._layouts_of, set(self._calls.values()))

    def measure(self, inputs: Inputs, draw: int | None = None) -> tuple[dict[str, _Placed | NoMaps], bool]:
        """Place the layers on one image, and say whether the model is random; see `Experiment.responses`."""
        found, is_random = self._measure(inputs, draw, 1)
        lost = [layer for layer, placed in found.items() if isinstance(placed, NoMaps)]
        if lost and not is_random:  # a layer that swings wildly under the noise seems to have no order
            again, _ = self._measure(inputs, draw, FAINT)
            framed = {layer: own for layer, own in again.items() if isinstance(own, _Placed) and own.frame}
            if framed.keys() & lost:  # the others' first places are then in doubt too
                found |= framed
        return found, is_random

    def _measure(self, inputs: Inputs, draw: int | None, loudness: float) -> tuple[dict[str, _Placed | NoMaps], bool]:
        responses, has_drawn = self._experiment.responses(inputs, draw, loudness)
        outputs: list[Lines] = []
        for response in responses:
            outputs.append(Lines(response, [one for one in outputs if _may_frame(one.response, response)]))
        places = {(response.call, response.layout): place for place, response in enumerate(responses)}
        found: dict[str, _Placed | NoMaps] = {}
        for layer, layout in self._layouts.items():
            place = places.get((self._calls[layer], layout))
            if place is None:
                found[layer] = _Placed()
            else:
                found[layer] = _place(outputs[place], is_stated=layer in self._stated)
        return found, has_drawn or any(response.is_random for response in responses)

    def _layouts_of(self, call: Call, output: Tensor) -> list[Layout]:
        found = [layout for layer, layout in self._layouts.items() if self._calls[layer] == call]
        if call[0] in self._convolutions:
            found.append(self._of_convolutions)
        elif output.ndim == 3:
            found += self._layouts.values()
        return list(dict.fromkeys(found))


def _place(own: Lines, *, is_stated: bool) -> _Placed | NoMaps:
    response = own.response
    long_axes = sum(cells > 1 for cells in response.grid)
    if not 0 < long_axes <= len(response.places) or not np.isfinite(response.strength).all():
        return _Placed()
    if own.is_out_of_order:
        return NoMaps.OUT_OF_ORDER
    outputs = [*own.earlier, own]
    source = _source_of_frame(outputs)
    if source is not None and source.is_out_of_order:
        return NoMaps.OUT_OF_ORDER
    are_tokens = response.layout.kind.startswith("tokens")
    if not is_stated and source is not own:
        if are_tokens and not any(one.is_clear for one in outputs if one.response.grid == response.grid):
            return NoMaps.UNMATCHED
        if source is None and outputs[0].is_astray and own.is_astray:
            return NoMaps.UNMATCHED
    if source is None:
        return _Placed(_in_frame(own, Geometry().spans_of(response.grid, len(response.places)), has_offset=True))
    frame = tuple(None if line is None else _span_of(line) for line in source.along)
    if source is own:
        return _Placed(frame, frame)
    has_offset = not (are_tokens and source.response.grid == response.grid)  # attention moves no patch
    return _Placed(_in_frame(own, frame, has_offset=has_offset), frame)


def _source_of_frame(outputs: Sequence[Lines]) -> Lines | None:
    """Choose the output whose frame holds for the last one. The earliest is the most exact, if it agrees.

    One that is out of order is chosen if no later one shows that the order is back.
    """
    if _stays_out_of_order(outputs):
        return outputs[0]
    last = None
    is_back = False
    for one in reversed(outputs):
        if one.is_sharp() or (one.is_out_of_order and not is_back):
            last = one
            break
        is_back = is_back or one.is_clear
    first = next((one for one in outputs if one.is_sharp(_FAINT_BLUR)), None)
    if last is None or first is None or last.is_out_of_order:
        return last or first
    for early, late in zip(first.along, last.along, strict=True):
        if early is None or late is None or early.axis != late.axis:
            return last
        gap = abs(early.middle - late.middle) + abs(early.extent - late.extent) / 2
        # Crops and padding change the number of cells. Where that was only halved, a gap is more likely to be noise.
        is_halved = math.log2(early.cells / late.cells).is_integer()
        if gap > abs(late.extent) * max(0.75 / late.cells, 0.04) + (_BLURS_OF_DOUBT if is_halved else 1) * late.blur:
            return last
    return first


def _stays_out_of_order(outputs: Sequence[Lines]) -> bool:
    """Say whether the input itself was turned or rolled. Blur and coarse grids hide that, but do not undo it."""
    first, *later = outputs
    if first.response.layout.kind != "channels_first" or not first.is_out_of_order:
        return False
    return not any(one.is_sharp() and one.reach < first.reach / 3 for one in later)


def _may_frame(earlier: Response, later: Response) -> bool:
    """Tokens of another number may be anything, such as a row of heads. Convolutions keep the input's order."""
    if len(earlier.grid) != len(later.grid):
        return False
    if earlier.layout.kind.startswith("tokens"):
        return earlier.grid == later.grid
    return all(cells > 1 for cells, later_cells in zip(earlier.grid, later.grid, strict=True) if later_cells > 1)


def _span_of(line: Line) -> Span:
    """Cells lie evenly over the input unless the line clearly says otherwise."""
    extent = line.extent
    if abs(abs(extent) - 1) <= max(0.02, 0.25 / line.cells, 0.6 * line.blur, 10 * line.error):
        extent = math.copysign(1, extent)
    middle = 0.5 + _rounded(line.middle - 0.5, abs(extent) / line.cells, line.error)
    return Span(line.axis, line.cells, middle - extent / 2, middle + extent / 2)


def _rounded(offset: float, step: float, error: float) -> float:
    if abs(offset) <= max(2 * error, step / _EIGHTHS):
        return 0.0
    return round(offset / step * _EIGHTHS) * step / _EIGHTHS


def _in_frame(own: Lines, frame: Spans, *, has_offset: bool) -> Spans:
    grid = own.response.grid
    if not (own.is_clear or own.is_sharp()):
        return tuple(span and _coarser(span, grid[span.axis], None) for span in frame)
    spans: list[Span | None] = []
    for line, span in zip(own.along, frame, strict=True):
        if line is None:
            spans.append(None)
            continue
        low, high = (0.0, 1.0) if span is None else sorted([span.start, span.stop])
        ends = (low, high) if line.extent > 0 else (high, low)
        spread = _coarser(Span(line.axis, line.cells if span is None else span.cells, *ends), line.cells, line)
        spans.append(_with_offset(spread, line, (max(low, 0) + min(high, 1)) / 2) if has_offset else spread)
    return tuple(spans)


def _coarser(frame: Span, cells: int, line: Line | None) -> Span:
    """Lay so many cells into a frame. Strides halve a grid, and convolutions without padding also trim it."""
    factor = 2.0 ** round(math.log2(frame.cells / cells))
    whole = frame.stop - frame.start
    if abs(frame.cells / factor - cells) < 1:
        return Span(frame.axis, cells, frame.start, frame.start + whole * factor * cells / frame.cells)
    if line is None:
        share = 2.0 ** math.floor(math.log2(frame.cells / cells)) * cells / frame.cells
    elif line.is_sharp():
        share = min(1.0, abs(line.extent / whole))
    else:  # blur only ever shortens a line, so the true step is the next power of two
        factor = 2.0 ** math.ceil(math.log2(0.9 * abs(line.extent) / cells / frame.step))
        share = min(1.0, factor * cells / frame.cells)
    return Span(frame.axis, cells, frame.place(0.5 - share / 2), frame.place(0.5 + share / 2))


def _with_offset(span: Span, line: Line, middle: float) -> Span:
    """Move a span so that the cell which looks at the ``middle`` of what the model sees lies there."""
    shrinkage = line.extent / (span.stop - span.start)
    if shrinkage < 0.3:
        return span
    offset = middle - span.place(0.5 + (middle - line.middle) / line.extent)
    offset = _rounded(offset, span.step, line.error / shrinkage)
    if not line.is_sharp() or abs(offset) < line.reach:  # the cells scatter by more than that
        offset = float(np.clip(offset, -_LARGEST_OFFSET * span.step, _LARGEST_OFFSET * span.step))
    return replace(span, start=span.start + offset, stop=span.stop + offset)


def _is_plain(frame: Spans) -> bool:
    geometry = Geometry(spans=frame)
    return geometry.without_offsets().is_even


def _differ(placed: _Placed, other: _Placed | NoMaps) -> bool:
    """Say whether two measurements found other frames."""
    if isinstance(other, NoMaps):
        return True
    if not placed.frame or not other.frame:
        return bool(placed.frame) and not _is_plain(placed.frame)
    for one, two in zip(placed.frame, other.frame, strict=True):
        if one is None or two is None:
            continue
        gap = max(abs(one.start - two.start), abs(one.stop - two.stop))
        if one.axis != two.axis or gap > max(0.75 * one.step, 0.75 * two.step, 0.04):
            return True
    return False
