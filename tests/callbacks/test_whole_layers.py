"""A verdict on every stage in real runs: the closing text, the curves, the monitors, and runs without labels."""

import itertools
import math
import re
from collections import OrderedDict

import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping
from lightning.pytorch.loggers import CSVLogger
from pandas import read_csv
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

from hint_lightning import ConfigurationError, HintCallback, HintWarning, explain, load_history
from hint_lightning.cli import main
from tests import kinds, tiny
from tests.compatibility.findings import opened

NAMES = ["cat", "dog", "owl", "eel\x1b[2J"]
STAGES = ["net.first", "net.second", "net.third", "net.fourth"]
LABELS = torch.arange(240) % 4


def data():
    """Each class raises one of the first four channels. The last four hold loud noise."""
    images = torch.randn(240, 8, 1, 1, generator=torch.Generator().manual_seed(0))
    images[:, :4] = 0.2 * images[:, :4] + functional.one_hot(LABELS)[:, :, None, None]
    found = TensorDataset(images * torch.linspace(0.5, 1.5, 16).expand(16, 16), LABELS)
    found.classes = NAMES
    return found


class Planted(tiny.Module):
    """Four stages that pass the classes on. Training does nothing but call ``harm(net, epoch)``."""

    def __init__(self, harm=lambda net, epoch: None):
        stages = OrderedDict()
        for name in ("first", "second", "third", "fourth"):
            stages[name] = nn.Conv2d(8, 8, 1, stride=2 if stages else 1, bias=False)
            stages[name].weight.data = torch.eye(8)[:, :, None, None].clone()
        stages["head"] = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 4, bias=False))
        stages["head"][2].weight.data = torch.eye(4, 8)
        super().__init__(nn.Sequential(stages))
        self.harm = harm

    def training_step(self, batch, batch_idx):
        self.harm(self.net, self.current_epoch)
        return 0 * self.net.head[2].weight.sum()


def drown(net, epoch):
    """The third stage mixes the noise into the classes, for good."""
    net.third.weight.data[:4, 4:, 0, 0] = torch.eye(4)
    net.third.weight.data[4:] = 0


def fit(folder, module, val=None, callbacks=(), epochs=1, logger=False, **options):
    hint = HintCallback(**{"permutations": 1, "strict": True, **options})
    val = DataLoader(data(), 120) if val is None else val
    trainer = tiny.trainer(folder, [hint, *callbacks], max_epochs=epochs, limit_train_batches=1, logger=logger)
    trainer.fit(module, val, val)
    return hint.history


def verdicts(history, **between):
    return [change.verdict for change in history.layer_changes(**between).values()]


def one_line(text):
    return " ".join(text.split())


def test_harm_is_found_where_it_was_done_and_told_first(tmp_path, capsys):
    module = Planted(drown)
    history = fit(tmp_path, module)
    changes = history.layer_changes()
    assert (list(changes), history.layers) == (STAGES, STAGES[1:])
    assert verdicts(history) == ["alike", "alike", "weaker", "weaker"]
    assert changes["net.first"].similarity == pytest.approx(1)
    assert (changes["net.third"].similarity < 0.8, changes["net.third"].died) == (True, 4)

    text = history.summary()
    assert text in capsys.readouterr().out
    layers, head, concepts, advice = map(one_line, text.split("\n\n"))
    accuracy = (module(data().tensors[0]).argmax(1) == LABELS).float().mean()
    assert layers.startswith("From the start to epoch 0, net.third and net.fourth got weaker.")
    assert re.search(r"net.third 9\d.\d% to [4-7]\d.\d% weaker 0.\d\d 4", layers)
    assert head.startswith(f"The model's own accuracy on these images is {accuracy:.1%}. A probe on net.second beats")
    assert "fitted on validation images" in head
    assert "In net.third, 4 of 4 got weaker" in concepts
    assert "freezing the network up to and including net.fourth" in advice
    assert len(text.splitlines()) <= 24
    assert max(map(len, text.splitlines())) <= 100
    assert "\x1b" not in text

    assert main(["summary", str(tmp_path)]) == 0
    assert capsys.readouterr().out == text + "\n"
    assert load_history(tmp_path).layer_changes() == changes


def test_a_run_that_changes_nothing_gets_no_finding_and_no_advice(tmp_path):
    history = fit(tmp_path, Planted())
    assert verdicts(history) == ["alike"] * 4
    assert "No probe clearly beats it" in one_line(history.summary())
    assert not re.search("weaker|stronger|[Tt]ry", history.summary())


def test_a_probe_beats_a_head_on_just_the_class_that_it_neglects(tmp_path):
    def neglect_owls(net, epoch):
        net.head[2].weight.data[2] *= -1

    text = one_line(fit(tmp_path, Planted(neglect_owls), layers="net.fourth").summary())
    assert re.search(r"is 75.0%. A probe on net.fourth beats it with 9\d.\d%, most of all on owl\.", text)
    assert "new linear head on net.fourth" in text
    assert "freezing" not in text


def test_the_curves_are_logged_and_can_stop_the_training(tmp_path):
    def drown_later(net, epoch):
        if epoch == 1:
            drown(net, epoch)

    stops = [EarlyStopping(f"hint/{tag}", mode="max", patience=1) for tag in ("net.third/similarity", "probe_accuracy")]
    logger = CSVLogger(tmp_path)
    history = fit(tmp_path, Planted(drown_later), callbacks=stops, epochs=5, logger=logger, layers="net.third")
    assert [stop.stopped_epoch for stop in stops] == [1, 1]
    assert verdicts(history, until=0) == ["alike"]
    assert verdicts(history, since=0, until=1) == ["weaker"]
    change = history.layer_changes()["net.third"]
    logged = read_csv(f"{logger.log_dir}/metrics.csv")
    curve = logged["hint/net.third/probe_accuracy"].dropna().tolist()
    assert curve == pytest.approx([change.before, change.before, change.after])
    assert logged["hint/net.third/similarity"].dropna().tolist() == pytest.approx([1, 1, change.similarity])


def test_a_divergence_is_named_and_the_run_is_judged_up_to_it(tmp_path):
    def diverge(net, epoch):
        drown(net, epoch)
        if epoch == 1:
            net.first.weight.data.fill_(torch.nan)

    with pytest.warns(HintWarning) as caught:
        history = fit(tmp_path, Planted(diverge), epochs=2, layers="net.third")
    reasons = [change.reason for change in (*history.layer_changes().values(), *history.changes("net.third").values())]
    reasons += [
        history[-1].result.score("cat").reason,
        *(str(own.message) for own in caught.list if own.category is HintWarning),
    ]
    assert all("NaN" in reason and "few" not in reason for reason in reasons)
    assert one_line(history.summary()).startswith(
        "Training diverged: at epoch 1, the model gave NaN or infinite values. From the start to epoch 0, net.third got"
    )


def test_a_run_that_diverges_at_once_does_not_pass_its_baseline_off_as_its_end(tmp_path):
    with pytest.warns(HintWarning, match="NaN"):
        history = fit(tmp_path, Planted(lambda net, epoch: net.first.weight.data.fill_(torch.nan)), layers="net.first")
    assert history.summary().startswith("Training diverged: at epoch 0")
    assert "%" not in history.summary()


def test_a_model_that_cannot_be_run_again_is_judged_by_its_own_steps(tmp_path):
    class Restless(Planted):
        def forward(self, images):
            return self.net(images + 0.1 * (next(calls) % 3))

    calls = itertools.count()
    with pytest.warns(HintWarning, match="not measured"):
        history = fit(tmp_path, Restless(lambda net, epoch: epoch and drown(net, epoch)), epochs=2, strict=False)
    assert verdicts(history) == ["alike", "alike", "weaker", "weaker"]
    assert "own accuracy" not in one_line(history.summary())


class Unlabelled(Planted):
    def validation_step(self, batch, batch_idx):
        if isinstance(batch, dict):
            batch = batch["image"]
        self(batch if isinstance(batch, torch.Tensor) else batch[0])


@pytest.mark.parametrize(
    "item",
    [lambda x: x, lambda x: (x,), lambda x: {"image": x, "path": "a.png"}, lambda x: (x, -1)],
    ids=["bare", "alone", "dict", "ignored"],
)
def test_a_run_without_labels_gets_similarity_and_dead_neurons(tmp_path, item):
    with pytest.warns(HintWarning, match="no label"):
        fit(tmp_path, Unlabelled(drown), DataLoader(list(map(item, data().tensors[0])), 120))
    history = load_history(tmp_path)
    changes = history.layer_changes()
    assert (list(changes), verdicts(history)) == (STAGES, ["unknown"] * 4)
    assert all("no labels" in change.reason and math.isnan(change.after) for change in changes.values())
    assert changes["net.second"].similarity == pytest.approx(1)
    assert (changes["net.third"].similarity < 0.8, changes["net.third"].died) == (True, 4)
    assert re.match(r"From the start to epoch 0, net.\w+ changed most", history.summary())
    assert "few" not in history.summary()


@pytest.mark.parametrize("item", [lambda x: (x, -1), lambda x: (x,)], ids=["ignored", "alone"])
def test_a_backbone_needs_no_labels_either(tmp_path, item):
    class Backbone(Unlabelled):
        def forward(self, images):
            return self.net[:4](images)

    module = Backbone(drown)
    with pytest.warns(HintWarning, match="no labels"):
        history = fit(tmp_path, module, DataLoader(list(map(item, data().tensors[0])), 120))
    assert (history.layers, history.layer_changes()["net.third"].died) == ([], 4)


def test_labels_that_are_asked_for_or_seem_to_be_there_are_still_missed():
    images = data().tensors[0]
    for batch, options in ((images, {"concepts": ["cat"]}), ({"image": images, "diagnosis": LABELS}, {})):
        with pytest.raises(ConfigurationError, match="Could not find images and labels"):
            explain(Planted(), [batch], progress=False, **options)


class Blinded(kinds.Module):
    def on_train_epoch_end(self):
        self.net.late[0].weight.data.zero_()

    def training_step(self, batch, batch_idx):
        return 0 * self.net.late[0].weight.sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0)


@pytest.mark.parametrize("kind", ["attributes", "segments"])
def test_attributes_and_segments_have_a_verdict(tmp_path, kind):
    val = DataLoader(kinds.Labelled(120), 60)
    history = fit(tmp_path, Blinded(), val, epochs=2, layers=["net.early", "net.late"], **kinds.OPTIONS[kind])
    early, late = history.layer_changes().values()
    assert (early.verdict, late.verdict, late.measure) == ("alike", "weaker", "mean average precision")
    assert late.before > 0.7 > 0.5 > late.after
    assert "mean average precision" in one_line(history.summary())


def test_a_last_stage_of_one_position_is_a_default_layer_and_a_head_is_not():
    def stage(inputs, outputs, kernel):
        return nn.Sequential(nn.Conv2d(inputs, outputs, kernel, 2, kernel // 2), nn.ReLU())

    start = [stage(3, 4, 3), stage(4, 5, 3), stage(5, 7, 3)]
    shrunk = nn.Sequential(*start, stage(7, 8, 3), nn.Flatten(), nn.Linear(8, 6))
    headed = nn.Sequential(*start, nn.AdaptiveAvgPool2d(1), stage(7, 8, 1), nn.Flatten(), nn.Linear(8, 6))
    for options in ({}, {"regions": "image"}):
        assert list(explain(shrunk, tiny.loader(), permutations=1, progress=False, **options)) == ["1", "2", "3"]
        assert list(explain(headed, tiny.loader(), permutations=1, progress=False, **options)) == ["0", "1", "2"]


def test_a_run_that_was_stored_without_profiles_still_has_its_concepts_summed_up():
    history = opened("readability")
    assert verdicts(history) == ["unknown"]
    assert "In net.mixed, 4 of 4 got stronger" in one_line(history.summary())
