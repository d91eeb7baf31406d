"""Learn the autoencoders, one layer after another from the input side."""

from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor, nn
from tqdm.auto import tqdm

from hint_lightning.causal.autoencoder import ConceptAutoencoder, NeuronCodes
from hint_lightning.causal.losses import deep_loss, shallow_loss
from hint_lightning.causal.network import BATCH_SIZE, Rerun, SplicedNetwork, batches
from hint_lightning.causal.options import CausalOptions
from hint_lightning.causal.sites import Site
from hint_lightning.core.isolation import isolated

_LEARNING_RATE = 0.01
_STARTING_IMAGES = 256
_STARTING_ROWS = 2**14


def discover(
    network: SplicedNetwork,
    sites: Sequence[Site],
    images: Tensor,
    logits: Tensor,
    options: CausalOptions,
    generator: torch.Generator,
    *,
    progress: bool,
) -> SplicedNetwork:
    """Splice in a coder at each site. Earlier ones stay in place, frozen, while later ones learn.

    Args:
        network: The original network.
        sites: In forward order.
        images: The images to learn from.
        logits: The original network's logits for them, which every autoencoder tries to keep.
        options: Give the number of steps and the loss weights.
        generator: The source of all randomness.
        progress: Show a bar for each autoencoder that takes a while.
    """
    for site in sites:
        network = network.with_coder(site, NeuronCodes())
        if site.learned:
            rerun = Rerun(network, site, images)
            sample = _sample(network, site, rerun, generator)
            coder = ConceptAutoencoder.from_activations(sample, site.concepts, generator).to(logits.device)
            network = network.with_coder(site, coder)
            title = f"Concepts at {site.layer}"
            with tqdm(desc=title, total=options.steps, delay=1, leave=False, disable=not progress) as bar:
                _train(network, site, coder, rerun, logits, options, generator, bar.update)
            coder.requires_grad_(False).zero_grad()
    return network


def _sample(network: SplicedNetwork, site: Site, rerun: Rerun, generator: torch.Generator) -> Tensor:
    """A bounded sample of the site's activations, ``(rows, neurons)``."""
    parts = batches(torch.randperm(len(rerun.images), generator=generator, device="cpu")[:_STARTING_IMAGES])
    sample = []
    for part in parts:
        rows = rerun(network, part).activations[site.layer].flatten(0, 1).cpu()
        shuffled = torch.randperm(len(rows), generator=generator, device="cpu")
        sample.append(rows[shuffled[: _STARTING_ROWS // len(parts)]])
    return torch.cat(sample)


def _train(
    network: SplicedNetwork,
    site: Site,
    coder: ConceptAutoencoder,
    rerun: Rerun,
    logits: Tensor,
    options: CausalOptions,
    generator: torch.Generator,
    on_step: Callable[[], object],
) -> None:
    """Fit one site's autoencoder, which is already spliced into the network."""
    weights = options.loss_weights
    layer = site.layer

    def loss(step: int) -> Tensor:
        on_step()
        index = torch.randperm(len(logits), generator=generator, device="cpu")[:BATCH_SIZE]
        output = rerun(network, index)
        ramp = min(1, 2 * step / options.steps)  # full penalties from the start would put concepts out for good
        return (
            weights.shallow * shallow_loss(output.rebuilt[layer], output.activations[layer], coder.scale)
            + weights.deep * deep_loss(output.logits, logits[index])
            + ramp * weights.interpretability(site.to_maps(output.codes[layer]))
        )

    minimise(loss, coder.parameters(), steps=options.steps)
    if not all(parameter.isfinite().all() for parameter in coder.parameters()):
        raise FloatingPointError(f"The autoencoder at layer {layer!r} diverged: the activations or losses overflow.")


def minimise(loss: Callable[[int], Tensor], parameters: Iterable[nn.Parameter], *, steps: int) -> None:
    """Minimise ``loss(step)`` with Adam. The rate rises over the first tenth of the steps, then falls to zero."""
    trained = list(parameters)
    optimizer = torch.optim.Adam(trained)
    with isolated(), torch.enable_grad(), torch.autocast(trained[0].device.type, enabled=False):
        for step in range(steps):
            optimizer.param_groups[0]["lr"] = _LEARNING_RATE * min(10 * (step + 1) / steps, 1 - step / steps)
            optimizer.zero_grad()
            loss(step).backward()
            optimizer.step()
