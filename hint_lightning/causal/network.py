"""The user's network with autoencoders spliced in. Use these inside `observing`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor

from hint_lightning.causal.autoencoder import Coder
from hint_lightning.causal.sites import Site
from hint_lightning.model.head import two_sided
from hint_lightning.model.network import Network

BATCH_SIZE = 32
_CACHE_BYTES = 2**31


def batches(rows: Tensor) -> Sequence[Tensor]:
    """Split into batches of nearly equal size, so that none is left with a single image."""
    return rows.tensor_split(-(-len(rows) // BATCH_SIZE))


@dataclass
class Pass:
    """What one forward pass gave. Rows are ``(images, positions, neurons or concepts)``, by layer.

    Attributes:
        activations: What reached each autoencoder.
        codes: Its concept codes, after any zeroing.
        rebuilt: What it passed on.
        logits: ``(images, classes)``.
    """

    activations: dict[str, Tensor] = field(default_factory=dict)
    codes: dict[str, Tensor] = field(default_factory=dict)
    rebuilt: dict[str, Tensor] = field(default_factory=dict)
    logits: Tensor = field(init=False)

    def strengths(self, layer: str) -> Tensor:
        """Each concept's mean size over the positions, ``(images, concepts)`` on the CPU."""
        return self.codes[layer].abs().mean(dim=1).cpu()


@dataclass(frozen=True)
class SplicedNetwork:
    """A model whose activations pass through a coder at some sites."""

    original: Network
    coders: Mapping[Site, Coder] = field(default_factory=dict)

    def with_coder(self, site: Site, coder: Coder) -> "SplicedNetwork":
        """Splice in one more coder."""
        return SplicedNetwork(self.original, {**self.coders, site: coder})

    def run(
        self, images: Tensor, zeroed: Mapping[str, Tensor] | None = None, *, start: Mapping[str, Tensor] | None = None
    ) -> Pass:
        """Run a batch.

        Args:
            images: The model's inputs, on any device.
            zeroed: By layer, the concept maps to zero, boolean ``(images or 1, concepts)``.
            start: One layer's activations for these images. The layers before it then run on one image only.
        """
        record = Pass()
        with_gradients = torch.is_grad_enabled()

        def recode(site: Site, output: Tensor) -> Tensor:
            torch.set_grad_enabled(with_gradients)  # a frozen backbone may run under no_grad; leaving that undoes this
            layer = site.layer
            coder = self.coders[site]
            activations = start[layer].to(output.device) if start and layer in start else site.to_rows(output)
            with torch.autocast(output.device.type, enabled=False):
                codes = coder.to(output.device).encode(activations)
                if zeroed and layer in zeroed:
                    codes = codes.masked_fill(zeroed[layer].to(codes.device)[:, None], 0)
                rebuilt = coder.decode(codes)
            record.activations[layer] = activations
            record.codes[layer] = codes
            record.rebuilt[layer] = rebuilt
            return site.to_output(rebuilt.clone(), output)  # an in-place operation may follow

        edits = {site.layer: partial(recode, site) for site in self.coders}
        inputs = images.detach()[:1] if start else images.detach()
        logits = self.original.logits(inputs, edits, rows=len(images)).float()
        record.logits = two_sided(logits / 2) if logits.shape[1] == 1 else logits  # whose softmax is the sigmoid
        return record


class Rerun:
    """Runs a fixed set of images many times, without repeating the work before one site.

    That site's activations are kept, if they fit in 2 GiB and the model gives the same logits when started from them.

    Args:
        network: Has a coder at ``site``, and the final ones at the sites before it.
        site: The first site at which later runs differ.
        images: All the images.
    """

    def __init__(self, network: SplicedNetwork, site: Site, images: Tensor) -> None:
        self.images = images
        self._layer = site.layer
        self._kept: Tensor | None = None
        parts = batches(torch.arange(len(images), device="cpu"))
        first = network.run(images[parts[0]])
        rows = first.activations[site.layer]
        if rows[0].nbytes * len(images) <= _CACHE_BYTES and self._can_start(network, images[parts[0]], first):
            self._kept = rows.new_empty(len(images), *rows.shape[1:], device="cpu")
            for part in parts:
                self._kept[part] = network.run(images[part]).activations[site.layer].cpu()

    def __call__(self, network: SplicedNetwork, index: Tensor, zeroed: Mapping[str, Tensor] | None = None) -> Pass:
        """Run the images at ``index``; see `SplicedNetwork.run`."""
        if self._kept is None:
            return network.run(self.images[index], zeroed)
        stand_ins = self.images[:1].expand(len(index), *self.images.shape[1:])
        return network.run(stand_ins, zeroed, start={self._layer: self._kept[index]})

    def _can_start(self, network: SplicedNetwork, images: Tensor, whole: Pass) -> bool:
        try:
            logits = network.run(images, start={self._layer: whole.activations[self._layer]}).logits
        except (RuntimeError, ValueError, AssertionError):  # the model carries its batch size past the site
            return False
        return logits.shape == whole.logits.shape and torch.allclose(logits, whole.logits, rtol=1e-3, atol=1e-4)
