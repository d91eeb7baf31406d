"""Wide layers and thousands of classes take ways that save memory. They must give the same, and fit."""

import subprocess
import sys

import pytest
import torch
from torch import nn

from hint_lightning import ConfigurationError, explain
from hint_lightning.hint.measures import moments, shapley
from tests import tiny


@pytest.mark.parametrize(
    "options", [{}, {"classifier": "logistic"}, {"shapley": "paper", "neurons": list(range(20))}], ids=str
)
def test_the_ways_for_large_matrices_give_the_same(monkeypatch, options):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 300, 3, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Conv2d(300, 6, 1))
    options = {"layers": "1", "hierarchy": tiny.HIERARCHY, "permutations": 4, "progress": False, **options}
    batches = tiny.loader(tiny.patches(120))
    expected = explain(model, batches, **options).result
    monkeypatch.setattr(
        moments, "_type_for", lambda values: torch.float32 if values in (300**2, 3600) else torch.float64
    )
    monkeypatch.setattr(shapley, "LARGE", 0)
    monkeypatch.setattr(shapley, "_NEURONS_AT_ONCE", 128)
    tiny.assert_same_result(explain(model, batches, **options).result, expected, 5e-3)


def test_too_many_classes_for_so_many_neurons_are_refused_at_once():
    model = nn.Sequential(nn.Conv2d(1, 4096, 1), nn.Conv2d(4096, 1, 1), nn.Flatten(), nn.Linear(1, 32768))
    with pytest.raises(ConfigurationError, match="4096 neurons, and the limit is 2048 with 32768 classes"):
        explain(model, [(torch.rand(4, 1, 1, 1), 9000 * torch.arange(4))], layers="0", progress=False)


AT_THE_LIMIT = """
import re, sys, pathlib, torch
from torch import nn
from hint_lightning import CausalConceptCallback, HintCallback
from tests import tiny
method, (neurons, classes, images, side) = sys.argv[2], map(int, sys.argv[3:])
net = nn.Sequential(nn.Conv2d(3, neurons, 1), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
net.append(nn.Linear(neurons, classes))
data = torch.utils.data.TensorDataset(torch.randn(images, 3, side, side), torch.arange(images) * classes // images)
callback = HintCallback("net.1", permutations=8) if method == "hint" else CausalConceptCallback(steps=2)
tiny.fit(sys.argv[1], [callback], tiny.Module(net), tiny.loader(data, 64), max_epochs=1)
assert callback.history[-1]
print(re.findall(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[0])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    "sizes",
    [
        pytest.param(("hint", 8192, 6, 2048, 4), marks=pytest.mark.release),
        pytest.param(("hint", 2048, 32768, 2048, 4), marks=pytest.mark.release),
        pytest.param(("causal", 16, 32768, 2048, 2), marks=pytest.mark.release),
    ],
    ids=str,
)
def test_each_stated_limit_fits_in_6_gb(sizes, tmp_path, request):
    command = [sys.executable, "-W", "ignore", "-c", AT_THE_LIMIT, tmp_path, *map(str, sizes)]
    kilobytes = int(subprocess.check_output(command, cwd=request.config.rootpath).split()[-1])
    print(f"{kilobytes / 1e6:.1f} GB")
    assert kilobytes < 6e6
