"""Which of a step's calls is the network, and which modules take over its output."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from hint_lightning.model.call import JOINS, ModelCall, NextModule, submodule
from hint_lightning.model.guess import size_of
from hint_lightning.model.hooks import find_modules
from hint_lightning.model.step.recorder import SeenCall, StepRecord


@dataclass(frozen=True)
class Chain:
    """A call on the images, and the calls that each took the output of the one before."""

    calls: tuple[SeenCall, ...]
    links: tuple[NextModule, ...] = ()

    @property
    def first(self) -> SeenCall:
        """The call on the images."""
        return self.calls[0]

    def as_call(self) -> ModelCall:
        """How to make the same calls again."""
        return ModelCall(self.first.path, self.first.arguments, self.links, subclass=self.first.subclass)

    def modules(self, model: nn.Module) -> list[nn.Module]:
        """The modules that were called."""
        return [submodule(model, call.path) for call in self.calls]


def main_chain(model: nn.Module, record: StepRecord, layers: Sequence[str]) -> Chain | None:
    """Choose the network in a survey: the one that holds the named layers, or else the largest that is trained.

    It is None if no module with weights got a batch.
    """
    firsts: dict[str, SeenCall] = {}
    for call in record.calls:
        firsts.setdefault(call.path, call)
    calls = list(firsts.values())
    if not calls:
        return None
    images = max(calls, key=lambda call: min(len(call.shape), 4)).shape
    chains: list[Chain] = []
    for place, call in enumerate(calls):
        is_linked = any(call is other for chain in chains for other in chain.calls)
        if not is_linked and len(call.shape) == len(images) and call.shape[1] == images[1]:
            chains.append(_chain_from(model, call, calls[place + 1 :]))
    named = set(find_modules(model, layers).values())
    for chain in chains:
        if any(inner in named for module in chain.modules(model) for inner in module.modules()):
            return chain
    return max(chains, key=lambda chain: size_of(chain.modules(model)))


def _chain_from(model: nn.Module, first: SeenCall, later: Sequence[SeenCall]) -> Chain:
    chain = Chain((first,))
    for call in later:
        is_trained = size_of([submodule(model, call.path)])[0]
        if size_of(chain.modules(model))[0] and not is_trained:  # it judges the network, as a perceptual loss does
            continue
        if link := _link(chain.calls[-1], call):
            chain = Chain((*chain.calls, call), (*chain.links, link))
    return chain


def _link(before: SeenCall, call: SeenCall) -> NextModule | None:
    """Find out how a call's only argument came from the output of another, if it did."""
    if len(call.arguments.args) != 1 or call.arguments.kwargs or not isinstance(call.images, Tensor):
        return None
    if call.extras:
        given = [call.images, *call.extras]
        is_whole = all(any(_is_same(tensor, output) for output in before.returned) for tensor in given)
        return NextModule(call.path) if is_whole else None
    for item, output in enumerate(before.returned):
        for name, join in JOINS.items():
            is_possible = output.is_floating_point() and (output.ndim > 2 or name == "as it is")
            if is_possible and _is_same(join(output), call.images):
                return NextModule(call.path, item, name)
    return None


def _is_same(one: Tensor, other: Tensor) -> bool:
    if one.shape != other.shape:
        return False
    return torch.allclose(one.float(), other.float(), rtol=0.02, atol=1e-5, equal_nan=True)
