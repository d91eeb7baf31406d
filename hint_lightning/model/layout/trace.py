"""Find every layer's shape, layout and place in the network: by a few passes on two images, or from shapes alone."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import Node

from hint_lightning.core.devices import to_host
from hint_lightning.core.errors import ConfigurationError, listing
from hint_lightning.data.batches import Inputs, join_inputs, split_inputs
from hint_lightning.model.functions import CallLog, FunctionCall, cut_nodes
from hint_lightning.model.hooks import find_modules, intercept_all, split_call
from hint_lightning.model.layout.axes import READERS, Size, find_input_axes, input_size, position_axes
from hint_lightning.model.layout.layers import LayerInfo, Trace
from hint_lightning.model.layout.layouts import Layout
from hint_lightning.model.layout.lines import Lines
from hint_lightning.model.layout.readings import LayoutChooser, Reading
from hint_lightning.model.layout.responses import Call, Experiment, Watch, texture_like


@dataclass(frozen=True, eq=False)
class Output:
    """What one call of one module returned for two images. ``index`` counts that module's calls."""

    path: str
    index: int
    module: nn.Module
    tensor: Tensor
    node: Node | None = None

    @property
    def shape(self) -> Size:
        """The tensor's."""
        return tuple(self.tensor.shape)


def trace(
    model: nn.Module,
    run: Callable[[Inputs], Any],
    watch: Watch,
    pair: Inputs,
    *,
    layouts: Mapping[str, str] | None,
    has_head: bool,
) -> Trace:
    """Describe every layer of a model. `Network.with_trace` calls this.

    Args:
        model: Any network.
        run: Runs it, and with ``has_head`` gives its logits.
        watch: Runs it too, where only a measurement can tell a layout.
        pair: Two images, on its device.
        layouts: Layouts by layer name, in place of the inferred ones.
        has_head: Whether it has class logits. If not, its output is not read, and no layer has a gradient.
    """
    images, extras = split_inputs(pair)
    recorder = _Recorder(images, has_extras=bool(extras), has_graph=has_head)
    with intercept_all(model, recorder.record):
        with CallLog(READERS) as log:
            output = run(pair)
        logits = output if has_head else images.new_zeros(2, 0)
        calls = list(recorder.calls)
        reach = _reach(logits, [call.tensor for call in calls])
    layers = _Layers(model, calls, tuple(images.shape), log.calls, layouts or {})
    placed = _placed_readings(watch, join_inputs(images.detach(), extras), layers.doubtful(), layers.axes)
    return Trace(
        model=model,
        layers=layers.describe(placed, reach, cut_nodes(logits) if has_head else None),
        logits=logits.shape[1],
        obstacle=_obstacle(model, calls if has_head else [], logits),
        views=layers.views,
    )


def trace_of_shapes(
    model: nn.Module,
    calls: Sequence[Output],
    input_shape: Size,
    readers: Sequence[FunctionCall],
    layouts: Mapping[str, str] | None,
) -> Trace:
    """Describe the layers of a model that cannot be run again. No layer has a gradient, and none can be placed.

    So tokens are not drawn, unless their layout is given. Nor is anything if the model may have cropped or padded.

    Args:
        model: Any network.
        calls: What its modules returned, as tensors without data.
        input_shape: That of two images.
        readers: Its first calls of `READERS`, likewise.
        layouts: As for `trace`.
    """
    layers = _Layers(model, calls, input_shape, readers, layouts or {})
    unreached = [torch.zeros(0, device="cpu")] * len(calls)
    size = input_size(input_shape, layers.axes)
    read = next((tuple(call.argument.shape[2:]) for call in readers if call.name.startswith("conv")), size)
    is_resized = len(read) == len(size) and read != size
    infos = []
    for call, info in zip(calls, layers.describe((), unreached, None), strict=True):
        are_tokens = any(layout.kind.startswith("tokens") for layout in info.layouts)
        if call not in layers.given and (are_tokens or is_resized) and math.prod((info.maps or ())[1:]) > 1:
            info = replace(info, layouts=(replace(info.layout, is_unordered=True),))
        infos.append(info)
    return Trace(model, tuple(infos), logits=0, views=layers.views)


class _Layers:
    """The layouts that each call's output may have, until the evidence has chosen among them."""

    def __init__(
        self,
        model: nn.Module,
        calls: Sequence[Output],
        input_shape: Size,
        readers: Sequence[FunctionCall],
        layouts: Mapping[str, str],
    ) -> None:
        self._calls = calls
        self._input_shape = input_shape
        self._totals = Counter(call.path for call in calls)
        stated = {Layout.parse(text).inputs for text in layouts.values()} - {""}
        if stated:
            self.axes = _stated_axes(stated, input_shape)
        else:
            self.axes = find_input_axes(input_shape, readers)
        self._chooser = LayoutChooser([(call.module, call.shape) for call in calls], input_shape, self.axes)
        modules = find_modules(model, layouts)
        given = {(modules[name], split_call(name)[1]): text for name, text in layouts.items()}
        self.given: set[Output] = set()
        self.candidates: dict[Output, list[Layout]] = {}
        for call in calls:
            if text := given.get((call.module, call.index), given.get((call.module, None))):
                self.given.add(call)
                self.candidates[call] = [_given_layout(call, text, self.axes)]
            else:
                self.candidates[call] = self._chooser.candidates(call.module, call.shape)
        first = next((call for call in calls if list(call.module.parameters(recurse=False))), None)
        self.views = 1 if first is None else self._totals[first.path]

    def doubtful(self) -> dict[Call, list[Layout]]:
        """The candidates among which only a measurement can choose."""
        return {
            (call.path, call.index): layouts
            for call, layouts in self.candidates.items()
            if self._chooser.needs_evidence(call.shape, layouts)
        }

    def describe(
        self, placed: Collection[tuple[Call, Layout]], reach: Sequence[Tensor], cuts: set[Node] | None
    ) -> tuple[LayerInfo, ...]:
        """Choose the layouts, in forward order. ``cuts`` is None for a model whose output is not read."""
        infos = []
        for call, reached in zip(self._calls, reach, strict=True):
            is_cut = cuts is not None and call.node in cuts
            layouts = self.candidates[call]
            if call not in self.given:
                key = (call.path, call.index)
                readings = {layout: Reading(self._maps(call, layout), (key, layout) in placed) for layout in layouts}
                is_main = is_cut or (cuts is None and bool(list(call.module.children())))
                layouts = self._chooser.choose(call.shape, readings, is_main=is_main)
            infos.append(replace(self._info(call, layouts, reached), is_cut=is_cut))
        return tuple(infos)

    def _maps(self, call: Output, layout: Layout) -> Size:
        return tuple(layout.to_grid(call.tensor, self._input_shape).shape[1:])

    def _info(self, call: Output, layouts: list[Layout], reached: Tensor) -> LayerInfo:
        total = self._totals[call.path]
        maps = None
        has_gradient = reached.numel() > 0
        if len(layouts) == 1:
            neurons, *grid = self._maps(call, layouts[0])
            maps = (neurons, *grid) if math.prod(grid) > 1 else (neurons, 1, 1)
            # All zero means that two images happened to pass no ReLU; zero on the patches alone is the architecture.
            if reached.any():
                has_gradient = bool(layouts[0].to_grid(reached, self._input_shape).any())
        return LayerInfo(
            name=f"{call.path}#{call.index}" if total > 1 else call.path,
            module=call.module,
            shape=call.shape,
            layouts=tuple(layouts),
            maps=maps,
            is_cut=False,
            has_gradient=has_gradient,
            view=call.index * self.views // total,
        )


class _Recorder:
    def __init__(self, images: Tensor, *, has_extras: bool, has_graph: bool) -> None:
        self.calls: list[Output] = []
        self._has_leaf = images.is_floating_point() or not has_graph
        self._has_extras = has_extras
        self._counts: Counter[str] = Counter()
        images.requires_grad_(self._has_leaf and has_graph)

    def record(self, path: str, module: nn.Module, output: Tensor) -> Tensor:
        if not self._has_leaf and (output.ndim > 2 or not self._has_extras):  # a branch for metadata may run first
            output = output.detach().requires_grad_()
            self._has_leaf = True
        passed_on = output.clone()
        self.calls.append(Output(path, self._counts[path], module, output, passed_on.grad_fn))
        self._counts[path] += 1
        return passed_on


def _placed_readings(
    watch: Watch, pair: Inputs, candidates: Mapping[Call, list[Layout]], axes: str
) -> set[tuple[Call, Layout]]:
    """Find the candidates in which the cells lie on the input."""
    images, extras = split_inputs(pair)
    if not candidates or not position_axes(images.shape, axes):
        return set()
    experiment = Experiment(watch, axes, lambda call, _: candidates.get(call, ()), candidates)
    responses, _ = experiment.responses(join_inputs(texture_like(images, axes), extras))
    return {(response.call, response.layout) for response in responses if Lines(response).follows_input}


def _stated_axes(stated: set[str], shape: Size) -> str:
    if len(stated) > 1 or len(min(stated)) != len(shape) - 1:
        raise ConfigurationError(
            f"layouts gives the input's axes as {listing(sorted(stated))}; its shape is {shape[1:]}."
        )
    return min(stated)


def _given_layout(call: Output, text: str, axes: str) -> Layout:
    layout = Layout.parse(text)
    if not layout.fits(call.shape, 2):
        raise ConfigurationError(
            f"Layout {text!r} does not fit layer {call.path!r}, whose output for 2 images has shape {call.shape}."
        )
    return replace(layout, inputs=axes)


def _obstacle(model: nn.Module, calls: list[Output], logits: Tensor) -> str:
    if hidden := [call.path for call in calls if call.tensor.is_inference()]:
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
    reached = [torch.zeros(0, device="cpu") for _ in outputs]
    live = [place for place, output in enumerate(outputs) if output.requires_grad]
    if live and logits.requires_grad:
        nan = torch.full_like(logits, torch.nan)
        gradients = torch.autograd.grad(logits, [outputs[place] for place in live], nan, allow_unused=True)
        for place, gradient in zip(live, gradients, strict=True):
            if gradient is not None:
                reached[place] = gradient != 0
    return to_host(reached)
