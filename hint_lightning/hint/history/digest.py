"""The kilobytes of a layer's result that its curves need. A file holds them apart, so a long run opens quickly."""

import hashlib
import json
from dataclasses import dataclass
from functools import lru_cache

import torch
from torch import Tensor

from hint_lightning.concepts import ConceptHierarchy
from hint_lightning.hint.result.layer_result import LayerResult
from hint_lightning.hint.result.score import SCORE_NAMES
from hint_lightning.storage.snapshot import Record

_TOP = 10


@dataclass(frozen=True)
class Digest:
    """One row of a layer's curves.

    Attributes:
        fingerprint: Stands for the hierarchy and the names of the scores, which would be larger than the rest.
        scores: ``(scores, concepts)``, in the order of `SCORE_NAMES`.
        top: ``(concepts, neurons)``: those with the highest Shapley values, or -1.
        use: ``(2, concepts)``: the lift, and the reliance on the top neurons.
        phrases: The concepts that a model labelled.
    """

    fingerprint: str
    scores: Tensor
    top: Tensor
    use: Tensor
    phrases: tuple[str, ...]

    def to_record(self) -> Record:
        """Take it apart for storing."""
        meta = {"fingerprint": self.fingerprint, "phrases": self.phrases}
        return Record(meta, {"scores": self.scores, "top": self.top, "use": self.use})

    @classmethod
    def from_record(cls, record: Record) -> "Digest":
        """Undo `to_record`."""
        return cls(record.meta["fingerprint"], phrases=tuple(record.meta["phrases"]), **record.tensors)


def digest_of(result: LayerResult) -> Digest:
    """Take it from a whole result."""
    values, rows = result.shapley.topk(min(_TOP, len(result.neurons)), dim=0)
    relied_on = result.reliance.topk(len(rows), dim=0).values.clamp_min(0).sum(0)
    return Digest(
        fingerprint=_fingerprint(result.hierarchy),
        scores=torch.stack([result.scores[name] for name in SCORE_NAMES]),
        top=torch.where(values.isnan(), -1, torch.tensor(result.neurons)[rows]).T.int(),
        use=torch.stack([result.use.lift if result.use else relied_on, relied_on]),
        phrases=result.phrases,
    )


@lru_cache(maxsize=4)
def _fingerprint(hierarchy: ConceptHierarchy) -> str:
    return hashlib.sha256(json.dumps([hierarchy.to_json(), SCORE_NAMES]).encode()).hexdigest()[:16]
