"""Measure where each cell of a layer looks, from its gradient with respect to the input.

A little noise is added to an image twice for each axis: once fading out along it as cos(t), and once fading in as
sin(t), where t runs from 0 to 90 degrees. A cell that looks at one place changes by ``c = g cos(t)`` and
``s = g sin(t)``, where ``g`` is its gradient times the noise. So the angle of ``(c.c - s.s, 2 c.s)``, summed over its
neurons, is ``2 t``. If it looks at a wide area, that is the middle of its squared gradient, and the vector is shorter.

Taking the gradient by differences serves every cell of every layer in one pass over a few images. It also gets through
bytes, ``detach`` and ``no_grad``, where a backward pass would stop.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from hint_lightning.core.devices import from_host, to_host
from hint_lightning.core.errors import ConfigurationError
from hint_lightning.data.batches import Inputs, join_inputs, split_inputs
from hint_lightning.model.hooks import EndPass
from hint_lightning.model.layout.axes import Size, position_axes
from hint_lightning.model.layout.layouts import Layout, unpadded

Call = tuple[str, int]  # a module's path, and which of its calls
See = Callable[[str, Tensor, tuple[float, ...]], None]  # is given a path, an output, and what `unpadded` takes

_MOST_CELLS = 32  # along an axis; a finer grid is thinned
# Of one image in one output; a wider one gives only some of its neurons.
_AWAITED_VALUES = 2**16
_OTHER_VALUES = 2**12
_TILE = 32  # pixels after which the texture repeats
_LARGE_IMAGE = 2**19  # positions from which the images are run two at a time
# The noise, as a share of the images' range. It must stand out from rounding, and yet keep the model nearly linear.
_NOISE = 0.01
_COARSE_NOISE = 0.04
FAINT = 0.01  # of that noise, for a model that is far from linear


class Watch(Protocol):
    """Runs a model, shows ``see`` every output, and says whether it drew random numbers. `Network.watch` is one."""

    def __call__(self, inputs: Inputs, see: See, *, draw: int = 0) -> bool: ...


@dataclass(frozen=True)
class Response:
    """Where the cells of one output look, when it is read in one layout. A fine grid is thinned.

    Attributes:
        call: Whose output it is.
        layout: How it was read.
        grid: Its whole grid.
        cells: For each axis of the grid, the indices of the cells that were kept.
        places: ``(input's axes, *kept)``: where each looks, as a share of the input's side.
        spread: The same shape: the variance of where its neurons look. It is 0 if only one answers.
        strength: ``kept``: how strongly each answers.
        voices: ``kept``: how many of its neurons answer, in effect.
        is_random: Whether the output differs between two copies of one image.
    """

    call: Call
    layout: Layout
    grid: Size
    cells: list[np.ndarray]
    places: np.ndarray
    spread: np.ndarray
    strength: np.ndarray
    voices: np.ndarray
    is_random: bool


@dataclass(frozen=True)
class Experiment:
    """Which outputs to measure, and how to get them.

    Attributes:
        watch: Runs the model.
        axes: The input's; see `find_input_axes`.
        layouts_of: Gives the layouts in which to read a call's output, if any.
        awaited: The pass ends once all of these have run.
    """

    watch: Watch
    axes: str
    layouts_of: Callable[[Call, Tensor], Sequence[Layout]]
    awaited: Collection[Call]

    def responses(self, inputs: Inputs, draw: int | None = None, loudness: float = 1) -> tuple[list[Response], bool]:
        """Measure on a batch's first image, with one wait. Also say whether the model drew random numbers.

        Args:
            inputs: A batch, on the model's device.
            draw: For a random model: each image gets a pass of its own, with the random numbers of this draw.
            loudness: A factor on the noise.
        """
        images, extras = split_inputs(inputs)
        positions = position_axes(images.shape, self.axes)
        changed = _with_noise(images[:1], positions, loudness)
        if draw is not None:
            parts = [image.expand(2, *image.shape) for image in changed]
        elif math.prod(images.shape[axis] for axis in positions) >= _LARGE_IMAGE:
            parts = list(changed.split(2))
        else:
            parts = [changed]
        samples: dict[tuple[Call, Layout, Size], list[Tensor]] = defaultdict(list)
        has_drawn = False
        for part in parts:
            others = [extra[:1].expand(len(part), *extra.shape[1:]).contiguous() for extra in extras]
            see = self._sampler(samples, part.shape)
            has_drawn |= self.watch(join_inputs(part.contiguous(), others), see, draw=draw or 0)
        complete = {key: torch.cat(rows) for key, rows in samples.items() if len(rows) == len(parts)}
        rows = slice(None) if draw is None else slice(draw % 2, None, 2)
        sums = to_host([_sums(features[rows]) for features in complete.values()])
        return [_response(*key, own.numpy()) for key, own in zip(complete, sums, strict=True)], has_drawn

    def _sampler(self, samples: dict[tuple[Call, Layout, Size], list[Tensor]], shape: Size) -> See:
        counts: Counter[str] = Counter()
        awaited = set(self.awaited)

        def see(path: str, output: Tensor, shares: tuple[float, ...]) -> None:
            call = (path, counts[path])
            counts[path] += 1
            most = _AWAITED_VALUES if call in self.awaited else _OTHER_VALUES
            for layout in self.layouts_of(call, output):
                if not layout.fits(output.shape, shape[0]):
                    continue
                try:
                    features = unpadded(layout.to_grid(output, shape), shares)
                except ConfigurationError:  # another number of patches
                    continue
                samples[call, layout, tuple(features.shape[2:])].append(_thinned(features, most))
            awaited.discard(call)
            if not awaited:
                raise EndPass

        return see


def texture_like(images: Tensor, axes: str) -> Tensor:
    """Make one image that is alike all over, as a photograph's object would pull every cell towards itself.

    Its range is that of the images, rounded so that other batches give the same image.
    """
    positions = position_axes(images.shape, axes)
    shape = (1, *images.shape[1:])
    tile = [min(side, _TILE) if axis in positions else side for axis, side in enumerate(shape)]
    coarse = ndimage.gaussian_filter(
        _noise(tile, positions, seed=0), [2 * (axis in positions) for axis in range(len(shape))], mode="wrap"
    )
    texture = 0.5 + 0.15 * coarse / max(coarse.std(), 1e-9) + 0.1 * _noise(tile, positions, seed=1)
    texture = ((255 * texture.clip(0, 1)).round() / 255).astype(np.float32)  # so that bytes can hold it too
    texture = np.pad(texture, [(0, side - own) for side, own in zip(shape, tile, strict=True)], "wrap")
    low, high = _range(images)
    return _like(images, low + (high - low) * from_host(np.ascontiguousarray(texture), images.device))


def _noise(shape: Sequence[int], positions: Sequence[int], seed: int) -> np.ndarray:
    """From -1 to 1. It is the same wherever the channels are among the axes."""
    order = sorted(range(len(shape)), key=lambda axis: axis in positions)
    noise = np.random.default_rng(seed).random([shape[axis] for axis in order], dtype=np.float32)
    return 2 * noise.transpose(np.argsort(order)) - 1


def _range(images: Tensor) -> tuple[Tensor, Tensor]:
    low, high = images.float().nan_to_num(0, 0, 0).aminmax()
    if images.dtype == torch.uint8:
        return low * 0, high * 0 + 255
    if not images.is_floating_point():
        return low, high
    size = high.maximum(-low)
    size = torch.where(size > 0, size, 1).log2().round().exp2()
    return -size * (low < 0), size


def _like(images: Tensor, values: Tensor) -> Tensor:
    if not images.is_floating_point():
        values = values.round().clamp(*_range(images))
    return values.to(images.dtype)


def _with_noise(image: Tensor, positions: Sequence[int], loudness: float) -> Tensor:
    """Give a batch of one twice as it is, and then for each axis with noise that fades out and that fades in."""
    if loudness < 1 and not image.is_floating_point():
        return _with_noise(_in_a_narrow_band(image), positions, 1)
    noise = _noise(image.shape, positions, seed=2)
    noise = (noise + np.sign(noise)) / 2  # none is so small that rounding would lose it
    changes = [0 * noise, 0 * noise]
    for axis in positions:
        side = image.shape[axis]
        angles = (np.arange(side, dtype=np.float32) + 0.5) * (math.pi / 2 / side)
        angles = angles.reshape(-1, *[1] * (image.ndim - 1 - axis))
        changes += [noise * np.cos(angles), noise * np.sin(angles)]
    low, high = _range(image)
    is_precise = image.is_floating_point() and image.element_size() >= 4
    strength = (high - low) * loudness * (_NOISE if is_precise else _COARSE_NOISE)
    return _like(image, image + strength * from_host(np.ascontiguousarray(np.concatenate(changes)), image.device))


def _in_a_narrow_band(image: Tensor) -> Tensor:
    """Whole numbers cannot hold faint noise. So move the image away from where a model may jump."""
    low, high = _range(image)
    return _like(image, low + 0.8 * (high - low) + 0.1 * (image - low))


def _kept(cells: int) -> slice:
    """The step is odd, so that it does not follow the pattern that upsampling leaves."""
    step = math.ceil(cells / _MOST_CELLS) // 2 * 2 + 1
    return slice((cells - 1) % step // 2, None, step)


def _thinned(features: Tensor, most: int) -> Tensor:
    features = features[:, :, *map(_kept, features.shape[2:])]
    step = math.ceil(features.shape[1] / max(16, most // features[0, 0].numel()))
    return features[:, ::step].to(torch.float32, copy=True)


def _sums(features: Tensor) -> Tensor:
    """From the ``(images, neurons, *grid)`` of `_with_noise`, the sums over the neurons that `_response` needs."""
    changes = features[1:] - features[0]
    squares = changes.square()
    usual = squares[1:].mean([0, *range(2, features.ndim)], keepdim=True)
    weights = 1 / (usual + 0.1 * usual.mean() + 1e-30)  # or a few large neurons would speak for all
    squares = squares * weights
    products = changes[1::2] * changes[2::2] * weights
    fourth_powers = squares[1:].sum(0, keepdim=True).square()
    return torch.cat([fourth_powers, squares, products]).sum(1)


@np.errstate(all="ignore")  # a cell that does not answer gives 0 / 0
def _response(call: Call, layout: Layout, grid: Size, sums: np.ndarray) -> Response:
    axes = (len(sums) - 2) // 3
    fourth_powers, repeated = sums[:2].astype(np.float64)
    squares, products = np.split(sums[2:].astype(np.float64), [2 * axes])
    fading_out = squares[::2]
    fading_in = squares[1::2]
    vectors = (fading_out - fading_in + 2j * products) / (fading_out + fading_in)
    strength = squares.sum(0)
    return Response(
        call=call,
        layout=layout,
        grid=grid,
        cells=[np.arange(cells)[_kept(cells)] for cells in grid],
        places=np.nan_to_num(0.5 + np.angle(vectors * -1j) / math.pi, nan=0.5),
        spread=np.nan_to_num(-2 * np.log(np.abs(vectors).clip(0.1, 1)) / math.pi**2),
        strength=strength,
        voices=np.nan_to_num(strength**2 / fourth_powers, nan=1),
        is_random=bool(repeated.sum() > 0.02 * strength.sum()),
    )
