"""The autoencoder that rewrites a layer's neurons as a few concept maps."""

from collections.abc import Mapping
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

_HIDDEN = 64
_REFINEMENTS = 8
_TINY = 1e-12


class ConceptAutoencoder(nn.Module):
    """Turns each position's neurons into a few non-negative concept codes, and back.

    A position is rebuilt as the layer's typical (median) activation plus one direction for each concept. Zeroing a
    map therefore removes that direction and nothing else, and a concept can act only where its map is lit. Directions
    have a fixed length, so the maps cannot shrink to escape their penalties.

    Build one with `from_activations`, or from another's ``state_dict``. Neither uses the global random generator.

    Example:
        >>> activations = torch.rand(100, 12)
        >>> coder = ConceptAutoencoder.from_activations(activations, 3, torch.Generator())
        >>> codes = coder.encode(activations)
        >>> codes.shape, coder.decode(codes).shape
        (torch.Size([100, 3]), torch.Size([100, 12]))
    """

    origin: Tensor
    scale: Tensor

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.register_buffer("origin", tensors["origin"].clone())
        self.register_buffer("scale", tensors["scale"].clone())
        self.direct = nn.Parameter(tensors["direct"].clone())
        self.bias = nn.Parameter(tensors["bias"].clone())
        self.hidden = nn.Parameter(tensors["hidden"].clone())
        self.hidden_bias = nn.Parameter(tensors["hidden_bias"].clone())
        self.correction = nn.Parameter(tensors["correction"].clone())
        self.directions = nn.Parameter(tensors["directions"].clone())

    @classmethod
    def from_activations(cls, activations: Tensor, concepts: int, generator: torch.Generator) -> Self:
        """Start from the directions that explain most of a sample of activations ``(..., neurons)``.

        From a random start, one feature tends to be split over several concepts, none of which matters alone, or
        two concepts learn to cancel each other, and both seem to matter.
        """
        rows = activations.flatten(0, -2).float().cpu()
        origin = rows.median(dim=0).values
        scale = (rows - origin).square().mean().sqrt().clamp_min(_TINY)
        directions, gains = _leading_directions((rows - origin) / scale, concepts, generator)
        neurons = len(origin)
        hidden = torch.randn(_HIDDEN, neurons, generator=generator, device="cpu", dtype=rows.dtype)
        tensors = {
            "origin": origin,
            "scale": scale,
            "direct": directions * gains[:, None],
            "bias": rows.new_zeros(concepts),
            "hidden": hidden / 2,
            "hidden_bias": rows.new_zeros(_HIDDEN),
            "correction": rows.new_zeros(concepts, _HIDDEN),
            "directions": directions * neurons**0.5,
        }
        return cls(tensors)

    def encode(self, activations: Tensor) -> Tensor:
        """From ``(..., neurons)`` to ``(..., concepts)``."""
        # Rows of unit length on average, so that one learning rate suits layers of any width.
        rows = (activations - self.origin) / (self.scale * len(self.origin) ** 0.5)
        hidden = functional.linear(rows, self.hidden, self.hidden_bias).relu()
        codes = functional.linear(rows, self.direct, self.bias) + functional.linear(hidden, self.correction)
        return codes.relu()

    def decode(self, codes: Tensor) -> Tensor:
        """From ``(..., concepts)`` to ``(..., neurons)``."""
        directions = functional.normalize(self.directions, dim=1) * (self.scale * len(self.origin) ** 0.5)
        return codes @ directions + self.origin


class NeuronCodes(nn.Module):
    """Stands in for an autoencoder where each neuron is taken as a concept."""

    def encode(self, activations: Tensor) -> Tensor:
        """Return the activations as they are."""
        return activations

    def decode(self, codes: Tensor) -> Tensor:
        """Return the activations as they are."""
        return codes


Coder = ConceptAutoencoder | NeuronCodes


def _leading_directions(rows: Tensor, count: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Pick unit directions ``(count, neurons)`` greedily, each at a dense bundle of what is still unexplained.

    Returns:
        The directions, and for each the share of a row's projection that the earlier ones leave to it.
    """
    rest = rows
    directions = []
    gains = []
    for _ in range(count):
        direction = _bundle(rest, generator)
        projections = (rows @ direction).relu()
        codes = (rest @ direction).relu()
        rest = rest - codes[:, None] * direction
        directions.append(direction)
        gains.append(codes @ projections / (projections @ projections).clamp_min(_TINY))
    return torch.stack(directions), torch.stack(gains).clamp(max=1)


def _bundle(rows: Tensor, generator: torch.Generator) -> Tensor:
    """Start at a long row, and move to the mean of the rows that point the same way."""
    lengths = rows.norm(dim=1).clamp_min(_TINY)
    direction = rows[torch.multinomial(lengths.square(), 1, generator=generator)[0]]
    for _ in range(_REFINEMENTS):
        cosines = (rows @ functional.normalize(direction, dim=0)).relu() / lengths
        direction = (lengths * cosines**4) @ rows
    return functional.normalize(direction, dim=0)
