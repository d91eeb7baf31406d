"""Every method, on a stand-in that refuses what a Mac or a deterministic GPU would. test_stand_in.py runs this file."""

import sys

import pytest
import torch
from lightning.pytorch.utilities import move_data_to_device
from torch import nn
from torch.nn import functional

from hint_lightning import ablate, explain, name_neurons
from hint_lightning.bottleneck import differentiable_augment
from hint_lightning.core import devices
from hint_lightning.hint import trace_circuit
from hint_lightning.shortcuts import find_shortcuts, repair
from hint_lightning.synthetic.colour_words import WORDS, ColourWords, tinted_batches
from tests import kinds, tiny
from tests.bottleneck.test_sketch import train_both_stages
from tests.contract.conftest import NAMES, Case
from tests.device import rules, stand_in
from tests.device.shortcuts_on_stand_in import on_device
from tests.device.stand_in import DEVICE
from tests.language.planted import colour_copier
from tests.step import steps
from tests.step.test_views import MIRRORS

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(params=["deterministic", "mps"], autouse=True)
def device(request, monkeypatch):
    if request.param == "mps":
        monkeypatch.setattr(stand_in, "rules", [rules.mps])
        real = devices.statistics_device
        for module in [module for name, module in sys.modules.items() if name.startswith("hint_lightning")]:
            if vars(module).get("statistics_device") is real:
                monkeypatch.setattr(module, "statistics_device", lambda _: real(torch.device("mps")))
    else:
        monkeypatch.setattr(stand_in, "rules", [rules.deterministic_cuda])
        torch.set_deterministic_debug_mode("error")
    yield request.param
    assert torch.get_deterministic_debug_mode() == (0 if request.param == "mps" else 2)
    torch.set_deterministic_debug_mode("default")


def test_the_rules_refuse_what_torch_lists(device):
    images = torch.rand(1, 1, 6, 6).to(DEVICE)
    backward = torch.ops.aten._adaptive_avg_pool2d_backward  # an error in autograd's own thread would end the process
    refused = {
        "mps": [images.double, lambda: images.mode(2), lambda: functional.adaptive_avg_pool2d(images, 4)],
        "deterministic": [lambda: backward(images, images), lambda: images.median(2)],
    }
    for operation in refused[device]:
        with pytest.raises((RuntimeError, TypeError), match=r"MPS|deterministic"):
            operation()


@pytest.mark.parametrize("name", NAMES)
def test_each_callback_takes_its_snapshot(name, tmp_path):
    case = Case(name, tmp_path)
    callback = case.callback(strict=True)
    case.fit(callback, max_epochs=1, limit_train_batches=1, **stand_in.trainer_options())
    assert [stamp.failure for stamp in callback.history.stamps] == [None]


def test_a_frozen_backbone_with_adaptive_pooling(device):
    net = nn.Sequential(nn.Conv2d(3, 8, 1), nn.AdaptiveAvgPool2d(3), nn.Flatten(), nn.Linear(72, 6))
    options = {"layers": "0", "hierarchy": tiny.HIERARCHY, "permutations": 4, "progress": False}
    expected = explain(net, tiny.loader(), **options).result
    found = explain(net.to(DEVICE), move_data_to_device(list(tiny.loader()), DEVICE), **options).result
    tiny.assert_same_result(found, expected, 1e-2)


@pytest.mark.parametrize("kind", kinds.OPTIONS)
def test_each_kind_of_target(kind):
    batches = list(tiny.loader(kinds.Labelled(60), 30))
    options = {"layers": "late", "permutations": 4, "progress": False, **kinds.OPTIONS[kind]}
    found = explain(tiny.network().to(DEVICE), move_data_to_device(batches, DEVICE), **options).result
    tiny.assert_same_result(found, explain(tiny.network(), batches, **options).result, 1e-2)


def test_a_step_with_several_views(tmp_path):
    found = steps.validate(tmp_path, steps.Forwarding(MIRRORS["side by side"]), **stand_in.trainer_options())
    assert found.result.scores["readability"].max() > 0.9


def test_names_and_phrases():
    batches = [batch.to(DEVICE) for batch in tinted_batches()]
    model = colour_copier().to(DEVICE)
    options = {"language_model": ColourWords(), "progress": False, "vocabulary": WORDS}
    result = explain(model, batches, layers="copy", phrases=["red"], names=True, permutations=4, **options).result
    assert result.names[0].text == name_neurons(model, batches, "copy", **options)[0].text == "red"


def test_ablations_and_circuits():
    model = tiny.network().to(DEVICE)
    batches = move_data_to_device(list(tiny.loader()), DEVICE)
    result = explain(model, batches, layers="late", hierarchy=tiny.HIERARCHY, permutations=4, progress=False).result
    assert ablate(model, batches, result, "dog", top=2, fill="mean", controls=1, progress=False)["dog"].margin_lost
    assert trace_circuit(model, batches, "dog", ["early", "late"], tiny.HIERARCHY, top=3, progress=False).edges


def test_a_repair():
    model, batches = on_device("moving tag", 32)
    repaired = repair(model, batches, find_shortcuts(model, batches), steps=1, progress=False)
    assert not all(map(torch.equal, model.parameters(), repaired.parameters()))


def test_the_generators_training(tmp_path):
    images = torch.rand(4, 3, 32, 32).to(DEVICE).requires_grad_()
    differentiable_augment(images).sum().backward()
    assert images.grad.cpu().any()
    train_both_stages(tmp_path, 1, limit_train_batches=1, **stand_in.trainer_options())
