"""Each kind of target, and probe data, in a Trainer."""

import random
import sys

import lightning.pytorch as pl
import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.cli import LightningCLI
from lightning.pytorch.loggers import TensorBoardLogger
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.utils.data import BatchSampler, DataLoader, Dataset, RandomSampler, SubsetRandomSampler

from hint_lightning import ConfigurationError, HintWarning, explain, load_history
from tests import kinds, tiny
from tests.contract.test_contract import random_states


def train(folder, callbacks, train=None, val=None, ckpt_path=None, **options):
    pl.seed_everything(0, verbose=False)
    trainer, module = tiny.trainer(folder, callbacks, **options), kinds.Module()
    trainer.fit(
        module, tiny.loader(kinds.Labelled(48), shuffle=True) if train is None else train, val, ckpt_path=ckpt_path
    )
    return module, random_states()


def assert_same_training(one, other):
    tiny.assert_same_weights(one[0], other[0])
    assert one[1] == other[1]


@pytest.mark.parametrize("kind", kinds.OPTIONS)
def test_a_kind_gives_the_whole_product_and_changes_nothing(kind, tmp_path):
    hint, logger, val = kinds.hint(kind), TensorBoardLogger(tmp_path), tiny.loader(kinds.Labelled(120, seed=1))
    watched = train(tmp_path, [hint], val=val, logger=logger)
    assert_same_training(watched, train(tmp_path / "plain", [], val=val))
    history = load_history(tmp_path)
    alone = explain(watched[0], val, layers="net.late", permutations=4, progress=False, **kinds.OPTIONS[kind]).result
    tiny.assert_same_result(history[-1].result, alone)
    assert all(change.p_value >= 0 for change in history.changes("net.late").values())
    tags = EventAccumulator(logger.log_dir).Reload().Tags()
    assert {f"hint/net.late/readability/{concept}" for concept in alone.concepts} <= set(tags["scalars"])
    assert {f"hint/net.late/{name}" for name in ("masks", "shapley", "history")} <= set(tags["images"])


@pytest.mark.parametrize("way", ["sanity check", "no sanity check", "probe data"])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"attributes": ["red"]}, "has 1 names"),
        ({"attributes": ["red", "odd", "more"]}, "has 3 names"),
        ({"attributes": ["a", "b"], "batch_fn": lambda b: (b["image"], 2 * b["attributes"])}, "out of range"),
        ({"segments": ["ground", "dog"]}, "out of range"),
        ({"segments": kinds.SEGMENTS, "batch_fn": lambda b: (b["image"], b["segments"][:, 1:])}, "for each pixel"),
    ],
)
def test_wrong_labels_fail_before_the_first_step(options, message, way, tmp_path):
    data, module = kinds.Labelled(32), kinds.Module()
    hint = tiny.hint(hierarchy=None, probe_data=data if way == "probe data" else None, **options)
    trainer = tiny.trainer(tmp_path, [hint], num_sanity_val_steps=2 * (way == "sanity check"))
    with pytest.raises(ConfigurationError, match=message):
        trainer.fit(module, tiny.loader(data), None if way == "probe data" else tiny.loader(data))
    assert trainer.global_step == 0


class Augmented(kinds.Labelled):
    def __getitem__(self, index):
        item = super().__getitem__(index)
        return item | {"image": item["image"] + 0.1 * (torch.randn(3, 12, 12) + np.random.rand() + random.random())}


@pytest.mark.parametrize("form", ["data set", "the training's loader", "its batch sampler"])
def test_probe_data_leaves_training_and_its_workers_alone(form, tmp_path):
    def loader():
        data, generator = Augmented(96), torch.Generator().manual_seed(3)
        batches = {"batch_sampler": BatchSampler(RandomSampler(data, generator=generator), 32, False)}
        order = batches if form == "its batch sampler" else {"batch_size": 32, "shuffle": True, "generator": generator}
        workers = {} if form == "data set" else {"num_workers": 1, "persistent_workers": True}
        return DataLoader(data, **order, **workers)

    own = loader()
    hint = tiny.hint(probe_data=own.dataset if form == "data set" else own, every_n_steps=2, strict=True)
    assert_same_training(train(tmp_path, [hint], own), train(tmp_path / "plain", [], loader()))
    assert [(stamp.epoch, stamp.step) for stamp in hint.history.stamps] == [(0, 2), (1, 4), (1, 6)]
    assert hint.history.baseline.step == 0
    assert hint.history.curves("net.late").moment(-1) == "step 6"
    assert hint.history.changes("net.late")["dog"].p_value >= 0  # also where the images come in another order


def test_probe_data_gives_what_validation_would(tmp_path):
    data = kinds.Labelled(73, seed=1)
    hints = [
        tiny.hint(name="a"),
        tiny.hint(name="b", probe_data=data),
        tiny.hint(name="c", probe_data=list(tiny.loader(data))),
    ]
    train(tmp_path, hints, val=tiny.loader(data))
    for hint in hints[1:]:
        assert [(s.epoch, s.step) for s in hint.history.stamps] == [(0, 3), (1, 6)]
        tiny.assert_same_result(hint.history[-1].result, hints[0].history[-1].result)
        tiny.assert_same_result(hint.history.baseline.result, hints[0].history.baseline.result)


class Counting(Dataset):
    def __init__(self):
        self.data, self.asked = kinds.Labelled(600), set()

    def __len__(self):
        return 600

    def __getitem__(self, index):
        self.asked.add(index)
        return self.data[index]


def test_only_the_chosen_images_of_a_loaders_own_part_are_loaded(tmp_path):
    source = DataLoader(data := Counting(), 16, sampler=SubsetRandomSampler(range(300, 600)))
    train(tmp_path, [hint := tiny.hint(probe_data=source, max_images=40)], max_epochs=1)
    assert len(data.asked) == hint.history[-1].result.counts["probed"] == 40
    assert min(data.asked) >= 300


def test_steps_are_the_optimizers_and_a_resumed_run_goes_on(tmp_path):
    options = {"accumulate_grad_batches": 2, "enable_checkpointing": True}

    def callbacks():
        hint = tiny.hint(probe_data=kinds.Labelled(), every_n_steps=2, strict=True)
        return [
            hint,
            ModelCheckpoint(tmp_path, monitor="hint/readability", mode="max", every_n_train_steps=2, save_last=True),
        ]

    train(tmp_path, first := callbacks(), **options)
    assert first[1].best_model_score == max(s.result.scores["readability"].mean() for s in first[0].history)
    train(tmp_path, second := callbacks(), ckpt_path=tmp_path / "last.ckpt", max_epochs=3, **options)
    assert [stamp.step for stamp in second[0].history.stamps] == [2, 4, 6]
    assert second[0].history.baseline.step == 0


def test_every_n_epochs_monitors_and_evaluation(tmp_path):
    hint = tiny.hint(probe_data=kinds.Labelled(), every_n_epochs=2, strict=True)
    module, _ = train(tmp_path, [hint], max_epochs=4)
    tiny.trainer(tmp_path, [hint]).test(module, tiny.loader(kinds.Labelled(8)), verbose=False)
    assert [(s.epoch, s.stage) for s in hint.history.stamps][:2] == [(1, "fit"), (3, "fit")]
    assert hint.history.stamps[2].stage == "test"
    tiny.assert_same_result(hint.history[2].result, hint.history[1].result)
    stopper = EarlyStopping("hint/readability", mode="max", stopping_threshold=0.5)
    train(tmp_path / "stopped", [hint := tiny.hint(probe_data=kinds.Labelled()), stopper], max_epochs=4)
    assert len(hint.history) == 1


class Breaks(kinds.Labelled):
    def __getitem__(self, index):
        if index == 60:
            raise OSError("image file is truncated")
        return super().__getitem__(index)


def test_probe_data_that_fails_costs_only_its_snapshot(tmp_path):
    with pytest.warns(HintWarning, match="skipped epoch 0.*truncated"):
        watched = train(tmp_path, [hint := tiny.hint(probe_data=Breaks())])
    assert_same_training(watched, train(tmp_path / "plain", []))
    assert [bool(snapshot.failure) for snapshot in hint.history] == [True, True]


def test_probe_data_of_other_classes_than_the_heads_is_read_from_whole_images(tmp_path):
    data = tiny.patches(labels=torch.arange(72) % 3)
    data.classes = tiny.CLASSES[:3]
    with pytest.warns(HintWarning, match="6 outputs are not logits of the data's 3 classes"):
        train(tmp_path, [hint := tiny.hint(hierarchy=None, probe_data=data)], max_epochs=1)
    assert hint.history[-1].result.regions == "image"


YAML = """
trainer:
  max_steps: 2
  logger: false
  accelerator: cpu
  enable_progress_bar: false
  callbacks:
    - class_path: hint_lightning.HintCallback
      init_args:
        segments: [ground, dog, bird, vehicle]
        every_n_steps: 2
        probe_data: {class_path: tests.kinds.Labelled, dict_kwargs: {count: 40}}
    - class_path: hint_lightning.HintCallback
      init_args:
        attributes: [red, odd]
        regions: image
        probe_data: {class_path: tests.kinds.Labelled}
"""


def test_lightnings_command_line_takes_every_option(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["train"])
    (tmp_path / "run.yaml").write_text(YAML)
    made = LightningCLI(kinds.Module, args=["--config", "run.yaml"], run=False)
    made.trainer.fit(made.model, tiny.loader(kinds.Labelled()))
    first, second = (callback.history[-1].result for callback in made.trainer.callbacks[:2])
    assert (first.concepts, first.counts["probed"], second.concepts) == (kinds.SEGMENTS, 40, ["red", "odd"])


def test_lazy_layers_are_filled_by_the_training_and_not_by_the_probe(tmp_path):
    def trained(callbacks):
        net = tiny.network()
        net.head[3] = torch.nn.LazyLinear(6)
        torch.manual_seed(0)
        tiny.trainer(tmp_path, callbacks, max_epochs=1).fit(module := tiny.Module(net), tiny.loader())
        return module

    hint = tiny.hint(probe_data=tiny.patches(), baseline=False, strict=True)
    tiny.assert_same_weights(trained([hint]), trained([]))
    assert hint.history[-1]
