import pytest
import torch
from torch.utils.data import DataLoader

from hint_lightning import ConceptGroundingCallback
from hint_lightning.bottleneck import ConceptBottleneck
from hint_lightning.synthetic.exact_generator import CLASSES, CONCEPTS, ExactEncoder, ExactGenerator, exact_samples
from tests import tiny


def fit_exact(folder, relabel=lambda item: item, generator=None):
    """Train a bottleneck on the hand-made networks, and return it with the callback's last result."""
    torch.manual_seed(0)
    model = ConceptBottleneck(ExactEncoder(), generator or ExactGenerator(), concepts=CONCEPTS, classes=CLASSES)
    train, val = ([relabel(item) for item in exact_samples(count, seed=count)] for count in (512, 64))
    callback = ConceptGroundingCallback(strict=True)
    trainer = tiny.trainer(folder, [callback], max_epochs=8, check_val_every_n_epoch=8)
    trainer.fit(model, DataLoader(train, 32, shuffle=True), DataLoader(val, 32))
    return model, callback.history[-1].result


@pytest.fixture(scope="session")
def exact(tmp_path_factory):
    return fit_exact(tmp_path_factory.mktemp("exact"))


@pytest.fixture(scope="session")
def batch():
    return next(iter(DataLoader(exact_samples(64, seed=7), 64)))
