"""A result's maps and boxes on a user's own images."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from hint_lightning.data.batches import Inputs, split_inputs
from hint_lightning.hint.measures.boxes import Scene, class_evidence, concept_boxes
from hint_lightning.hint.measures.fit import ConceptClassifier
from hint_lightning.model.layout.axes import Size
from hint_lightning.model.layout.geometry import Geometry
from hint_lightning.model.layout.layouts import Layout, folded
from hint_lightning.model.maps import geometry_on, in_batches, layer_features
from hint_lightning.model.network import Network


@dataclass(frozen=True)
class LayerOnImages:
    """One layer of a model, on one batch.

    Attributes:
        network: The model, with its call.
        inputs: The batch.
        layer: The layer's name.
        layout: Its layout.
        geometry: Where it lies on that batch.
    """

    network: Network
    inputs: Inputs
    layer: str
    layout: Layout
    geometry: Geometry

    @classmethod
    def of(cls, network: Network, inputs: Inputs, layer: str, layout: Layout, grid: Size) -> "LayerOnImages":
        """Find the geometry, or raise if the layer has none."""
        return cls(network, inputs, layer, layout, geometry_on(network, inputs, layer, layout, grid))

    def maps(self, classifier: ConceptClassifier) -> Tensor:
        """See `LayerResult.concept_maps`."""
        margins = []
        for features in layer_features(self.network, self.inputs, self.layer, self.layout):
            margins.append(classifier(folded(features)).reshape(len(features), *features.shape[2:]).to(self._device))
        return self.geometry.draw(torch.cat(margins), self.geometry.size, outside=-math.inf).sigmoid()

    def boxes(self, classifier: ConceptClassifier, last_stage: tuple[str, Layout] | None, classes: Tensor) -> Tensor:
        """See `LayerResult.locate`. ``classes`` is ``(classes,)`` boolean, and marks the concept's."""
        batches = layer_features(self.network, self.inputs, self.layer, self.layout)
        pairs = zip(batches, self._scenes(last_stage, classes), strict=True)
        return torch.cat(
            [concept_boxes(classifier, own, self.geometry, scene).to(self._device) for own, scene in pairs]
        )

    @property
    def _device(self) -> torch.device:
        return split_inputs(self.inputs)[0].device

    def _scenes(self, last_stage: tuple[str, Layout] | None, classes: Tensor) -> Iterator[Scene]:
        network = self.network
        if last_stage is not None:
            name, layout = last_stage
            geometry = layout.geometry.at(self.geometry.size)
            if not geometry.is_whole:
                geometry = geometry_on(network, self.inputs, name, layout, ())
            last_stage = name, replace(layout, geometry=geometry)
            network = network.with_head(next(in_batches(self.inputs)), len(classes), is_classifier=True)
        for inputs in in_batches(self.inputs):
            evidence = last_stage and class_evidence(network, inputs, *last_stage, classes[None])
            yield Scene.of(split_inputs(inputs)[0], self.layout.inputs, evidence)
