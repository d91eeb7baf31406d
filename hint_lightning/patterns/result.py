"""The patterns of one layer at one moment."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from numbers import Integral
from typing import Any, Self, overload

import torch
from torch import Tensor, nn

from hint_lightning.core.errors import ConfigurationError, check_count, unknown_name
from hint_lightning.data.batches import Inputs, split_inputs
from hint_lightning.language.naming.neuron_name import NeuronName, NeuronNames
from hint_lightning.model.call import LogitsFn, ModelCall
from hint_lightning.model.layout.layouts import Layout
from hint_lightning.model.maps import layer_features, network_for
from hint_lightning.patterns.cells import unit_rows
from hint_lightning.patterns.curves import PatternCurves
from hint_lightning.patterns.examples import Sheet
from hint_lightning.patterns.kept import CellKeys, KeptCells
from hint_lightning.storage.snapshot import Record

_TOP_NEURONS = 5
_PARTS = {"sheet": Sheet, "keys": CellKeys, "kept": KeptCells}


@dataclass(frozen=True)
class Example:
    """A cell that shows a pattern.

    Attributes:
        image: Its image's place in the loader, from 0.
        box: Left, top, right and bottom of the area around it, in pixels; None where the layer has no maps.
        label: Its image's class, if the batches have one.
        likeness: Its cosine with the pattern.
    """

    image: int
    box: tuple[float, float, float, float] | None
    label: int | None
    likeness: float


@dataclass(frozen=True, eq=False)
class Pattern:
    """A direction that many of a layer's cells share.

    Attributes:
        index: Its place among the layer's `Patterns`.
        examples: Its best cells, best first, each from another image. The later ones are chosen to vary the class.
        agreement: How well it comes out of two halves of the images, as a correlation; NaN if they are too few.
        is_firm: Whether that is more than random cells reach. If not, other images would give another pattern.
        share: The share of the layer's cells that are nearest to it.
        push: ``(classes,)``: how far each logit would rise above the others' mean, if every cell were a typical one
            of this pattern. None without a head, or where it differs too much from image to image.
        neurons: The neurons that weigh most in it.
        name: What it shows, in words, with ``names=True``.
    """

    index: int
    examples: list[Example] = field(repr=False)
    agreement: float
    is_firm: bool
    share: float
    push: Tensor | None = field(repr=False)
    neurons: list[int]
    name: NeuronName | None = None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Patterns(Sequence[Pattern]):
    """One layer's patterns, as a sequence of `Pattern`. Those that agree best come first. All tensors are on the CPU.

    Attributes:
        layer: The layer's name.
        classes: The names of the model's outputs; none without a head.
        directions: ``(patterns, neurons)``, each of length 1.
        mean: ``(neurons,)``: the layer's mean cell, which is taken from a cell before it is compared.
        chance: The agreement that random cells reach when they are taken for patterns, and at least 0.5.
        curves: How the patterns fared through training, once `PatternCallback` has seen its end.

    Example:
        >>> from hint_lightning import find_patterns
        >>> from hint_lightning.synthetic import toy
        >>> model, loader = toy.network(), toy.loader()
        >>> patterns = find_patterns(model, loader, "colours", count=8, progress=False)
        >>> (blue,) = patterns.for_class("blue", k=1)
        >>> {loader.dataset.classes[example.label] for example in blue.examples[:6]}
        {'blue'}
        >>> patterns.maps(model, loader.dataset[:2][0]).shape  # images, patterns, and the layer's grid
        torch.Size([2, 8, 16, 16])
    """

    layer: str
    layout: Layout
    classes: tuple[str, ...]
    directions: Tensor
    mean: Tensor
    agreements: Tensor
    chance: float
    shares: Tensor
    pushes: Tensor | None
    example_images: Tensor  # (patterns, slots, 2): the place and the label, or -1
    example_boxes: Tensor  # (patterns, slots, 5): the box or NaN, and the likeness
    keys: CellKeys  # of the cells that a snapshot may keep
    owners: Tensor  # (those cells, 2): the pattern that each belongs to, and its image's group
    kept: KeptCells | None = None
    sheet: Sheet | None = None
    names: Mapping[int, NeuronName] = field(default_factory=dict)
    curves: PatternCurves | None = None  # not stored
    call: ModelCall | None = None  # not stored

    def __len__(self) -> int:
        return len(self.directions)

    @overload
    def __getitem__(self, index: int) -> Pattern: ...
    @overload
    def __getitem__(self, index: slice) -> list[Pattern]: ...
    def __getitem__(self, index: int | slice) -> Pattern | list[Pattern]:
        return self._patterns[index]

    def __repr__(self) -> str:
        return f"Patterns({self.layer!r}, {len(self)} patterns)"

    def for_class(self, label: int | str, k: int = 5) -> list[Pattern]:
        """List the ``k`` patterns that push a class most, the strongest first. The class is an index or a name."""
        check_count("k", k, minimum=0)
        if self.pushes is None:
            raise ConfigurationError(
                f"The patterns of {self.layer} have no push. That needs class logits which depend on the layer's "
                f"cells, and in much the same way from image to image. Choose the last stage of a classifier."
            )
        if isinstance(label, str) and label in self.classes:
            label = self.classes.index(label)
        if isinstance(label, Tensor) and label.numel() == 1:
            label = int(label)
        if not isinstance(label, Integral) or not 0 <= int(label) < len(self.classes):
            raise unknown_name("class", label, self.classes)
        order = self.pushes[:, int(label)].argsort(descending=True, stable=True)
        return [self[index] for index in order[:k].tolist()]

    def maps(self, model: nn.Module, images: Inputs, *, logits_fn: LogitsFn | None = None) -> Tensor:
        """Give each cell's cosine with each pattern, as ``(images, patterns, h, w)`` on the layer's grid.

        Args:
            model: The model, with the weights in which the patterns were found.
            images: Its input, or a tuple of its inputs with the images first.
            logits_fn: Needed again for a result from disk, if the search had one.
        """
        if not isinstance(images, Tensor | tuple | list) or not len(images):
            raise ConfigurationError(f"images must be a batch that the model takes; got {images!r:.60}.")
        network = network_for(model, images, [self.layer], self.call, logits_fn)
        batches = layer_features(network, images, self.layer, self.layout)
        return torch.cat([self.likeness(features).to(split_inputs(images)[0].device) for features in batches])

    def likeness(self, features: Tensor) -> Tensor:
        """`maps`, for the layer's own ``(images, neurons, *grid)`` features."""
        rows = unit_rows(features.movedim(1, -1), self.mean.to(features.device))
        return (rows @ self.directions.to(rows).T).movedim(-1, 1)

    def crops(self, index: int) -> Tensor:
        """A pattern's examples as ``(examples, 3, 48, 48)`` bytes; none where no pictures were kept."""
        if self.sheet is None:
            return torch.zeros(0, 3, 1, 1, dtype=torch.uint8, device="cpu")
        return self._crops[index, : len(self[index].examples)]

    def without_images(self) -> Self:
        """A copy without anything that holds input pixels."""
        return replace(self, sheet=None)

    def to_record(self) -> Record:
        """Take the result apart for storing."""
        tensors = {own.name: value for own in fields(self) if isinstance(value := getattr(self, own.name), Tensor)}
        for prefix in _PARTS:
            part = getattr(self, prefix)
            parts = {} if part is None else vars(part)
            tensors |= {f"{prefix}/{name}": tensor for name, tensor in parts.items() if tensor is not None}
        if self.names:
            tensors["names"] = NeuronNames.from_names(self.names).packed
        layout = [str(self.layout), self.layout.geometry.to_json()]
        return Record({"layer": self.layer, "layout": layout, "classes": self.classes, "chance": self.chance}, tensors)

    @classmethod
    def from_record(cls, record: Record) -> Self:
        """Undo `to_record`."""
        values: dict[str, Any] = {"pushes": None, **record.meta}
        values |= {name: tensor for name, tensor in record.tensors.items() if "/" not in name}
        values |= {prefix: kind(**record.under(prefix)) for prefix, kind in _PARTS.items() if record.under(prefix)}
        values["layout"] = Layout.parse(*values["layout"])
        values["classes"] = tuple(values["classes"])
        if "names" in values:
            values["names"] = NeuronNames(values["names"])
        return cls(**values)

    @cached_property
    def _crops(self) -> Tensor:
        assert self.sheet is not None
        return self.sheet.pixels()

    @cached_property
    def _patterns(self) -> list[Pattern]:
        neurons = self.directions.topk(min(_TOP_NEURONS, self.directions.shape[1])).indices.tolist()
        return [
            Pattern(
                index=index,
                examples=self._examples(index),
                agreement=float(self.agreements[index]),
                is_firm=bool(self.agreements[index] > self.chance),
                share=float(self.shares[index]),
                push=None if self.pushes is None else self.pushes[index].float(),
                neurons=neurons[index],
                name=self.names.get(index),
            )
            for index in range(len(self))
        ]

    def _examples(self, index: int) -> list[Example]:
        examples = []
        rows = zip(self.example_images[index].tolist(), self.example_boxes[index].tolist(), strict=True)
        for (image, label), (left, top, right, bottom, likeness) in rows:
            if image >= 0:
                box = None if math.isnan(left) else (left, top, right, bottom)
                examples.append(Example(image, box, None if label < 0 else label, likeness))
        return examples
