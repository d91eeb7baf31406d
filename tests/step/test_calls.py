"""The callback measures the network that the step calls, on the inputs that it gives it."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import TensorDataset

from hint_lightning import CausalConceptCallback, ConfigurationError, HintWarning, ShortcutCallback, load_history
from hint_lightning.synthetic import toy
from tests import tiny
from tests.step.steps import (
    DATA,
    IMAGES,
    LABELS,
    Forwarding,
    Stepping,
    explained,
    hint,
    prepared,
    validate,
)

STEPS = {
    "its only network": lambda m, b: m.net(prepared(b[0])),
    "forward": lambda m, b: m(prepared(b[0])),
    "forward, called directly": lambda m, b: m.forward(prepared(b[0])),
    "by keyword": lambda m, b: m(images=prepared(b[0])),
    "in place": lambda m, b: m(b[0].sub_(1.5).mul_(4)),
    "and spoils its input afterwards": lambda m, b: (m(x := prepared(b[0])), x.zero_()),
    "and a few images again": lambda m, b: (m(prepared(b[0])), m(b[0][:3])),
    "in pieces": lambda m, b: [m(piece) for piece in prepared(b[0]).split(5)],
    "one at a time": lambda m, b: [m(image[None]) for image in prepared(b[0])],
    "in another order": lambda m, b: m(prepared(b[0]).flip(0)),
    "beside images of its own": lambda m, b: m(torch.cat([prepared(b[0]), torch.randn_like(b[0])])),
}


@pytest.mark.parametrize("regions", ["saliency", "image"])
@pytest.mark.parametrize("step", STEPS)
def test_the_result_is_that_of_the_steps_own_inputs(tmp_path, step, regions):
    module = Forwarding(STEPS[step])
    found = validate(tmp_path, module, hint(layers="net.late", regions=regions)).result
    tiny.assert_same_result(found, explained(module.net, prepared(IMAGES), regions=regions))
    unprepared = explained(module.net, regions=regions)
    assert (found.shapley - unprepared.shapley).norm() > 0.1 * found.shapley.norm()


def test_bytes_with_their_channels_last(tmp_path):
    pixels = (IMAGES * 40 + 60).clamp(0, 255).byte().permute(0, 2, 3, 1)
    module = Stepping(lambda m, b: m.net(b[0].permute(0, 3, 1, 2) / 64))
    found = validate(tmp_path, module, data=TensorDataset(pixels, LABELS))["net.late"]
    tiny.assert_same_result(found, explained(module.net, pixels.permute(0, 3, 1, 2) / 64))


def test_images_that_the_step_leaves_out_are_not_counted(tmp_path):
    module = Forwarding(lambda m, b: m(prepared(b[0][b[1] != 2])))
    with pytest.warns(HintWarning, match="'robin'"):
        found = validate(tmp_path, module).result
    assert found.counts["probed"] == 60
    assert found.score("robin").readability_images == 0
    assert found.score("vehicle").readability > 0.95


JOINS = {
    "as it is": (lambda net: (net[:2], net.head), lambda maps: maps),
    "pooled": (lambda net: (net[:2], net.head[-1]), lambda maps: maps.mean((2, 3))),
    "flattened": (lambda net: (nn.Sequential(net[:2], net.head[0]), net.head[-1]), lambda maps: maps.flatten(1)),
}


@pytest.mark.parametrize("join", JOINS)
def test_a_backbone_and_a_head_that_the_step_joins_give_reliance(tmp_path, join):
    split, between = JOINS[join]
    net = tiny.network()
    backbone, head = split(net)
    module = Stepping(lambda m, b: m.head(between(m.net(b[0]))), net=backbone, head=head)
    found = validate(tmp_path, module).result
    assert found.has_reliance
    tiny.assert_same_result(found, explained(net))


def test_the_trained_network_is_taken_before_a_larger_teacher(tmp_path):
    teacher = nn.Sequential(tiny.network(64, seed=1), nn.Linear(64, 6)).requires_grad_(False)
    module = Stepping(lambda m, b: (m.teacher(b[0]), m.net(b[0])), teacher=teacher)
    assert list(validate(tmp_path, module)) == ["net.early", "net.late"]
    found = validate(tmp_path / "named", module, hint(layers="teacher.0.late")).result
    tiny.assert_same_result(found, explained(teacher, layer="0.late"))


def test_layers_of_two_networks_are_both_read(tmp_path):
    module = Stepping(lambda m, b: (m.net(b[0]), m.other(b[0])), other=tiny.network(seed=1))
    with pytest.warns(HintWarning, match="not measured"):
        found = validate(tmp_path, module, hint(layers=["net.late", "other.late"]))
    for name in ("net", "other"):
        tiny.assert_same_result(found[f"{name}.late"], explained(getattr(module, name), regions="image"))


def test_a_named_twin_that_the_step_does_not_run_gets_the_steps_inputs(tmp_path):
    module = Forwarding(lambda m, b: m.ema(prepared(b[0])), ema=tiny.network(seed=1))
    found = validate(tmp_path, module, hint(layers="net.late")).result
    tiny.assert_same_result(found, explained(module.net, prepared(IMAGES)))


def test_a_step_that_changes_its_network_is_followed(tmp_path):
    module = Forwarding(lambda m, b: (m.ema if m.current_epoch else m.net)(b[0]), ema=tiny.network(seed=1))
    callback = hint()
    tiny.fit(tmp_path, [callback], module)
    assert [snapshot.result.layer for snapshot in callback.history] == ["net.late", "ema.late"]


class Conditioned(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = tiny.network()

    def forward(self, pixel_values, gain=None, *, power=1, names=None):
        return {"logits": self.net(pixel_values if gain is None else pixel_values * gain[:, None, None, None] ** power)}


def test_other_inputs_and_fixed_arguments_are_replayed(tmp_path):
    gain = 1 + torch.rand(len(IMAGES))
    batches = [
        {"pixel_values": x, "gain": g, "labels": y, "names": ["a"] * len(x)}
        for x, g, y in tiny.loader(TensorDataset(IMAGES, gain, LABELS))
    ]

    def step(module, batch):
        batch.pop("labels")
        module.net(**batch, power=2)

    module = Stepping(step, net=Conditioned())
    found = validate(tmp_path, module, data=copy.deepcopy(batches)).result
    tiny.assert_same_result(found, explained(module.net.net, IMAGES * gain[:, None, None, None] ** 2))
    assert found.concept_maps(module, IMAGES[:2], "dog").shape == (2, 12, 12)
    with pytest.raises(ConfigurationError, match="only HINT takes more than one"):
        validate(tmp_path / "shortcuts", module, ShortcutCallback(), copy.deepcopy(batches))


def test_a_batch_fn_is_checked_against_the_step(tmp_path):
    module = Forwarding(STEPS["forward"])
    with pytest.warns(HintWarning, match="not those that batch_fn gives"):
        found = validate(tmp_path, module, hint(batch_fn=lambda b: (prepared(prepared(b[0])), b[1]))).result
    tiny.assert_same_result(found, explained(module.net, prepared(IMAGES)))
    right = validate(tmp_path / "right", module, hint(batch_fn=lambda b: (prepared(b[0]), b[1])))
    assert not [note for note in right.stamp.notes if "batch_fn" in note]


def test_a_logits_fn_gets_the_steps_images_if_the_batchs_give_something_else(tmp_path):
    module = Stepping(STEPS["its only network"])
    for number, logits_fn in enumerate([lambda m, x: m.net(x), lambda m, x: m.net(prepared(x))]):
        found = validate(tmp_path / str(number), module, hint(logits_fn=logits_fn)).result
        tiny.assert_same_result(found, explained(module.net, prepared(IMAGES)))


class Preparing(Stepping):
    def forward(self, images):
        return self.net(prepared(images))


def test_maps_take_the_images_that_forward_takes(tmp_path):
    module = Preparing(STEPS["its only network"])
    found, expected = validate(tmp_path, module).result, explained(module.net, prepared(IMAGES))
    torch.testing.assert_close(
        found.concept_maps(module, IMAGES[:4], "dog"),
        expected.concept_maps(module.net, prepared(IMAGES[:4]), "dog"),
        atol=1e-3,
        rtol=0,
    )


def test_without_a_step_the_submodule_that_is_called_is_printed(tmp_path, capsys):
    module = Stepping(STEPS["its only network"], ema=tiny.network(seed=1).requires_grad_(False))
    tiny.assert_same_result(explained(module, layer=None), explained(module.net))
    assert "calls the submodule 'net'" in capsys.readouterr().out
    validate(tmp_path, module)
    assert load_history(tmp_path)[-1].result.concept_maps(module, IMAGES[:2], "dog").shape == (2, 12, 12)


@pytest.mark.parametrize("is_prepared", [False, True])
def test_probe_data_is_prepared_by_the_step_unless_it_already_is(tmp_path, is_prepared):
    other = tiny.patches(72, seed=2).tensors
    callback = hint(probe_data=TensorDataset(prepared(other[0]) if is_prepared else other[0], other[1]))
    module = tiny.fit(tmp_path, [callback], Stepping(STEPS["its only network"]), max_epochs=1).lightning_module
    tiny.assert_same_result(callback.history[-1].result, explained(module.net, prepared(other[0]), other[1]))


def test_true_boxes_follow_a_resize_and_are_dropped_behind_a_mirror(tmp_path):
    data = TensorDataset(IMAGES, LABELS, DATA.boxes)
    large = functional.interpolate(IMAGES, scale_factor=2)
    module = Stepping(lambda m, b: m.net(functional.interpolate(b[0], scale_factor=2)))
    found = validate(tmp_path, module, data=data).result
    plain = Stepping(lambda m, b: m.net(b[0]))
    expected = validate(tmp_path / "large", plain, data=TensorDataset(large, LABELS, 2 * DATA.boxes)).result
    assert expected.scores["pointing_game"].isfinite().all()
    torch.testing.assert_close(found.scores["pointing_game"], expected.scores["pointing_game"])
    mirrored = validate(tmp_path / "mirror", Stepping(lambda m, b: m.net(b[0].flip(3))), data=data).result
    assert mirrored.scores["pointing_game"].isnan().all()


@pytest.mark.parametrize("tagged", [True, False])
def test_a_tag_is_found_behind_the_steps_scaling_and_only_if_it_is_there(tmp_path, tagged):
    images, labels = toy.loader(tagged=tagged).dataset[:]
    module = Stepping(lambda m, b: m.net(b[0] / 255), net=toy.network(tagged=tagged))
    callback = ShortcutCallback(strict=True)
    validate(tmp_path, module, callback, TensorDataset(images * 255, labels))
    assert [suspect.label for suspect in callback.suspects if suspect.alarm] == [0] * tagged


def test_shortcuts_are_looked_for_in_probe_data(tmp_path):
    module = Forwarding(lambda m, b: m(b[0]), net=toy.network(tagged=True))
    on_probe, on_validation = ShortcutCallback(probe_data=toy.loader(tagged=True)), ShortcutCallback()
    tiny.trainer(tmp_path, [on_probe, on_validation]).validate(module, toy.loader(), verbose=False)
    assert [suspect.name for suspect in on_probe.suspects if suspect.alarm] == ["red"]
    assert not any(suspect.alarm for suspect in on_validation.suspects)


def test_causal_concepts_are_of_the_steps_inputs(tmp_path):
    def found(folder, step, images):
        callback = CausalConceptCallback(n_concepts=2, steps=3, trials=64, strict=True)
        return validate(tmp_path / folder, Stepping(step), callback, TensorDataset(images, LABELS)).result.to_record()

    one = found("step", STEPS["its only network"], IMAGES)
    other = found("loader", lambda m, b: m.net(b[0]), prepared(IMAGES))
    torch.testing.assert_close(one.tensors, other.tensors, equal_nan=True)


def test_another_callbacks_calls_are_not_the_steps(tmp_path):
    class Noisy(tiny.pl.Callback):
        def on_validation_batch_end(self, trainer, module, outputs, batch, batch_idx):
            module(batch[0] + torch.randn_like(batch[0]))

    module, callback = Forwarding(lambda m, b: m(b[0])), hint(regions="image")
    tiny.trainer(tmp_path, [Noisy(), callback]).validate(module, tiny.loader(DATA), verbose=False)
    tiny.assert_same_result(callback.history[-1].result, explained(module.net, regions="image"))


def test_whole_images_need_no_second_pass(tmp_path):
    spy, module = tiny.Spy(), Forwarding(STEPS["forward"])
    with module.net.early.register_forward_pre_hook(lambda _, inputs: spy.seen.append(len(inputs[0]))):
        tiny.trainer(tmp_path, [hint(regions="image")]).validate(module, tiny.loader(DATA), verbose=False)
    assert [size for size in spy.seen if size > 2] == [16, 6, 16, 16, 16, 8]  # six measure the geometry


@pytest.mark.parametrize("regions", ["saliency", "image"])
def test_a_half_precision_backbone_runs_under_the_steps_autocast(tmp_path, regions):
    def module():
        net = tiny.network()
        net.early.requires_grad_(False).bfloat16()
        return Forwarding(lambda m, b: m(b[0]), net=net)

    callback = hint(regions=regions)
    watched = tiny.fit(tmp_path, [callback], module(), precision="bf16-mixed", max_epochs=1).lightning_module
    expected = explained(watched.float().net, *tiny.patches(seed=1).tensors, regions=regions)
    found = callback.history[-1].result
    assert (found.shapley - expected.shapley).norm() < 0.15 * expected.shapley.norm()
    assert callback.history.baseline is not None


class Gained(torch.Tensor):
    """Like a medical loader's tensors, it carries a record, and refuses what a statistic might do."""

    def sort(self, *args, **kwargs):
        raise ValueError("the records would not follow")


class NeedsGain(Stepping):
    def forward(self, images):
        return self.net(images * images.gain)

    def on_after_batch_transfer(self, batch, dataloader_idx):
        images = batch[0].as_subclass(Gained)
        images.gain = 3.0
        return images, batch[1].as_subclass(Gained)


def test_a_tensor_subclass_reaches_the_model_and_no_statistic(tmp_path):
    module = NeedsGain(lambda m, b: m(b[0]))
    found = validate(tmp_path, module).result
    assert type(found.shapley) is torch.Tensor
    tiny.assert_same_result(found, explained(module.net, 3 * IMAGES))
