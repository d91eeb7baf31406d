"""Experiments on the autoencoded network: zero concept maps, and record what follows."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor
from tqdm.auto import tqdm

from hint_lightning.causal.network import Rerun, SplicedNetwork, batches
from hint_lightning.causal.tables import Trials

ZEROING_PROBABILITY = 0.1


@dataclass(frozen=True)
class Outcome:
    """What the network gave for some images, on the CPU.

    Attributes:
        predictions: The predicted classes, ``(images,)``.
        strengths: By layer, each concept's mean over the positions, ``(images, concepts)``.
        logits: ``(images, classes)``; no rows if maps were zeroed, as thousands of trials' logits can be too large.
    """

    predictions: Tensor
    strengths: Mapping[str, Tensor]
    logits: Tensor


class Laboratory:
    """Runs the autoencoded network on a fixed set of images, with any concept maps zeroed."""

    def __init__(self, network: SplicedNetwork, images: Tensor, *, progress: bool) -> None:
        self.network = network
        self.sites = list(network.coders)
        self._progress = progress
        self._rerun = Rerun(network, self.sites[0], images)

    def run(self, index: Tensor, zeroed: Mapping[str, Tensor] | None = None) -> Outcome:
        """Run the images at ``index``, zeroing the maps where ``zeroed``, ``(len(index), concepts)`` by layer."""
        zeroed = zeroed or {}
        predictions = []
        logits = []
        strengths = []
        parts = batches(torch.arange(len(index), device="cpu"))
        for part in tqdm(parts, desc="Interventions", delay=1, leave=False, disable=not self._progress):
            output = self._rerun(self.network, index[part], {layer: mask[part] for layer, mask in zeroed.items()})
            predictions.append(output.logits.argmax(dim=1).cpu())
            kept_logits = output.logits[:0] if zeroed else output.logits
            logits.append(kept_logits.to("cpu", copy=True))
            strengths.append({layer: output.strengths(layer) for layer in output.codes})
        by_layer = {layer: torch.cat([own[layer] for own in strengths]) for layer in strengths[0]}
        return Outcome(torch.cat(predictions), by_layer, torch.cat(logits))

    def maps(self, index: Tensor) -> dict[str, Tensor]:
        """The concept maps of the images at ``index``, ``(images, concepts, h, w)`` by layer, on the CPU."""
        parts: dict[str, list[Tensor]] = {site.layer: [] for site in self.sites}
        for part in batches(index):
            codes = self._rerun(self.network, part).codes
            for site in self.sites:
                parts[site.layer].append(site.to_maps(codes[site.layer]).abs().cpu())
        return {layer: torch.cat(maps) for layer, maps in parts.items()}

    def random_trials(
        self, index: Tensor, labels: Tensor, thresholds: Mapping[str, Tensor], count: int, generator: torch.Generator
    ) -> Trials:
        """Go through the images at ``index`` until there are ``count`` trials, zeroing each map one time in ten."""
        index = index.repeat(math.ceil(count / len(index)))
        zeroed = {
            site.layer: torch.rand(len(index), site.concepts, generator=generator, device="cpu") < ZEROING_PROBABILITY
            for site in self.sites
        }
        outcome = self.run(index, zeroed)
        levels = {layer: outcome.strengths[layer] > threshold for layer, threshold in thresholds.items()}
        return Trials(labels[index], levels, zeroed, outcome.predictions)

    def zero_each(self, index: Tensor, layer: str, before: Tensor) -> tuple[Tensor, Tensor]:
        """Zero each of a layer's concepts in turn, on the images at ``index``, whose predictions were ``before``.

        Returns:
            The change in each class's share of the predictions, ``(concepts, classes)``, and which
            predictions changed, ``(concepts, images)``.
        """
        concepts = next(site.concepts for site in self.sites if site.layer == layer)
        changes = []
        flips = []
        for only in torch.eye(concepts, dtype=torch.bool, device="cpu"):
            outcome = self.run(index, {layer: only.expand(len(index), -1)})
            after = outcome.predictions
            classes = outcome.logits.shape[1]
            gained = after.bincount(minlength=classes) - before.bincount(minlength=classes)
            changes.append(gained.float() / len(after))
            flips.append(after != before)
        return torch.stack(changes), torch.stack(flips)
