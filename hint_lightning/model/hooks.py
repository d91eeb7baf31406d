"""Every hook that the package puts on a model. Each lives only inside a ``with``.

A layer is named by its dotted path. ``"path#1"`` is the second call of a module that runs several times.
"""

import copy
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from hint_lightning.core.errors import CallError, ConfigurationError, unknown_name
from hint_lightning.core.private import WRAPPERS, is_relu
from hint_lightning.data.subclasses import Subclass, plain
from hint_lightning.model.functions import graph_nodes

Edit = Callable[[Tensor], Tensor]


class EndPass(Exception):
    """Ends a forward pass early, from a hook."""


def plain_name(layer: str) -> str:
    """Drop the wrappers that ``torch.compile`` and FSDP add to a dotted path."""
    return ".".join(part for part in layer.split(".") if part not in WRAPPERS)


def named_layers(model: nn.Module) -> dict[str, nn.Module]:
    """Map every dotted path, aliases included, to its module."""
    layers: dict[str, nn.Module] = {}
    for path, module in model.named_modules(remove_duplicate=False):
        layers.setdefault(plain_name(path), module)
    del layers[""]
    return layers


def hookable_modules(model: nn.Module) -> dict[nn.Module, str]:
    """Map each module inside the model that takes hooks to its first path."""
    paths: dict[nn.Module, str] = {}
    for path, module in named_layers(model).items():
        if not isinstance(module, torch.jit.ScriptModule):
            paths.setdefault(module, path)
    return paths


def split_call(layer: str) -> tuple[str, int | None]:
    """Split ``"path#1"`` into the path and the call's index."""
    path, mark, call = layer.rpartition("#")
    if mark and call.isdecimal():
        return plain_name(path), int(call)
    return plain_name(layer), None


def find_modules(model: nn.Module, layers: Iterable[str]) -> dict[str, nn.Module]:
    """Look up layers by name; a wrong name gets an error with the nearest right ones."""
    known = named_layers(model)
    found = {}
    for layer in layers:
        path, _ = split_call(layer)
        if path not in known:
            raise unknown_name("layer", layer, known)
        if isinstance(known[path], torch.jit.ScriptModule):
            raise ConfigurationError(f"Layer {layer!r} is TorchScript, which takes no hooks. Use the unscripted model.")
        found[layer] = known[path]
    return found


def pick_call(layer: str, calls: int) -> int:
    """Say which of a module's calls in one forward pass ``layer`` means."""
    path, call = split_call(layer)
    if calls == 0:
        raise CallError(
            f"Layer {layer!r} did not run, or returned no floating-point tensor. Choose the module around it."
        )
    if (call is None and calls > 1) or (call or 0) >= calls:
        raise ConfigurationError(
            f"Layer {path!r} runs {calls} times in one forward pass. Pick a call: '{path}#0' to '{path}#{calls - 1}'."
        )
    return call or 0


@contextmanager
def intercept(model: nn.Module, edits: Mapping[str, Edit]) -> Iterator[None]:
    """Pass each named layer's output through its edit.

    Where a layer returns a tuple or a dict, the edit applies to its first floating-point tensor. A plain name edits
    every call. ``"path#1"`` counts calls from the start of the ``with``, so it needs one ``with`` per forward pass.
    """
    modules = find_modules(model, edits)
    with _hooked((modules[layer], _on_call(split_call(layer)[1], edit)) for layer, edit in edits.items()):
        yield


class Taps:
    """The outputs that `tap` saw in one forward pass, by layer name."""

    def __init__(self) -> None:
        self._calls: dict[str, list[Tensor]] = defaultdict(list)

    def __getitem__(self, layer: str) -> Tensor:
        calls = self._calls[split_call(layer)[0]]
        return calls[pick_call(layer, len(calls))]

    def _keep(self, path: str, output: Tensor) -> Tensor:
        torch.set_grad_enabled(True)  # a frozen backbone may run under no_grad; leaving that block undoes this
        if not output.requires_grad:  # detaching every time would cut off the layers tapped before this one
            output = output.detach().requires_grad_()
        self._calls[path].append(output)
        return output.clone()  # an in-place operation may follow


@contextmanager
def tap(model: nn.Module, layers: Iterable[str]) -> Iterator[Taps]:
    """Keep the layers' outputs of one forward pass, ready for ``torch.autograd.grad``.

    Read the outputs before the backward pass, and run that inside the ``with``: checkpointed blocks run again in it.
    """
    taps = Taps()
    paths = {split_call(layer)[0] for layer in layers}
    with _gradients_on(hookable_modules(model)), intercept(model, {path: partial(taps._keep, path) for path in paths}):
        yield taps


@contextmanager
def intercept_all(model: nn.Module, edit: Callable[[str, nn.Module, Tensor], Tensor]) -> Iterator[None]:
    """Pass the output of every module through ``edit(path, module, output)``, with gradients on throughout."""
    paths = hookable_modules(model)
    with _gradients_on(paths), _hooked((module, partial(edit, path, module)) for module, path in paths.items()):
        yield


@contextmanager
def watch_all(model: nn.Module, see: Callable[[str, Tensor], object]) -> Iterator[None]:
    """Show ``see`` the path and the `main_tensor` of every module that finishes, and change nothing."""

    def show(path: str, _module: nn.Module, _inputs: Any, output: Any) -> None:
        if (tensor := main_tensor(output)) is not None:
            see(path, tensor)

    with ExitStack() as stack:
        for module, path in hookable_modules(model).items():
            stack.enter_context(module.register_forward_hook(partial(show, path)))
        yield


@dataclass(frozen=True)
class HeardCall:
    """What one call of a module was given by position, and what it returned."""

    inputs: tuple[Any, ...]
    output: Any


@contextmanager
def hear(modules: Iterable[nn.Module], counts: Callable[[], bool]) -> Iterator[list[HeardCall]]:
    """List the calls of some modules that are made while ``counts()``. Nothing is copied or changed."""
    calls: list[HeardCall] = []

    def note(_module: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
        if not torch.compiler.is_compiling() and counts():
            calls.append(HeardCall(inputs, output))

    with ExitStack() as stack:
        for module in modules:
            stack.enter_context(module.register_forward_hook(note))
        yield calls


def main_tensor(output: Any) -> Tensor | None:
    """The part of a module's output that counts as its layer's: the first floating-point tensor."""
    if isinstance(output, Mapping):
        output = list(output.values())
    items = output if isinstance(output, tuple | list) else [output]
    return next((plain(item) for item in items if _is_float(item)), None)


@contextmanager
def detector_padding(modules: Iterable[nn.Module]) -> Iterator[list[tuple[float, ...]]]:
    """torchvision's detectors pad the images. Yield the shares of height and width that each then fills, once known."""
    shares: list[tuple[float, ...]] = []

    def note(_module: nn.Module, _inputs: Any, output: Any) -> None:
        padded = output[0]
        height, width = padded.tensors.shape[2:]
        shares[:] = [(size[0] / height, size[1] / width) for size in padded.image_sizes]

    with ExitStack() as stack:
        for module in modules:
            if any(kind.__name__ == "GeneralizedRCNNTransform" for kind in type(module).__mro__):
                stack.enter_context(module.register_forward_hook(note))
        yield shares


@contextmanager
def guided_relus(output: Tensor) -> Iterator[int]:
    """Let only positive gradients back through each ReLU behind ``output``, and yield how many there are."""
    relus = list(filter(is_relu, graph_nodes(output)))
    with ExitStack() as stack:
        for node in relus:
            stack.enter_context(node.register_prehook(_keep_positive))
        yield len(relus)


@contextmanager
def _gradients_on(modules: Iterable[nn.Module]) -> Iterator[None]:
    """Turn gradients on as each module starts. A model may run its parts under ``no_grad``, even one inside another."""
    with ExitStack() as stack:
        stack.enter_context(torch.enable_grad())
        for module in modules:
            stack.enter_context(module.register_forward_pre_hook(_enable_grad))
        yield


@contextmanager
def _hooked(edits: Iterable[tuple[nn.Module, Edit]]) -> Iterator[None]:
    with ExitStack() as stack:
        for module, edit in edits:
            stack.enter_context(module.register_forward_hook(partial(_edit_output, edit)))
        yield


def _on_call(wanted: int | None, edit: Edit) -> Edit:
    calls = itertools.count()

    def edit_one_call(output: Tensor) -> Tensor:
        return edit(output) if next(calls) == wanted else output

    return edit if wanted is None else edit_one_call


def _edit_output(edit_plain: Edit, _module: nn.Module, _inputs: Any, output: Any) -> Any:
    def edit(tensor: Tensor) -> Tensor:
        subclass = Subclass.of(tensor)
        return edit_plain(tensor) if subclass is None else subclass.wrap(edit_plain(plain(tensor)))

    if _is_float(output):
        return edit(output)
    if isinstance(output, MutableMapping):
        key = next((key for key, value in output.items() if _is_float(value)), None)
        if key is not None:
            output = copy.copy(output)
            output[key] = edit(output[key])
    elif isinstance(output, tuple | list):
        first = next((index for index, value in enumerate(output) if _is_float(value)), None)
        items = [edit(value) if index == first else value for index, value in enumerate(output)]
        output = getattr(type(output), "_make", type(output))(items)
    return output


def _is_float(value: object) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()


def _enable_grad(_module: nn.Module, _inputs: Any) -> None:
    torch.set_grad_enabled(True)


def _keep_positive(gradients: tuple[Tensor | None, ...]) -> tuple[Tensor | None, ...]:
    return tuple(None if gradient is None else gradient.clamp_min(0) for gradient in gradients)
