import importlib
import pkgutil

import pytest
import torch
from torch.utils.data import DataLoader

from tests import tiny
from tests.contract import cases

NAMES = [module.name for module in pkgutil.iter_modules(cases.__path__)]


class Case:
    """One callback's tiny set-up from `cases`, and ways to run it."""

    def __init__(self, name, folder):
        self.source, self.folder = importlib.import_module(f"{cases.__name__}.{name}"), folder
        self.callback, self.method = self.source.callback, self.source.CALLBACK.history_type.method

    def module(self):
        torch.manual_seed(0)
        return self.source.module()

    def loaders(self):
        (train, val), collate = self.source.datasets(), getattr(self.source, "collate", None)
        shared = torch.Generator().manual_seed(0)  # so that one more pass over either loader would show
        return (
            DataLoader(train, 8, shuffle=True, collate_fn=collate, generator=shared),
            DataLoader(val, 8, collate_fn=collate, generator=shared),
        )

    def fit(self, *callbacks, ckpt_path=None, **options):
        loaders, module = self.loaders(), self.module()
        trainer = tiny.trainer(self.folder, callbacks, **{"limit_train_batches": 4, **options})
        trainer.fit(module, *loaders, ckpt_path=ckpt_path)
        return trainer


@pytest.fixture(params=NAMES)
def case(request, tmp_path):
    return Case(request.param, tmp_path)
