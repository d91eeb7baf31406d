"""The user's model, and how to call it. This is the only code that runs one."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import torch
from lightning_utilities.core.apply_func import apply_to_collection
from torch import Tensor, nn

from hint_lightning.core.devices import is_out_of_memory
from hint_lightning.core.errors import NotMeasuredError
from hint_lightning.core.isolation import random_state, skip_random_numbers
from hint_lightning.data.batches import Inputs, pair_of, split_inputs
from hint_lightning.model import hooks
from hint_lightning.model.arguments import Images
from hint_lightning.model.call import LogitsFn, ModelCall
from hint_lightning.model.head import Head, find_head
from hint_lightning.model.kernels import ChannelsLastKernels
from hint_lightning.model.layout.layers import Trace
from hint_lightning.model.layout.layouts import Layout, unpadded
from hint_lightning.model.layout.placing import NoMaps, place_layers
from hint_lightning.model.layout.responses import See
from hint_lightning.model.layout.trace import trace
from hint_lightning.model.scope import observing
from hint_lightning.model.weights import copy_weights

T = TypeVar("T")
Precision = Callable[[], AbstractContextManager[Any]]


@dataclass(frozen=True)
class KnownOutput:
    """What a layer gave for a batch in an earlier pass, with the images along the first axis."""

    layer: str
    output: Tensor


@dataclass(eq=False)
class Network:
    """A model with its call, head, trace, precision, weights and micro-batch size.

    The ``with_`` methods give a new network, and run the model where they must. The passes, from `output` on, belong
    inside `observing`.

    Attributes:
        model: The user's.
        call: How to call it.
        precision: Gives the context of a forward pass.
        mixed_precision: The Trainer's autocast, for a model that cannot run without. Otherwise it is not used, as
            16-bit gradients are several percent off.
        weights: To use in place of the model's own.
        mutes_hooks: Whether the user's forward hooks are left out of the passes, as they only look on.
        known_logits: Those that the step's loss took for the first and the last image of its first batch.
        head: How to get the true logits; None if the output is not read.
        trace: What is known of the layers, after `with_trace`.
        channels_last: Whether images are laid out that way in memory, in which a CPU convolves faster.
        kernels: Lays the convolutions' weights out likewise. A network's variants share it.
        most_images: The largest micro-batch that is known to fit in memory.
        obstacle: Why the model must not be run at all, if so.
    """

    model: nn.Module
    call: ModelCall = field(default_factory=ModelCall)
    precision: Precision = nullcontext
    mixed_precision: Precision | None = None
    weights: Mapping[str, Tensor] | None = None
    mutes_hooks: bool = False
    known_logits: Tensor | None = None
    head: Head | None = None
    trace: Trace | None = None
    channels_last: bool = False
    kernels: ChannelsLastKernels = field(default_factory=ChannelsLastKernels)
    most_images: int = 2**62
    obstacle: str | None = None

    @property
    def device(self) -> torch.device:
        """Where the model's weights are."""
        return next(self.model.parameters(), torch.empty(0)).device

    # Variants

    def with_call(self, call: ModelCall) -> "Network":
        """Call the model in another way."""
        return replace(self, call=call)

    def with_logits_fn(self, logits_fn: LogitsFn | None) -> "Network":
        """Call the model through the user's function, if there is one."""
        return self if logits_fn is None else self.with_call(ModelCall(logits_fn=logits_fn))

    def with_weights(self, weights: Mapping[str, Tensor] | None) -> "Network":
        """Use other weights, or with None the model's own."""
        return replace(self, weights=weights)

    def with_present_weights(self) -> "Network":
        """Keep a copy of the weights as they are now. Weight averaging swaps them between hooks."""
        return self if self.weights is not None else self.with_weights(copy_weights(self.model))

    def in_each_precision(self) -> list["Network"]:
        """The precisions to try, the best first."""
        if self.mixed_precision is None:
            return [self]
        return [self, replace(self, precision=self.mixed_precision, mixed_precision=None)]

    def with_head(self, inputs: Inputs, classes: int | None, *, is_classifier: bool = False) -> "Network":
        """Find the logits in the output, by one pass on two images.

        Args:
            inputs: A batch.
            classes: Their number, if it is known.
            is_classifier: Whether the user has said that the output is logits, as a ``logits_fn`` does too.
        """
        is_classifier = is_classifier or self.call.logits_fn is not None
        with self.observing():
            pair = self.to_model(pair_of(inputs))
            head = find_head(self.model, self.output, pair, classes, self.known_logits, is_classifier)
        return replace(self, head=head)

    def with_trace(self, inputs: Inputs, layouts: Mapping[str, str] | None = None) -> "Network":
        """Describe every layer, by a few passes on two images. ``layouts`` replace the inferred ones."""
        run = self.output if self.head is None else self.logits
        with self.observing():
            pair = self.to_model(pair_of(inputs))
            found = trace(self.model, run, self.watch, pair, layouts=layouts, has_head=self.head is not None)
        return replace(self, trace=found)

    def with_fastest_memory_format(self, images: Tensor, axes: str, trial: Callable[["Network"], object]) -> "Network":
        """Put the channels last in memory, if that helps with these images and ``trial`` shows that the model can.

        Args:
            images: A batch.
            axes: Their axes. Only the usual ones, which are written as "", can be reordered.
            trial: Makes the method's kind of pass on a few images.
        """
        if images.ndim != 4 or self.device.type != "cpu" or axes:
            return self
        reordered = replace(self, channels_last=True)
        try:
            with reordered.observing():
                trial(reordered)
        except (RuntimeError, AssertionError):  # such as from `view`
            return self
        return reordered

    def can_start_at(self, start: str, images: Tensor, layers: Iterable[str]) -> bool:
        """Try whether a pass that is given the output of ``start`` gives the same logits and layers as a whole one.

        It does not if the model takes anything around that layer, even the number of images.
        """
        pair = self.to_model(images[[0, -1]])
        rows = [0, 1, 1]
        layers = [start, *layers]
        try:
            with self.observing():
                with self.tapped(pair, layers) as (logits, outputs):
                    expected = [tensor.detach()[rows] for tensor in (logits, *outputs.values())]
                    known = KnownOutput(start, outputs[start].detach()[rows])
                with self.tapped(pair[rows], layers, known) as (logits, outputs):
                    found = [tensor.detach() for tensor in (logits, *outputs.values())]
        except Exception:  # the model's own code may refuse in any way
            return False
        return all(map(_agree, found, expected))

    def placed(
        self, inputs: Inputs, layouts: Mapping[str, Layout], stated: Collection[str] | None = None
    ) -> tuple[dict[str, Layout], dict[str, str]]:
        """Measure where some layers' cells lie on a batch.

        Args:
            inputs: A batch.
            layouts: The layers.
            stated: Those whose layout the user gave.

        Returns:
            The layouts with their geometry, and a warning for each layer that has none.
        """
        known = {layer: NoMaps.UNMATCHED for layer, layout in layouts.items() if layout.is_unordered}
        wanted = {layer: layout for layer, layout in layouts.items() if layer not in known and layout.kind != "flat"}
        found = {}
        if wanted and self.obstacle is None:
            modules = hooks.find_modules(self.model, [*wanted, *(stated or ())])
            given = [layer for layer in wanted if any(modules[layer] is modules[name] for name in stated or ())]
            found = place_layers(self.model, self.watch, self.to_model(pair_of(inputs)), wanted, given)
        placed = dict(layouts)
        notes = {}
        for layer, geometry in (found | known).items():
            if isinstance(geometry, NoMaps):
                placed[layer] = replace(layouts[layer], is_unordered=True)
                notes[layer] = geometry.note(layer)
            else:
                placed[layer] = replace(layouts[layer], geometry=geometry)
        return placed, notes

    def described(self) -> tuple[Head, Trace]:
        """The head and the trace of a classifier that has been given both."""
        assert self.head is not None and self.trace is not None  # noqa: PT018
        return self.head, self.trace

    # Passes

    def observing(self) -> AbstractContextManager[None]:
        """Make passes safe. Afterwards the model and the random generators are as they were; see `scope.observing`."""
        if self.obstacle is not None:
            raise NotMeasuredError(self.obstacle)
        return observing(self.model, weights=self.weights, arguments=self.call.arguments, mutes_hooks=self.mutes_hooks)

    def in_micro_batches(self, count: int, size: int, work: Callable[[slice], T]) -> Iterator[tuple[slice, T]]:
        """Work through ``count`` images, ``size`` at a time. If memory runs out, go on with half as many."""
        start = 0
        while start < count:
            rows = slice(start, min(count, start + min(size, self.most_images)))
            try:
                done = work(rows)
            except Exception as error:
                if rows.stop - start == 1 or not is_out_of_memory(error):
                    raise
                self.most_images = (rows.stop - start + 1) // 2
                continue
            yield rows, done
            start = rows.stop

    def to_model(self, inputs: T) -> T:
        """Copy tensors to the model's device and floating-point type."""
        weight = next((weight for weight in self.model.parameters() if weight.is_floating_point()), None)

        def moved(tensor: Tensor) -> Tensor:
            like = tensor if weight is None else weight
            return tensor.to(like.device, like.dtype if tensor.is_floating_point() else tensor.dtype, copy=True)

        return apply_to_collection(inputs, Tensor, moved)

    def output(self, inputs: Inputs | tuple[Images, ...]) -> Any:
        """Run the model on copies of the inputs, which it may change in place, and give whatever it returns."""
        copies = self.to_model(inputs)
        images, *extras = [copies] if isinstance(copies, Tensor) else copies
        if self.channels_last and isinstance(images, Tensor):
            images = images.contiguous(memory_format=torch.channels_last)
        with self.precision(), self.kernels if self.channels_last else nullcontext():
            return self.call.run(self.model, images, tuple(extras))  # type: ignore[arg-type]

    def logits(
        self, inputs: Inputs, edits: Mapping[str, hooks.Edit] | None = None, *, rows: int | None = None
    ) -> Tensor:
        """Give ``(images, outputs)`` logits, with some layers' outputs passed through ``edits``.

        ``rows`` is their number, where an edit puts in the activations of other images.
        """
        with hooks.intercept(self.model, edits or {}):
            return (self.head or Head()).logits(self.output, inputs, rows or len(split_inputs(inputs)[0]))

    @contextmanager
    def tapped(
        self, inputs: Inputs, layers: Iterable[str], known: KnownOutput | None = None
    ) -> Iterator[tuple[Tensor, dict[str, Tensor]]]:
        """Give the logits and some layers' raw outputs. Take gradients with ``torch.autograd.grad`` in the block.

        With ``known``, only the first and the last image run up to that layer, and the others join them there.
        Ask `can_start_at` first.
        """
        layers = list(layers)
        rows = len(split_inputs(inputs)[0])
        edits: dict[str, hooks.Edit] = {}
        if known is not None and rows > 2:
            edits[known.layer] = partial(self._filled_in, known.output)
            inputs = pair_of(inputs)
        with hooks.intercept(self.model, edits), hooks.tap(self.model, layers) as taps:
            logits = self.logits(inputs, rows=rows)
            yield logits, {layer: taps[layer] for layer in layers}

    def features(self, inputs: Inputs, layouts: Mapping[str, Layout]) -> dict[str, Tensor]:
        """Give some layers' ``(images, neurons, *grid)`` features. The model runs no further than the last of them."""
        outputs: dict[str, Tensor] = {}

        def keep(layer: str, output: Tensor) -> Tensor:
            outputs.setdefault(layer, output.detach())
            if len(outputs) == len(layouts):
                raise hooks.EndPass
            return output.clone()  # an in-place operation may follow

        edits = {layer: partial(keep, layer) for layer in layouts}
        with (
            torch.no_grad(),
            hooks.detector_padding(self.model.modules()) as shares,
            hooks.intercept(self.model, edits),
            suppress(hooks.EndPass),
        ):
            self.output(inputs)
            hooks.pick_call(min(layouts.keys() - outputs.keys()), 0)  # it words the error
        shape = split_inputs(inputs)[0].shape
        filled = shares[0] if shares else ()
        return {layer: unpadded(layout.to_grid(outputs[layer], shape), filled) for layer, layout in layouts.items()}

    def each_output(self, inputs: Inputs | tuple[Images, ...], see: Callable[[str, Tensor], object]) -> None:
        """Run the model inside `observing`, without gradients, and show ``see`` each module's path and output."""
        with self.observing(), torch.no_grad(), hooks.watch_all(self.model, see):
            self.output(inputs)

    def watch(self, inputs: Inputs, see: See, *, draw: int = 0) -> bool:
        """`each_output`, for a measurement that may end the pass. Say whether the model drew random numbers.

        Passes with the same ``draw`` get the same random numbers.
        """
        with self.observing(), torch.no_grad(), hooks.detector_padding(self.model.modules()) as shares:
            skip_random_numbers(draw, self.device)
            before = random_state(self.device)
            with (
                hooks.watch_all(self.model, lambda path, output: see(path, output, shares[0] if shares else ())),
                suppress(hooks.EndPass),
            ):
                self.output(inputs)
            return random_state(self.device) != before

    def modules_run(self, inputs: Inputs) -> set[str]:
        """The paths of the modules that a pass runs, aliases included."""
        layers = hooks.named_layers(self.model)
        ran: set[nn.Module] = set()
        self.each_output(inputs, lambda path, _: ran.add(layers[path]))
        return {path for path, module in layers.items() if module in ran}

    def _filled_in(self, known: Tensor, ends: Tensor) -> Tensor:
        """Put the known rows between the first and the last, which were computed anew."""
        memory_format = torch.contiguous_format
        if self.channels_last and ends.ndim == 4:
            memory_format = torch.channels_last
        whole = known.reshape(len(known), *ends.shape[1:]).to(ends, copy=True, memory_format=memory_format)
        whole[[0, -1]] = ends.detach()
        return whole


def _agree(found: Tensor, expected: Tensor) -> bool:
    """Say whether two tensors differ by no more than rounding in float32."""
    return found.shape == expected.shape and bool((found - expected).norm() <= 1e-4 * expected.norm())
