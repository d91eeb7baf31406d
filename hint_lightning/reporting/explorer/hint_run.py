"""A HINT run's parts. Scores, events and comparisons all come from `hint_lightning.hint`; this only packs them."""

import base64
import itertools
from collections.abc import Mapping

import torch
from torch import Tensor

from hint_lightning.core.errors import ConfigurationError
from hint_lightning.hint import Circuit, Curves, History, LayerResult, compare_runs
from hint_lightning.hint.circuits.files import saved_circuits
from hint_lightning.hint.history.comparison import compare_curves
from hint_lightning.hint.history.emergence import PRESENT
from hint_lightning.hint.history.profiles import sum_up
from hint_lightning.hint.measures.reliance import RANKINGS
from hint_lightning.hint.result.associations import shared_neurons, top_rows
from hint_lightning.language.naming.neuron_name import NeuronName, NeuronNames
from hint_lightning.reporting.explorer import sheets
from hint_lightning.reporting.explorer.encoding import number, packed
from hint_lightning.reporting.explorer.layer_overview import layer_overview
from hint_lightning.reporting.explorer.shown_run import ConfinedSeries, Part, ShownRun
from hint_lightning.storage.snapshot import Snapshot

_TOP = 10
_SCORES_NOT_SHOWN = {
    "fit_images",
    "noise_turnover",
    "readability_among_siblings_high",
    "readability_among_siblings_low",
    "readability_trials",
    "trials",
}


class HintRun(ShownRun[History]):
    """The parts from ``frame`` to ``crops`` are of one layer in one snapshot. The others span the run."""

    parts = ("overview", "frame", "matrix", "reliance", "pictures", "crops", "circuit", "comparison", "seeds")

    def __init__(self, series: ConfinedSeries, *, exact: bool) -> None:
        super().__init__(History, series)
        self._matrix_type = torch.int16 if exact else torch.int8
        self._curves: dict[str, Curves] = {}

    def refresh(self) -> None:
        super().refresh()
        self._curves.clear()

    def read_all(self) -> None:
        _ = self.history.layers  # which keeps what the curves need of each snapshot

    def curves(self, layer: str) -> Curves:
        """A layer's scores over the run."""
        if layer not in self._curves:
            self._curves[layer] = self.history.curves(layer)
        return self._curves[layer]

    def overview(self) -> Part:
        """Each layer's concepts, curves and verdicts, and which circuits there are."""
        timeline = self.timeline()
        layers = [
            layer_overview(layer, self.curves(layer), self.history.curves(layer, baseline=True), timeline)
            for layer in self.history.layers
        ]
        circuits, problems = self._circuits()
        listed = [{"concept": circuit.concept, "snapshot": timeline.place_of(index)} for index, circuit in circuits]
        return self.outline(problems) | {
            "layers": layers,
            "threshold": PRESENT,
            "circuits": listed,
            "summary": _summary(self.history),
        }

    def frame(self, snapshot: Snapshot[LayerResult], layer: str) -> Part:
        """Each concept's scores, its top neurons by Shapley value and by reliance, and every neuron's name."""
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
            "names": _names(result.names),
        }

    def matrix(self, snapshot: Snapshot[LayerResult], layer: str) -> Part:
        """Shapley values, negative where a neuron speaks against a concept, and each concept's total."""
        result = self._result(snapshot, layer)
        totals = list(map(number, result.shapley.sum(0).tolist()))
        return self._coded(result, result.shapley, result.signs) | {"totals": totals}

    def reliance(self, snapshot: Snapshot[LayerResult], layer: str) -> Part:
        """Each neuron's reliance for each concept."""
        result = self._result(snapshot, layer)
        return self._coded(result, result.reliance.abs(), result.reliance)

    def pictures(self, snapshot: Snapshot[LayerResult], layer: str, concept: str = "", neuron: str = "") -> Part:
        """The gallery, one neuron's crops, and for one or all concepts the mistakes and the top neurons' crops."""
        result = self._result(snapshot, layer)
        rankings = ["shapley", "reliance"] if result.has_reliance else ["shapley"]
        concepts = [concept] if concept else result.concepts
        neurons = [int(neuron)] if neuron else []
        for name, ranking in itertools.product(concepts, rankings):
            neurons += result.top_neurons(name, by=ranking)
        gallery = None
        if result.gallery:
            gallery = sheets.gallery(result.gallery) | {"names": result.gallery_labels}
        mistakes = sheets.mistakes(result, [result.column(name) for name in concepts])
        return {"gallery": gallery, "crops": sheets.crops(result.crops, neurons), **mistakes}

    def crops(self, snapshot: Snapshot[LayerResult], layer: str, neuron: str = "") -> Part:
        """The crops of one neuron, or of all."""
        result = self._result(snapshot, layer)
        return {"crops": sheets.crops(result.crops, [int(neuron)] if neuron else result.neurons)}

    def circuit(self, place: str) -> Part:
        """One of the overview's circuits. Without names of its own, it takes those of its snapshot."""
        index, circuit = self._circuits()[0][int(place)]
        snapshot = self.history[index]
        layers = []
        for layer, neurons in circuit.nodes.items():
            watched = _watched_as(layer, list(snapshot))
            names = circuit.names.get(layer) or (snapshot[watched].names if watched else {})
            layers.append(
                {
                    "name": layer,
                    "watched": watched,
                    "nodes": [[neuron, number(circuit.reliance[layer][neuron])] for neuron in neurons],
                    "names": _names({neuron: names[neuron] for neuron in neurons if neuron in names}),
                    "crops": sheets.crops(circuit.crops.get(layer), neurons) if self.shows_images else None,
                }
            )
        edges = [edge._asdict() | {"weight": number(edge.weight)} for edge in circuit.edges]
        return {"layers": layers, "edges": edges, "images": circuit.images, "other_images": circuit.other_images}

    def comparison(self, layer: str, other: "HintRun", other_layer: str) -> Part:
        """How another run differs, for each concept that both have."""
        mine = self.history.curves(layer, baseline=True)
        theirs = other.history.curves(other_layer, baseline=True)
        concepts = [
            {
                "name": found.concept,
                "timing": found.timing_in_words,
                "strength": found.strength,
                "reason": found.reason,
                "cause": found.change and found.change.reason.partition(":")[0],
            }
            for found in compare_curves(mine, theirs)
        ]
        return {"concepts": concepts}

    def seeds(self, layer: str, a: list["HintRun"], b: list["HintRun"]) -> Part:
        """Whether two groups of runs differ by more than their seeds do, for each concept."""
        table = compare_runs({"A": [run.history for run in a], "B": [run.history for run in b]}, layer)
        concepts = []
        for name, verdict, reason, best in table[["verdict", "reason", "best"]].itertuples():
            concept = {"name": name, "verdict": verdict, "reason": reason}
            if verdict == "different":
                concept["best"] = best
            if verdict == "unknown":
                concept["cause"] = reason.rpartition(": ")[2]  # what comes before are this concept's own numbers
            concepts.append(concept)
        return {"concepts": concepts}

    def _circuits(self) -> tuple[list[tuple[int, Circuit]], list[str]]:
        return saved_circuits(self._series, self.history.stamps)

    def _coded(self, result: LayerResult, sizes: Tensor, signs: Tensor) -> Part:
        """Concepts by neurons, as ``size = peak * (code / steps) ** 2``. The square gives small values finer steps."""
        peaks = sizes.amax(0)
        steps = torch.iinfo(self._matrix_type).max
        codes = (sizes / peaks).sqrt() * torch.where(signs < 0, -steps, steps)
        return {
            "neurons": result.neurons,
            "codes": packed(codes.T.nan_to_num(0).round().to(self._matrix_type)),
            "steps": steps,
            "peaks": list(map(number, peaks.tolist())),
        }

    def _result(self, snapshot: Snapshot[LayerResult], layer: str) -> LayerResult:
        if layer not in snapshot:
            raise ConfigurationError(f"This snapshot has no results for {layer}.")
        if snapshot[layer].hierarchy.concepts != self.curves(layer).hierarchy.concepts:
            raise ConfigurationError("This snapshot has other concepts than the rest. Read it with load_history.")
        return snapshot[layer]


def _summary(history: History) -> Part | None:
    """The closing text's part about whole layers."""
    summary = sum_up(history, with_concepts=False)
    if summary is None:
        return None
    layers = []
    for name, change in summary.layers.items():
        values = {key: number(value) if isinstance(value, float) else value for key, value in vars(change).items()}
        layers.append({"name": name, **values})
    return {
        "finding": summary.about_layers(),
        "layers": layers,
        "measure": summary.end.measure if summary.end else None,
        "remarks": list(filter(None, [summary.about_head(), " ".join(summary.advice())])),
    }


def _names(names: Mapping[int, NeuronName]) -> str:
    """As they are stored, which is compressed JSON. Unpacking a wide layer's would slow every step of the slider."""
    return base64.b64encode(NeuronNames.from_names(names).packed.numpy().tobytes()).decode()


def _watched_as(layer: str, watched: list[str]) -> str | None:
    """A circuit that was traced on ``module.net`` calls the run's ``net.stage3`` only ``stage3``."""
    found = [layer] if layer in watched else [name for name in watched if name.endswith(f".{layer}")]
    return found[0] if len(found) == 1 else None


def _score(result: LayerResult, concept: str) -> Part:
    score = result.score(concept)
    shown = {name: value for name, value in vars(score).items() if name not in _SCORES_NOT_SHOWN}
    values = {name: number(value) if isinstance(value, float) else value for name, value in shown.items()}
    if ablation := result.ablations.get(concept):
        values |= {"accuracy_lost": number(ablation.lost), "random_lost": number(ablation.random_lost)}
        values["ablated_by"] = RANKINGS[ablation.by]
    return values | {name: getattr(score, name) for name in ("beats_controls", "readability_beats_controls")}


def _relied_on(result: LayerResult) -> list[list[list[float | None]]] | None:
    """For each concept, its top neurons with a positive reliance, and that."""
    if not result.has_reliance:
        return None
    best = top_rows(result.reliance, _TOP)
    values = result.reliance.gather(0, best)
    lists = []
    for rows, reliances in zip(best.T.tolist(), values.T.tolist(), strict=True):
        pairs = zip(rows, reliances, strict=True)
        lists.append([[result.neurons[row], number(value)] for row, value in pairs if value > 0])
    return lists
