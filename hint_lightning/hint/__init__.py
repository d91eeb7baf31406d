"""HINT: hierarchical neuron concept explanations (Wang, Lee and Qi, CVPR 2022)."""

from hint_lightning.hint.circuits.circuit import Circuit, Edge
from hint_lightning.hint.circuits.tracing import trace_circuit
from hint_lightning.hint.history.comparison import Comparison
from hint_lightning.hint.history.curves import Curves
from hint_lightning.hint.history.emergence import Event
from hint_lightning.hint.history.history import History
from hint_lightning.hint.history.layer_changes import LayerChange
from hint_lightning.hint.history.onset import Onset
from hint_lightning.hint.history.order import Order
from hint_lightning.hint.history.seeds import compare_runs
from hint_lightning.hint.measures.ablation import Ablation
from hint_lightning.hint.measures.fit import ConceptClassifier
from hint_lightning.hint.pipeline.standalone import ablate, explain
from hint_lightning.hint.result.associations import Link, SharedNeuron
from hint_lightning.hint.result.layer_result import LayerResult
from hint_lightning.hint.result.score import Score
from hint_lightning.hint.stats.changes import Change
from hint_lightning.hint.targets.base import Targets
from hint_lightning.language.naming.neuron_name import NeuronName
from hint_lightning.language.naming.standalone import name_neurons

__all__ = [
    "Ablation",
    "Change",
    "Circuit",
    "Comparison",
    "ConceptClassifier",
    "Curves",
    "Edge",
    "Event",
    "History",
    "LayerChange",
    "LayerResult",
    "Link",
    "NeuronName",
    "Onset",
    "Order",
    "Score",
    "SharedNeuron",
    "Targets",
    "ablate",
    "compare_runs",
    "explain",
    "name_neurons",
    "trace_circuit",
]
