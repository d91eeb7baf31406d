"""`CausalConceptCallback` in the contract that every callback keeps."""

import torch
from lightning.pytorch import LightningModule
from torch import nn
from torch.nn import functional

from hint_lightning import CausalConceptCallback
from hint_lightning.synthetic.patches import Patches

CALLBACK = CausalConceptCallback


class Classifier(LightningModule):
    def __init__(self):
        super().__init__()
        self.stage1 = nn.Sequential(nn.Conv2d(3, 6, 4, 4), nn.BatchNorm2d(6), nn.ReLU(inplace=True))
        self.stage2 = nn.Sequential(nn.Conv2d(6, 6, 2, 2), nn.BatchNorm2d(6, momentum=0.5), nn.ReLU(inplace=True))
        self.head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(0.1), nn.Linear(6, 2))

    def forward(self, images):
        return self.head(self.stage2(self.stage1(images)))

    def training_step(self, batch, batch_idx):
        return functional.cross_entropy(self(batch[0]), batch[1])

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        self.log("loss", functional.cross_entropy(self(batch[0]), batch[1]))

    def test_step(self, batch, batch_idx, dataloader_idx=0):
        self.validation_step(batch, batch_idx)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1, momentum=0.9)


def module():
    return Classifier()


def datasets():
    return Patches.generate(32, seed=0), Patches.generate(21, seed=1)


def callback(**options):
    small = {"layers": ["stage1", "stage2"], "n_concepts": 2, "steps": 3, "trials": 32, "min_agreement": 0}
    return CausalConceptCallback(**{**small, "every_n_epochs": 1, **options})
