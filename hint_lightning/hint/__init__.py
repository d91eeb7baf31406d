"""HINT: hierarchical neuron concept explanations (Wang, Lee and Qi, CVPR 2022)."""

from hint_lightning.hint.ablation import Ablation
from hint_lightning.hint.associations import Link, SharedNeuron
from hint_lightning.hint.changes import Change
from hint_lightning.hint.circuit import Circuit, Edge
from hint_lightning.hint.comparison import Comparison
from hint_lightning.hint.curves import Curves
from hint_lightning.hint.emergence import Event
from hint_lightning.hint.fit import ConceptClassifier
from hint_lightning.hint.history import History
from hint_lightning.hint.layer_names import name_neurons
from hint_lightning.hint.names import NeuronName
from hint_lightning.hint.onset import Onset
from hint_lightning.hint.order import Order
from hint_lightning.hint.result import LayerResult
from hint_lightning.hint.score import Score
from hint_lightning.hint.seeds import compare_runs
from hint_lightning.hint.standalone import ablate, explain
from hint_lightning.hint.targets import Targets
from hint_lightning.hint.tracing import trace_circuit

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
