import gc
import os
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path

import pytest
import torch

from tests import scripts
from tests.project import manual

if "PYTEST_XDIST_WORKER" in os.environ:
    torch.set_num_threads(1)
    os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture(scope="session", autouse=True)
def _one_search_for_plugins():
    """Each Trainer would read every installed package's entry points again, and the tests make hundreds."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("lightning.fabric.utilities.registry.entry_points", cache(entry_points), raising=False)
        yield


@pytest.fixture(scope="session", autouse=True)
def _less_waiting():
    """Collections need not walk through all that was imported, and no test's file need outlive a power cut."""
    gc.freeze()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda file: None)
        yield


@pytest.fixture(autouse=True)
def _same_random_numbers():
    """A test's weights must not depend on the tests that its worker ran before it."""
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _usual_algorithms():
    """``Trainer(deterministic=True)`` changes the whole process."""
    yield
    torch.use_deterministic_algorithms(False)


@pytest.fixture(scope="session")
def shared_data():
    """The folder that holds imagenet-sample and tiny-imagenet-20."""
    folder = Path(os.environ.get("HINT_LIGHTNING_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("set HINT_LIGHTNING_DATA to run the tests on real images")
    return folder


@pytest.fixture
def run_example(request, tmp_path):
    """Run a script from examples/ as its user would, and give what it prints."""

    def run(script, *arguments):
        return scripts.run(request.config.rootpath / "examples" / script, list(map(str, arguments)), tmp_path)

    return run


@pytest.fixture
def run_documented(run_example, shared_data):
    """Run a script as the manual says, followed by flags that make it brief."""

    def run(script, *brief, place=0):
        return run_example(script, *manual.example_commands(script, shared_data)[place], *brief)

    return run
