"""A replay leaves no trace. Where it cannot be had, what needs none is kept, and the rest is not measured."""

import copy
import itertools
import random
from collections import deque
from queue import SimpleQueue
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from hint_lightning import CausalConceptCallback, HintWarning, ShortcutCallback
from hint_lightning.causal import explain_causes
from hint_lightning.model.network import Network
from tests import tiny
from tests.step.steps import DATA, IMAGES, Forwarding, explained, hint, prepared, validate

SEEN = []


class Holder(nn.Module):
    shared = {}  # noqa: RUF012

    def __init__(self):
        super().__init__()
        self.items, self.table, self.kinds, self.recent = [1], {"a": [2]}, {3}, deque([4], maxlen=1)
        self.tracker = SimpleNamespace(count=0, history=[])
        self.total, self.array = torch.zeros(2), np.zeros(2)
        self.generators = torch.Generator().manual_seed(0), np.random.default_rng(0), random.Random(0)
        self.hooked, self.calls = hooked, calls = [], [0]

        def hook(module, inputs, output):
            hooked.append(output)
            calls[0] += 1

        self.register_forward_hook(hook)

    def forward(self, images):
        self.items.append(0), self.table["a"].clear(), self.kinds.add(0), self.recent.append(0)
        self.table["b"] = self.shared["c"] = 0
        self.tracker.count += 1
        self.tracker.history.append(0), SEEN.append(0)
        self.total += 1
        self.array += 1
        torch.rand(1, generator=self.generators[0]), self.generators[1].random(), self.generators[2].random()
        return images

    def state(self):
        numbers = self.generators[0].get_state().tolist(), self.generators[1].bit_generator.state
        held = self.items, self.table, self.kinds, self.recent, self.tracker, self.hooked, self.calls
        tensors = self.total.tolist(), self.array.tolist()
        return copy.deepcopy([held, tensors, numbers, self.generators[2].getstate(), self.shared, SEEN])


def test_all_that_a_pass_changes_in_place_is_put_back():
    network = Network(holder := Holder())
    before = holder.state()
    with network.observing():
        network.output(IMAGES)
        assert all(one != other for one, other in zip(holder.state(), before, strict=True))
    assert holder.state() == before


def same_training(folder, make_module, callback):
    watched = tiny.fit(folder, [callback], make_module()).lightning_module
    tiny.assert_same_weights(watched, tiny.fit(folder, [], make_module()).lightning_module)
    return watched


class Penalised(Forwarding):
    """Its hook keeps outputs where nothing could put them back."""

    def __init__(self):
        super().__init__(lambda m, b: m.training_step(b, 0))
        self.kept = SimpleQueue()
        self.net.early.register_forward_hook(lambda module, inputs, output: self.kept.put(output))

    def training_step(self, batch, batch_idx):
        loss = super().training_step(batch, batch_idx)
        while not self.kept.empty():
            loss = loss + 0.1 * self.kept.get().mean()
        return loss


@pytest.mark.parametrize("kind", [hint, ShortcutCallback, lambda: CausalConceptCallback(steps=2, trials=32)])
def test_hooks_that_only_look_on_do_not_see_the_replay(tmp_path, kind):
    same_training(tmp_path, Penalised, callback := kind())
    assert callback.history[-1]


def test_a_hook_that_changes_the_output_is_replayed(tmp_path):
    module, callback = Forwarding(lambda m, b: m(b[0])), hint()
    with module.net.early.register_forward_hook(lambda module, inputs, output: prepared(output)):
        tiny.trainer(tmp_path, [callback]).validate(module, tiny.loader(DATA), verbose=False)
        tiny.assert_same_result(callback.history[-1].result, explained(module.net))


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.counter = itertools.count()

    def forward(self, images):
        return images + next(self.counter)


def test_replaying_stops_for_good_once_a_pass_has_left_a_trace(tmp_path):
    module = Forwarding(lambda m, b: m.noisy(b[0]), noisy=nn.Sequential(Counting(), tiny.network()))
    with pytest.warns(HintWarning, match="trace that cannot be undone"):
        tiny.fit(tmp_path, [callback := hint()], module, tiny.loader(DATA, 72), max_epochs=3)
    assert next(module.noisy[0].counter) == 4 + 2  # the steps, and the two passes that showed it
    assert [snapshot.result.regions for snapshot in callback.history] == ["image"] * 3


def with_batch_statistics():
    net = tiny.network()
    net.early[1] = nn.BatchNorm2d(8, track_running_stats=False)
    return Forwarding(lambda m, b: m(b[0]), net=net)


def test_a_model_that_depends_on_its_batch_keeps_what_needs_no_replay(tmp_path):
    callback = hint(ablation=2)
    with pytest.warns(HintWarning) as caught:
        module = same_training(tmp_path, with_batch_statistics, callback)
    assert any("not measured" in str(one.message) and "'net.early.1'" in str(one.message) for one in caught)
    found = callback.history[-1].result
    assert (found.regions, found.has_reliance, found.ablations, callback.history.baseline) == ("image", False, {}, None)
    with torch.no_grad():
        own = torch.cat([module.net.eval()[:2](images) for images, _ in tiny.loader()])
    expected = explained(nn.Sequential(nn.Identity()), own, tiny.patches(seed=1).tensors[1], "0", regions="image")
    tiny.assert_same_result(found, expected)


@pytest.mark.parametrize("kind", [ShortcutCallback, CausalConceptCallback])
def test_methods_that_need_a_replay_say_not_measured(tmp_path, kind):
    with pytest.warns(HintWarning, match="not measured"):
        same_training(tmp_path, with_batch_statistics, callback := kind(strict=True))
    assert "not measured" in callback.history[-1].failure


class Drifting(Forwarding):
    """From its second batch on, it calls the network with another argument."""

    def forward(self, images, shift=0):
        return self.net(images + shift)

    def validation_step(self, batch, batch_idx):
        self(batch[0], shift=3 * batch_idx)


def test_a_replay_that_fails_on_later_batches_gives_no_numbers_and_is_given_up(tmp_path):
    with pytest.warns(HintWarning, match="later batches were not the step's"):
        tiny.fit(tmp_path, [callback := hint()], Drifting(None))
    assert [bool(snapshot) for snapshot in callback.history] == [False, True]
    assert callback.history[-1].result.regions == "image"


def compiled(part, backend):
    torch._dynamo.reset()
    module = Forwarding(lambda m, b: m(prepared(b[0])))
    if part == "submodule":
        module.net = torch.compile(module.net, backend=backend)
    elif part == "in place":
        module.net.compile(backend=backend)
    return torch.compile(module, backend=backend) if part == "module" else module


@pytest.mark.parametrize(("part", "sanity"), [("module", 2), ("module", 0), ("submodule", 0), ("in place", 2)])
def test_compiled_steps_are_followed_and_compile_no_more_often(tmp_path, part, sanity):
    def graphs_of(callbacks):
        graphs = []
        module = compiled(part, lambda graph, inputs: graphs.append(graph.code) or graph)
        options = {"num_sanity_val_steps": sanity, "max_epochs": 1}
        trainer = tiny.fit(tmp_path, callbacks, module, tiny.loader(DATA, 24), **options)
        return sum("conv2d" in code for code in graphs), trainer.lightning_module

    callbacks = [hint(), hint(regions="image")]
    (count, watched), (expected, plain) = graphs_of(callbacks), graphs_of([])
    assert 0 < count <= expected
    tiny.assert_same_weights(watched, plain)
    for callback, regions in zip(callbacks, ["saliency", "image"], strict=True):
        tiny.assert_same_result(callback.history[-1].result, explained(plain.net, prepared(IMAGES), regions=regions))


def test_torchs_fused_encoder_layer_computes_what_it_would_without_the_callback(tmp_path):
    class Tokens(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.head = nn.Conv2d(3, 8, 3, 3), nn.Linear(8, 6)
            self.block = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)

        def forward(self, images):
            return self.head(self.block(self.embed(images).flatten(2).mT).mean(1))

    outputs = []
    module = Forwarding(lambda m, b: outputs.append(m(b[0])), net=Tokens())
    tiny.trainer(tmp_path).validate(module, tiny.loader(DATA), verbose=False)
    found = validate(tmp_path, module, hint(layers="net.block", regions="image")).result
    assert torch.cat(outputs[:5]).equal(torch.cat(outputs[5:]))
    tiny.assert_same_result(found, explained(module.net, layer="block", regions="image"))


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_causal_concepts_pass_through_activation_checkpoints(use_reentrant):
    class Checkpointed(nn.Sequential):
        def forward(self, images):
            return self[0].head(checkpoint(self[0][:2], images, use_reentrant=use_reentrant))

    options = {"layers": "0.late", "n_concepts": 2, "steps": 3, "trials": 64, "progress": False}
    one, other = (
        explain_causes(kind(tiny.network()), tiny.loader(), **options) for kind in (Checkpointed, nn.Sequential)
    )
    torch.testing.assert_close(one.to_record().tensors, other.to_record().tensors, equal_nan=True)
