import pytest
from torch.utils.data import DataLoader

from hint_lightning.causal import explain_causes
from hint_lightning.synthetic.patches import Patches, WiredPatchNet


@pytest.fixture(scope="session")
def patches():
    return Patches.generate(512)


@pytest.fixture(scope="session")
def wired(patches):
    """The wired network's neurons as concepts: 0 is A, 1 is B and 2 the background."""
    loader = DataLoader(patches, 64)
    return explain_causes(WiredPatchNet(), loader, layers=["parts", "colours"], n_concepts=None, trials=2048)


@pytest.fixture(scope="session")
def learned(patches):
    return explain_causes(WiredPatchNet(), DataLoader(patches, 64), layers="parts", steps=150, trials=2048)
