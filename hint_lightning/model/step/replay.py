"""Find a call that gives the step's own activations again, by trying it on the step's first two images."""

import gc
import weakref
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from hint_lightning.core.devices import is_out_of_memory
from hint_lightning.core.errors import describe
from hint_lightning.core.private import hooks_of
from hint_lightning.data.batches import Batch
from hint_lightning.model.call import ModelCall
from hint_lightning.model.guess import has_forward
from hint_lightning.model.hooks import find_modules, named_layers, split_call
from hint_lightning.model.network import Network, Precision
from hint_lightning.model.step.chain import Chain
from hint_lightning.model.step.recorder import SAMPLED_ROWS, SeenCall, StepRecord

Samples = Mapping[tuple[str, int], Tensor]

_LEAVES_A_TRACE = "a pass through the model leaves a trace that cannot be undone"


@dataclass(frozen=True)
class Request:
    """What a method and its user ask of a call.

    Attributes:
        layers: Those that the user named.
        has_batch_fn: Whether the user said what the inputs are.
        images_only: Whether the method can give the model no other inputs.
    """

    layers: Sequence[str] = ()
    has_batch_fn: bool = False
    images_only: bool = False


@dataclass(frozen=True)
class Replay:
    """A way to run the model again, and how it compares with the step.

    Attributes:
        call: How to call the model.
        precision: In which context.
        mutes_hooks: Whether the user's forward hooks are left out.
        takes_batch: Whether the inputs are the batch's own, and not those that the step gave to the model.
        ran: The paths of the modules that it runs.
        same: Those whose outputs are the step's.
        different: Those whose outputs are not.
        error: Why it did not run, if so.
        obstacle: Why the model must never be run again, if so.
    """

    call: ModelCall
    precision: Precision
    mutes_hooks: bool = False
    takes_batch: bool = False
    ran: frozenset[str] = frozenset()
    same: frozenset[str] = frozenset()
    different: tuple[str, ...] = ()
    error: str | None = None
    obstacle: str | None = None

    @property
    def flaw(self) -> str | None:
        """Why it cannot stand in for the step, if so."""
        if self.obstacle is not None:
            return self.obstacle
        if self.error is not None:
            return f"the model fails when it is run again on a few of the step's images ({self.error})"
        if self.different:
            return (
                f"the model gives other activations when it is run again on the same images, from {self.different[0]!r}"
                f" on. It may be random in validation, keep a state, or depend on the rest of the batch"
            )
        return None

    def reproduces(self, layers: Sequence[str]) -> bool:
        """Say whether these layers' outputs are the step's, even if later ones are not."""
        return self.flaw is None or (self.obstacle is None and {split_call(one)[0] for one in layers} <= self.same)

    def applied_to(self, network: Network) -> Network:
        """Give a network this call."""
        cannot_run = self.obstacle is not None or self.error is not None
        return replace(
            network,
            call=self.call,
            precision=self.precision,
            mixed_precision=None,
            mutes_hooks=self.mutes_hooks,
            obstacle=self.flaw if cannot_run else None,
        )


def tolerance(is_reduced: bool) -> float:
    """The relative difference from the step that rounding explains, in 16 bits or in more."""
    return 0.1 if is_reduced else 0.01


def autocast_of(call: SeenCall) -> Precision | None:
    """The autocast that a call ran under, if any."""
    if call.autocast is None:
        return None
    return partial(torch.autocast, call.images[0].device.type, call.autocast)


def choose_replay(
    network: Network,
    record: StepRecord,
    chain: Chain,
    batch: Batch | None,
    request: Request,
    *,
    has_views: bool = False,
) -> Replay:
    """Try the user's functions, the recorded call, and ``forward``, and take the one that gives most of the step.

    Args:
        network: With the user's ``logits_fn``, if there is one, and the model's present weights.
        record: A survey of one step.
        chain: Its main calls.
        batch: The step's batch, as the user's ``batch_fn`` gives it; None if its images are not the model's rows.
        request: What is asked.
        has_views: Whether the step gives the model more than the batch's images, so that those cannot stand in.
    """
    if network.obstacle is not None:
        return Replay(chain.as_call(), network.precision, obstacle=network.obstacle)
    trial = _Trial(network, record, chain, request)
    recorded = chain.as_call()
    forward = ModelCall(subclass=chain.first.subclass)
    given = replace(network.call, subclass=chain.first.subclass)
    if given.logits_fn is not None:
        return trial.best([(given, batch)] if batch and not has_views else [], [(given, None)])
    others = [(recorded, None), *trial.twins()]
    if not has_forward(network.model):
        return trial.best([], others)
    if chain.first.path:
        others += [(replace(recorded, path="", links=()), None), (forward, None)]
    if batch is None:
        return trial.best([], others)
    if request.has_batch_fn and not has_views:
        return trial.best([(forward, batch)], others)
    best = trial.best([], others)
    if best.obstacle is not None or (best.flaw is None and not chain.first.path and trial.covers(best)):
        return best
    # Where forward makes the same of the batch's images, it is kept: it also suits the user's other images.
    plain = trial.best([], [(forward, batch)])
    if plain.obstacle is None and (not plain.same or trial.merit(plain) < trial.merit(best)):
        return best
    needs_the_step = has_views or (bool(chain.first.extras) and not request.images_only and best.flaw is None)
    if needs_the_step and plain.obstacle is None:
        return replace(best, call=replace(best.call, follows_forward=True))
    return plain


Candidate = tuple[ModelCall, Batch | None]  # without a batch, it gets the step's own inputs


class _Trial:
    def __init__(self, network: Network, record: StepRecord, chain: Chain, request: Request) -> None:
        self._network = network
        self._seen = chain.first
        self._request = request
        self._samples = {key: sample for call in reversed(record.calls) for key, sample in call.samples.items()}
        self._layers = {split_call(layer)[0] for layer in request.layers}
        self._modules = named_layers(network.model)
        self._hooked = {path for path, module in self._modules.items() if hooks_of(module)}
        is_reduced = any(sample.element_size() < 4 for sample in self._samples.values())
        self._tolerance = tolerance(is_reduced or self._seen.autocast is not None)

    def twins(self) -> Iterator[Candidate]:
        """Where the named layers are in another network of the same class, such as a teacher, that gets the call."""
        if not self._seen.path:
            return
        named = set(find_modules(self._network.model, self._layers).values())
        for path, module in self._modules.items():
            is_twin = type(module) is type(self._modules[self._seen.path]) and path != self._seen.path
            if is_twin and named and named <= set(module.modules()):
                yield ModelCall(path, self._seen.arguments, subclass=self._seen.subclass), None

    def best(self, firsts: Sequence[Candidate], others: Sequence[Candidate]) -> Replay:
        """Take one of ``firsts`` unless the step speaks against it, and else the best of ``others``."""
        for candidate in firsts:
            found = self._best_setting(*candidate)
            if found.obstacle is not None or (found.flaw is None and self.covers(found)):
                return found
        tried: list[Replay] = []
        for candidate in others:
            tried.append(self._best_setting(*candidate))
            if tried[-1].obstacle is not None:
                return tried[-1]
            if not self._seen.path and tried[-1].flaw is None and self.covers(tried[-1]):
                break  # the step called forward, and nothing can cover more
        return max(tried, key=self.merit)

    def covers(self, replay: Replay) -> bool:
        """Say whether a replay runs all the named layers."""
        return self._layers <= replay.ran

    def merit(self, replay: Replay) -> tuple[bool, bool, bool, int]:
        """Rank a replay: it runs, it runs the named layers, nothing differs, and much is the same."""
        return replay.error is None, self.covers(replay), not replay.different, len(replay.same)

    def _best_setting(self, call: ModelCall, batch: Batch | None) -> Replay:
        """Prefer full precision, and leaving the user's hooks out. With two images, a stale output could pass."""
        precisions = filter(None, [self._network.precision, autocast_of(self._seen)])
        can_mute = len(self._seen.images) > SAMPLED_ROWS and isinstance(self._seen.images, Tensor)
        mutes = [True, False] if can_mute and self._hooked else [False]
        inputs = self._inputs(batch)
        tried = []
        for precision in precisions:
            for mutes_hooks in mutes:
                tried.append(self._checked(Replay(call, precision, mutes_hooks, takes_batch=batch is not None), inputs))
                if tried[-1].flaw is None or tried[-1].obstacle is not None:
                    return tried[-1]
        return max(tried, key=self.merit)

    def _inputs(self, batch: Batch | None) -> tuple[Any, ...]:
        source = self._seen if batch is None else batch
        extras = () if self._request.images_only else source.extras
        if not isinstance(source.images, Tensor):  # a detector pads its images to the largest of them
            return source.images, *extras
        return tuple(tensor[:SAMPLED_ROWS] for tensor in (source.images, *extras))

    def _checked(self, replay: Replay, inputs: tuple[Any, ...]) -> Replay:
        network = replay.applied_to(self._network)
        try:
            outputs, is_held = self._outputs(network, inputs)
            same, different = self._compared(outputs, self._samples)
            # Random numbers are rewound after each pass, so only a state that outlived it can change the next.
            is_changed = bool(different) and bool(self._compared(self._outputs(network, inputs)[0], outputs)[1])
        except Exception as error:
            if is_out_of_memory(error):
                raise
            return replace(replay, error=describe(error))
        if is_held or is_changed:
            return replace(replay, obstacle=_LEAVES_A_TRACE)
        ran = {self._modules[path] for path, _ in outputs}
        paths = frozenset(path for path, module in self._modules.items() if module in ran)
        return replace(replay, ran=paths, same=frozenset(same) - set(different), different=tuple(different))

    def _outputs(self, network: Network, inputs: tuple[Any, ...]) -> tuple[Samples, bool]:
        """Give every module's output, and whether one of the user's hooks has held on to any."""
        outputs: dict[tuple[str, int], Tensor] = {}
        counts: Counter[str] = Counter()
        shown: list[weakref.ref[Any]] = []

        def see(path: str, output: Tensor) -> None:
            outputs[path, counts[path]] = output.clone()
            counts[path] += 1
            if path in self._hooked and not network.mutes_hooks and output.ndim > 1 and output.stride(0):
                shown.append(weakref.ref(output.untyped_storage()))

        network.each_output(inputs, see)
        if any(storage() is not None for storage in shown):
            gc.collect()
        return outputs, any(storage() is not None for storage in shown)

    def _compared(self, outputs: Samples, samples: Samples) -> tuple[list[str], list[str]]:
        """List the paths that agree and those that do not, in forward order, with one wait."""
        verdicts = {}
        for key, output in outputs.items():
            sample = samples.get(key)
            if sample is None or sample.ndim != output.ndim:
                continue
            own = output[tuple(slice(side) for side in sample.shape[:2])]
            if own.shape == sample.shape and own.shape[2:] == output.shape[2:]:
                verdicts[key] = relative_error(own, sample) <= self._tolerance
            elif own.shape[:1] == sample.shape[:1]:
                verdicts[key] = output.new_zeros((), dtype=torch.bool)
        flags = torch.stack(list(verdicts.values())).tolist() if verdicts else []
        same = [path for (path, _), flag in zip(verdicts, flags, strict=True) if flag]
        return same, [path for (path, _), flag in zip(verdicts, flags, strict=True) if not flag]


def relative_error(found: Tensor, expected: Tensor) -> Tensor:
    """The size of the difference, as a share of the expected values' size. Values that are not finite count as 0."""
    found = found.float().nan_to_num(0, 0, 0)
    expected = expected.float().nan_to_num(0, 0, 0)
    return ((found - expected).norm() / (expected.norm() + 1e-6)).nan_to_num(0)
