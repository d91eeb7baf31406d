"""A tiny generative bottleneck, with BatchNorm in its frozen encoder and dropout on its training images."""

from torch import nn

from hint_lightning import ConceptGroundingCallback
from hint_lightning.bottleneck import ConceptBottleneck
from hint_lightning.synthetic.exact_generator import CLASSES, CONCEPTS, ExactEncoder, ExactGenerator, exact_samples

CALLBACK = ConceptGroundingCallback


class NoisyBottleneck(ConceptBottleneck):
    def __init__(self):
        encoder = nn.Sequential(ExactEncoder(), nn.BatchNorm1d(ExactGenerator.styles))
        super().__init__(encoder, ExactGenerator(), concepts=CONCEPTS, classes=CLASSES)
        self.dropout = nn.Dropout(0.1)

    def training_step(self, batch, batch_idx):
        return super().training_step({**batch, "image": self.dropout(batch["image"])}, batch_idx)


def module():
    return NoisyBottleneck()


def datasets():
    return exact_samples(32, seed=0), exact_samples(13, seed=1)


def callback(**options):
    return ConceptGroundingCallback(**{"examples": 1, **options})
