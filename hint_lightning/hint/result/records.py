"""How a `LayerResult` is stored. A new part or field is optional, so it needs no new format."""

import json
from collections.abc import Mapping
from dataclasses import asdict, fields
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from hint_lightning.concepts import ConceptHierarchy
from hint_lightning.hint.measures.ablation import Ablation
from hint_lightning.hint.measures.fit import Fit, describe_classifier
from hint_lightning.hint.measures.reliance import Use
from hint_lightning.hint.measures.samples import Rows
from hint_lightning.hint.pictures.crops import Crops, PackedCrops
from hint_lightning.hint.pictures.gallery import Gallery
from hint_lightning.hint.pictures.mistakes import Mistakes
from hint_lightning.hint.result.score import ScoreColumns
from hint_lightning.hint.stats.image_scores import ImageScores
from hint_lightning.language.naming.neuron_name import NeuronNames
from hint_lightning.model.layout.layouts import Layout
from hint_lightning.storage.snapshot import Record

# The parts that are dataclasses of tensors. Each tensor is stored as "<prefix>.<field>". Crops come in two forms, and
# `LayerResult.crops` holds either.
_PARTS: dict[str, Any] = {
    "fit": Fit,
    "sample": Rows,
    "gallery": Gallery,
    "image_scores": ImageScores,
    "use": Use,
    "crops": Crops,
    "packed_crops": PackedCrops,
    "mistakes": Mistakes,
}


def record_of(result: Any) -> Record:
    """Take a `LayerResult` apart, into what goes into JSON and its tensors."""
    classifier = result.classifier
    if not isinstance(classifier, dict):  # a result from disk holds the description already
        classifier = describe_classifier(classifier)
    meta = {
        "layer": result.layer,
        "grid": result.grid,
        "counts": result.counts,
        "method": result.method,
        "seed": result.seed,
        "gallery_labels": result.gallery_labels,
        "layout": str(result.layout),
        "geometry": result.layout.geometry.to_json(),
        "hierarchy": result.hierarchy.to_json(),
        "classifier": classifier,
        "scores": list(result.scores),
        "regions": result.regions,
        "phrases": result.phrases,
        "ablations": {concept: asdict(ablation) for concept, ablation in result.ablations.items()},
    }
    if result.last_stage is not None:
        name, layout = result.last_stage
        meta["last_stage"] = [name, str(layout), layout.geometry.to_json()]
    tensors = {
        "shapley": result.shapley,
        "shapley_error": result.shapley_error,
        "neurons": torch.tensor(result.neurons),
        "scores": torch.stack(list(result.scores.values())),
    }
    if result.names:
        tensors["names"] = NeuronNames.from_names(result.names).packed
    for prefix, kind in _PARTS.items():
        part = getattr(result, _attribute(prefix))
        if isinstance(part, kind):
            tensors |= tensors_of(part, prefix)
    return Record(meta, tensors)


def fields_in(record: Record) -> dict[str, Any]:
    """Undo `record_of`, as far as the arguments of `LayerResult`."""
    meta = record.meta
    tensors = record.tensors
    size = len(tensors["neurons"]), tensors["scores"].shape[1]
    if tensors["shapley"].shape != size or not {"images", "other_images", "fit_images"} <= set(meta["scores"]):
        raise ValueError("its matrix, neurons and scores do not belong together")
    arguments = {
        "layer": meta["layer"],
        "counts": meta["counts"],
        "method": meta["method"],
        "seed": meta["seed"],
        "classifier": meta["classifier"],
        "layout": Layout.parse(meta["layout"], meta.get("geometry")),
        "grid": tuple(meta["grid"]),
        "hierarchy": _hierarchy(json.dumps(meta["hierarchy"])),
        "neurons": tuple(tensors["neurons"].tolist()),
        "shapley": tensors["shapley"],
        "shapley_error": tensors["shapley_error"],
        "scores": ScoreColumns(zip(meta["scores"], tensors["scores"], strict=True)),
        "gallery_labels": tuple(meta["gallery_labels"]),
        "ablations": _ablations(meta),
        "regions": meta.get("regions", "saliency"),
        "phrases": tuple(meta.get("phrases", ())),
    }
    if "last_stage" in meta:
        name, *layout = meta["last_stage"]
        arguments["last_stage"] = name, Layout.parse(*layout)
    if "names" in tensors:
        arguments["names"] = NeuronNames(tensors["names"])
    for prefix, kind in _PARTS.items():
        if f"{prefix}.{fields(kind)[0].name}" in tensors:
            arguments[_attribute(prefix)] = part_from(tensors, prefix, kind)
    return arguments


def tensors_of(part: Any, prefix: str) -> dict[str, Tensor]:
    """The tensors of a dataclass, by the names under which they are stored."""
    return {f"{prefix}.{name}": tensor for name, tensor in vars(part).items() if tensor is not None}


def part_from(tensors: Mapping[str, Tensor], prefix: str, kind: Any) -> Any:
    """Undo `tensors_of`. A field whose default is None may be missing."""
    found = {}
    for field in fields(kind):
        key = f"{prefix}.{field.name}"
        if key in tensors or field.default is not None:
            found[field.name] = tensors[key]
    return kind(**found)


def _attribute(prefix: str) -> str:
    return prefix.removeprefix("packed_")


def _ablations(meta: Mapping[str, Any]) -> dict[str, Ablation]:
    """Older files hold some of an ablation's fields apart, under "ablation_details", or not at all."""
    details = meta.get("ablation_details", {})
    ablations = {}
    for concept, stored in meta["ablations"].items():
        values = stored | details.get(concept, {})
        values["neurons"] = tuple(values["neurons"])
        ablations[concept] = Ablation(**values)
    return ablations


@lru_cache(maxsize=4)
def _hierarchy(text: str) -> ConceptHierarchy:
    """Every layer of every snapshot in a run stores the same one."""
    return ConceptHierarchy.from_json(json.loads(text))
