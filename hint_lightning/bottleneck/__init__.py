"""The generative concept bottleneck: concepts read from a generator's latents, which can show their evidence."""

from hint_lightning.bottleneck.adversarial import GeneratorTraining
from hint_lightning.bottleneck.augmentation import RandomViews, differentiable_augment
from hint_lightning.bottleneck.data import ConceptImages
from hint_lightning.bottleneck.encoder import PyramidEncoder
from hint_lightning.bottleneck.generator import Discriminator, StyleGenerator
from hint_lightning.bottleneck.grounding import Grounding, GroundingOptions, ground
from hint_lightning.bottleneck.inversion import EncoderTraining
from hint_lightning.bottleneck.model import ConceptBottleneck, Prediction
from hint_lightning.bottleneck.pretrained import PretrainedFeatures
from hint_lightning.bottleneck.result import BottleneckHistory, BottleneckResult, ConceptScore
from hint_lightning.bottleneck.sketch import SketchEncoder, SketchGenerator
from hint_lightning.bottleneck.specificity import MaskCheck

__all__ = [
    "BottleneckHistory",
    "BottleneckResult",
    "ConceptBottleneck",
    "ConceptImages",
    "ConceptScore",
    "Discriminator",
    "EncoderTraining",
    "GeneratorTraining",
    "Grounding",
    "GroundingOptions",
    "MaskCheck",
    "Prediction",
    "PretrainedFeatures",
    "PyramidEncoder",
    "RandomViews",
    "SketchEncoder",
    "SketchGenerator",
    "StyleGenerator",
    "differentiable_augment",
    "ground",
]
