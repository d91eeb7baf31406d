"""What is particular to `CausalConceptCallback`; the contract test covers what all callbacks share."""

import lightning.pytorch as pl
import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping
from lightning.pytorch.loggers import TensorBoardLogger
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn
from torch.testing import assert_close
from torch.utils.data import DataLoader, IterableDataset
from torchvision.models.resnet import BasicBlock

from hint_lightning import CausalConceptCallback, ConfigurationError, HintWarning, load_history
from hint_lightning.causal import explain_causes
from tests import tiny

pytestmark = pytest.mark.filterwarnings("ignore::hint_lightning.HintWarning")

SMALL = {"layers": "net.late", "n_concepts": 2, "steps": 3, "trials": 32}


def callback(**options):
    return CausalConceptCallback(**{**SMALL, "strict": True, **options})


def assert_explains(causal, module, **options):
    expected = explain_causes(module, tiny.loader(), **{**SMALL, **options})
    found = causal.history[-1].result
    assert_close(found.to_record().tensors, expected.to_record().tensors, rtol=0, atol=1e-4, equal_nan=True)


@pytest.mark.parametrize(
    ("options", "extra", "epoch", "step"),
    [
        ({"max_epochs": 3}, [], 2, 9),
        ({"max_epochs": 3, "check_val_every_n_epoch": 2}, [], 2, 9),
        ({"max_epochs": 3, "max_steps": 4, "val_check_interval": 2}, [], 1, 4),
        ({"max_epochs": 9}, [EarlyStopping("val_loss", min_delta=99, patience=1)], 1, 6),
    ],
)
def test_by_default_it_explains_the_final_weights_once(tmp_path, options, extra, epoch, step):
    causal = callback()
    module = tiny.fit(tmp_path, [causal, *extra], **options).lightning_module
    assert [(s.epoch, s.step, s.stamp.stage) for s in load_history(tmp_path, "causal")] == [(epoch, step, "fit")]
    assert_explains(causal, module)
    tiny.assert_same_weights(module, tiny.fit(tmp_path, **{**options, "max_steps": step}).lightning_module)


@pytest.mark.parametrize("order", [1, -1])
def test_it_explains_the_averaged_weights_that_were_validated(tmp_path, order):
    causal = callback()
    assert_explains(causal, tiny.fit(tmp_path, [causal, tiny.weight_averaging()][::order]).lightning_module)


def test_a_failure_at_the_end_is_recorded_and_fit_returns(tmp_path, monkeypatch):
    monkeypatch.setattr("hint_lightning.causal.discovery.deep_loss", lambda *_: 1 / 0)
    with pytest.warns(HintWarning, match="skipped epoch 1"):
        module = tiny.fit(tmp_path, [callback(strict=False)]).lightning_module
    assert [s.failure for s in load_history(tmp_path, "causal")] == ["ZeroDivisionError: division by zero"]
    assert tiny.hooks_on(module) == 0
    tiny.assert_same_weights(module, tiny.fit(tmp_path).lightning_module)


def test_training_that_never_validates_warns(tmp_path):
    with pytest.warns(HintWarning, match="ended before any validation run"):
        tiny.fit(tmp_path, [callback()], check_val_every_n_epoch=5)


@pytest.mark.parametrize("sanity_steps", [0, 2])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layers": "net.early.3.conv1"}, "not a full cut"),
        ({"layers": "net.lat"}, "Nearest names: 'net.late'"),
        ({"layers": "net.early.0", "n_concepts": None}, "Too many concepts for exact inference: 20"),
    ],
)
def test_what_cannot_work_is_refused_before_the_first_step(tmp_path, sanity_steps, options, message):
    module = tiny.Module()
    module.net.early = nn.Sequential(nn.Conv2d(3, 20, 1), nn.ReLU(), nn.Conv2d(20, 8, 1), BasicBlock(8, 8))
    with pytest.raises(ConfigurationError, match=message):
        tiny.fit(tmp_path, [callback(**options, strict=False)], module, num_sanity_val_steps=sanity_steps)
    assert module.trainer.global_step == 0


def test_tensorboard_gets_every_picture_and_the_agreement(tmp_path):
    causal, logger = callback(layers=["net.early", "net.late"], min_agreement=0), TensorBoardLogger(tmp_path)
    tiny.fit(tmp_path, [causal], logger=logger)
    events, result = EventAccumulator(logger.log_dir).Reload(), causal.history[-1].result
    by_layer = {f"causal/{kind}/{layer}" for kind in ("maps", "examples") for layer in result.layers}
    assert set(events.Tags()["images"]) == {"causal/ranking", "causal/graph", *by_layer}
    assert [event.value for event in events.Scalars("causal/agreement")] == pytest.approx([result.agreement])
    text = events.Tensors("causal/effects/text_summary")[0].tensor_proto.string_val[0].decode()
    assert "| zeroing, predicted | zeroing, measured |" in text
    assert "| pixel check |" in text


def test_too_little_agreement_gives_no_effects(tmp_path):
    causal, logger = callback(layers=["net.early", "net.late"], min_agreement=1), TensorBoardLogger(tmp_path)
    with pytest.warns(HintWarning, match="no causal effects are given"):
        module = tiny.fit(tmp_path, [causal], logger=logger).lightning_module
    tags, result = EventAccumulator(logger.log_dir).Reload().Tags(), load_history(logger.log_dir, "causal")[-1].result
    assert not tags["images"]
    assert "causal/agreement" in tags["scalars"]
    assert "causal/top_effect" not in tags["scalars"]
    entries = [*result.ranking, *result.image_effects(module, tiny.patches(1).tensors[0][0])]
    assert torch.tensor([(entry.effect, entry.predicted, entry.measured) for entry in entries]).isnan().all()


def test_a_monitor_can_follow_the_agreement(tmp_path):
    causal = callback(every_n_epochs=1)
    trainer = tiny.fit(tmp_path, [EarlyStopping("causal/agreement", mode="max"), causal])
    assert trainer.callback_metrics["causal/agreement"] == pytest.approx(causal.history[-1].result.agreement)


class MakesTensors(tiny.Module):
    def forward(self, images):
        return self.net(images) @ torch.eye(6)


@pytest.mark.parametrize("precision", ["bf16-mixed", "bf16-true", "64-true"])
def test_other_precisions(tmp_path, precision):
    causal = callback(every_n_epochs=1)
    watched = tiny.fit(tmp_path, [causal], MakesTensors(), precision=precision).lightning_module
    tiny.assert_same_weights(watched, tiny.fit(tmp_path, (), MakesTensors(), precision=precision).lightning_module)
    assert causal.history[-1].result.layers["net.late"].weights["directions"].dtype == torch.float32


class Caches(tiny.Module):
    def forward(self, images):
        if not hasattr(self, "gain"):
            self.gain = torch.ones(6)
        return self.net(images) * self.gain


def test_validate_copes_with_a_tensor_cached_in_inference_mode(tmp_path):
    causal = callback()
    tiny.trainer(tmp_path, [causal]).validate(Caches(), tiny.loader(), verbose=False)
    assert_explains(causal, tiny.Module())


class NoForward(tiny.Module):
    forward = pl.LightningModule.forward

    def validation_step(self, batch, batch_idx):
        pass


def test_the_result_remembers_logits_fn(tmp_path):
    causal, module, images = callback(logits_fn=lambda module, x: module.net(x)), NoForward(), tiny.patches()[:2][0]
    tiny.trainer(tmp_path, [causal]).validate(module, tiny.loader(), verbose=False)
    stored = load_history(tmp_path, "causal")[-1].result
    assert_close(causal.history[-1].result.intervene(module, images), stored.intervene(tiny.Module(), images))
    assert_close(stored.intervene(module, images), stored.intervene(tiny.Module(), images))  # it finds the submodule
    assert (causal.history[-1].result.logits_fn is None, stored.logits_fn) == (False, None)


class Stream(IterableDataset):
    def __iter__(self):
        return iter(tiny.patches(seed=1))


def test_a_stream_is_sampled_throughout_once_its_length_is_known(tmp_path):
    causal = callback(max_images=24)
    module = tiny.fit(tmp_path, [causal], val=DataLoader(Stream(), 16)).lightning_module
    assert_explains(causal, module, max_images=24)


@pytest.mark.slow
def test_a_compiled_network_keeps_its_layer_names(tmp_path):
    causal, net = callback(), tiny.network()
    tiny.fit(tmp_path, [causal], tiny.Module(torch.compile(net, backend="aot_eager")))
    assert_explains(causal, tiny.Module(net))


@pytest.mark.slow
def test_two_processes_give_the_result_of_one(tmp_path):
    causal = callback()
    module = tiny.fit(tmp_path, [tiny.hint(), causal], strategy="ddp_spawn", devices=2).lightning_module
    assert len(causal.history) == 1
    assert causal.history[-1].result.images == 73
    assert_explains(causal, module, names_from=load_history(tmp_path)[-1])
