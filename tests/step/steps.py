"""Modules whose validation step is a function, and what a probe finds in that step's own activations."""

import copy

import lightning.pytorch as pl
import numpy as np
import torch
from sklearn.linear_model import RidgeCV
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch.nn import functional
from torch.utils.data import TensorDataset

from hint_lightning import HintCallback, explain
from tests import tiny

DATA = tiny.patches(72, seed=1)
IMAGES, LABELS = DATA.tensors
OPTIONS = {"hierarchy": tiny.HIERARCHY, "permutations": 2}


def prepared(images):
    return (images - 1.5) * 4


class Stepping(pl.LightningModule):
    """It has no forward. It trains ``net`` plainly, and validates by ``step(self, batch)``."""

    def __init__(self, step, **parts):
        super().__init__()
        self.step = step
        for name, part in ({"net": tiny.network()} | parts).items():
            setattr(self, name, part)

    def training_step(self, batch, batch_idx):
        return functional.cross_entropy(self.net(batch[0]), batch[1])

    def validation_step(self, batch, batch_idx):
        self.step(self, batch)

    def configure_optimizers(self):
        return torch.optim.SGD([weight for weight in self.parameters() if weight.requires_grad], 0.05)


class Forwarding(Stepping):
    def forward(self, images):
        return self.net(images)


def hint(**options):
    return HintCallback(**OPTIONS | {"strict": True} | options)


def validate(folder, module, callback=None, data=DATA, batch_size=16, **options):
    callback = hint() if callback is None else callback
    loader = tiny.loader(data, None if isinstance(data, list) else batch_size)
    tiny.trainer(folder, [callback], **options).validate(module, loader, verbose=False)
    assert tiny.hooks_on(module) == 0
    return callback.history[-1]


def explained(net, images=IMAGES, labels=LABELS, layer="late", **options):
    loader = tiny.loader(TensorDataset(images, labels))
    return explain(net, loader, layers=layer, progress=False, **OPTIONS | options).result


def averages(net, images):
    """The means of ``late``, without the package."""
    with torch.no_grad():
        return copy.deepcopy(net).eval()[:2](images).mean((2, 3))


def of_averages(rows, labels=LABELS):
    """The readability that the package gives to these very rows."""
    found = explained(torch.nn.Sequential(torch.nn.Identity()), rows, labels, "0", regions="image")
    return found.scores["readability"]


def scikit_readability(rows, truth):
    probe = make_pipeline(StandardScaler(), RidgeCV(np.logspace(-1, 4, 11)))
    rows, truth = np.asarray(rows, dtype=np.float64), np.asarray(truth)
    return roc_auc_score(
        truth, cross_val_predict(probe, rows, truth, cv=StratifiedKFold(5, shuffle=True, random_state=0))
    )
