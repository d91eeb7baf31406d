"""Settle which kind of target a run has, where the options leave that to the model and the data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from hint_lightning.concepts import as_hierarchy
from hint_lightning.core.errors import ConfigurationError
from hint_lightning.core.feed import class_names, listed_labels
from hint_lightning.core.labels import count_classes
from hint_lightning.core.logits import Inputs, NoLogitsError
from hint_lightning.core.outputs import Head, find_head
from hint_lightning.hint.image_labels import ImageLabels
from hint_lightning.hint.options import Options
from hint_lightning.hint.targets import Targets

_WITHOUT_HEAD = (
    'For a model that is no classifier, pass regions="image" and name the classes in hierarchy=, or pass attributes= '
    "or segments=."
)
_SWITCHED = (
    'So concepts are read from whole images, as with regions="image", which also ends this warning. If the model '
    'does have class logits, pass regions="saliency", and pick them out with logits_fn where needed.'
)


@dataclass(frozen=True)
class Data:
    """What is known of the data before a pass.

    Attributes:
        names: The data set's class names, if it has any.
        labels: The first batch's, if they can be trusted.
        all_labels: Finds those of the whole data set, if they are at hand.
        is_apart: Whether it is not the data that the model is trained for, so its classes need not be the model's.
    """

    names: Sequence[str] | None = None
    labels: Tensor | None = None
    all_labels: Callable[[], Tensor | None] = lambda: None
    is_apart: bool = False

    @classmethod
    def of(cls, loader: Any, options: Options, labels: Tensor | None, *, is_apart: bool = False) -> "Data":
        """Look at a loader, or a list of batches."""

        def all_labels() -> Tensor | None:
            if isinstance(loader, list | tuple):
                return torch.cat([part.labels for batch in loader for part in options.read(batch)[0]])
            return listed_labels(loader) if options.batch_fn is None else None

        return cls(class_names(loader), labels, all_labels, is_apart)

    def counted_names(self) -> Sequence[str] | None:
        """The class names, or else numbers for as many classes as the labels show."""
        if self.names is not None:
            return self.names
        is_multi_hot = self.labels is not None and self.labels.ndim == 2 and self.labels.shape[1] > 1
        labels = self.labels if is_multi_hot else self.all_labels()
        return None if labels is None else [f"class {label}" for label in range(count_classes(labels))]


@dataclass(frozen=True)
class Kind:
    """The targets, the model's head if they use it, the class names to go by, and warnings."""

    targets: Targets
    head: Head | None
    names: Sequence[str] | None
    notes: tuple[str, ...] = ()


def choose_kind(model: nn.Module, inputs: Inputs, options: Options, data: Data) -> Kind:
    """Take the options' targets. Class labels are placed by saliency, unless the model's output is not their logits."""
    targets = options.chosen_targets
    if not targets.uses_head:
        return _without_head(targets, options, data)
    is_free = options.regions is None and options.targets is None and not options.ablation
    count = len(data.names) if data.names else None
    if options.hierarchy is not None and targets.has_class_labels:
        count = len(as_hierarchy(options.hierarchy, data.names).classes)
    try:
        head = find_head(model, inputs, options.logits_fn, count)
    except NoLogitsError as error:
        is_per_image = data.labels is None or data.labels.ndim <= 2
        if not (is_free and is_per_image and (count or data.counted_names())):
            raise ConfigurationError(f"{error} {_WITHOUT_HEAD}") from error
        return _without_head(ImageLabels(), options, data, f"The model's output is not class logits. {_SWITCHED}")
    if is_free and (head.may_be_embedding or data.is_apart):
        count = count or len(data.counted_names() or ())
        if count and count != max(2, head.outputs):
            doubt = f"The model's {head.outputs} outputs are not logits of the data's {count} classes."
            return _without_head(ImageLabels(), options, data, f"{doubt} {_SWITCHED}")
    notes = (*head.notes[:-1], f"{head.notes[-1]} {_WITHOUT_HEAD}") if head.may_be_embedding else head.notes
    return Kind(_fitted(targets, data), head, data.names, notes)


def _without_head(targets: Targets, options: Options, data: Data, *notes: str) -> Kind:
    names = data.counted_names() if targets.has_class_labels and options.hierarchy is None else data.names
    return Kind(_fitted(targets, data), None, names, notes)


def _fitted(targets: Targets, data: Data) -> Targets:
    return targets if data.labels is None else targets.fitted(data.labels)
