"""The options that `find_shortcuts` and `ShortcutCallback` share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from torch import nn

from hint_lightning.core.errors import ConfigurationError, check_count
from hint_lightning.core.options import check_sampling
from hint_lightning.data.batches import BatchFn, split_batch
from hint_lightning.model.call import LogitsFn, check_access
from hint_lightning.model.hooks import find_modules
from hint_lightning.model.step.replay import Request

# Of one class.
FEWEST_IMAGES = 8
MOST_IMAGES = 32
_DEFAULT_BYTES = 2**29  # of all images together


@dataclass(frozen=True)
class ShortcutOptions:
    """How to look for shortcuts.

    Attributes:
        layer: Where reliance is measured, and whose neurons are named. By default, the last stage with at least
            7 x 7 positions.
        classes: The indices of the classes to examine; by default, all.
        max_images: How many images to hold on the model's device. They are shared evenly among the classes, and no
            class uses more than 32. None for no other limit. Left at its default, it also stops at 512 MiB.
        seed: Chooses the images.
        batch_fn: Takes a batch to ``(images, labels)``, optionally followed by boxes or masks.
        logits_fn: Takes ``(module, images)`` to class logits, where ``module(images)`` does not.
        layouts: Layouts by layer, such as ``{"blocks.3": "tokens:1"}``, in place of the inferred ones.
    """

    layer: str | None = None
    classes: Sequence[int] | None = None
    max_images: int | None = 1024
    seed: int = 0
    batch_fn: BatchFn | None = None
    logits_fn: LogitsFn | None = None
    layouts: Mapping[str, str] | None = None

    def __post_init__(self) -> None:
        if self.layer is not None and not isinstance(self.layer, str):
            raise ConfigurationError(f"layer must be one layer's name, or None; got {self.layer!r}.")
        if self.classes is not None and (not isinstance(self.classes, Sequence) or not self.classes):
            raise ConfigurationError(f"classes must be a list of class indices, or None; got {self.classes!r}.")
        for label in self.classes or ():
            check_count("Each of classes", label, minimum=0)
        check_sampling(self.max_images, self.seed, fewest=2 * FEWEST_IMAGES)
        check_access(self.batch_fn, self.logits_fn, self.layouts)

    @property
    def request(self) -> Request:
        """What is asked of the model's call."""
        layers = [] if self.layer is None else [self.layer]
        return Request(layers, has_batch_fn=self.batch_fn is not None, images_only=True)

    def limit(self, image_bytes: int) -> int:
        """How many images of that size to hold."""
        if self.max_images == ShortcutOptions.max_images:
            return max(2 * FEWEST_IMAGES, min(self.max_images or 0, _DEFAULT_BYTES // image_bytes))
        return self.max_images or 2**31

    def count_images(self, batch: Any) -> int:
        """Count the images of one of the user's batches."""
        return len(split_batch(batch, self.batch_fn))

    def check_names(self, model: nn.Module) -> None:
        """Refuse layers that the model does not have."""
        find_modules(model, [*self.request.layers, *(self.layouts or ())])
