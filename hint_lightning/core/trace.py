"""One pass on two images that finds every layer's shape, layout and place in the network."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn
from torch.autograd.graph import Node

from hint_lightning.core.devices import to_host
from hint_lightning.core.errors import ConfigurationError, listing
from hint_lightning.core.graph import cut_nodes
from hint_lightning.core.hooks import find_modules, intercept_all, pick_call, split_call
from hint_lightning.core.layouts import Layout, Size, possible_layouts
from hint_lightning.core.logits import LogitsFn, class_logits, image_size
from hint_lightning.core.scope import observing

_KNOWN_LAYOUTS = (
    ((nn.Conv2d, nn.ConvTranspose2d, nn.BatchNorm2d, nn.GroupNorm), "channels_first"),
    ((nn.MaxPool2d, nn.AvgPool2d, nn.AdaptiveAvgPool2d, nn.AdaptiveMaxPool2d), "channels_first"),
    ((nn.Linear,), "channels_last"),
)


@dataclass(frozen=True)
class LayerInfo:
    """What one call of one module returned.

    Attributes:
        name: The dotted path, with ``#call`` where the module runs several times.
        module: The module itself.
        shape: The raw output's shape, for two images.
        layouts: The layouts that it may have; a usable layer has exactly one.
        maps: ``(neurons, h, w)``, or None without a single layout.
        is_cut: Whether everything that the logits know of the image passes through this output.
        has_gradient: Whether the logits depend on its positions.
    """

    name: str
    module: nn.Module = field(repr=False)
    shape: tuple[int, ...]
    layouts: tuple[Layout, ...]
    maps: tuple[int, int, int] | None
    is_cut: bool
    has_gradient: bool

    @property
    def layout(self) -> Layout:
        """The layout, or an error that says how to give it."""
        if len(self.layouts) == 1:
            return self.layouts[0]
        guesses = f"it may be {listing(map(str, self.layouts))}" if self.layouts else "no known layout fits"
        raise ConfigurationError(
            f"Cannot tell the layout of layer {self.name!r}, whose output for 2 images has shape {self.shape}: "
            f"{guesses}. Choose another layer, or pass layouts={{{self.name!r}: ...}} with 'channels_first', "
            f"'channels_last', 'flat' or, for one token before the patches, 'tokens:1' or 'tokens_first:1'."
        )


@dataclass(frozen=True)
class Trace:
    """The layers of a model in the order in which they finish, and the number of its logits."""

    model: nn.Module = field(repr=False)
    layers: tuple[LayerInfo, ...]
    logits: int

    def __getitem__(self, layer: str) -> LayerInfo:
        module = find_modules(self.model, [layer])[layer]
        calls = [info for info in self.layers if info.module is module]
        return calls[pick_call(layer, len(calls))]


def trace(
    model: nn.Module, images: Tensor, *, logits_fn: LogitsFn | None = None, layouts: Mapping[str, str] | None = None
) -> Trace:
    """Describe every layer of ``model``, leaving it untouched.

    Args:
        model: Any classifier.
        images: A batch of its inputs; two are used.
        logits_fn: See `class_logits`.
        layouts: Layouts by layer name, in place of the inferred ones.
    """
    given = {(module, split_call(n)[1]): (layouts or {})[n] for n, module in find_modules(model, layouts or {}).items()}
    with observing(model):
        pair = images[[0, -1]].detach().clone()
        recorder = _Recorder(pair)
        with intercept_all(model, recorder.record):
            logits = class_logits(model, pair.clone(), logits_fn)
            calls = list(recorder.calls)  # checkpointed blocks run again in the backward pass
            reach = _reach(logits, [call.output for call in calls])
        cuts, totals = cut_nodes(logits), Counter(call.path for call in calls)
        infos = []
        for call, reached in zip(calls, reach, strict=True):
            text = given.get((call.module, call.index), given.get((call.module, None)))
            found = recorder.layouts_of(call) if text is None else _given_layout(call, text)
            name = f"{call.path}#{call.index}" if totals[call.path] > 1 else call.path
            infos.append(_describe(name, call, found, reached, call.node in cuts, recorder.size))
    return Trace(model, tuple(infos), logits.shape[1])


@dataclass(frozen=True)
class _Call:
    path: str
    index: int
    module: nn.Module
    output: Tensor
    node: Node | None


class _Recorder:
    def __init__(self, images: Tensor) -> None:
        self.calls: list[_Call] = []
        self.size = image_size(images)
        self._has_leaf = images.is_floating_point()
        self._counts: Counter[str] = Counter()
        self._grids: set[Size] = set()
        self._evidence: dict[torch.Size, set[str]] = {}
        images.requires_grad_(self._has_leaf)

    def record(self, path: str, module: nn.Module, output: Tensor) -> Tensor:
        if not self._has_leaf:
            output, self._has_leaf = output.detach().requires_grad_(), True
        passed_on = output.clone()
        self.calls.append(_Call(path, self._counts[path], module, output, passed_on.grad_fn))
        self._counts[path] += 1
        if output.ndim == 4:
            self._evidence.setdefault(output.shape, set()).update(_known_layout(module))
            if isinstance(module, nn.Conv2d):
                self._grids.add((output.shape[2], output.shape[3]))
        return passed_on

    def layouts_of(self, call: _Call) -> list[Layout]:
        """Go by the module's type, then the shape, then the types of other modules with that output shape."""
        shape = call.output.shape
        if len(shape) == 4 and shape[0] == 2 and (known := _known_layout(call.module)):
            return [Layout(kind) for kind in known]
        layouts = possible_layouts(shape, 2, self.size, grids=self._grids)
        return [layout for layout in layouts if layout.kind in self._evidence.get(shape, ())] or layouts


def _known_layout(module: nn.Module) -> list[str]:
    return [kind for types, kind in _KNOWN_LAYOUTS if type(module) in types]


def _given_layout(call: _Call, text: str) -> list[Layout]:
    layout = Layout.parse(text)
    if not layout.fits(call.output.shape, 2):
        raise ConfigurationError(
            f"Layout {text!r} does not fit layer {call.path!r}, whose output for 2 images has shape "
            f"{tuple(call.output.shape)}."
        )
    return [layout]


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


def _describe(name: str, call: _Call, layouts: list[Layout], reached: Tensor, is_cut: bool, size: Size) -> LayerInfo:
    maps = None
    if len(layouts) == 1:
        _, neurons, height, width = layouts[0].to_maps(call.output, size).shape
        maps = (neurons, height, width)
    has_gradient = reached.numel() > 0
    # All zero means that two images happened to pass no ReLU; zero on the patches alone is the architecture.
    if maps and reached.any():
        has_gradient = bool(layouts[0].to_maps(reached, size).any())
    return LayerInfo(name, call.module, tuple(call.output.shape), tuple(layouts), maps, is_cut, has_gradient)
