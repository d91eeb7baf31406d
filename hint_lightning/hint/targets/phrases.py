"""Concepts by description, such as "at night". A language model labels the images, alone or beside class labels."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from hint_lightning.concepts import ConceptHierarchy
from hint_lightning.data.batches import LABELS, Batch, named, read_inputs
from hint_lightning.hint.targets.attributes import Attributes


@dataclass(frozen=True)
class Phrases(Attributes):
    """Attributes that the batch does not hold. They are unknown until `labelled` fills them in."""

    def read(self, batch: Any) -> Batch:
        found = read_inputs(batch)
        labels = batch[1] if isinstance(batch, tuple | list) and len(batch) > 1 else named([batch], LABELS)
        labels = labels if isinstance(labels, Tensor) else named([labels], LABELS)
        columns = [torch.full((len(found), len(self.names)), -1.0, device=found.images.device)]
        if isinstance(labels, Tensor) and labels.ndim in (1, 2) and len(labels) == len(found):
            columns.insert(0, labels.reshape(len(found), -1).to(columns[0]))
        return replace(found, labels=torch.cat(columns, dim=1))

    def labelled(self, batch: Batch, answers: Tensor) -> Batch:
        """Put in ``(images, phrases)`` answers: 1, 0, or -1 for unsure."""
        classes = batch.labels[:, : -len(self.names)]
        return replace(batch, labels=torch.cat([classes, answers.to(classes)], dim=1))

    def concepts_in(self, hierarchy: ConceptHierarchy) -> tuple[str, ...]:
        """The phrases among a hierarchy's concepts, and the groups that hold one."""
        first = len(hierarchy.classes) - len(self.names)
        return tuple(concept for concept in hierarchy.concepts if hierarchy.classes_of(concept)[-1] >= first)
