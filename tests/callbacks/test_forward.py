"""Forward passes that do more than compute: they log, update metrics, rewrite weights or draw random numbers."""

import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torchmetrics import CatMetric, MeanMetric, MetricCollection, SumMetric

from hint_lightning import HintWarning
from hint_lightning.model.scope import observing
from hint_lightning.model.weights import copy_weights
from tests import tiny
from tests.contract.conftest import NAMES, Case
from tests.contract.test_contract import random_states

REWRITES = {
    "copy_": lambda layer: layer.weight.copy_(functional.normalize(layer.weight)),
    "data =": lambda layer: setattr(layer.weight, "data", layer.weight * 0.9),
    "data.mul_": lambda layer: layer.weight.data.mul_(0.9),
    "*=": lambda layer: layer.weight.data.__imul__(0.9),
    "a view": lambda layer: layer.weight.detach().T[1].add_(0.1),
    "an item": lambda layer: layer.weight.__setitem__(0, 0.5),
    "out=": lambda layer: torch.mul(layer.weight, 0.9, out=layer.weight.data),
    "inplace=": lambda layer: functional.relu(layer.weight, inplace=True),
    "init": lambda layer: nn.init.uniform_(layer.weight),
    "numpy": lambda layer: layer.weight.detach().numpy().fill(1),
    "max_norm": lambda layer: functional.embedding(torch.arange(2), layer.weight, max_norm=0.1),
    "a bag's max_norm": lambda layer: functional.embedding_bag(torch.arange(2)[None], layer.weight, max_norm=0.1),
    "a new parameter": lambda layer: setattr(layer, "weight", nn.Parameter(layer.weight * 0.9)),
}


@pytest.mark.parametrize("rewrite", REWRITES)
def test_a_rewritten_weight_holds_for_the_pass_and_is_put_back_even_after_an_error(rewrite):
    torch.manual_seed(0)
    layer = nn.Linear(4, 3)
    weight, address, before = layer.weight, layer.weight.data_ptr(), copy_weights(layer)

    def fail():
        with observing(layer), torch.no_grad():
            REWRITES[rewrite](layer)
            assert not layer.weight.equal(before["weight"])
            raise MemoryError

    with pytest.raises(MemoryError):
        fail()
    assert layer.weight is weight
    assert (weight.data_ptr(), weight.requires_grad) == (address, True)
    torch.testing.assert_close(layer.state_dict(), before, rtol=0, atol=0)


def test_weights_that_are_only_read_are_not_copied():
    net = nn.Sequential(nn.Linear(4, 3), nn.ReLU(inplace=True), nn.Linear(3, 2))
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile, observing(net):
        net(torch.ones(1, 4))
        net[2].bias.data.zero_()
    assert [event.name for event in profile.events()].count("aten::clone") == 1


def meddle(module):
    """Make the module's first weighted layer shrink its weight, log and update metrics whenever it runs."""
    layer = next(part for part in module.modules() if isinstance(part, nn.Conv2d | nn.BatchNorm1d))
    module.seen = MetricCollection({"sum": SumMetric(), "mean": MeanMetric(), "all": CatMetric()}, compute_groups=False)
    module.calls = SumMetric()

    def before_forward(layer, inputs):
        layer.weight.data.mul_(0.9999)  # so little that a replay still gives the step's activations
        size = inputs[0].detach().abs().mean()
        module.seen.update(size)
        module.calls(1)
        if module.trainer.validating:
            module.log("size", size, batch_size=1)
            module.log_dict({"images": float(len(inputs[0]))}, reduce_fx="sum", batch_size=1)

    layer.register_forward_pre_hook(before_forward)
    return module


@pytest.mark.parametrize("name", NAMES)
def test_such_a_model_trains_and_logs_as_without_the_callback(name, tmp_path):
    case, found = Case(name, tmp_path), []
    for callbacks in ([], [callback := case.callback(strict=True)]):
        module, trainer = meddle(case.module()), tiny.trainer(tmp_path, callbacks, max_epochs=1, limit_train_batches=2)
        trainer.fit(module, *case.loaders())
        logged = {key: value for key, value in trainer.callback_metrics.items() if not key.startswith(case.method)}
        found.append([module.state_dict(), logged, module.seen.compute(), module.calls.compute()])
    assert callback.history[-1]
    assert {"size", "images"} <= logged.keys()
    torch.testing.assert_close(*found, rtol=0, atol=0)


@pytest.mark.parametrize("step", ["observer", "add", "finish", "report"])
def test_a_failure_leaves_every_random_generator_where_it_was(tmp_path, monkeypatch, step):
    def draw_and_fail(*args):
        torch.rand(3), np.random.rand(3), random.random()
        raise torch.OutOfMemoryError("no memory left")

    def states_after(*callbacks):
        np.random.seed(0)
        random.seed(0)
        tiny.fit(tmp_path, callbacks, max_epochs=1)
        return random_states(), np.random.rand()

    tiny.break_at(monkeypatch, hint := tiny.hint(), step, draw_and_fail)
    with pytest.warns(HintWarning, match="no memory left"):
        assert states_after(hint) == states_after()
