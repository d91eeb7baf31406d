"""A new kind of target and a new method each need one file of their own, such as this one, and no other change."""

from dataclasses import dataclass

import pytest
import torch
from lightning.pytorch.loggers import TensorBoardLogger
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn

from hint_lightning import ConceptHierarchy, ConfigurationError, HintCallback, explain, load_history
from hint_lightning.callbacks.base import ObservingCallback
from hint_lightning.data.batches import Batch
from hint_lightning.data.run_pass import Observer
from hint_lightning.hint import Targets
from hint_lightning.hint.regions import Regions
from hint_lightning.reporting import methods
from hint_lightning.reporting.explorer.catalogue import Catalogue
from hint_lightning.reporting.report import Picture, Report
from hint_lightning.storage.history import BaseHistory
from hint_lightning.storage.snapshot import Record
from tests import tiny


class StrongestColour(Targets):
    """Each pixel belongs to its strongest channel. It needs no label and no gradient."""

    def read(self, batch):
        return Batch(batch[0], batch[0].argmax(1))

    def hierarchy(self, given, names, outputs):
        return ConceptHierarchy.flat(["red", "green", "blue"]), []

    def place(self, probe, batch, ordinals, classes):
        labels = torch.arange(classes).expand(len(batch), -1)
        owners, no = batch.labels.flatten(1)[:, None] == labels[:, :, None], torch.zeros(len(batch), dtype=torch.bool)
        regions = Regions(owners, labels, not_finite=no, flat=no, usable=~no)
        return {layer: (features, regions) for layer, features in probe.features(batch.images).items()}


def test_a_toy_kind_of_target(tmp_path):
    net = nn.Sequential(nn.Identity(), tiny.network())
    hint = HintCallback("net.0", targets=StrongestColour(), strict=True)
    module = tiny.fit(tmp_path, [hint], tiny.Module(net), max_epochs=1).lightning_module
    result = load_history(tmp_path)[-1].result
    assert [result.top_neurons(colour, 1) for colour in ("red", "green", "blue")] == [[0], [1], [2]]
    assert result.scores["selectivity"].min() > 0.9
    alone = explain(module, tiny.loader(), layers="net.0", targets=StrongestColour(), progress=False).result
    tiny.assert_same_result(alone, result)
    with pytest.raises(ConfigurationError, match="model's own classes"):
        HintCallback(targets=StrongestColour(), ablation=2)


@dataclass
class Brightness:
    mean: float

    def to_record(self):
        return Record(vars(self), {})

    @classmethod
    def from_record(cls, record):
        return cls(**record.meta)


class HISTORY(BaseHistory):
    method, result_type = "brightness", Brightness


def summary(result):
    return {"mean": result.mean}


def report(result):
    return Report(summary(result), {"swatch": Picture(lambda: Image.new("RGB", (8, 8)))})


class BrightnessObserver(Observer):
    def __init__(self):
        self.means = []

    def add(self, batch):
        self.means += batch[0].mean((1, 2, 3)).tolist()

    def finish(self, ranks):
        return {"result": Brightness(sum(self.means) / len(self.means))}, []


class BrightnessCallback(ObservingCallback):
    history_type = HISTORY

    def observer(self, run):
        return BrightnessObserver()


def test_a_toy_method(tmp_path, request):
    methods.register_method("brightness", __name__)
    request.addfinalizer(lambda: methods.METHODS.pop("brightness"))
    logger, truth = TensorBoardLogger(tmp_path), float(tiny.patches(seed=1).tensors[0].mean())
    trainer = tiny.fit(tmp_path, [BrightnessCallback(strict=True)], logger=logger)
    assert [snapshot.result.mean for snapshot in load_history(tmp_path, "brightness")] == pytest.approx([truth] * 2)
    assert float(trainer.callback_metrics["brightness/mean"]) == pytest.approx(truth)
    assert EventAccumulator(logger.log_dir).Reload().Tags()["images"] == ["brightness/swatch"]
    (tmp_path / "weights-000001.safetensors").touch()  # somebody else's file
    catalogue = Catalogue({tmp_path: ""})
    (entry,) = catalogue.scan()
    assert catalogue.part("report", {"run": entry.id, "snapshot": 1})["pictures"][0]["tag"] == "swatch"
    with pytest.raises(ConfigurationError, match="a name of its own"):
        methods.register_method("hint", __name__)
