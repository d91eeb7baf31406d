"""Give a method the inputs and the activations that the user's own step had, and a network that repeats it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from hint_lightning.core.errors import CallError, ConfigurationError, NotMeasuredError, describe, listing
from hint_lightning.data.batches import Batch, Inputs, join_inputs, pair_of
from hint_lightning.model.guess import with_guessed_call
from hint_lightning.model.hooks import find_modules, split_call
from hint_lightning.model.layout.trace import trace_of_shapes
from hint_lightning.model.network import Network
from hint_lightning.model.step.activations import Activations, Wanted
from hint_lightning.model.step.chain import main_chain
from hint_lightning.model.step.labels import LabelUse
from hint_lightning.model.step.reader import Habit, Look, StepReader
from hint_lightning.model.step.recorder import SeenCall, readable_modules
from hint_lightning.model.step.replay import Request, tolerance
from hint_lightning.model.step.rows import View
from hint_lightning.model.step.survey import find_habit, unmatched
from hint_lightning.model.step.windows import find_windows

_SAMPLED_IMAGES = 16
_IGNORED = -1  # the label of a window's padding
_NOT_IN_PLACE = (
    "The step crops, pads or mirrors the images before the model, so the batch's masks do not lie on what the model "
    "sees. Do the same to images and masks in batch_fn."
)
_NEEDS_OTHER_INPUTS = (
    "The step gives the model other inputs beside the images, and only HINT takes more than one. "
    "Let logits_fn give the other inputs a fixed value."
)


class Follower:
    """One observer's view of the user's model. Without a step that calls the model, it guesses the call.

    Call `begin` with the first batch, and then `read` with that and each later one.

    Args:
        network: With the user's ``logits_fn``, if there is one.
        step: Reads the Trainer's steps; None where there are none.
        request: What is asked of the call.

    Attributes:
        network: After `begin`, with the call that was found.
        example: Some inputs, as that network takes them.
        sample: A few images of the first batch, as that network takes them, with their labels.
        has_windows: Whether the model sees windows of the images. `read` then piles them up in an image's place.
        has_views: Whether it has seen several views of an image.
        notes: Warnings.
    """

    example: Inputs
    sample: Batch

    def __init__(self, network: Network, step: StepReader | None, request: Request) -> None:
        self.network = network
        self.has_windows = False
        self.has_views = False
        self.notes: list[str] = []
        self._step = step
        self._request = request
        self._habit: Habit | None = None
        self._wanted = Wanted()
        self._takes_batch = True
        self._has_begun = False
        self._missed = 0
        if step is not None:
            step.is_wanted = True
            step.named = {split_call(layer)[0] for layer in request.layers}

    @property
    def has_step(self) -> bool:
        """Whether the batches are those of the model's own validation step."""
        return self._step is not None

    @property
    def flaw(self) -> str | None:
        """Why logits and gradients cannot be had, if so."""
        if self.has_windows:
            return "the model sees windows of the images, and never a whole one"
        return None if self._habit is None else self._habit.replay.flaw

    @property
    def tolerance(self) -> float:
        """The relative difference between a replay and the step that rounding explains."""
        is_reduced = any(weight.element_size() < 4 for weight in self.network.model.parameters())
        return tolerance(is_reduced or (self._habit is not None and self._habit.autocast is not None))

    @property
    def reads_full_precision(self) -> bool:
        """Whether a step is being read that computes without autocast, as a replay would."""
        is_read = self._step is not None and self._step.record is not None
        return is_read and self._habit is not None and self._habit.autocast is None

    @property
    def label_use(self) -> LabelUse:
        """What the step showed of the labels, once `labelled` has seen the first batch."""
        return LabelUse() if self._step is None else self._step.label_use

    def labelled(self, batch: Any) -> Any:
        """Put the labels that the step uses where they are looked for, unless the user's ``batch_fn`` picks them."""
        if self._step is None or self._request.has_batch_fn:
            return batch
        return self._step.with_labels_first(batch)

    def begin(self, batch: Any, parts: Sequence[Batch], *, needs_places: bool = False) -> None:
        """Find the call, unless that has been done.

        Args:
            batch: As the step got it.
            parts: The same, read into parts whose images have one size.
            needs_places: Whether the labels are masks, which must lie on what the model sees.
        """
        if self._has_begun:
            return
        self._habit = self._find_habit(parts)
        self.example = parts[0].inputs
        self.sample = parts[0].take(np.arange(min(_SAMPLED_IMAGES, len(parts[0]))))
        if self._habit is None:
            self._guess(parts[0])
        else:
            self.network = self._habit.replay.applied_to(self.network)
            self._follow(self._habit, batch, parts, needs_places)
        loss = self.label_use.loss
        if loss is not None and loss.ends is not None and not self.has_windows:
            self.network = replace(self.network, known_logits=loss.ends)
        if self._request.images_only and self.flaw is not None:
            raise self._no_logits(batch)
        self._has_begun = True

    def traced(self, network: Network, layouts: Mapping[str, str] | None) -> Network:
        """Give a variant of `network` its trace. Where the model cannot be run, that comes from the step's shapes."""
        if network.obstacle is None:
            return network.with_trace(self.example, layouts)
        record = None if self._step is None else self._step.record
        chain = None if record is None else main_chain(network.model, record, self._request.layers)
        readable = readable_modules(network.model)
        needed = list(find_modules(network.model, self._request.layers).values())
        if record is None or chain is None or not all(module in readable for module in needed):
            raise NotMeasuredError(f"{network.obstacle}, and its layers cannot be read in the step")
        shapes = [shape for call in (record.calls if needed else chain.calls) for shape in call.shapes]
        if not any(list(shape.module.parameters(recurse=False)) for shape in shapes):
            raise NotMeasuredError(f"{network.obstacle}, and its layers cannot be read in the step")
        found = trace_of_shapes(network.model, shapes, (2, *chain.first.shape[1:]), chain.first.readers, layouts)
        return replace(network, trace=found)

    def watch(self, wanted: Wanted) -> None:
        """Say which activations `read` is to give. Without gradients, a replay then computes as the step does."""
        self._wanted = wanted
        if self._step is None or self._habit is None:
            return
        if self.network.weights is None:
            self._step.watched = wanted.by_path()
        elif not self._habit.replay.reproduces(list(wanted.layouts)):
            raise NotMeasuredError(self._habit.replay.flaw or "")
        if wanted.needs_maps and self._habit.autocast is not None:
            autocast = partial(torch.autocast, self.network.device.type, self._habit.autocast)
            self.network = replace(self.network, precision=autocast)

    def can_give(self, wanted: Wanted) -> bool:
        """Say whether these activations can be had, from a replay or else from the present step."""
        if self._step is None or self._habit is None or self._habit.replay.reproduces(list(wanted.layouts)):
            return True
        calls = [] if self._step.record is None else self._step.record.calls_of(self._habit.callee)
        return bool(calls) and Activations.read(calls, wanted) is not None

    def read(self, batch: Any, parts: Sequence[Batch], *, needs_places: bool = False) -> list[Batch]:
        """Give a batch's parts the model's true inputs, and those of the wanted activations that need no replay."""
        if self._habit is None:
            return list(parts)
        calls = self._calls(batch)
        if self.has_windows:
            return self._in_windows(calls, parts, needs_places)
        views = self._views(calls, parts)
        if not views:
            return list(parts) if self._takes_batch and self.flaw is None else self._left_out(parts)
        self.has_views |= len(views) > 1
        activations = self._activations(calls, is_needed=len(views) > 1)
        if activations is None and not self._habit.replay.reproduces(list(self._wanted.layouts)):
            return self._left_out(parts)
        found = []
        for part, end in zip(parts, np.cumsum([len(part) for part in parts]), strict=True):
            own = [view[end - len(part) : end] for view in views]
            part = part if self._takes_batch else self._with_inputs(part, calls, own[0])
            found.append(part if activations is None else activations.in_views(part, own))
        return found

    def distrust(self) -> NotMeasuredError:
        """Stop replaying, as a later batch has shown that the replay is not the step. Give the error for this run."""
        reason = "the model's activations on later batches were not the step's when it was run again"
        if self._step is not None:
            self._step.obstacle = reason
        return NotMeasuredError(f"{reason}. Later snapshots use the step's own")

    def closing_notes(self) -> list[str]:
        """All warnings, once the last batch has been read."""
        missed = f"{self._missed} images were left out, as the step's activations for them could not be read."
        return [*self.notes, missed] if self._missed else self.notes

    def _find_habit(self, parts: Sequence[Batch]) -> Habit | None:
        step = self._step
        if step is None:
            return None
        if step.habit is None and step.record is not None:
            if step.record.error is not None:
                raise step.record.error
            step.habit = find_habit(self.network.with_weights(None), step, parts, self._request)
        return step.habit

    def _guess(self, part: Batch) -> None:
        network = self.network.with_weights(None).with_call(replace(self.network.call, subclass=part.subclass))
        self.network = with_guessed_call(network, part.inputs, self._request.layers).with_weights(self.network.weights)

    def _follow(self, habit: Habit, batch: Any, parts: Sequence[Batch], needs_places: bool) -> None:
        replay = habit.replay
        is_read = self._step is not None and self._step.record is not None
        self._takes_batch = replay.takes_batch or (not is_read and not _needs_preparing(habit, parts[0]))
        calls = self._calls(batch)
        views = self._views(calls, parts)
        if not self._takes_batch:
            if needs_places and not habit.is_aligned and is_read:
                if not any(any(find_windows(calls, part.images)) for part in parts):
                    raise ConfigurationError(_NOT_IN_PLACE)
                views = []
            if not views and not is_read:
                raise unmatched(calls, parts)
            self.has_windows = not views
            self.example = _first_images(calls[0], self._request.images_only)
            if views:
                self.sample = self._with_inputs(self.sample, calls, views[0][: len(self.sample)]).copy()
            if self._request.has_batch_fn and is_read and not habit.is_unchanged and not calls[0].extras and views:
                self._tell_if_overruled(calls, views, parts[0])
        missed = [layer for layer in self._request.layers if split_call(layer)[0] not in replay.ran]
        if missed and replay.flaw is None:
            self._look_elsewhere(missed, calls)

    def _tell_if_overruled(self, calls: Sequence[SeenCall], views: Sequence[View], part: Batch) -> None:
        seen = views[0][: len(part)].take([call.images for call in calls])
        if seen.shape != part.images.shape or not torch.allclose(seen, part.images.to(seen), 0.01, 0.01, True):
            self.notes.append("The model's images in the step are not those that batch_fn gives. The step's are used.")

    def _look_elsewhere(self, missed: Sequence[str], calls: Sequence[SeenCall]) -> None:
        """Some named layers lie outside the call. Those that the step runs can be read; others need another call."""
        assert self._habit is not None
        record = None if self._step is None else self._step.record
        ran = {shape.module for call in (record.calls if record else ()) for shape in call.shapes}
        if set(find_modules(self.network.model, missed).values()) <= ran and calls:
            obstacle = f"no single call of the model runs all the layers, {listing(missed)} among them"
            self._habit = replace(self._habit, replay=replace(self._habit.replay, obstacle=obstacle))
            self.network = self._habit.replay.applied_to(self.network)
            return
        self.network = with_guessed_call(self.network, self.example, self._request.layers)

    def _no_logits(self, batch: Any) -> Exception:
        assert self._habit is not None
        if self._habit.replay.obstacle is None and any(call.extras for call in self._calls(batch)):
            return ConfigurationError(_NEEDS_OTHER_INPUTS)
        return NotMeasuredError(self.flaw or "")

    def _calls(self, batch: Any) -> list[SeenCall]:
        assert self._step is not None and self._habit is not None  # noqa: PT018
        record = self._step.record
        if record is None and self._takes_batch:
            return []
        if record is None:
            try:
                record = self._step.rerun(self.network.with_weights(None), batch)
            except (RuntimeError, TypeError, AttributeError, LookupError, ValueError) as error:
                raise CallError(
                    f"The validation step changes the images before the model, and cannot do so with this batch "
                    f"({describe(error)}). Pass a batch_fn that prepares the images as the step does."
                ) from error
        if record.error is not None:
            raise record.error
        return record.calls_of(self._habit.callee)

    def _views(self, calls: Sequence[SeenCall], parts: Sequence[Batch]) -> list[View]:
        return self._step.matcher.views(calls, parts) if calls and self._step is not None else []

    def _activations(self, calls: Sequence[SeenCall], *, is_needed: bool) -> Activations | None:
        """The step's activations. Those that it does not have are replayed here only if rows must be joined."""
        if not self._wanted.layouts:
            return None
        found = Activations.read(calls, self._wanted) if self.network.weights is None else None
        if found is None and is_needed and self.network.obstacle is None:
            return Activations.replayed(calls, self._wanted, self.network)
        return found

    def _with_inputs(self, part: Batch, calls: Sequence[SeenCall], view: View) -> Batch:
        assert self._habit is not None
        images = view.take([call.images for call in calls])
        count = 0 if self._request.images_only else len(calls[view.calls[0]].extras)
        extras = tuple(view.take([call.extras[index] for call in calls]) for index in range(count))
        changed = replace(part, images=images, extras=extras, left_out=view.left_out)
        if not self._habit.is_aligned:
            return replace(changed, boxes=None, masks=None)
        return _with_resized_annotations(changed, part.images)

    def _in_windows(self, calls: Sequence[SeenCall], parts: Sequence[Batch], needs_places: bool) -> list[Batch]:
        activations = self._activations(calls, is_needed=True)
        found = []
        for part in parts:
            for image, windows in enumerate(find_windows(calls, part.images)):
                own = replace(part[image : image + 1], extras=(), boxes=None, masks=None)
                if not windows or activations is None:
                    found += self._left_out([own])
                    continue
                if needs_places:
                    own = replace(own, labels=torch.cat([one.cut(own.labels[0], _IGNORED) for one in windows])[None])
                found.append(activations.in_windows(own, windows))
        return found

    def _left_out(self, parts: Sequence[Batch]) -> list[Batch]:
        self._missed += sum(map(len, parts))
        return [replace(part, left_out=np.ones(len(part), dtype=bool)) for part in parts]


def _needs_preparing(habit: Habit, part: Batch) -> bool:
    """Say whether images that no step was read for are like the step's batch, and unlike what its model gets."""
    if habit.looks is None:
        return not habit.is_unchanged and not habit.is_for_probe_data
    loaded, prepared = habit.looks
    look = Look.of(part.images)
    if look.shape == loaded.shape != prepared.shape:
        return True
    return loaded.gap(prepared) > 0.05 * prepared.spread and look.gap(loaded) < look.gap(prepared)


def _first_images(call: SeenCall, images_only: bool) -> Inputs:
    if not isinstance(call.images, Tensor):
        return call.images[0][None]
    return pair_of(join_inputs(call.images, () if images_only else call.extras))


def _with_resized_annotations(part: Batch, loaded: Tensor) -> Batch:
    """Bring the true boxes and masks to the size of the model's images."""
    if part.images.shape == loaded.shape or (part.boxes is None and part.masks is None):
        return part
    is_channels_last = loaded.ndim == 4 and loaded.shape[3] <= 4 < loaded.shape[1]
    before = loaded.shape[1:3] if is_channels_last else loaded.shape[-2:]
    after = part.images.shape[-2:]
    boxes = part.boxes
    masks = part.masks
    if boxes is not None:
        sides = [boxes[..., side] * after[1 - side % 2] / before[1 - side % 2] for side in range(4)]
        boxes = torch.stack(sides, dim=-1)
    if masks is not None:
        masks = functional.interpolate(masks[:, None].float(), after, mode="nearest-exact")[:, 0] > 0.5
    return replace(part, boxes=boxes, masks=masks)
