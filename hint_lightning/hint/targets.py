"""The interface between a kind of label and the rest of HINT. A new kind is one subclass, in one file."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from hint_lightning.concepts import ConceptHierarchy
from hint_lightning.core.batches import Batch, BatchFn, read_batch
from hint_lightning.core.selection import Indices
from hint_lightning.hint.effects import Effects
from hint_lightning.hint.regions import Regions
from hint_lightning.hint.saliency import Probe


class Placed(NamedTuple):
    """One layer's ``(images, neurons, h, w)`` features and regions. Without ``effects``, its reliance is NaN."""

    features: Tensor
    regions: Regions
    effects: Effects | None = None


Placements = Mapping[str, Placed | tuple[Tensor, Regions]]


class Targets(ABC):
    """Says which class holds at which position. Concepts are groups of those classes. Pass one as ``targets=``.

    Attributes:
        uses_head: Whether the classes are the model's own. The layers must then get a gradient from its logits.
    """

    uses_head = False

    def read(self, batch: Any, batch_fn: BatchFn | None) -> Batch:
        """Find the images in one of the user's batches, and labels of any shape with one row an image."""
        return read_batch(batch, batch_fn)

    @abstractmethod
    def hierarchy(self, given: Any, names: Sequence[str] | None, outputs: int) -> tuple[ConceptHierarchy, list[str]]:
        """Give the classes and their groups, and any warnings.

        Args:
            given: The ``hierarchy`` option.
            names: The data set's class names, if it has any.
            outputs: The number of the model's logits.
        """

    def check(self, labels: Tensor, classes: int) -> None:  # noqa: B027
        """Refuse labels that cannot work. It sees a run's first batch, and may wait for the device."""

    @abstractmethod
    def place(self, probe: Probe, batch: Batch, ordinals: Indices, classes: int) -> Placements:
        """Give each layer's `Placed`, or just its features and regions, without waiting for the device.

        Args:
            probe: Runs the model.
            batch: A few images and their labels, on the model's device.
            ordinals: Each image's number among the chosen ones.
            classes: How many classes there are.
        """
