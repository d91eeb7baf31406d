"""Fine-tune a copy of a model on images in which the shortcuts say nothing."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from tqdm.auto import tqdm

from hint_lightning.core.devices import from_host
from hint_lightning.core.errors import ConfigurationError
from hint_lightning.data.colours import resize
from hint_lightning.data.selection import Indices
from hint_lightning.shortcuts.passes import Passes
from hint_lightning.shortcuts.pool import KeptImages
from hint_lightning.shortcuts.remedies import Remedy

_BATCH = 32
_ZOOMING = 0.6  # the share of steps in which every other batch is zoomed; the rest bring back the usual scale
_SUSPECTS_SHARE = 0.2  # of a batch, at least: these classes have their real features yet to learn
_LOSS_PER_STEP = 4.0  # to first order, on random labels, if every weight moved the same way at its full rate
# A tensor's root mean square, and a share of it.
_SMALLEST_SCALE = 0.01
_LARGEST_STEP = 0.1


def tune(
    passes: Passes,
    kept: KeptImages,
    remedies: Sequence[Remedy],
    random: np.random.Generator,
    *,
    steps: int,
    step_size: float,
    progress: bool,
) -> None:
    """Train ``passes.model`` in eval mode, so that its statistics stay. Its weights that require gradients change.

    Args:
        passes: The copy.
        kept: The images, whose suspect classes have lost their patches.
        remedies: One for each suspect.
        random: Draws the batches.
        steps: How many batches.
        step_size: A factor on the rates that `_optimizer` works out.
        progress: Show a progress bar.
    """
    weights: list[Tensor] = [weight for weight in passes.model.parameters() if weight.requires_grad]
    optimizer = _optimizer(passes, kept, weights, step_size, random)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(10 * (step + 1), steps - step) / steps)
    chances, offsets = _sampling(kept, [remedy.suspect.label for remedy in remedies])
    shift = from_host(offsets.astype(np.float32), passes.device)
    batches = np.repeat(
        np.arange(len(chances)), np.diff(np.r_[0, chances.cumsum() * steps * _BATCH].round().astype(int))
    )
    has_frame = any(remedy.is_frame for remedy in remedies)
    order = random.permutation(batches).reshape(steps, _BATCH)
    for step, rows in enumerate(tqdm(order, desc="Repair", disable=not progress)):
        pictures, objects = kept.take(rows)
        for index in random.permutation(len(remedies)):
            pictures = remedies[index].mixed(pictures, objects)
        pictures = (
            _zoomed(pictures) if has_frame and step % 2 and step < _ZOOMING * steps else _shifted(pictures, random)
        )
        _backward(passes, pictures, kept.labels[rows], shift, weights)
        nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        torch.clear_autocast_cache()  # inside a user's autocast, the next pass would get the old weights
    if not math.isfinite(float(sum(weight.sum() for weight in weights))):
        raise FloatingPointError(f"The repair diverged. Try a step_size below {step_size}.")


def _backward(passes: Passes, pictures: Tensor, labels: Indices, shift: Tensor | float, weights: list[Tensor]) -> None:
    with torch.enable_grad():
        loss = functional.cross_entropy(passes.logits(pictures) + shift, from_host(labels, passes.device))
        if loss.requires_grad:
            loss.backward(inputs=weights)
    if all(weight.grad is None for weight in weights):
        raise ConfigurationError("No gradient reaches the copy's weights. logits_fn must call the module it is given.")


def _optimizer(
    passes: Passes, kept: KeptImages, weights: list[Tensor], step_size: float, random: np.random.Generator
) -> torch.optim.Optimizer:
    """Adam, with each tensor's rate in proportion to its size, and all of them to how little the network feels a step.

    A rate that suits a small network destroys a ResNet. Random labels give a gradient however well the model fits.
    """
    rows, labels = (random.integers(count, size=_BATCH) for count in (len(kept.labels), passes.classes))
    _backward(passes, kept.take(rows)[0], labels, 0, weights)
    scales = torch.stack([weight.float().square().mean().sqrt() for weight in weights]).clamp_min(_SMALLEST_SCALE)
    slopes = torch.stack([scales.new_zeros(()) if w.grad is None else w.grad.float().abs().sum() for w in weights])
    rates = (scales * (_LOSS_PER_STEP * step_size / (scales * slopes).sum()).clamp_max(_LARGEST_STEP)).tolist()
    for weight in weights:
        weight.grad = None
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


def _zoomed(pictures: Tensor) -> Tensor:
    """Cut off a covered frame. Otherwise a sharp border would speak against the class that had one."""
    height, width = pictures.shape[2:]
    top = height // 9
    left = width // 9
    return resize(pictures[:, :, top : height - top, left : width - left], (height, width)).to(pictures)
