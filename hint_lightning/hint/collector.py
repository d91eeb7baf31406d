"""Take the chosen images out of the user's batches, and probe the model on them in full micro-batches."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hint_lightning.core.batches import Batch, check_label_range, label_slots
from hint_lightning.core.colours import shrink
from hint_lightning.core.logits import image_size, to_model
from hint_lightning.core.precision import statistics_device
from hint_lightning.core.scope import copy_weights, observing
from hint_lightning.core.selection import Indices, Selection
from hint_lightning.hint import localization
from hint_lightning.hint.layer_state import PICTURED_FOURS, Chosen, LayerState
from hint_lightning.hint.localization import Annotation
from hint_lightning.hint.options import Options
from hint_lightning.hint.plan import Plan
from hint_lightning.hint.regions import responsible_regions
from hint_lightning.hint.saliency import LayerSaliency, Probe
from hint_lightning.hint.thumbnails import Thumbnails

ABLATED_FOURS = 256
_CPU_PIXELS, _GPU_PIXELS = 16 * 224**2, 2**23  # per micro-batch; a CPU is fastest with activations near its cache

Precision = Callable[[], AbstractContextManager[Any]]


class Collector:
    """Gathers one run's statistics for all layers.

    Args:
        model: The classifier.
        plan: The layers and concepts.
        options: The user's options.
        selection: Which images to probe.
        precision: Gives the context that the model's forward pass needs.

    Attributes:
        for_ablation: Held-out images and their label slots, if the ``ablation`` option is set.
        weights: The model's weights during the run, in that case.
    """

    def __init__(
        self, model: nn.Module, plan: Plan, options: Options, selection: Selection, precision: Precision = nullcontext
    ) -> None:
        self.model, self.plan, self.options, self.selection, self.precision = model, plan, options, selection, precision
        self._device = statistics_device(next(model.parameters(), torch.empty(0)).device)
        self._classes = len(plan.hierarchy.classes)
        layouts = {name: layer.layout for name, layer in plan.layers.items()}
        self.probe = Probe(model, layouts, options.saliency, options.logits_fn, options.seed)
        self.layers = {
            name: LayerState(layer, self._classes, selection, options, self._device)
            for name, layer in plan.layers.items()
        }
        self.thumbnails = Thumbnails()
        self.for_ablation: list[tuple[Tensor, Tensor]] = []
        self.weights = copy_weights(model) if options.ablation else None
        self._largest_label = torch.zeros((), dtype=torch.long, device=self._device)
        self._waiting: list[tuple[Indices, Batch]] = []
        self._batch_size = 1

    def add(self, batch: Batch, places: Indices) -> None:
        """Queue a batch's chosen images, and probe as many full micro-batches as there are."""
        ordinals = self.selection.ordinals(places)
        self._batch_size = max(self._batch_size, len(batch))
        if self._waiting and self._waiting[0][1].images.shape[1:] != batch.images.shape[1:]:
            self.flush()
        height, width = image_size(batch.images)
        pixels = _CPU_PIXELS if self._device.type == "cpu" else _GPU_PIXELS
        full = max(1, min(self._batch_size, pixels // (height * width)))  # never more than the user's own batches
        rows = np.flatnonzero(ordinals >= 0)
        while len(rows):
            room = max(1, full - sum(len(numbers) for numbers, _ in self._waiting))
            taken, rows = rows[:room], rows[room:]
            self._waiting.append((ordinals[taken], batch.take(taken)))
            if len(taken) == room:
                self.flush()

    def flush(self) -> None:
        """Probe the images that are still waiting."""
        waiting, self._waiting = self._waiting, []
        if not waiting:
            return
        ordinals, parts = np.concatenate([numbers for numbers, _ in waiting]), [part for _, part in waiting]
        order = self.selection.held_out(ordinals).argsort(kind="stable")
        joined = Batch(torch.cat([part.images for part in parts]), torch.cat([part.labels for part in parts]))
        fit_first = joined.take(order)
        images = to_model(fit_first.images, self.model)
        labels = label_slots(fit_first.labels, self._classes).to(self._device)
        self._largest_label = torch.maximum(self._largest_label, labels.max())  # checked at the end: no wait for a GPU
        annotations = []
        if any(part.boxes is not None or part.masks is not None for part in parts):
            singles = [part[row : row + 1] for part in parts for row in range(len(part))]
            annotations = [_annotation(singles[index]) for index in order]
        self._update(images, labels.clamp_max(self._classes - 1), Chosen(ordinals[order], self.selection), annotations)

    def check_labels(self) -> None:
        """Refuse the run if any probed label named no class."""
        check_label_range(int(self._largest_label), self._classes)

    def _update(self, images: Tensor, labels: Tensor, chosen: Chosen, annotations: list[Annotation]) -> None:
        inputs = images.contiguous(memory_format=torch.channels_last) if self.plan.channels_last else images
        with observing(self.model), self.precision():
            probed = self.probe(inputs, labels.to(images.device), chosen.ordinals)
        with torch.autocast(self._device.type, enabled=False):
            for name, state in self.layers.items():
                layer = probed.pop(name)
                layer = LayerSaliency(layer.features.to(self._device), [s.to(self._device) for s in layer.saliency])
                regions = responsible_regions(
                    layer, labels, aggregation=self.options.aggregation, threshold=self.options.threshold
                )
                state.update(layer.features, regions, chosen, annotations)
            self.thumbnails.update(
                images, chosen.ordinals, np.flatnonzero(chosen.among(PICTURED_FOURS) | chosen.for_gallery)
            )
        if self.options.ablation and (kept := np.flatnonzero(chosen.held_out & chosen.among(ABLATED_FOURS)).tolist()):
            self.for_ablation.append((images[kept].cpu(), labels[kept].cpu()))


def _annotation(image: Batch) -> Annotation:
    """Scale one image's boxes and mask down to the size at which they are scored."""
    height, width = image_size(image.images)
    scale = min(1, localization.SIDE / max(height, width))
    size = max(1, round(height * scale)), max(1, round(width * scale))
    boxes = None if image.boxes is None else image.boxes[0] * scale
    return Annotation(
        size, boxes, None if image.masks is None else shrink(image.masks[None], localization.SIDE)[0, 0] > 0.5
    )
