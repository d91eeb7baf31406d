"""A HINT run's parts. Scores, events and comparisons all come from `hint_lightning.hint`; this only packs them."""

from collections.abc import Iterable
from dataclasses import asdict

import torch
from PIL import Image
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from hint_lightning.concepts import ConceptHierarchy
from hint_lightning.core.errors import ConfigurationError
from hint_lightning.core.snapshot import Snapshot
from hint_lightning.hint import Curves, History, LayerResult
from hint_lightning.hint.associations import shared_neurons
from hint_lightning.hint.comparison import compare_curves
from hint_lightning.hint.emergence import PRESENT, find_courses, in_order
from hint_lightning.hint.gallery import Gallery
from hint_lightning.hint.order import emergence_order
from hint_lightning.hint.reliance import RANKINGS
from hint_lightning.reporting.explorer.encoding import image_url, number, packed
from hint_lightning.reporting.explorer.stored_run import ConfinedSeries, Part, StoredRun
from hint_lightning.reporting.findings import findings

_CURVES = ("selectivity", "low", "high", "among_siblings", "control_mean", "control_high", "f1", "noise_turnover")
_HEADLINE = ("", "low", "high", "among_siblings", "control_mean", "control_high")
_TOP, _SHEET_ROWS = 10, 1024
_MARGIN_STEPS = 8  # to a unit of logit; the page needs only to find where a margin crosses zero


class HintRun(StoredRun[History]):
    """The ``overview`` and a ``comparison`` span the run; the other parts are of one layer in one snapshot."""

    parts = ("overview", "frame", "matrix", "pictures", "crops", "comparison")

    def __init__(self, series: ConfinedSeries, *, exact: bool) -> None:
        super().__init__(History, series)
        self._matrix_type = torch.int16 if exact else torch.int8
        self._curves: dict[str, Curves] = {}

    def refresh(self) -> None:
        super().refresh()
        self._curves.clear()

    def curves(self, layer: str) -> Curves:
        """A layer's scores over the run."""
        if layer not in self._curves:
            self._curves[layer] = self.history.curves(layer)
        return self._curves[layer]

    def overview(self) -> Part:
        """Each layer's concepts, curves and events."""
        layers = [
            _layer_overview(layer, self.curves(layer)) | _verdicts(layer, self.history.curves(layer, baseline=True))
            for layer in self.history.layers
        ]
        return self.outline() | {"layers": layers, "threshold": PRESENT}

    def frame(self, snapshot: Snapshot[LayerResult], layer: str) -> Part:
        """Each concept's scores, and its top neurons by Shapley value and by reliance."""
        result = self._result(snapshot, layer)
        links = result.links()
        top: dict[str, list[list[float | None]]] = {concept: [] for concept in result.concepts}
        for link in links:
            top[link.concept].append([link.neuron, link.sign, *map(number, (link.share, link.shapley, link.error))])
        return {
            "scores": [_score(result, concept) for concept in result.concepts],
            "top": list(top.values()),
            "relied_on": _relied_on(result),
            "unrelated": [shared.neuron for shared in shared_neurons(links, result.hierarchy) if shared.unrelated],
        }

    def matrix(self, snapshot: Snapshot[LayerResult], layer: str) -> Part:
        """Signed Shapley values, concepts by neurons: ``value = peak * (code / steps) ** 2``.

        The square gives the many small values finer steps than the few large ones.
        """
        result, steps = self._result(snapshot, layer), torch.iinfo(self._matrix_type).max
        peaks = result.shapley.amax(0)
        codes = (result.shapley / peaks).sqrt() * torch.where(result.signs < 0, -steps, steps)
        return {
            "neurons": result.neurons,
            "codes": packed(codes.T.nan_to_num(0).round().to(self._matrix_type)),
            "steps": steps,
            "peaks": list(map(number, peaks.tolist())),
            "totals": list(map(number, result.shapley.sum(0).tolist())),
        }

    def pictures(self, snapshot: Snapshot[LayerResult], layer: str, concept: str = "", neuron: str = "") -> Part:
        """The gallery with every concept's margins, and the crops of one neuron and one or all concepts' top ones."""
        result = self._result(snapshot, layer)
        rankings = ["shapley", "reliance"] if result.has_reliance else ["shapley"]
        concepts = [concept] if concept else result.concepts
        wanted = [int(neuron or -1), *(n for c in concepts for by in rankings for n in result.top_neurons(c, by=by))]
        return {
            "gallery": result.gallery and _gallery(result.gallery) | {"names": result.gallery_labels},
            "crops": _crops(result, wanted),
        }

    def crops(self, snapshot: Snapshot[LayerResult], layer: str, neuron: str = "") -> Part:
        """The crops of one neuron, or of all."""
        result = self._result(snapshot, layer)
        return {"crops": _crops(result, [int(neuron)] if neuron else result.neurons)}

    def comparison(self, layer: str, other: "HintRun", other_layer: str) -> Part:
        """How another run differs, for each concept that both have."""
        found = compare_curves(
            self.history.curves(layer, baseline=True), other.history.curves(other_layer, baseline=True)
        )
        return {
            "concepts": [
                {"name": c.concept, "timing": c.timing, "strength": c.strength, "reason": c.reason} for c in found
            ]
        }

    def _result(self, snapshot: Snapshot[LayerResult], layer: str) -> LayerResult:
        if layer not in snapshot:
            raise ConfigurationError(f"This snapshot has no results for {layer}.")
        if snapshot[layer].hierarchy.concepts != self.curves(layer).hierarchy.concepts:
            raise ConfigurationError("This snapshot has other concepts than the rest. Read it with load_history.")
        return snapshot[layer]


def _layer_overview(layer: str, curves: Curves) -> Part:
    values = {name: curves.scores[name] for name in _CURVES} | {"turnover": curves.turnover}
    values |= {"_".join(filter(None, [curves.measure, part])): curves.headline(part) for part in _HEADLINE}
    return {
        "name": layer,
        "classes": curves.hierarchy.classes,
        "concepts": _concepts(curves.hierarchy),
        "snapshots": curves.indices,
        "curves": {name: packed(tensor.T.float().round(decimals=4)) for name, tensor in values.items()},
        "measure": curves.measure,
    }


def _verdicts(layer: str, curves: Curves) -> Part:
    """The baseline has no column on the page, so its events stand at the first snapshot."""
    courses, changes, order = find_courses(curves), curves.changes(0, -1), emergence_order(curves)
    start = curves.headline()[0].tolist() if curves.has_start else []
    return {
        "findings": findings(layer, curves, changes, courses),
        "start": list(map(number, start)),
        "stories": [course.story for course in courses.values()],
        "changes": [{"verdict": change.verdict, "reason": change.reason} for change in changes.values()],
        "events": [
            {"concept": e.concept, "kind": e.kind, "snapshot": max(0, curves.indices[e.row]), "reason": e.reason}
            for e in in_order(list(courses.values()))
        ],
        "order": asdict(order),
    }


def _concepts(hierarchy: ConceptHierarchy) -> list[Part]:
    return [
        {
            "name": name,
            "parents": sorted(parents, key=hierarchy.depth, reverse=True),
            "labels": hierarchy.classes_of(name),
            "aliases": aliases,
        }
        for name, parents, _, aliases, _ in hierarchy.to_json()["concepts"]
    ]


def _score(result: LayerResult, concept: str) -> Part:
    score = result.score(concept)
    values = {name: number(value) if isinstance(value, float) else value for name, value in vars(score).items()}
    if ablation := result.ablations.get(concept):
        values |= {"accuracy_lost": number(ablation.lost), "random_lost": number(ablation.random_lost)}
        values["ablated_by"] = RANKINGS[ablation.by]
    return values | {name: getattr(score, name) for name in ("beats_controls", "readability_beats_controls")}


def _gallery(gallery: Gallery) -> Part:
    margins = gallery.margins.float()
    return {
        "sheet": _sheet(gallery.images[None]),
        "labels": gallery.labels.tolist(),
        "holds": None if gallery.holds is None else gallery.holds.int().tolist(),
        "margins": packed((margins.nan_to_num(0) * _MARGIN_STEPS).round().clamp(-127, 127).to(torch.int8)),
        "steps": _MARGIN_STEPS,
        "defined": (~margins.isnan().flatten(1).any(1)).tolist(),
    }


def _relied_on(result: LayerResult) -> list[list[list[float | None]]] | None:
    """For each concept, its top neurons with a positive reliance, and that."""
    if not result.has_reliance:
        return None
    values, rows = (part[:, :_TOP].tolist() for part in result.reliance.T.sort(descending=True, stable=True))
    return [
        [[result.neurons[row], number(value)] for row, value in zip(*column, strict=True) if value > 0]
        for column in zip(rows, values, strict=True)
    ]


def _crops(result: LayerResult, neurons: Iterable[int]) -> Part | None:
    """A row for each neuron. A JPEG's height is limited, so the rows go on in further blocks to the right."""
    if result.crops is None or not len((crops := result.crops.only(neurons)).neurons):
        return None
    blocks = list(crops.pixels.split(_SHEET_ROWS))
    pixels = pad_sequence(blocks).flatten(1, 2)
    activations = [[number(value) for value in row] for row in crops.activations.tolist()]
    return {"sheet": _sheet(pixels), "rows": len(pixels), "neurons": crops.neurons.tolist(), "activations": activations}


def _sheet(pixels: Tensor) -> str:
    """Tile ``(rows, columns, 3, H, W)`` bytes into one JPEG."""
    tiled = pixels.permute(0, 3, 1, 4, 2).flatten(0, 1).flatten(1, 2)
    return image_url(Image.fromarray(tiled.numpy()), "jpeg", quality=88, subsampling=0)
