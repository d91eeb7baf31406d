"""Hooks that read one step of the user's. They change nothing, and never raise."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, nn

from hint_lightning.core.private import is_compile_wrapper
from hint_lightning.data.subclasses import Subclass, plain
from hint_lightning.model.arguments import Arguments, Images, first_image_tensor
from hint_lightning.model.call import tensors_in
from hint_lightning.model.functions import FunctionCall
from hint_lightning.model.hooks import detector_padding, hookable_modules, main_tensor
from hint_lightning.model.layout.layouts import Layout
from hint_lightning.model.layout.trace import Output
from hint_lightning.model.step.losses import LossWatcher

SAMPLED_ROWS = 2
_MOST_BYTES = 2**29  # of outputs that are kept before the layers are chosen
_READERS = {nn.Conv1d: "conv1d", nn.Conv2d: "conv2d", nn.Conv3d: "conv3d", nn.Linear: "linear", nn.RNNBase: "lstm"}


class FirstCall(BaseException):
    """Ends a step that is run only to see the model's inputs. A user's ``except Exception`` does not catch it."""


@dataclass(eq=False)
class SeenCall:
    """One outermost call of a module with weights. The parts from ``returned`` on come from a survey alone.

    Attributes:
        path: The module's; "" for the model itself.
        arguments: With slots for the next two.
        images: As they were before the model could change them.
        extras: The other inputs that have a row for each image.
        subclass: That of the images.
        autocast: The type that autocast computed in, if it was on.
        outputs: By path, what each call of a watched module returned. Where its mean suffices, that is all.
        padding: The shares of height and width that each image fills, in a detector that pads them.
        returned: The tensors in its own output.
        samples: By path and call, the first rows of every module's output.
        shapes: The same outputs as for two images, without data.
        readers: The calls that show the input's axes, likewise.
    """

    path: str
    arguments: Arguments
    images: Images
    extras: tuple[Tensor, ...]
    subclass: Subclass | None
    autocast: torch.dtype | None
    outputs: dict[str, list[Tensor]] = field(default_factory=lambda: defaultdict(list))
    padding: list[tuple[float, ...]] = field(default_factory=list)
    returned: list[Tensor] = field(default_factory=list)
    samples: dict[tuple[str, int], Tensor] = field(default_factory=dict)
    shapes: list[Output] = field(default_factory=list)
    readers: list[FunctionCall] = field(default_factory=list)

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the batch. A list of images counts as having the first one's size."""
        return (len(self.images), *self.images[0].shape)


@dataclass
class StepRecord:
    """What one step did.

    Attributes:
        calls: In order.
        error: Why the record is incomplete, if so.
    """

    calls: list[SeenCall] = field(default_factory=list)
    error: Exception | None = None

    def calls_of(self, path: str) -> list[SeenCall]:
        """One module's calls. Each is given the outputs of the other modules that ran before its next call."""
        found: list[SeenCall] = []
        for call in self.calls:
            if call.path == path:
                found.append(replace(call, outputs=dict(call.outputs)))
            elif found:
                found[-1].outputs = call.outputs | found[-1].outputs
        return found


class StepRecorder:
    """Records a step while it is `attached`.

    Args:
        model: The user's module.
        callee: The path of the module whose calls to record. None makes a survey of all modules.
        watched: The paths whose outputs to keep, each with its layout if its mean over positions suffices. A survey
            with none keeps as many outputs as fit in 512 MiB, the outermost and smallest first.
        named: The paths of the layers that the user named. If there are any, such a survey keeps no others.
        is_in_step: Tells the step's calls from those of other callbacks.
        is_redirected: Whether the step itself is entered through a call of the model, as under DDP.
        losses: Watches the rest of the step, and is paused during the calls.
        stops: Whether to raise `FirstCall` at the first call.
    """

    def __init__(
        self,
        model: nn.Module,
        callee: str | None,
        watched: Mapping[str, Layout | None],
        *,
        named: Collection[str] = (),
        is_in_step: Callable[[], bool] = lambda: True,
        is_redirected: bool = False,
        losses: LossWatcher | None = None,
        stops: bool = False,
    ) -> None:
        self.record = StepRecord()
        self._model = model
        self._callee = callee
        self._watched = watched
        self._named = named
        self._is_in_step = is_in_step
        self._awaits_redirection = is_redirected
        self._losses = losses
        self._stops = stops
        self._open: list[SeenCall | None] = []  # the callees that are running; None for one that is not recorded
        self._counts: Counter[str] = Counter()
        self._surveyed: set[str] = set()
        self._is_sampling = False
        self._padding: list[tuple[float, ...]] = []
        self._kept_bytes: Counter[str] = Counter()
        self._dropped: set[str] = set()

    @contextmanager
    def attached(self) -> Iterator[StepRecord]:
        """Put the hooks on."""
        is_survey = self._callee is None
        with ExitStack() as stack:
            readable = readable_modules(self._model)
            for module, path in readable.items():
                if path and (is_survey or path in self._watched):
                    stack.enter_context(module.register_forward_hook(self._reading(self._see_output, path)))
                if path == self._callee or (is_survey and next(module.parameters(), None) is not None):
                    enter = self._reading(self._enter, path)
                    leave = self._reading(self._leave, path)
                    stack.enter_context(module.register_forward_pre_hook(enter, prepend=True, with_kwargs=True))
                    stack.enter_context(module.register_forward_hook(leave, always_call=True))
            self._padding = stack.enter_context(detector_padding(readable))
            yield self.record

    def _reading(self, hook: Callable[..., None], path: str) -> Callable[..., None]:
        def read(*arguments: Any) -> None:
            if torch.compiler.is_compiling() or self.record.error is not None or not self._is_in_step():
                return
            try:
                hook(path, *arguments)
            except Exception as error:  # such as a lack of memory, so the copies go
                self.record.calls.clear()
                self.record.error = error.with_traceback(None)

        return read

    def _enter(self, path: str, _module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        is_redirection = self._awaits_redirection and not path
        self._awaits_redirection = False
        split = None if is_redirection or any(self._open) else Arguments.split(args, kwargs)
        if split is None:
            self._open.append(None)
            return
        images = first_image_tensor(args, kwargs)
        assert images is not None
        device = images.device.type
        is_autocast = torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)
        call = SeenCall(path, *split, Subclass.of(images), torch.get_autocast_dtype(device) if is_autocast else None)
        self.record.calls.append(call)
        self._open.append(call)
        self._counts.clear()
        self._padding.clear()
        self._is_sampling = self._callee is None and path not in self._surveyed
        self._surveyed.add(path)
        if self._losses is not None:
            self._losses.pause()
        if self._stops:
            raise FirstCall

    def _leave(self, path: str, _module: nn.Module, _args: Any, output: Any) -> None:
        call = self._open.pop()
        if call is None:
            return
        call.padding = list(self._padding)
        if self._is_sampling:
            call.returned = [plain(tensor).detach().clone() for tensor in tensors_in(output)]
        self._is_sampling = False
        if self._losses is not None:
            self._losses.resume()

    def _see_output(self, path: str, module: nn.Module, args: tuple[Any, ...], output: Any) -> None:
        tensor = main_tensor(output)
        if tensor is None or not self.record.calls:
            return
        tensor = tensor.detach()
        call = self.record.calls[-1]
        if self._is_sampling:
            self._sample(call, path, module, args, tensor)
        if path in self._watched:
            layout = None if self._padding or self._callee is None else self._watched[path]
            call.outputs[path].append(tensor.clone() if layout is None else layout.to_averages(tensor))
        elif not self._watched and path not in self._dropped:
            self._keep_in_case(call, path, tensor)

    def _sample(self, call: SeenCall, path: str, module: nn.Module, args: tuple[Any, ...], tensor: Tensor) -> None:
        rows = len(call.images)
        index = self._counts[path]
        self._counts[path] += 1
        call.shapes.append(Output(path, index, module, _as_for_two(tensor, rows)))
        axes = [axis for axis in range(2 if tensor.ndim == 3 else min(1, tensor.ndim)) if tensor.shape[axis] == rows]
        for axis in axes:
            tensor = tensor.narrow(axis, 0, min(rows, SAMPLED_ROWS))
        if axes:
            call.samples[path, index] = tensor.clone()
        for kind, name in _READERS.items():
            if isinstance(module, kind) and args and isinstance(args[0], Tensor):
                call.readers.append(FunctionCall(name, _as_for_two(args[0], rows), call.shapes[-1].tensor))

    def _keep_in_case(self, call: SeenCall, path: str, tensor: Tensor) -> None:
        """Keep an output that may turn out to be a watched layer's."""
        if self._named and path not in self._named:
            return
        self._kept_bytes[path] += tensor.nbytes
        while self._kept_bytes.total() > _MOST_BYTES:
            unlikeliest = max(self._kept_bytes, key=self._unlikeliness)
            del self._kept_bytes[unlikeliest]
            self._dropped.add(unlikeliest)
            for earlier in self.record.calls:
                earlier.outputs.pop(unlikeliest, None)
        if path not in self._dropped:
            call.outputs[path].append(tensor.clone())

    def _unlikeliness(self, path: str) -> tuple[int, int]:
        """Default layers are a network's stages, which lie near the top of its tree of modules."""
        return path.count("."), self._kept_bytes[path]


def readable_modules(model: nn.Module) -> dict[nn.Module, str]:
    """The modules, with their paths, on which a hook changes nothing of what a step computes or compiles.

    A hook inside a compiled module would be compiled too, and one in torch's encoder layer turns its fused kernel off.
    """
    hidden: set[nn.Module] = set()
    for module in model.modules():
        if isinstance(module, nn.TransformerEncoderLayer):
            hidden.update(module.modules())
        elif is_compile_wrapper(module):
            hidden.update(inner for inner in module.modules() if inner is not module)
    return {model: ""} | {module: path for module, path in hookable_modules(model).items() if module not in hidden}


def _as_for_two(tensor: Tensor, rows: int) -> Tensor:
    """A tensor without data, of the shape that this one would have for two images."""
    shape = list(tensor.shape)
    if rows in shape[:2] and (shape[0] == rows or len(shape) == 3):
        shape[shape.index(rows)] = 2
    elif shape[:1] == [2]:
        shape[0] = 1  # it has no row for each image, and must not seem to
    return torch.empty(shape, device="meta")
