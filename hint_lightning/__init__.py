"""Lightning callbacks that show concepts emerging in a network's neurons."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hint_lightning.callbacks.bottleneck import ConceptGroundingCallback
    from hint_lightning.callbacks.causal import CausalConceptCallback
    from hint_lightning.callbacks.hint import HintCallback
    from hint_lightning.callbacks.min_entropy import RegionEntropyCallback
    from hint_lightning.callbacks.pattern_concepts import pattern_concepts
    from hint_lightning.callbacks.patterns import PatternCallback
    from hint_lightning.callbacks.shortcuts import ShortcutCallback
    from hint_lightning.concepts import ConceptHierarchy
    from hint_lightning.core.errors import ConfigurationError, HintWarning, StoreError
    from hint_lightning.data.folders import image_folder
    from hint_lightning.hint import (
        Change,
        Circuit,
        History,
        LayerChange,
        LayerResult,
        ablate,
        compare_runs,
        explain,
        trace_circuit,
    )
    from hint_lightning.hint.circuits.files import save_circuit
    from hint_lightning.language import LanguageModel
    from hint_lightning.language.naming.neuron_name import NeuronName
    from hint_lightning.language.naming.standalone import name_neurons
    from hint_lightning.patterns import Pattern, Patterns, find_patterns
    from hint_lightning.reporting.circuit import draw_circuit
    from hint_lightning.reporting.concept_maps import draw_concept_maps
    from hint_lightning.reporting.figures import plot_history
    from hint_lightning.reporting.methods import load_history
    from hint_lightning.reporting.patterns import draw_patterns
    from hint_lightning.reporting.reliance import draw_reliance
    from hint_lightning.reporting.shortcuts import draw_evidence
    from hint_lightning.shortcuts import Suspect, find_shortcuts, repair
    from hint_lightning.storage.snapshot import Snapshot

__all__ = [
    "CausalConceptCallback",
    "Change",
    "Circuit",
    "ConceptGroundingCallback",
    "ConceptHierarchy",
    "ConfigurationError",
    "HintCallback",
    "HintWarning",
    "History",
    "LanguageModel",
    "LayerChange",
    "LayerResult",
    "NeuronName",
    "Pattern",
    "PatternCallback",
    "Patterns",
    "RegionEntropyCallback",
    "ShortcutCallback",
    "Snapshot",
    "StoreError",
    "Suspect",
    "ablate",
    "compare_runs",
    "draw_circuit",
    "draw_concept_maps",
    "draw_evidence",
    "draw_patterns",
    "draw_reliance",
    "explain",
    "find_patterns",
    "find_shortcuts",
    "image_folder",
    "load_history",
    "name_neurons",
    "pattern_concepts",
    "plot_history",
    "repair",
    "save_circuit",
    "trace_circuit",
]

# Names load on first use: TensorBoard imports this package at every start, and must not wait for torch.
_HOMES = {
    "callbacks.bottleneck": ["ConceptGroundingCallback"],
    "callbacks.causal": ["CausalConceptCallback"],
    "callbacks.hint": ["HintCallback"],
    "callbacks.min_entropy": ["RegionEntropyCallback"],
    "callbacks.pattern_concepts": ["pattern_concepts"],
    "callbacks.patterns": ["PatternCallback"],
    "callbacks.shortcuts": ["ShortcutCallback"],
    "concepts": ["ConceptHierarchy"],
    "core.errors": ["ConfigurationError", "HintWarning", "StoreError"],
    "data.folders": ["image_folder"],
    "storage.snapshot": ["Snapshot"],
    "hint": [
        "Change",
        "Circuit",
        "History",
        "LayerChange",
        "LayerResult",
        "ablate",
        "compare_runs",
        "explain",
        "trace_circuit",
    ],
    "hint.circuits.files": ["save_circuit"],
    "language.naming.standalone": ["name_neurons"],
    "language.naming.neuron_name": ["NeuronName"],
    "language": ["LanguageModel"],
    "patterns": ["Pattern", "Patterns", "find_patterns"],
    "reporting.patterns": ["draw_patterns"],
    "reporting.circuit": ["draw_circuit"],
    "reporting.concept_maps": ["draw_concept_maps"],
    "reporting.shortcuts": ["draw_evidence"],
    "reporting.figures": ["plot_history"],
    "reporting.methods": ["load_history"],
    "reporting.reliance": ["draw_reliance"],
    "shortcuts": ["Suspect", "find_shortcuts", "repair"],
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
