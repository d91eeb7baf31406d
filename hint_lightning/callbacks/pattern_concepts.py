"""Hand patterns to HINT as concepts. The two methods do not import each other, so they meet here."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from hint_lightning.concepts import ConceptHierarchy
from hint_lightning.core.errors import ConfigurationError
from hint_lightning.data.batches import Batch, read_inputs
from hint_lightning.data.selection import Indices
from hint_lightning.hint import Targets
from hint_lightning.hint.saliency import LayerReader
from hint_lightning.hint.targets.base import Placements
from hint_lightning.hint.targets.segments import Segments
from hint_lightning.model.layout.axes import input_size
from hint_lightning.patterns import Pattern, Patterns

_REST = "other patterns"


@dataclass(frozen=True, eq=False, repr=False)
class PatternTargets(Targets):
    """Paints each image with the patterns that a fixed model finds in it, and reads those as segments."""

    patterns: Patterns
    model: nn.Module
    chosen: dict[str, int]
    regions = "segments"
    by_position = True

    def read(self, batch: Any) -> Batch:
        return read_inputs(batch)

    def hierarchy(self, given: Any, names: Sequence[str] | None, outputs: int) -> tuple[ConceptHierarchy, list[str]]:
        return self._segments.hierarchy(given, None, outputs)

    def concepts(self, hierarchy: ConceptHierarchy) -> list[str]:
        return [name for name in hierarchy.select("all") if name != _REST]

    def place(self, reader: LayerReader, batch: Batch, ordinals: Indices, classes: int) -> Placements:
        return self._segments.place(reader, replace(batch, labels=self._painted(batch)), ordinals, classes)

    @property
    def _segments(self) -> Segments:
        return Segments((_REST, *self.chosen))

    def _painted(self, batch: Batch) -> Tensor:
        layout = self.patterns.layout
        size = input_size(batch.images.shape, layout.inputs)
        owners = self.patterns.maps(self.model.to(batch.images.device), batch.inputs).argmax(1)
        is_chosen = torch.stack([owners == index for index in self.chosen.values()], dim=1)
        drawn = layout.geometry.at(size).draw(is_chosen.flatten(0, 1), size).unflatten(0, is_chosen.shape[:2])
        shares, labels = drawn.max(1)
        return (labels + 1) * (shares >= 0.5)


def pattern_concepts(patterns: Patterns, model: nn.Module, chosen: Mapping[str, int | Pattern]) -> Targets:
    """Make concepts of some patterns, to pass as ``targets=`` to `HintCallback` or `explain`.

    A concept holds wherever ``model`` has a cell of its pattern. So any other model, or any layer, can be asked how
    well it holds that concept, and in which neurons.

    Args:
        patterns: From `find_patterns` or `PatternCallback`.
        model: The one in which they were found. A copy of it is kept, and run on every batch.
        chosen: A name for each pattern that is wanted.

    Example:
        >>> from hint_lightning import explain, find_patterns, pattern_concepts
        >>> from hint_lightning.synthetic import toy
        >>> model, loader = toy.network(), toy.loader()
        >>> patterns = find_patterns(model, loader, "colours", count=8, progress=False)
        >>> targets = pattern_concepts(patterns, model, {"found": patterns.for_class("blue")[0]})
        >>> explain(model, loader, layers="colours", targets=targets, progress=False).result.top_neurons("found", 1)
        [3]
    """
    if not isinstance(chosen, Mapping) or not chosen:
        raise ConfigurationError(f'chosen must map names to patterns, as in {{"watermark": 12}}; got {chosen!r:.80}.')
    indices = {str(name): own.index if isinstance(own, Pattern) else own for name, own in chosen.items()}
    if any(index not in range(len(patterns)) for index in indices.values()) or len({*indices.values()}) < len(chosen):
        raise ConfigurationError(
            f"Choose distinct patterns from 0 to {len(patterns) - 1}; got {list(indices.values())}."
        )
    if patterns.layout.is_unordered:
        raise ConfigurationError(f"The cells of {patterns.layer} have no fixed places, so they cannot label any.")
    return PatternTargets(patterns, copy.deepcopy(model), indices)
