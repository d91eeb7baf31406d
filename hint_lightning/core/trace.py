"""A few passes on two images that find every layer's shape, layout and place in the network."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor, nn
from torch.autograd.graph import Node

from hint_lightning.core.calls import CallLog, FunctionCall
from hint_lightning.core.devices import to_host
from hint_lightning.core.errors import ConfigurationError, listing
from hint_lightning.core.features import unordered_note
from hint_lightning.core.graph import cut_nodes
from hint_lightning.core.hooks import find_modules, intercept_all, pick_call, split_call
from hint_lightning.core.input_axes import READERS, Size, find_input_axes, position_axes
from hint_lightning.core.layouts import Layout
from hint_lightning.core.logits import (
    Inputs,
    LogitsFn,
    call_model,
    class_logits,
    each_input,
    join_inputs,
    pair_of,
    split_inputs,
)
from hint_lightning.core.readings import Reader, Reading
from hint_lightning.core.responses import Verdict, answers, judge, with_halves_changed
from hint_lightning.core.scope import observing

_LARGEST_SCALED = 32  # scaled and normalised pixels stay far below this


@dataclass(frozen=True)
class LayerInfo:
    """What one call of one module returned.

    Attributes:
        name: The dotted path, with ``#call`` where the module runs several times.
        module: The module itself.
        shape: The raw output's shape, for two images.
        layouts: The layouts that it may have; a usable layer has exactly one.
        maps: ``(neurons, *grid)``, or None without a single layout.
        is_cut: Whether everything that the logits know of the image passes through this output.
        has_gradient: Whether the logits depend on its positions.
        is_doubtful: Whether a row of tokens was never seen to lie on the input, or a given layout was seen not to.
    """

    name: str
    module: nn.Module = field(repr=False)
    shape: tuple[int, ...]
    layouts: tuple[Layout, ...]
    maps: Size | None
    is_cut: bool
    has_gradient: bool
    is_doubtful: bool = False

    @property
    def notes(self) -> list[str]:
        """Warnings about its maps."""
        if self.layout.is_unordered:
            return [unordered_note(self.name)]
        doubt = (
            f"The positions of layer {self.name!r} could not be matched to parts of the input. They are read in order "
            f"as '{self.layout}', and its maps mean nothing if that is wrong. Check it, or give it with layouts=."
        )
        return [doubt] if self.is_doubtful else []

    @property
    def layout(self) -> Layout:
        """The layout, or an error that says how to give it."""
        if len(self.layouts) == 1:
            return self.layouts[0]
        if 2 not in self.shape[:2] or (len(self.shape) != 3 and self.shape[0] != 2):
            raise ConfigurationError(
                f"Layer {self.name!r} does not keep one row an image: its output for 2 images has shape {self.shape}, "
                f"as when windows or frames join the batch. Choose a layer where the model has put them back."
            )
        guesses = f"it may be {listing(map(str, self.layouts))}" if self.layouts else "no known layout fits"
        raise ConfigurationError(
            f"Cannot tell the layout of layer {self.name!r}, whose output for 2 images has shape {self.shape}: "
            f"{guesses}. Choose another layer, or pass layouts={{{self.name!r}: ...}} with 'channels_first', "
            f"'channels_last', 'flat' or, for one token before the patches, 'tokens:1' or 'tokens_first:1'."
        )


@dataclass(frozen=True)
class Trace:
    """The layers of a model in the order in which they finish, and the number of its logits.

    ``obstacle`` names what hides layers or stops their gradients, as a sentence to add to an error; or is empty.
    ``notes`` are warnings about the inputs.
    """

    model: nn.Module = field(repr=False)
    layers: tuple[LayerInfo, ...]
    logits: int
    obstacle: str = ""
    notes: tuple[str, ...] = ()

    def __getitem__(self, layer: str) -> LayerInfo:
        module = find_modules(self.model, [layer])[layer]
        calls = [info for info in self.layers if info.module is module]
        return calls[pick_call(layer, len(calls))]


def trace(
    model: nn.Module,
    inputs: Inputs,
    *,
    logits_fn: LogitsFn | None = None,
    layouts: Mapping[str, str] | None = None,
    has_head: bool = True,
) -> Trace:
    """Describe every layer of ``model``, leaving it untouched.

    Args:
        model: Any network.
        inputs: A batch of its inputs; two are used.
        logits_fn: See `class_logits`.
        layouts: Layouts by layer name, in place of the inferred ones.
        has_head: Whether it returns class logits. If not, its output is not read, and no layer has a gradient.
    """
    given = {(module, split_call(n)[1]): (layouts or {})[n] for n, module in find_modules(model, layouts or {}).items()}
    with observing(model):
        images, extras = split_inputs(pair_of(inputs))
        recorder, shape = _Recorder(images, has_extras=bool(extras), has_graph=has_head), tuple(images.shape)
        with intercept_all(model, recorder.record):
            with CallLog(READERS) as log:
                output = call_model(model, join_inputs(images.clone(), extras), logits_fn)
            logits = class_logits(model, images, lambda *_: output) if has_head else images.new_zeros(2, 0)
            calls = list(recorder.calls)  # checkpointed blocks run again in the backward pass
            reach = _reach(logits, [call.output for call in calls])
        stated = {Layout.parse(text).inputs for text in given.values()} - {""}
        axes = _stated_axes(stated, shape) if stated else find_input_axes(shape, log.calls)
        reader = Reader([(call.module, call.shape) for call in calls], shape, axes)
        texts = {call: given.get((call.module, call.index), given.get((call.module, None))) for call in calls}
        candidates = {
            call: [_given_layout(call, text, axes)] if text else reader.candidates(call.module, call.shape)
            for call, text in texts.items()
        }
        readings = _test(model, join_inputs(images.detach(), extras), logits_fn, candidates, axes)
        cuts, totals = cut_nodes(logits), Counter(call.path for call in calls)
        infos = []
        for call, reached in zip(calls, reach, strict=True):
            is_cut, name = call.node in cuts, f"{call.path}#{call.index}" if totals[call.path] > 1 else call.path
            is_main = is_cut if has_head else next(call.module.children(), None) is not None
            found = candidates[call] if texts[call] else reader.settle(call.shape, readings[call], is_cut=is_main)
            info = _describe(name, call, found, reached, is_cut, shape)
            if texts[call]:
                info = replace(info, is_doubtful=readings[call][found[0]].verdict is Verdict.MISPLACED)
            elif info.maps and found[0].kind.startswith("tokens"):
                info = replace(info, is_doubtful=not reader.is_confirmed(info.maps[1:]))
            infos.append(info)
        notes = _unscaled_bytes(images, log.calls)
    return Trace(model, tuple(infos), logits.shape[1], _obstacle(model, calls if has_head else [], logits), notes)


@dataclass(frozen=True, eq=False)
class _Call:
    path: str
    index: int
    module: nn.Module
    output: Tensor
    node: Node | None

    @property
    def shape(self) -> Size:
        return tuple(self.output.shape)


class _Recorder:
    def __init__(self, images: Tensor, *, has_extras: bool, has_graph: bool) -> None:
        self.calls: list[_Call] = []
        self._has_leaf, self._has_extras = images.is_floating_point() or not has_graph, has_extras
        self._counts: Counter[str] = Counter()
        images.requires_grad_(self._has_leaf and has_graph)

    def record(self, path: str, module: nn.Module, output: Tensor) -> Tensor:
        if not self._has_leaf and (output.ndim > 2 or not self._has_extras):  # a branch for metadata may run first
            output, self._has_leaf = output.detach().requires_grad_(), True
        passed_on = output.clone()
        self.calls.append(_Call(path, self._counts[path], module, output, passed_on.grad_fn))
        self._counts[path] += 1
        return passed_on


def _test(
    model: nn.Module, pair: Inputs, logits_fn: LogitsFn | None, candidates: Mapping[_Call, list[Layout]], axes: str
) -> dict[_Call, dict[Layout, Reading]]:
    """Judge every candidate, with one pass for each of the input's axes of positions, and one wait."""
    images, extras = split_inputs(each_input(pair, lambda tensor: tensor[[0, 0]]))
    originals = {
        (call, one): one.to_grid(call.output, images.shape)[:1] for call in candidates for one in candidates[call]
    }
    found: dict[tuple[_Call, Layout], list[Tensor]] = {key: [] for key in originals}
    by_name, counts = {(call.path, call.index): call for call in candidates}, Counter[str]()

    def compare(path: str, _module: nn.Module, output: Tensor) -> Tensor:
        call = by_name.get((path, counts[path]))
        counts[path] += 1
        if call is not None and output.shape == call.shape and output.ndim > 2:
            for layout in candidates[call]:
                found[call, layout].append(answers(layout.to_grid(output, images.shape), originals[call, layout]))
        return output

    positions = position_axes(images.shape, axes)
    for axis in positions:
        counts.clear()
        with intercept_all(model, compare):
            call_model(model, join_inputs(with_halves_changed(images[:1], axis), extras), logits_fn)
    on_host = iter(to_host([part for parts in found.values() for part in parts]))
    readings: dict[_Call, dict[Layout, Reading]] = {call: {} for call in candidates}
    for (call, layout), parts in found.items():
        by_axis = [next(on_host) for _ in parts]
        verdict = judge(by_axis) if len(by_axis) == len(positions) else Verdict.SILENT
        readings[call][layout] = Reading(layout, tuple(originals[call, layout].shape[1:]), verdict)
    return readings


def _stated_axes(stated: set[str], shape: Size) -> str:
    if len(stated) > 1 or len(min(stated)) != len(shape) - 1:
        raise ConfigurationError(
            f"layouts gives the input's axes as {listing(sorted(stated))}; its shape is {shape[1:]}."
        )
    return min(stated)


def _given_layout(call: _Call, text: str, axes: str) -> Layout:
    layout = Layout.parse(text)
    if not layout.fits(call.shape, 2):
        raise ConfigurationError(
            f"Layout {text!r} does not fit layer {call.path!r}, whose output for 2 images has shape {call.shape}."
        )
    return replace(layout, inputs=axes)


def _unscaled_bytes(images: Tensor, calls: list[FunctionCall]) -> tuple[str, ...]:
    first = next((call.argument for call in calls if call.argument.ndim > 2), None)
    if images.dtype != torch.uint8 or first is None or (peak := float(first.detach().abs().max())) < _LARGEST_SCALED:
        return ()
    return (
        f"The images are bytes, and reach the model's first layer unscaled, with values up to {peak:.0f}. If your step "
        f"scales them first, do the same in batch_fn, as in batch_fn=lambda batch: (batch[0] / 255, batch[1]).",
    )


def _obstacle(model: nn.Module, calls: list[_Call], logits: Tensor) -> str:
    if hidden := [call.path for call in calls if call.output.is_inference()]:
        return (
            f"Layer {hidden[-1]!r} runs under torch.inference_mode(), which no gradient can pass. "
            f"Use torch.no_grad() there, which works, or go around it with logits_fn."
        )
    if not logits.requires_grad and calls:
        return (
            "The model detaches its features or its logits, so no gradient comes back. In place of detach(), freeze "
            "the weights or use torch.no_grad(), which both work, or go around it with logits_fn."
        )
    if scripted := [path for path, module in model.named_modules() if isinstance(module, torch.jit.ScriptModule)]:
        part = f"Its part {scripted[0]!r}" if scripted[0] else "The model"
        return f"{part} is TorchScript, which takes no hooks. Use the unscripted model."
    return ""


def _reach(logits: Tensor, outputs: list[Tensor]) -> list[Tensor]:
    """Mark, on the CPU, the values that the logits depend on; an output that is off their path gets an empty tensor.

    NaN is sent backwards: unlike a real gradient, it also gets through weights that start at zero.
    """
    live = [output for output in outputs if output.requires_grad and logits.requires_grad]
    found = iter(
        torch.autograd.grad(logits, live, torch.full_like(logits, torch.nan), allow_unused=True) if live else ()
    )
    gradients = [next(found, None) if output.requires_grad else None for output in outputs]
    return to_host([torch.zeros(0, device="cpu") if gradient is None else gradient != 0 for gradient in gradients])


def _describe(name: str, call: _Call, layouts: list[Layout], reached: Tensor, is_cut: bool, shape: Size) -> LayerInfo:
    maps = None
    if len(layouts) == 1:
        _, neurons, *grid = layouts[0].to_grid(call.output, shape).shape
        maps = (neurons, *grid) if math.prod(grid) > 1 else (neurons, 1, 1)
    has_gradient = reached.numel() > 0
    # All zero means that two images happened to pass no ReLU; zero on the patches alone is the architecture.
    if maps and reached.any():
        has_gradient = bool(layouts[0].to_grid(reached, shape).any())
    return LayerInfo(name, call.module, call.shape, tuple(layouts), maps, is_cut, has_gradient)
