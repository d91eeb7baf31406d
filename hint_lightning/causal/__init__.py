"""Concepts discovered by autoencoding a network's activations, and their causal effects on its prediction.

After Harradon, Druce and Ruttenberg, "Causal Learning and Explanation of Deep Neural Networks via Autoencoded
Activations" (arXiv 1802.00541).
"""

from hint_lightning.causal.analysis import explain_causes
from hint_lightning.causal.autoencoder import ConceptAutoencoder
from hint_lightning.causal.covering import Covering
from hint_lightning.causal.effects import effect, expected_effect, zeroing_effect
from hint_lightning.causal.graph import CausalGraph
from hint_lightning.causal.layer import LayerConcepts
from hint_lightning.causal.losses import LossWeights
from hint_lightning.causal.naming import KnownConcepts
from hint_lightning.causal.options import CausalOptions
from hint_lightning.causal.result import CausalHistory, CausalResult, ConceptEffect, ImageEffect

__all__ = [
    "CausalGraph",
    "CausalHistory",
    "CausalOptions",
    "CausalResult",
    "ConceptAutoencoder",
    "ConceptEffect",
    "Covering",
    "ImageEffect",
    "KnownConcepts",
    "LayerConcepts",
    "LossWeights",
    "effect",
    "expected_effect",
    "explain_causes",
    "zeroing_effect",
]
