"""What a neuron is, in words."""

import json
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

NO_CLEAR_NAME = "no clear name"


@dataclass(frozen=True)
class NeuronName:
    """A short sum of terms that predicts a neuron's average activation on an image.

    Attributes:
        terms: The terms, best first. Where the name is not clear, they are only a guess.
        weights: By how many standard deviations the activation rises when a term's presence rises by one of its own.
        correlation: Between the prediction and the activation, on images that had no part in choosing the terms
            that predict them. NaN for a neuron that never changes.
        is_clear: Whether that correlation is high enough, and rests on enough images, to trust the name.

    Example:
        >>> from hint_lightning import NeuronName
        >>> NeuronName(("zebra", "striped"), (0.5, 0.2), 0.61, is_clear=True).text
        'zebra + striped'
    """

    terms: tuple[str, ...]
    weights: tuple[float, ...]
    correlation: float
    is_clear: bool

    @property
    def text(self) -> str:
        """The terms joined by plus signs, or "no clear name"."""
        return " + ".join(self.terms) if self.is_clear else NO_CLEAR_NAME

    def __str__(self) -> str:
        return self.text


class NeuronNames(Mapping[int, NeuronName]):
    """One layer's names by neuron. They are unpacked on first use, so a long run opens as fast as one without.

    Args:
        packed: Compressed JSON, as a tensor of bytes, which is what a snapshot stores.
    """

    def __init__(self, packed: Tensor) -> None:
        self.packed = packed

    @classmethod
    def from_names(cls, names: Mapping[int, NeuronName]) -> "NeuronNames":
        """Pack any mapping."""
        if isinstance(names, NeuronNames):
            return names
        rows = json.dumps([[neuron, *vars(name).values()] for neuron, name in names.items()])
        return cls(torch.frombuffer(bytearray(zlib.compress(rows.encode(), 1)), dtype=torch.uint8))

    def __getitem__(self, neuron: int) -> NeuronName:
        return self._names[neuron]

    def __iter__(self) -> Iterator[int]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return repr(self._names)

    @cached_property
    def _names(self) -> dict[int, NeuronName]:
        rows = json.loads(zlib.decompress(self.packed.numpy().tobytes()))
        return {neuron: NeuronName(tuple(terms), tuple(weights), *rest) for neuron, terms, weights, *rest in rows}


def neuron_label(neuron: int, names: Mapping[int, NeuronName]) -> str:
    """A neuron's number, followed by its name if that is clear."""
    name = names.get(neuron)
    if name is None or not name.is_clear:
        return str(neuron)
    return f"{neuron} {name.text}"
