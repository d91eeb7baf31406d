"""HintCallback under the Trainer's options."""

import copy
import math
import sys

import lightning.pytorch as pl
import pytest
import pytorch_lightning
import torch
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.strategies import DDPStrategy
from torch import nn
from torch.utils.data import IterableDataset, TensorDataset

from hint_lightning import ConfigurationError, HintCallback, HintWarning, explain, load_history
from tests import tiny


def explained(module, batches=None, **options):
    options = {"layers": ["net.late"], "hierarchy": tiny.HIERARCHY, "permutations": 4, **options}
    return explain(module, tiny.loader() if batches is None else batches, progress=False, **options).result


def test_no_options_are_needed(tmp_path, caplog, capsys):
    hint = HintCallback()
    with caplog.at_level("INFO", "lightning.pytorch"):
        tiny.fit(tmp_path, [hint])
    assert list(hint.history[-1]) == ["net.early", "net.late"]
    assert hint.history[-1].result.concepts == tiny.CLASSES
    assert "net.late (12 neurons, 6x6, channels_first)" in caplog.text
    assert "net.late got stronger" in capsys.readouterr().out
    assert [(snapshot.epoch, snapshot.step) for snapshot in hint.history] == [(0, 3), (1, 6)]


def test_fit_validate_test_and_explain_agree(tmp_path):
    hint = tiny.hint(strict=True)
    trainer = tiny.fit(tmp_path, [hint])
    module = trainer.lightning_module
    trainer.validate(module, tiny.loader(), verbose=False)
    trainer.test(module, tiny.loader(), verbose=False)
    for snapshot in hint.history[1:]:
        tiny.assert_same_result(snapshot.result, explained(module), 1e-5)


def test_a_frozen_backbone_stays_frozen(tmp_path):
    def frozen():
        module = tiny.Module()
        module.net.early.requires_grad_(False).eval()
        return module

    hint = tiny.hint(layers=["net.early", "net.late"], strict=True)
    watched = tiny.fit(tmp_path, [hint], frozen()).lightning_module
    tiny.assert_same_weights(watched, tiny.fit(tmp_path, [], frozen()).lightning_module)
    tiny.assert_same_weights(watched.net.early, tiny.network().early)
    assert not watched.net.early[1].training
    assert not watched.net.early[0].weight.requires_grad
    assert hint.history[-1]["net.early"].score("vehicle").selectivity > 0.9


class Restless(tiny.Module):
    """Is random in validation, stays in training mode for it, counts its calls, and caches a tensor."""

    calls, scale = 0, None

    def on_validation_model_eval(self):
        pass

    def forward(self, images):
        self.calls += 1
        self.scale = torch.ones(6) if self.scale is None else self.scale
        return self.net(images + 0.01 * self.calls * torch.rand_like(images)) * self.scale


def test_a_model_with_side_effects_trains_the_same(tmp_path):
    hint = tiny.hint(strict=True)
    watched, plain = (tiny.fit(tmp_path, callbacks, Restless()).lightning_module for callbacks in ([hint], []))
    tiny.assert_same_weights(watched, plain)
    tiny.trainer(tmp_path, [hint]).validate(Restless(), tiny.loader(), verbose=False)
    assert hint.history[-1].result.shapley.isfinite().all()


@pytest.mark.parametrize("precision", ["bf16-mixed", "bf16-true", "16-true", "64-true"])
def test_precisions(tmp_path, precision):
    hint = tiny.hint(strict=True)
    watched, plain = (tiny.fit(tmp_path, callbacks, precision=precision).lightning_module for callbacks in ([hint], []))
    tiny.assert_same_weights(watched, plain)
    found, exact = hint.history[-1].result, explained(watched.float())
    assert found.shapley.dtype == torch.float32
    assert (found.shapley - exact.shapley).norm() < 0.1 * exact.shapley.norm()


@pytest.mark.parametrize("part", ["module", "submodule", "in place"])
def test_compiling_changes_neither_names_nor_values_and_nothing_recompiles(tmp_path, part):
    def frames(callbacks):
        torch._dynamo.reset()
        module, graphs = tiny.Module(), []

        def counter(graph, inputs):
            graphs.append(graph.code)
            return graph

        if part == "module":
            module = torch.compile(module, backend=counter)
        elif part == "submodule":
            module.net = torch.compile(module.net, backend=counter)
        else:
            module.compile(backend=counter)
        tiny.fit(tmp_path, callbacks, module, val=tiny.loader(tiny.patches(64, seed=1)))
        return sum("conv2d" in code for code in graphs)  # the others are of Lightning's own `log`

    compiled, eager = (tiny.hint(layers=None, strict=True, dirpath=tmp_path / name) for name in "ab")
    assert frames([compiled]) == frames([]) > 0
    tiny.fit(tmp_path, [eager], val=tiny.loader(tiny.patches(64, seed=1)))
    assert list(compiled.history[-1]) == list(eager.history[-1])
    tiny.assert_same_result(compiled.history[-1].result, eager.history[-1].result)


class NoForward(tiny.Module):
    forward = pl.LightningModule.forward

    def training_step(self, batch, batch_idx):
        return nn.functional.cross_entropy(self.net(batch[0]), batch[1])

    def validation_step(self, batch, batch_idx):
        self.net(batch[0])


def test_a_module_without_forward_works_through_logits_fn(tmp_path):
    hint = tiny.hint(logits_fn=lambda module, images: module.net(images))
    module = tiny.fit(tmp_path, [hint], NoForward()).lightning_module
    assert hint.history[-1].result.locate(module, torch.rand(2, 3, 12, 12), "dog").shape == (2, 4)


def test_each_validation_inside_an_epoch_gets_a_snapshot(tmp_path):
    hint = tiny.hint()
    tiny.fit(tmp_path, [hint], val_check_interval=1, max_epochs=1)
    assert [(snapshot.epoch, snapshot.step) for snapshot in hint.history] == [(0, 1), (0, 2), (0, 3)]


def test_two_instances_watch_two_loaders(tmp_path):
    loaders = [tiny.loader(), tiny.loader(tiny.patches(60, seed=2))]
    module = tiny.fit(tmp_path, [tiny.hint(), tiny.hint(dataloader_idx=1)], val=loaders).lightning_module
    for name, loader in zip([None, "2"], loaders, strict=True):
        tiny.assert_same_result(load_history(tmp_path, name=name)[-1].result, explained(module, loader))


class Stream(IterableDataset):
    def __init__(self, data):
        self.data = data

    def __iter__(self):
        return (self.data[index] for index in range(len(self.data)))


SORTED = tiny.patches(labels=torch.arange(240) // 40)


def test_a_sorted_set_is_covered_and_a_stream_from_its_second_run(tmp_path):
    sized, streamed = (tiny.hint(max_images=72, dirpath=tmp_path / name) for name in "ab")
    tiny.fit(tmp_path, [sized], val=tiny.loader(SORTED))
    assert sized.history[-1].result.scores["images"].min() >= 3
    with pytest.warns(HintWarning) as caught:
        tiny.fit(tmp_path, [streamed], val=tiny.loader(Stream(SORTED)))
    assert any("length is unknown" in str(warning.message) for warning in caught)
    tiny.assert_same_result(streamed.history[-1].result, sized.history[-1].result)


def test_limit_val_batches_names_the_concepts_lost(tmp_path):
    with pytest.warns(HintWarning, match="'vehicle', 'car', 'bus'. limit_val_batches"):
        tiny.fit(tmp_path, [tiny.hint()], val=tiny.loader(SORTED), limit_val_batches=10)


def test_a_shuffled_loader_warns(tmp_path):
    with pytest.warns(HintWarning, match="shuffles"):
        tiny.fit(tmp_path, [tiny.hint()], val=tiny.loader(shuffle=True))


@pytest.mark.parametrize("order", [1, -1])
def test_averaged_weights_are_analysed_in_either_order_of_callbacks(tmp_path, order):
    hint = tiny.hint(strict=True, max_images=70, ablation=3)
    module = tiny.fit(tmp_path, [hint, tiny.weight_averaging()][::order]).lightning_module  # it ends with the averages
    tiny.assert_same_weights(module, tiny.fit(tmp_path / "hint", [tiny.weight_averaging()]).lightning_module)
    expected = explained(module, max_images=70, ablation=3)
    tiny.assert_same_result(hint.history[-1].result, expected)
    tiny.assert_same_ablations(hint.history[-1].result, expected)


def test_checkpoints_and_early_stopping_can_monitor_the_summary(tmp_path):
    saver, hint = ModelCheckpoint(monitor="hint/selectivity", mode="max"), tiny.hint(every_n_epochs=2)
    stopper = EarlyStopping("hint/net.late/f1", mode="max", patience=9)
    tiny.fit(tmp_path, [saver, stopper, hint], enable_checkpointing=True, max_epochs=4)
    best = max(float(snapshot.result.scores["selectivity"].mean()) for snapshot in hint.history)
    assert float(saver.best_model_score) == pytest.approx(best)


def test_resuming_into_a_new_log_folder_repeats_no_step(tmp_path):
    saver = ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, save_on_train_epoch_end=False)
    options = {"val_check_interval": 1, "enable_checkpointing": True}
    tiny.fit(tmp_path / "first", [tiny.hint(), saver], max_epochs=1, **options)
    tiny.fit(tmp_path / "second", [tiny.hint()], ckpt_path=tmp_path / "step=2.ckpt", **options)
    assert [snapshot.step for snapshot in load_history(tmp_path / "second")] == [1, 2, 3, 4, 5, 6]
    assert len(load_history(tmp_path / "first")) == 3


class OldModule(tiny.Steps, pytorch_lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = tiny.network()


YAML = """
trainer:
  max_epochs: 1
  logger: false
  accelerator: cpu
  enable_progress_bar: false
  callbacks:
    - class_path: hint_lightning.HintCallback
      init_args:
        layers: [net.late]
        hierarchy: {dog: [husky, pug], bird: [robin, owl], vehicle: [car, bus]}
        concepts: [dog, bird]
        threshold: 0.4
        batch_fn: copy.copy
"""


@pytest.mark.parametrize(("package", "module"), [(pl, tiny.Module), (pytorch_lightning, OldModule)])
def test_both_packages_and_their_command_lines(tmp_path, monkeypatch, package, module):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["train"])
    (tmp_path / "run.yaml").write_text(YAML)
    cli = __import__(f"{package.__name__}.cli", fromlist=["LightningCLI"])
    made = cli.LightningCLI(module, args=["--config", "run.yaml"], run=False)
    made.trainer.fit(made.model, tiny.loader(), tiny.loader())
    assert load_history(tmp_path)[0]["net.late"].concepts == ["dog", "bird"]
    bare = tiny.hint()
    assert bare in package.Trainer(callbacks=bare, logger=False).callbacks


def test_strategies_without_whole_activations_are_refused_with_the_way_that_works(tmp_path):
    trainer = tiny.trainer(tmp_path)
    trainer._accelerator_connector.strategy = type("DeepSpeedStrategy", (DDPStrategy,), {})()  # it needs a GPU
    with pytest.raises(ConfigurationError, match="hint-lightning analyze"):
        tiny.hint().setup(trainer, tiny.Module(), "fit")


@pytest.mark.parametrize("sanity", [2, 0])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layers": ["late"]}, "Nearest names: 'net.late'"),
        ({"concepts": ["brid"]}, "Nearest names: 'bird'"),
        ({"concepts": ["huskey"], "hierarchy": None}, "Nearest names: 'husky'"),
        ({"hierarchy": {"dog": ["husky", "poodle"]}}, "poodle"),
        ({"neurons": [12]}, "neurons 0 to 11"),
    ],
)
def test_wrong_configuration_fails_before_the_first_step(tmp_path, options, message, sanity):
    module = tiny.Module()
    before = copy.deepcopy(module)
    with pytest.raises(ConfigurationError, match=message):
        tiny.fit(tmp_path, [tiny.hint(**options)], module, num_sanity_val_steps=sanity)
    tiny.assert_same_weights(module, before)
    assert tiny.hooks_on(module) == 0


class Tolerant(tiny.Module):
    def validation_step(self, batch, batch_idx):
        self(batch[0])


def test_a_bad_label_raises_in_the_sanity_check_and_only_warns_later(tmp_path):
    images, labels = tiny.patches().tensors
    labels[-1] = 9
    with pytest.raises(ConfigurationError, match="Label 9 is out of range"):
        tiny.fit(tmp_path, [tiny.hint()], Tolerant(), tiny.loader(TensorDataset(images, labels.flip(0))))
    with pytest.warns(HintWarning, match="Label 9 is out of range"):
        assert (
            tiny.fit(tmp_path, [tiny.hint()], Tolerant(), tiny.loader(TensorDataset(images, labels))).global_step == 6
        )


class Fragile(tiny.Module):
    """Runs out of memory in the callback's pass of epoch 0."""

    def forward(self, images):
        logits = self.net(images)
        if self.trainer.validating and torch.is_grad_enabled() and self.current_epoch == 0:
            raise torch.OutOfMemoryError("no memory left")
        return logits


def test_a_failure_inside_the_probe_leaves_no_trace(tmp_path):
    hint, module = tiny.hint(), Fragile()
    with pytest.warns(HintWarning, match="skipped epoch 0"):
        tiny.fit(tmp_path, [hint], module)
    tiny.assert_same_weights(module, tiny.fit(tmp_path).lightning_module)
    assert [bool(snapshot) for snapshot in hint.history] == [False, True]
    assert len(hint.history.curves("net.late").stamps) == 1
    with pytest.raises(torch.OutOfMemoryError):
        tiny.fit(tmp_path / "strict", [tiny.hint(strict=True)], module)
    assert tiny.hooks_on(module) == 0
    assert all(parameter.requires_grad for parameter in module.parameters())


def test_a_diverged_model_is_undefined_and_stops_nothing(tmp_path):
    module, hint = tiny.Module(), tiny.hint(strict=True)
    module.net.early[0].weight.data.fill_(math.nan)
    logger, stopper = pl.loggers.TensorBoardLogger(tmp_path), EarlyStopping("hint/selectivity", mode="max")
    with pytest.warns(HintWarning):
        assert tiny.fit(tmp_path, [hint, stopper], module, logger=logger).global_step == 6
    assert hint.history[-1].result.counts["not_finite"] == 73
    assert math.isnan(hint.history[-1].result.score("dog").f1)
    assert set(hint.history.emergence("net.late").values()) == {None}
