import shutil

import pytest

from hint_lightning import ConceptHierarchy
from tests import tiny
from tests.compatibility.test_stored import STORED

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>"
GROUPS = {"animal": ["dog", "bird"], "dog": ["husky", "pug"], "bird": ["robin", "owl"], MARKUP: ["car", "bus"]}


def train(folder, epochs=4, **options):
    hint = tiny.hint(layers=["net.early", "net.late"], hierarchy=ConceptHierarchy.from_dict(GROUPS, tiny.CLASSES))
    tiny.fit(folder, [hint], val=tiny.loader(tiny.patches(240, seed=1), 80), max_epochs=epochs, **options)
    return hint.history


@pytest.fixture(scope="session")
def logs(tmp_path_factory):
    """Two runs of HINT, of which "other" has a damaged file, and one of each companion."""
    folder = tmp_path_factory.mktemp("logs")
    train(folder / "other", module=tiny.Module(tiny.network(seed=1)))
    (folder / "other" / "hint" / "hint-000001.safetensors").write_bytes(b"cut off")
    train(folder / "first")
    for method in ("causal", "bottleneck", "min_entropy"):
        shutil.copytree(STORED / method, folder / "companions" / method)
    return folder
