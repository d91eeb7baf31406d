import os
from pathlib import Path

import pytest
import torch

if "PYTEST_XDIST_WORKER" in os.environ:
    torch.set_num_threads(1)


@pytest.fixture(scope="session")
def shared_data():
    """The folder that holds imagenet-sample and tiny-imagenet-20."""
    folder = Path(os.environ.get("HINT_LIGHTNING_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("set HINT_LIGHTNING_DATA to run the tests on real images")
    return folder
