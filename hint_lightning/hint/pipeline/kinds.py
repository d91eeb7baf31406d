"""Decide which kind of target a run has, and name its classes, where the options leave that to model and data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from hint_lightning.concepts import as_hierarchy
from hint_lightning.concepts.names import fold
from hint_lightning.core.errors import NotMeasuredError
from hint_lightning.data.batches import Batch
from hint_lightning.data.feed import listed_labels
from hint_lightning.data.labels import count_classes
from hint_lightning.hint.pipeline.options import Options
from hint_lightning.hint.targets.attributes import Attributes
from hint_lightning.hint.targets.base import Targets
from hint_lightning.hint.targets.class_labels import ClassLabels
from hint_lightning.hint.targets.image_labels import ImageLabels
from hint_lightning.hint.targets.no_labels import NoLabels
from hint_lightning.hint.targets.phrases import Phrases
from hint_lightning.hint.targets.segments import Segments
from hint_lightning.model.head import NoLogitsError, two_sided
from hint_lightning.model.layout.layers import Trace
from hint_lightning.model.network import Network
from hint_lightning.model.step.follower import Follower
from hint_lightning.model.step.labels import LabelUse

_WITHOUT_HEAD = (
    'For a model that is no classifier, pass regions="image" and name the classes in hierarchy=, or pass attributes= '
    "or segments=."
)
_SWITCHED = (
    'So concepts are read from whole images, as with regions="image", which also ends this warning. If the model '
    'does have class logits, pass regions="saliency", and pick them out with logits_fn where needed.'
)
_LAST_LAYERS = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.ConvTranspose1d, nn.ConvTranspose2d, nn.ConvTranspose3d)


@dataclass(frozen=True)
class Data:
    """What is known of the data before a pass.

    Attributes:
        targets: The kind that its batches are read as.
        names: The data set's class names, if it has any.
        labels: The first batch's, if they can be trusted.
        all_labels: Finds those of the whole data set, if they are at hand.
        is_probe_data: Whether it is not what the model is trained for, so that its classes need not be the model's.
        loss_classes: How many classes the step's loss has for these labels, if it has one.
    """

    targets: Targets
    names: Sequence[str] | None
    labels: Tensor | None
    all_labels: Callable[[], Tensor | None]
    is_probe_data: bool = False
    loss_classes: int | None = None

    @classmethod
    def of(
        cls, loader: Any, names: Sequence[str] | None, options: Options, targets: Targets, labels: Tensor | None
    ) -> "Data":
        """Look at a loader, or a list of batches."""

        def all_labels() -> Tensor | None:
            if isinstance(loader, list | tuple):
                return torch.cat([part.labels for batch in loader for part in options.read(batch).parts])
            return listed_labels(loader) if options.batch_fn is None else None

        return cls(targets, names, labels, all_labels)

    def is_unlabelled(self) -> bool:
        """Whether all the labels that are at hand say "ignore"."""
        if self.labels is None or (self.labels >= 0).any():
            return False
        every = self.all_labels()
        return every is None or not (every >= 0).any()

    def as_used(self, use: LabelUse) -> "Data":
        """Add what the step showed. If it uses another column, the data set's own tables are not of its labels."""
        classes = None if use.loss is None else max(2, use.loss.width)
        data = replace(self, loss_classes=classes)
        if not use.is_unusual:
            return data
        names = self.names if self.names and len(self.names) == classes else None
        return replace(data, names=names, all_labels=lambda: None)

    def counted_names(self) -> Sequence[str] | None:
        """The class names, or else numbers for as many classes as the labels show."""
        if self.names is not None:
            return self.names
        if self.loss_classes is not None:
            return _numbered(self.loss_classes)
        labels = self.labels
        is_multi_hot = labels is not None and labels.ndim == 2 and labels.shape[1] > 1
        is_yes_or_no = labels is not None and labels.dtype == torch.bool
        if not is_multi_hot and not is_yes_or_no:
            labels = self.all_labels()
        return None if labels is None else _numbered(count_classes(labels))


@dataclass(frozen=True)
class Kind:
    """The targets, the network with its trace and any head that they use, the class names to go by, and warnings."""

    targets: Targets
    network: Network
    names: Sequence[str] | None
    notes: tuple[str, ...] = ()


def choose_kind(follower: Follower, options: Options, data: Data) -> Kind:
    """Take the data's targets. Class labels are placed by saliency, unless their logits or gradients cannot be had."""
    targets = data.targets
    data = data.as_used(follower.label_use)
    if not targets.uses_head:
        return _without_head(targets, follower, options, data)
    if follower.flaw is not None:
        note = (
            f"Saliency, reliance and ablations are not measured, as {follower.flaw}. Concepts are read from the step's "
            f'own activations, on whole images, as with regions="image".'
        )
        return _without_head(_without_saliency(targets, follower.flaw), follower, options, data, note)
    is_free = options.regions is None and options.targets is None and not options.ablation
    count = len(data.names) if data.names else None
    if options.hierarchy is not None and targets.has_class_labels:
        count = len(as_hierarchy(options.hierarchy, data.names).classes)
    try:
        network = follower.network.with_weights(None).with_head(
            follower.example, count or _counted(data), is_classifier=not is_free
        )
    except NoLogitsError as error:
        if is_free and options.may_lack_labels and data.is_unlabelled():
            return _without_head(NoLabels(), follower, options, data)
        is_per_image = data.labels is None or data.labels.ndim <= 2
        if not (is_free and is_per_image and (count or data.counted_names())):
            raise NoLogitsError(f"{error} {_WITHOUT_HEAD}") from error
        note = f"The model's output is not class logits. {_SWITCHED}"
        return _without_head(ImageLabels(), follower, options, data, note)
    assert network.head is not None
    if is_free and (doubt := _doubt_about_logits(network, follower, options, data, count)):
        data = replace(data, names=data.counted_names() or _numbered(network.head.classes))
        return _without_head(ImageLabels(), follower, options, data, f"{doubt} {_SWITCHED}")
    network = follower.traced(network, options.layouts)
    head, trace = network.described()
    if is_free and _stops_gradients(trace):
        note = f"Saliency and reliance are not measured. {trace.obstacle or 'No gradient reaches a hidden layer.'}"
        data = replace(data, names=data.counted_names() or _numbered(head.classes))
        return _without_head(ImageLabels(), follower, options, data, f"{note} {_SWITCHED}")
    return Kind(_fitted(targets, data), network, data.names, head.notes)


def _counted(data: Data) -> int | None:
    return len(data.counted_names() or ()) or None


def _doubt_about_logits(
    network: Network, follower: Follower, options: Options, data: Data, stated: int | None
) -> str | None:
    """Say why the outputs may not be the logits of the labels, unless the step's loss or their answers show it."""
    assert network.head is not None
    outputs = network.head.outputs
    classes = network.head.classes
    if data.loss_classes is not None:
        return None if data.loss_classes == classes else "The step's loss takes other logits than the model's output."
    if outputs in follower.label_use.other_widths:
        return f"The step's loss does not take the model's {outputs} outputs for logits of the batch's labels."
    count = stated or _counted(data)
    doubt = f"The model's {outputs} outputs are not logits of the data's {count or 'few'} classes."
    if count == classes or (data.is_probe_data and count is None):
        return None
    if data.is_probe_data:
        return doubt
    labels = data.labels
    if options.hierarchy is not None or labels is None or labels.numel() != len(labels):  # a misfit is refused later
        return None
    if count is not None and count > classes:
        return None if count == classes + 1 and data.names is None and not (labels == 0).any() else doubt
    if data.names is None and _may_be_a_subset(data, classes):
        return None
    return None if _answers_rightly(network, follower.sample) else doubt


def _may_be_a_subset(data: Data, classes: int) -> bool:
    """Say whether unnamed labels look like some of that many classes: they have gaps, or the first ones reach high."""
    assert data.labels is not None
    every = data.all_labels()
    if every is None:
        seen = data.labels[data.labels >= 0].unique()
        return len(seen) < 2 or int(seen.max()) >= classes // 4
    count = count_classes(every)
    return len(every[(every >= 0) & (every < count)].unique()) < count


def _answers_rightly(network: Network, sample: Batch) -> bool:
    """Say whether the largest output is the label's on most images, as it would not be in an embedding."""
    with network.observing(), torch.no_grad():
        answers = two_sided(network.logits(sample.inputs)).argmax(1)
    return bool((answers == sample.labels.flatten().to(answers.device)).float().mean() > 0.5)


def _stops_gradients(trace: Trace) -> bool:
    """Say whether the model has layers with positions, and the logits give none of them a gradient."""
    spatial = [info for info in trace.layers if info.maps and info.maps[1:] != (1, 1)]
    return bool(spatial) and not any(info.has_gradient for info in spatial)


def _without_saliency(targets: Targets, reason: str) -> Targets:
    if isinstance(targets, ClassLabels):
        return ImageLabels()
    if isinstance(targets, Attributes):
        return replace(targets, placed_by=None)
    raise NotMeasuredError(reason)


def _without_head(targets: Targets, follower: Follower, options: Options, data: Data, *notes: str) -> Kind:
    network = follower.traced(follower.network.with_weights(None), options.layouts)
    assert network.trace is not None
    names = data.names
    if isinstance(targets, Segments) and not targets.names:
        targets = replace(targets, names=_segment_names(targets, network.trace, options, data))
    elif targets.has_class_labels and options.hierarchy is None:
        names = data.counted_names()
        if names is None and follower.flaw is not None and (width := _last_width(network.trace)):
            names = _numbered(max(2, width))  # as its logits would have been
    return Kind(_fitted(targets, data), network, names, notes)


def _segment_names(targets: Segments, trace: Trace, options: Options, data: Data) -> tuple[str, ...]:
    """Name as many classes as the model tells apart, or else as the data set or its first batch has."""
    if options.hierarchy is not None:
        return tuple(as_hierarchy(options.hierarchy, data.names).classes)
    seen = 1
    if data.labels is not None:
        largest = float(targets.worst(data.labels, 0))
        seen = int(largest) + 1 if 0 <= largest < 2**16 else 1  # what is no label is refused later
    width = data.loss_classes or (_detector_width(trace.model) if targets.from_boxes else _last_width(trace))
    count = max(2, width) if width and max(2, width) >= seen else None
    if data.names and len(data.names) >= seen and count in (None, len(data.names)):
        return tuple(data.names)
    if count and targets.from_boxes and _has_background(trace.model):
        objects = data.names if data.names and len(data.names) == count - 1 else _numbered(count)[1:]
        if "background" not in map(fold, objects):
            return ("background", *objects)
    return tuple(_numbered(count or max(2, seen)))


def _last_width(trace: Trace) -> int | None:
    """The number of outputs of the last layer with weights, if that is of the kind that gives logits."""
    weighted = [info for info in trace.layers if list(info.module.parameters(recurse=False))]
    if weighted and isinstance(weighted[-1].module, _LAST_LAYERS) and weighted[-1].maps:
        return weighted[-1].maps[0]
    return None


def _detector_width(model: nn.Module) -> int | None:
    """The number of classes that one of torchvision's or Hugging Face's detectors states."""
    for module in reversed(list(model.modules())):
        stated = [
            getattr(getattr(module, "cls_score", None), "out_features", None),
            getattr(module, "num_classes", None),
            getattr(getattr(module, "config", None), "num_labels", None) if hasattr(module, "bbox_predictor") else None,
        ]
        if found := next((count for count in stated if isinstance(count, int)), None):
            return found
    return None


def _has_background(model: nn.Module) -> bool:
    """Say whether it is one of torchvision's detectors that keep label 0 for what is no object."""
    kinds = {kind.__name__ for module in model.modules() for kind in type(module).__mro__}
    return bool(kinds & {"GeneralizedRCNN", "SSD"})


def _numbered(count: int) -> list[str]:
    return [f"class {label}" for label in range(count)]


def _fitted(targets: Targets, data: Data) -> Targets:
    return targets if data.labels is None else targets.fitted(data.labels)


def code_notes(targets: Targets, truth: Tensor | None) -> list[str]:
    """Name the likely code where a run's ``(rows, concepts)`` labels have only one side, so that nothing is scored."""
    if truth is None or isinstance(targets, Phrases) or not (truth > 0).any():
        return []
    if isinstance(targets, Segments):
        if ((truth > 0).any(0) & (truth == 0).any(0)).any():
            return []
        return [
            "The masks hold only one class, so nothing is scored. If they are coded 0 and 255, the second is ignored: "
            "pass batch_fn=lambda batch: (batch[0], batch[1] // 255)."
        ]
    if (truth == 0).any() or not (truth < 0).any():
        return []
    return [
        'The labels hold 1 and -1 but no 0, and -1 means unknown, so nothing is scored. If it means "no", let batch_fn '
        "turn it into 0, as labels.clamp(min=0) does."
    ]
