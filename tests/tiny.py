"""A tiny model and data set, and ways to train and compare them."""

import os
import tempfile
import threading
from collections import OrderedDict

import lightning.pytorch as pl
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

from hint_lightning import ConceptHierarchy, HintCallback
from hint_lightning.data.feed import Feed
from hint_lightning.hint.pipeline.accumulator import Accumulator
from hint_lightning.hint.pipeline.plan import Planner
from hint_lightning.model.network import Network

# Where the tests' Trainers run. A GPU repeats itself bit for bit only when asked to.
DEVICE = {"accelerator": os.environ.get("HINT_LIGHTNING_ACCELERATOR", "cpu"), "devices": 1}
DEVICE |= {} if DEVICE["accelerator"] == "cpu" else {"deterministic": True}
ON_CUDA = DEVICE["accelerator"] == "cuda"

CLASSES = ["husky", "pug", "robin", "owl", "car", "bus"]
GROUPS = {"animal": ["dog", "bird"], "dog": ["husky", "pug"], "bird": ["robin", "owl"], "vehicle": ["car", "bus"]}
HIERARCHY = ConceptHierarchy.from_dict(GROUPS, classes=CLASSES)
COLOURS = torch.tensor([[3, 0, 0], [3, 1.5, 0], [0, 3, 0], [1, 3, 1], [0, 0, 3], [0, 1.5, 3]])


def patches(count=73, *, seed=0, size=(12, 12), labels=None):
    """Noise with one patch in the class's colour. Items are (image, label); `boxes` holds the patches."""
    generator = torch.Generator().manual_seed(seed)
    labels = torch.arange(count) % len(CLASSES) if labels is None else labels
    images = 0.3 * torch.randn(len(labels), 3, *size, generator=generator)
    corners = (torch.rand(len(labels), 2, generator=generator) * (torch.tensor(size) - 5)).long()
    for image, label, (y, x) in zip(images, labels, corners, strict=True):
        image[:, y : y + 6, x : x + 6] += COLOURS[label, :, None, None]
    data = TensorDataset(images, labels)
    data.classes, data.boxes = CLASSES, torch.cat([corners.flip(1), corners.flip(1) + 6], dim=1).float()
    return data


def loader(data=None, batch_size=16, **options):
    return DataLoader(patches(seed=1) if data is None else data, batch_size=batch_size, **options)


def network(outputs=6, seed=0):
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        return nn.Sequential(
            OrderedDict(
                early=nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(inplace=True)),
                late=nn.Sequential(nn.Conv2d(8, 12, 3, 2, 1), nn.BatchNorm2d(12), nn.ReLU(inplace=True)),
                head=nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(0.2), nn.Linear(12, outputs)),
            )
        )


class Steps:
    """What both packages' LightningModules need."""

    def forward(self, images):
        return self.net(images)

    def training_step(self, batch, batch_idx):
        loss = functional.cross_entropy(self(batch[0]), batch[1])
        self.log("loss", loss)
        return loss

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        self.log("val_loss", functional.cross_entropy(self(batch[0]), batch[1]))

    def test_step(self, batch, batch_idx):
        self(batch[0])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.05, momentum=0.9)


class Module(Steps, pl.LightningModule):
    def __init__(self, net: nn.Module | None = None):
        super().__init__()
        self.net = network() if net is None else net


def hint(**options):
    return HintCallback(**{"layers": ["net.late"], "hierarchy": HIERARCHY, "permutations": 4, **options})


def weight_averaging(**options):
    if not hasattr(pl.callbacks, "WeightAveraging"):
        pytest.skip("needs Lightning 2.6")
    return pl.callbacks.WeightAveraging(**options)


def trainer(folder, callbacks=(), package=pl, **options):
    quiet = {"enable_progress_bar": False, "enable_model_summary": False, "enable_checkpointing": False}
    defaults = {"max_epochs": 2, "logger": False, "log_every_n_steps": 1, **DEVICE}
    return package.Trainer(default_root_dir=folder, callbacks=list(callbacks), **{**quiet, **defaults, **options})


def validate_as_under_nccl():
    """Under gloo, Lightning validates without inference mode, which NCCL has. This lasts as long as the process."""
    pl.loops.utilities._distributed_is_initialized = lambda: False


def fit(folder, callbacks=(), module=None, val=None, ckpt_path=None, **options):
    """Train with shuffling from a fixed seed, and return the Trainer."""
    torch.manual_seed(0)
    run = trainer(tempfile.mkdtemp(dir=folder) if not callbacks else folder, callbacks, **options)
    train = loader(patches(48), shuffle=True)
    run.fit(Module() if module is None else module, train, loader() if val is None else val, ckpt_path=ckpt_path)
    return run


def assert_same_weights(one, other):
    torch.testing.assert_close(one.state_dict(), other.state_dict(), rtol=0, atol=0, equal_nan=True)


def assert_same_result(one, other, tolerance=1e-3):
    assert one.concepts == other.concepts
    assert one.counts == other.counts
    assert one.shapley.isnan().equal(other.shapley.isnan())
    assert (one.shapley - other.shapley).nan_to_num().norm() <= tolerance * one.shapley.nan_to_num().norm()
    assert one.reliance.isnan().equal(other.reliance.isnan())
    assert (one.reliance - other.reliance).nan_to_num().norm() <= tolerance * one.reliance.nan_to_num().norm()
    for name in (
        "readability",
        "readability_low",
        "selectivity",
        "f1",
        "average_precision",
        "low",
        "images",
        "fit_images",
    ):
        torch.testing.assert_close(one.scores[name], other.scores[name], atol=2 * tolerance, rtol=0, equal_nan=True)


def assert_same_ablations(one, other, margins=True):
    found, expected = ({concept: dict(vars(a)) for concept, a in r.ablations.items()} for r in (one, other))
    for concept in found.keys() & expected.keys():
        own, theirs = found[concept], expected[concept]
        assert (own.pop("by"), own.pop("fill")) == (theirs.pop("by"), theirs.pop("fill"))
        for name in [name for name in own if "margin" in name and not margins]:
            del own[name], theirs[name]
    torch.testing.assert_close(found, expected, atol=1e-6, rtol=0, equal_nan=True)


def hooks_on(model):
    kinds = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
    return sum(len(getattr(module, kind)) for module in model.modules() for kind in kinds)


def head_of(model, images, classes=None):
    """The model's head, and a function that gives its logits."""
    network = Network(model).with_head(images, classes)
    return network.head, network.logits


def trace(model, images, *, layouts=None, has_head=True):
    network = Network(model).with_head(images, None, is_classifier=True) if has_head else Network(model)
    return network.with_trace(images, layouts).trace


def placed(model, images, layer, *, layouts=None):
    """A layer's layout with its geometry, and the warning if it has none."""
    layout = trace(model, images, layouts=layouts, has_head=False)[layer].layout
    found, notes = Network(model).placed(images, {layer: layout}, layouts)
    return found[layer], notes.get(layer)


def accumulator(model, loader, options):
    return Accumulator(Network(model), Planner(options), Feed.alone(loader, options.count_images))


def break_at(monkeypatch, callback, step, failure):
    """Put ``failure`` in place of one of a callback's methods, or of one of its observers'."""
    if step in ("observer", "report"):
        monkeypatch.setattr(callback, step, failure)
        return
    make_observer = callback.observer

    def broken(run):
        observer = make_observer(run)
        setattr(observer, step, failure)
        return observer

    monkeypatch.setattr(callback, "observer", broken)


class Spy:
    """Collects values inside an extra pass. A plain list would be put back; an object with a lock is left alone."""

    def __init__(self):
        self.lock, self.seen = threading.Lock(), []
