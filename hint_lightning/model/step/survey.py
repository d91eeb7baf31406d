"""Work out a step's habit from the record of its first batch."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from hint_lightning.core.errors import ConfigurationError
from hint_lightning.data.batches import Batch, read_inputs
from hint_lightning.model.network import Network
from hint_lightning.model.step import likeness
from hint_lightning.model.step.chain import main_chain
from hint_lightning.model.step.reader import Habit, Look, StepReader
from hint_lightning.model.step.recorder import SeenCall
from hint_lightning.model.step.replay import Request, choose_replay
from hint_lightning.model.step.rows import View
from hint_lightning.model.step.windows import find_windows

_COMPARED_IMAGES = 8


def find_habit(network: Network, step: StepReader, parts: Sequence[Batch], request: Request) -> Habit | None:
    """Find the step's call, and check a replay of it. None means that the step says nothing of how to call the model.

    Args:
        network: With the user's ``logits_fn``, if there is one, and the model's present weights.
        step: Holds the survey.
        parts: The same batch, as it was read.
        request: What is asked of the call.
    """
    assert step.record is not None
    chain = main_chain(network.model, step.record, request.layers)
    if chain is None:
        return None
    callee = chain.first.path
    calls = step.record.calls_of(callee)
    views = step.matcher.views(calls, parts)
    has_windows = not views and any(any(find_windows(calls, part.images)) for part in parts)
    is_given = request.has_batch_fn or network.call.logits_fn is not None
    if not views and not has_windows:
        if is_given:
            return None
        raise unmatched(calls, parts)
    is_in_order = len(parts) == 1 and any(map(_starts_with_the_first_image, views))
    has_views = len(views) > 1 or any(view.left_out is not None for view in views)
    network = replace(network, obstacle=network.obstacle or step.obstacle)
    replay = choose_replay(network, step.record, chain, parts[0] if is_in_order else None, request, has_views=has_views)
    step.obstacle = step.obstacle if network.obstacle else replay.obstacle
    if not views:
        return Habit(callee, replay, chain.first.autocast, is_aligned=False)
    own = parts[0].images[:_COMPARED_IMAGES]
    seen = views[0][: len(own)].take([call.images for call in calls])
    kept = slice(None) if views[0].left_out is None else ~views[0].left_out[: len(own)]
    is_plain = is_in_order and not has_views and not chain.first.extras and not parts[0].extras
    return Habit(
        callee=callee,
        replay=replay,
        autocast=chain.first.autocast,
        is_aligned=len(own[kept]) > 0 and likeness.is_aligned(seen[kept], own[kept]),
        is_unchanged=is_plain and _is_equal(seen, own),
    )


def habit_for_probe_data(network: Network, step: StepReader, images: Tensor | None, request: Request) -> Habit | None:
    """`find_habit` for a callback that looks at other data. The step's batch need have no labels, nor clear images."""
    assert step.record is not None
    chain = main_chain(network.model, step.record, request.layers)
    if chain is None:
        return None
    has_rows = images is not None and len(images) == len(chain.first.images)
    replay = choose_replay(network, step.record, chain, read_inputs(images) if has_rows else None, request)
    if replay.error is not None or not isinstance(chain.first.images, Tensor):
        return None
    looks = None if images is None else (Look.of(images), Look.of(chain.first.images))
    # Probe data has no step to differ from. It shows the model in eval mode.
    return Habit(chain.first.path, replace(replay, different=()), is_for_probe_data=True, looks=looks)


def unmatched(calls: Sequence[SeenCall], parts: Sequence[Batch]) -> ConfigurationError:
    """The error for a step whose rows are of no known images."""
    shapes = " and ".join(str(call.shape) for call in calls[:3])
    batch = (sum(map(len, parts)), *parts[0].images.shape[1:])
    return ConfigurationError(
        f"The step gives the model inputs of shape {shapes}, which cannot be matched to the batch's images, of shape "
        f"{batch}. Pass batch_fn=lambda batch: (images, labels), with one label for each image to analyse."
    )


def _starts_with_the_first_image(view: View) -> bool:
    return not view.calls[:2].any() and view.rows[:2].tolist() == [0, 1][: len(view.rows)]


def _is_equal(seen: Tensor, own: Tensor) -> bool:
    return seen.shape == own.shape and seen.dtype == own.dtype and torch.equal(seen, own)
