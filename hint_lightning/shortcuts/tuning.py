"""Fine-tune a copy of a model on images in which the shortcuts say nothing."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from tqdm.auto import tqdm

from hint_lightning.core.devices import from_host, to_host
from hint_lightning.core.errors import ConfigurationError
from hint_lightning.shortcuts.passes import Passes
from hint_lightning.shortcuts.pool import KeptImages
from hint_lightning.shortcuts.remedies import Remedy

_BATCH = 32
_SUSPECTS_SHARE = 0.2  # of a batch, at least: these classes have their real features yet to learn
_SMALLEST_SCALE = 0.01


def tune(
    passes: Passes,
    kept: KeptImages,
    remedies: Sequence[Remedy],
    random: np.random.Generator,
    *,
    steps: int,
    learning_rate: float,
    progress: bool,
) -> None:
    """Train ``passes.model`` in eval mode, so that its statistics stay. Its weights that require gradients change.

    Args:
        passes: The copy.
        kept: The images, whose suspect classes have lost their patches.
        remedies: One for each suspect.
        random: Draws the batches.
        steps: How many batches.
        learning_rate: The largest step, as a share of each weight tensor's root mean square.
        progress: Show a progress bar.
    """
    weights = [weight for weight in passes.model.parameters() if weight.requires_grad]
    optimizer = _optimizer(weights, learning_rate)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(10 * (step + 1), steps - step) / steps)
    chances, offsets = _sampling(kept, [remedy.suspect.label for remedy in remedies])
    shift = from_host(offsets.astype(np.float32), passes.device)
    batches = np.repeat(
        np.arange(len(chances)), np.diff(np.r_[0, chances.cumsum() * steps * _BATCH].round().astype(int))
    )
    for rows in tqdm(random.permutation(batches).reshape(steps, _BATCH), desc="Repair", disable=not progress):
        pictures, objects = kept.take(rows)
        for index in random.permutation(len(remedies)):
            pictures = remedies[index].mixed(pictures, objects)
        with torch.enable_grad():
            logits = passes.logits(_shifted(pictures, random)) + shift
            loss = functional.cross_entropy(logits, from_host(kept.labels[rows], passes.device))
            if loss.requires_grad:
                loss.backward(inputs=weights)
        if all(weight.grad is None for weight in weights):
            raise ConfigurationError(
                "No gradient reaches the copy's weights. logits_fn must call the module it is given."
            )
        nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        torch.clear_autocast_cache()  # inside a user's autocast, the next pass would get the old weights
    if not math.isfinite(float(sum(weight.sum() for weight in weights))):
        raise FloatingPointError(f"The repair diverged. Try a learning_rate below {learning_rate}.")


def _optimizer(weights: list[nn.Parameter], learning_rate: float) -> torch.optim.Optimizer:
    """Adam with a rate for each tensor, in proportion to its size, so that one default suits any network."""
    scales = to_host([weight.detach().float().square().mean().sqrt() for weight in weights])
    rates = [learning_rate * max(float(scale), _SMALLEST_SCALE) for scale in scales]
    groups = [{"params": [weight], "lr": rate} for weight, rate in zip(weights, rates, strict=True)]
    return torch.optim.Adam(groups, fused=weights[0].device.type in ("cpu", "cuda"))


def _sampling(kept: KeptImages, suspects: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """Each image's chance to be drawn, and what to add to the logits so that the classes keep their true shares."""
    is_suspect = np.isin(kept.labels, suspects)
    factor = max(1, _SUSPECTS_SHARE / (1 - _SUSPECTS_SHARE) * (~is_suspect).sum() / is_suspect.sum())
    chances = np.where(is_suspect, factor, 1.0)
    drawn = np.bincount(kept.labels, chances, len(kept.counts))
    offsets = np.log(np.maximum(drawn, 1e-9) / np.maximum(kept.counts, 1))  # an absent class is not pushed down
    return chances / chances.sum(), offsets - offsets.max()


def _shifted(pictures: Tensor, random: np.random.Generator) -> Tensor:
    """Move a batch by a few pixels, against learning it by heart. Mirroring would change some labels."""
    height, width = pictures.shape[2:]
    reach = max(1, min(height, width) // 16)
    top, left = random.integers(2 * reach + 1, size=2)
    return functional.pad(pictures, (reach,) * 4, "reflect")[:, :, top : top + height, left : left + width]
