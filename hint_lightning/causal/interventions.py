"""Experiments on the autoencoded network: zero concept maps, and record what follows."""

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
    """What a set of runs gave, on the CPU.

    Attributes:
        predictions: The predicted classes, ``(runs,)``.
        strengths: By layer, each concept's mean over the positions, ``(runs, concepts)``.
        logits: ``(runs, classes)``, of untouched images only. Thousands of trials of thousands of classes are too many.
    """

    predictions: Tensor
    strengths: Mapping[str, Tensor]
    logits: Tensor


class Laboratory:
    """Runs the autoencoded network on a fixed set of images, with any concept maps zeroed."""

    def __init__(self, network: SplicedNetwork, images: Tensor, *, progress: bool) -> None:
        self.network, self.sites, self._progress = network, list(network.coders), progress
        self._rerun = Rerun(network, self.sites[0], images)

    def run(self, index: Tensor, zeroed: Mapping[str, Tensor] | None = None) -> Outcome:
        """Run the images at ``index``, zeroing the maps marked in ``zeroed``, ``(len(index), concepts)`` by layer."""
        predictions, logits, strengths = [], [], []
        parts = batches(torch.arange(len(index), device="cpu"))
        for part in tqdm(parts, desc="Interventions", delay=1, leave=False, disable=not self._progress):
            run = self._rerun(self.network, index[part], {layer: mask[part] for layer, mask in (zeroed or {}).items()})
            predictions.append(run.logits.argmax(dim=1).cpu())
            logits.append(run.logits[: 0 if zeroed else None].to("cpu", copy=True))
            strengths.append({layer: run.strengths(layer) for layer in run.codes})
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
        """Go through the images at ``index`` until there are ``count`` runs, zeroing each map one time in ten."""
        index = index.repeat(-(-count // len(index)))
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
            The change in each class's share of the predictions, ``(concepts, classes)``, and the share of
            predictions that changed, ``(concepts,)``.
        """
        concepts = next(site.concepts for site in self.sites if site.layer == layer)
        changes, flips = [], []
        for only in torch.eye(concepts, dtype=torch.bool, device="cpu"):
            outcome = self.run(index, {layer: only.expand(len(index), -1)})
            after, classes = outcome.predictions, outcome.logits.shape[1]
            changes.append(
                (after.bincount(minlength=classes) - before.bincount(minlength=classes)).float() / len(after)
            )
            flips.append((after != before).float().mean())
        return torch.stack(changes), torch.stack(flips)
