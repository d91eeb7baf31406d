"""How to call a model where no step shows it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import torch
from torch import Tensor, nn

from hint_lightning.core.devices import is_out_of_memory
from hint_lightning.core.errors import CallError, ConfigurationError, describe, listing
from hint_lightning.data.batches import Inputs, pair_of, split_inputs
from hint_lightning.model.functions import CallLog, FunctionCall
from hint_lightning.model.hooks import named_layers, split_call
from hint_lightning.model.layout.axes import READERS
from hint_lightning.model.network import Network

_LARGEST_SCALED = 32  # scaled and normalised pixels stay far below this


def with_guessed_call(network: Network, inputs: Inputs, layers: Sequence[str] = ()) -> Network:
    """Try the network's call on two images. If the model has no ``forward``, or that skips the layers, look inside it.

    The submodule that is then called is the outermost one that holds the layers and takes the images. It is printed.

    Args:
        network: With the user's ``logits_fn``, if there is one.
        inputs: A batch.
        layers: Those that the user named.
    """
    pair = pair_of(inputs)
    is_given = network.call.logits_fn is not None
    if is_given or network.call.path or has_forward(network.model):
        network, missed = _tried(network, pair, layers)
        if not missed:
            return network
        problem = f"{'logits_fn' if is_given else 'The model'} does not run {listing(missed)}."
    else:
        problem = "The model has no forward, and none of its parts takes the images."
    for path in [] if is_given else _holders(network.model, layers):
        with suppress(CallError):
            inner, missed = _tried(network.with_call(replace(network.call, path=path, arguments=None)), pair, layers)
            if not missed:
                print(f"hint_lightning calls the submodule {path!r} on the images.")
                return inner
    raise CallError(f"{problem} Pass logits_fn=lambda module, images: ..., which runs the network that you mean.")


def _tried(network: Network, pair: Inputs, layers: Sequence[str]) -> tuple[Network, list[str]]:
    """Give the network in a precision that works, and the layers that it does not run."""
    failures = []
    for candidate in network.in_each_precision():
        try:
            with CallLog(READERS) as log:
                ran = candidate.modules_run(pair)
        except Exception as error:
            if is_out_of_memory(error) or isinstance(error, ConfigurationError):
                raise
            failures.append(error)
        else:
            _refuse_unscaled_bytes(split_inputs(pair)[0], log.calls)
            return candidate, [layer for layer in layers if split_call(layer)[0] not in ran]
    images = split_inputs(pair)[0]
    raise CallError(
        f"Could not call the model on the batch's images, {images.dtype} of shape {tuple(images.shape[1:])} "
        f"({describe(failures[0])}). If they must be scaled, permuted or picked from several crops, do that in "
        f"batch_fn, as in batch_fn=lambda batch: (batch[0] / 255, batch[1]). For a model with a second input, pass "
        f"batch_fn=lambda batch: ((images, other), labels). Or pass logits_fn=lambda module, images: ..., which runs "
        f"the network and returns its class logits, if it has any."
    ) from failures[0]


def _refuse_unscaled_bytes(images: Tensor, calls: Sequence[FunctionCall]) -> None:
    """Bytes that the model does not scale were most likely scaled by a step, which is not at hand."""
    first = next((call.argument for call in calls if call.argument.ndim > 2), None)
    if images.dtype != torch.uint8 or first is None:
        return
    peak = float(first.detach().abs().max())
    if peak >= _LARGEST_SCALED:
        raise ConfigurationError(
            f"The images are bytes, and reach the model's first layer unscaled, with values up to {peak:.0f}. Scale "
            f"them as in batch_fn=lambda batch: (batch[0] / 255, batch[1]), or take batch[0].float() if that is meant."
        )


def has_forward(module: nn.Module) -> bool:
    """Say whether a module has a ``forward`` of its own. That of ``LightningModule`` only raises."""
    if "forward" in vars(module):
        return True
    home = getattr(type(module).forward, "__module__", "")
    return home != nn.Module.__module__ and not home.endswith(".core.module")


def _holders(model: nn.Module, layers: Sequence[str]) -> Iterator[str]:
    """The submodules to try: around the layers from the outside in, or else the largest parts, trainable ones first."""
    modules = named_layers(model)
    if layers:
        paths = [f"{split_call(layer)[0]}." for layer in layers]
        for path in sorted(modules, key=len):
            if has_forward(modules[path]) and all(own.startswith(f"{path}.") for own in paths):
                yield path
        return
    parts: list[str] = []
    for path, module in modules.items():
        is_inside = any(path.startswith(f"{part}.") for part in parts)
        if not is_inside and has_forward(module) and list(module.parameters()):
            parts.append(path)
    yield from sorted(parts, key=lambda path: size_of([modules[path]]), reverse=True)


def size_of(modules: Sequence[nn.Module]) -> tuple[bool, int]:
    """Rank candidates for the network that is meant: whether any weight is trained, and how many there are."""
    weights = [weight for module in modules for weight in module.parameters() if not nn.parameter.is_lazy(weight)]
    return any(weight.requires_grad for weight in weights), sum(weight.numel() for weight in weights)
