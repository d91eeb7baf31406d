"""The interface between a kind of label and the rest of HINT. A new kind is one subclass, in one file."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from hint_lightning.concepts import ConceptHierarchy
from hint_lightning.data.batches import Batch, check_label_range, read_batch
from hint_lightning.data.selection import Indices
from hint_lightning.hint.measures.effects import Effects
from hint_lightning.hint.regions import Regions
from hint_lightning.hint.saliency import LayerReader


class Placed(NamedTuple):
    """One layer's ``(images, neurons, h, w)`` features and regions. Without ``effects``, its reliance is NaN."""

    features: Tensor
    regions: Regions
    effects: Effects | None = None


Placements = Mapping[str, Placed | tuple[Tensor, Regions]]


class Targets(ABC):
    """Says which class holds at which position. Concepts are groups of those classes. Pass one as ``targets=``.

    Attributes:
        regions: The name of where its classes hold, which the result keeps.
        uses_head: Whether it needs the model's logits. The layers must then get a gradient from them.
        has_class_labels: Whether the labels are class indices or multi-hot rows, by which images can be chosen.
        overlap: Whether several classes can hold at one position, and each can be unknown. See `Regions.shared_by`.
        by_position: Whether readability is measured on positions, and not on each image's average.

    Example:
        >>> from hint_lightning import ConceptHierarchy, explain
        >>> from hint_lightning.hint import Targets
        >>> from hint_lightning.hint.regions import Regions
        >>> from hint_lightning.synthetic import toy
        >>> class Warmth(Targets):  # an image is warm if it has more red than blue; its label is not used
        ...     def hierarchy(self, given, names, outputs):
        ...         return ConceptHierarchy.flat(["cool", "warm"]), []
        ...
        ...     def place(self, reader, batch, ordinals, classes):
        ...         red, _, blue = batch.images.mean((2, 3)).T
        ...         labels, layers = (red > blue).long()[:, None], reader.features(batch.images)
        ...         return {layer: (maps, Regions.everywhere(maps, labels)) for layer, maps in layers.items()}
        >>> result = explain(toy.network(), toy.loader(), layers="colours", targets=Warmth(), progress=False).result
        >>> round(result.score("warm").readability, 2)
        1.0
    """

    regions = "custom"
    uses_head = has_class_labels = overlap = by_position = False

    def read(self, batch: Any) -> Batch:
        """Find the images, and labels of any shape with one row an image, in a batch that ``batch_fn`` has seen."""
        return read_batch(batch)

    def fitted(self, labels: Tensor) -> "Targets":
        """Give the targets for labels of this form, where that makes a difference."""
        return self

    @abstractmethod
    def hierarchy(self, given: Any, names: Sequence[str] | None, outputs: int) -> tuple[ConceptHierarchy, list[str]]:
        """Give the classes and their groups, and any warnings.

        Args:
            given: The ``hierarchy`` option.
            names: The data set's class names, if it has any.
            outputs: The number of the model's logits; 0 without ``uses_head``.
        """

    def concepts(self, hierarchy: ConceptHierarchy) -> list[str]:
        """Choose the concepts if the user names none."""
        return hierarchy.select(None)

    def check(self, labels: Tensor, classes: int) -> None:  # noqa: B027
        """Refuse labels that cannot work. It sees a run's first batch, and may wait for the device."""

    def worst(self, labels: Tensor, classes: int) -> Tensor | None:
        """Pick the label that `refuse` is likeliest to refuse, without waiting for the device; larger is worse."""
        return None

    def refuse(self, worst: float, classes: int) -> None:
        """Raise if the largest of a run's `worst` labels, or else of its regions' labels, is not allowed."""
        check_label_range(int(worst), classes)

    @abstractmethod
    def place(self, reader: LayerReader, batch: Batch, ordinals: Indices, classes: int) -> Placements:
        """Give each layer's `Placed`, or just its features and regions, without waiting for the device.

        Args:
            reader: Runs the model, and gives the layers' outputs.
            batch: A few images and their labels, on the model's device.
            ordinals: Each image's number among the chosen ones.
            classes: How many classes there are.
        """
