"""How a `LayerResult` is stored. A new part or field is optional, so it needs no new format."""

import json
from collections.abc import Mapping
from dataclasses import fields
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from hint_lightning.concepts import ConceptHierarchy
from hint_lightning.core.layouts import Layout
from hint_lightning.core.snapshot import Record
from hint_lightning.hint.ablation import ablations_from_meta, ablations_to_meta
from hint_lightning.hint.crops import Crops, PackedCrops
from hint_lightning.hint.fit import Fit, describe_classifier
from hint_lightning.hint.gallery import Gallery
from hint_lightning.hint.image_scores import ImageScores
from hint_lightning.hint.mistakes import Mistakes
from hint_lightning.hint.names import NeuronNames
from hint_lightning.hint.reliance import Use
from hint_lightning.hint.samples import Rows
from hint_lightning.hint.score import ScoreColumns

_PARTS: dict[str, Any] = {"fit": Fit, "sample": Rows, "gallery": Gallery, "image_scores": ImageScores, "use": Use}
_PARTS |= {"crops": Crops, "packed_crops": PackedCrops, "mistakes": Mistakes}


def record_of(result: Any) -> Record:
    """Take a `LayerResult` apart."""
    meta = {name: getattr(result, name) for name in ("layer", "grid", "counts", "method", "seed", "gallery_labels")}
    meta |= {
        "layout": str(result.layout),
        "hierarchy": result.hierarchy.to_json(),
        "classifier": result.classifier
        if isinstance(result.classifier, dict)
        else describe_classifier(result.classifier),
        "scores": list(result.scores),
        "regions": result.regions,
        "phrases": result.phrases,
        **ablations_to_meta(result.ablations),
    }
    tensors = {"shapley": result.shapley, "shapley_error": result.shapley_error}
    tensors |= {"neurons": torch.tensor(result.neurons), "scores": torch.stack(list(result.scores.values()))}
    if result.names:
        tensors["names"] = NeuronNames.from_names(result.names).packed
    for name, kind in _PARTS.items():
        if isinstance(part := getattr(result, name.removeprefix("packed_")), kind):
            tensors |= {f"{name}.{key}": tensor for key, tensor in vars(part).items() if tensor is not None}
    return Record(meta, tensors)


def fields_in(record: Record) -> dict[str, Any]:
    """Undo `record_of`, as far as the arguments of `LayerResult`."""
    meta, tensors = record.meta, record.tensors
    parts = {
        name.removeprefix("packed_"): part(**_under(name, part, tensors))
        for name, part in _PARTS.items()
        if f"{name}.{fields(part)[0].name}" in tensors
    }
    size = len(tensors["neurons"]), tensors["scores"].shape[1]
    if tensors["shapley"].shape != size or not {"images", "other_images", "fit_images"} <= set(meta["scores"]):
        raise ValueError("its matrix, neurons and scores do not belong together")
    return dict(
        **{name: meta[name] for name in ("layer", "counts", "method", "seed", "classifier")},
        layout=Layout.parse(meta["layout"]),
        grid=tuple(meta["grid"]),
        hierarchy=_hierarchy(json.dumps(meta["hierarchy"])),
        neurons=tuple(tensors["neurons"].tolist()),
        shapley=tensors["shapley"],
        shapley_error=tensors["shapley_error"],
        scores=ScoreColumns(zip(meta["scores"], tensors["scores"], strict=True)),
        gallery_labels=tuple(meta["gallery_labels"]),
        ablations=ablations_from_meta(meta),
        regions=meta.get("regions", "saliency"),
        names=NeuronNames(tensors["names"]) if "names" in tensors else {},
        phrases=tuple(meta.get("phrases", ())),
        **parts,
    )


@lru_cache(maxsize=4)
def _hierarchy(text: str) -> ConceptHierarchy:
    """Every layer of every snapshot in a run stores the same one."""
    return ConceptHierarchy.from_json(json.loads(text))


def _under(name: str, part: Any, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """A stored part's tensors by field. One that has a default may be missing."""
    keys = {
        item.name: f"{name}.{item.name}"
        for item in fields(part)
        if item.default is not None or f"{name}.{item.name}" in tensors
    }
    return {field: tensors[key] for field, key in keys.items()}
