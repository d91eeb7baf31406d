"""Prepare the true boxes and masks of a pass's images for scoring."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hint_lightning.core.ranks import Ranks
from hint_lightning.data.annotations import AnnotationCheck
from hint_lightning.data.batches import Batch
from hint_lightning.hint.measures.boxes import Scene, class_evidence
from hint_lightning.hint.measures.localization import Annotation
from hint_lightning.hint.pipeline.evidence import Chosen, LayerEvidence
from hint_lightning.hint.pipeline.plan import Plan
from hint_lightning.hint.targets.class_labels import class_presence
from hint_lightning.model.layout.axes import input_size, is_picture
from hint_lightning.model.layout.layouts import Layout
from hint_lightning.model.network import Network


class Truths:
    """Reads the annotations, and at the end takes back those whose form turns out to be unclear."""

    def __init__(self, network: Network, plan: Plan) -> None:
        self._network = network
        self._axes = plan.input_axes
        self._classes = len(plan.hierarchy.classes)
        self._check = AnnotationCheck()

    def read(self, batch: Batch) -> list[Annotation | None]:
        """Give each image's annotation."""
        if is_picture(self._axes):
            odd_masks = None if batch.masks is None else batch.odd_masks
            self._check.add(batch.boxes, odd_masks, input_size(batch.images.shape, self._axes))
        return [Annotation.of(batch, row, self._axes) for row in range(len(batch))]

    def with_scenes(
        self, truths: Sequence[Annotation | None], batch: Batch, chosen: Chosen, last_stage: tuple[str, Layout] | None
    ) -> list[Annotation | None]:
        """Add what `locate` would look at, to the images whose boxes are scored. The class is the image's own."""
        truths = list(truths)
        rows = np.flatnonzero(chosen.for_annotations & [own is not None and own.boxes is not None for own in truths])
        if not len(rows):
            return truths
        batch = Batch(batch.images, batch.labels, extras=batch.extras).take(rows)
        evidence = None
        if last_stage is not None:
            classes = class_presence(batch.labels, self._classes) > 0
            evidence = class_evidence(self._network, batch.inputs, *last_stage, classes)
        scene = Scene.of(batch.images, self._axes, evidence)
        for place, row in enumerate(rows.tolist()):
            if (truth := truths[row]) is not None:
                truths[row] = replace(truth, scene=scene[place : place + 1])
        return truths

    def checked(self, layers: dict[str, LayerEvidence], ranks: Ranks) -> tuple[dict[str, LayerEvidence], list[str]]:
        """Give the evidence without the unclear annotations, and warnings about those. This is a collective call."""
        flaws = self._check.flaws(ranks)
        for name, layer in layers.items():
            layers[name] = replace(layer, annotated=[(image, own.without(flaws)) for image, own in layer.annotated])
        return layers, flaws.notes
