from contextlib import nullcontext

import pytest

from tests import tiny
from tests.device import gpu
from tests.device.meter import meter


@pytest.fixture(autouse=True)
def _fresh_meter():
    meter.__init__()
    with gpu.counting_waits() if tiny.ON_CUDA else nullcontext():
        yield
