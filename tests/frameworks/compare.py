"""Train with and without the callback, and compare its readability with scikit-learn's on hooked activations."""

import warnings
from collections import defaultdict
from dataclasses import dataclass

import lightning.pytorch as pl
import numpy as np
import pytest
import torch
import yaml
from jsonargparse import ArgumentParser
from sklearn.linear_model import Ridge
from sklearn.metrics import mean_squared_error, roc_auc_score
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.preprocessing import StandardScaler
from torch.nn import functional

from hint_lightning import HintWarning
from tests import tiny

IGNORED = -1
_MOST_ROWS = 8_000


@dataclass(frozen=True)
class Run:
    """The callback's snapshot, the module that was trained without it, and that one's outputs by layer and call."""

    snapshot: object
    module: torch.nn.Module
    outputs: dict[str, list[torch.Tensor]]


def from_yaml(options=""):
    """Build the callback as LightningCLI does, from the text of its ``init_args``."""
    parser = ArgumentParser(exit_on_error=False)
    parser.add_argument("--callback", type=pl.Callback)
    entry = {"class_path": "hint_lightning.HintCallback", "init_args": yaml.safe_load(options) or {}}
    return parser.instantiate_classes(parser.parse_string(yaml.safe_dump({"callback": entry}))).callback


def fitting(folder, package=pl, *, logs=False, **data):
    """Give a function that trains a module on this data for an epoch, with a logger if it ``logs``."""

    def fit(module, callbacks):
        logger = package.loggers.TensorBoardLogger(folder) if logs else False
        tiny.trainer(folder, callbacks, package, max_epochs=1, logger=logger).fit(module, **data)

    return fit


def train_twice(build, fit, options="", allowed=()):
    """Train with the callback, and again with no callback and plain hooks on its layers. The weights must be equal.

    The callback may give no warning, but those that hold some of the ``allowed`` words.
    """
    callback = from_yaml(options)
    pl.seed_everything(0, verbose=False)
    watched = build()
    with warnings.catch_warnings(record=True, action="always") as caught:
        fit(watched, [callback])
    notes = [str(one.message) for one in caught if one.category is HintWarning]
    assert [note for note in notes if not any(words in note for words in allowed)] == []
    assert len(callback.history) == 1

    pl.seed_everything(0, verbose=False)
    plain = build()
    assert tiny.hooks_on(watched) == tiny.hooks_on(plain)
    outputs = defaultdict(list)
    for layer in callback.history[-1]:
        _keep_outputs(plain, layer, outputs[layer])
    fit(plain, [])
    tiny.assert_same_weights(watched, plain)
    assert outputs
    return Run(callback.history[-1], plain, outputs)


def _keep_outputs(module, layer, outputs):
    def keep(_layer, _inputs, output):
        if not (module.trainer.training or module.trainer.sanity_checking):
            outputs.append(torch.Tensor.as_subclass(output, torch.Tensor).detach().clone())

    module.get_submodule(layer).register_forward_hook(keep)


def mean_of_map(output):
    return output.flatten(2).mean(2)


def mean_of_patches(output):
    return output[:, 1:].mean(1)


def assert_reads_images(run, truth, mean=mean_of_map):
    """``truth`` is ``(images,)`` classes or ``(images, classes)`` multi-hot."""
    truth = torch.as_tensor(truth)
    truth = functional.one_hot(truth) if truth.ndim == 1 else truth
    for layer, outputs in run.outputs.items():
        assert run.snapshot[layer].counts["probed"] == len(truth)
        rows = torch.cat([mean(output) for output in outputs])
        _assert_close(run.snapshot[layer], rows, truth, torch.arange(len(rows)))


def assert_reads_segments(run, masks, classes, images=None):
    """``masks`` has one mask for each row that the network got, and ``images`` the image of each, if they differ."""
    for layer, outputs in run.outputs.items():
        assert run.snapshot[layer].regions == "segments"
        maps = [own for output in outputs for own in output]
        rows = []
        labels = []
        groups = []
        for own, mask, image in zip(maps, masks, images or range(len(masks)), strict=True):
            winners = _commonest(mask, own.shape[1:]).flatten()
            rows.append(own.flatten(1).T[winners != IGNORED])
            labels.append(winners[winners != IGNORED])
            groups.append(torch.full_like(labels[-1], image))
        truth = torch.cat(labels)[:, None] == torch.tensor(classes)
        kept = torch.randperm(len(truth), generator=torch.Generator().manual_seed(0))[:_MOST_ROWS]
        _assert_close(run.snapshot[layer], torch.cat(rows)[kept], truth[kept], torch.cat(groups)[kept])


def _commonest(mask, grid):
    """The label that most pixels of each position have."""
    shares = functional.one_hot(mask.long() - IGNORED).movedim(-1, 0).float()
    return functional.interpolate(shares[None], tuple(grid), mode="area")[0].argmax(0) + IGNORED


def _assert_close(result, rows, truth, groups):
    """The two probes differ in their folds and their penalty, so a single concept need only lie in its interval."""
    found = result.scores["readability"].numpy()
    expected = _scikit_readability(rows.double().numpy(), truth.double().numpy(), groups.numpy())
    print(f"{result.layer} ({result.regions}): {found.mean():.3f}, scikit-learn {expected.mean():.3f}")
    assert 0.6 < expected.mean() < 0.97
    assert found.mean() == pytest.approx(expected.mean(), abs=0.025)
    assert (result.scores["readability_low"].numpy() - 0.01 < expected).all()
    assert (result.scores["readability_high"].numpy() + 0.01 > expected).all()

    # Another network could read the classes as well, but its neurons would have other means.
    assert (result.fit.mean - rows.mean(0)).norm() < 0.1 * rows.std(0).norm()


def _scikit_readability(rows, truth, groups):
    """Each column's ROC area, with no image on both sides of a fold."""
    folds = list(GroupKFold(5).split(rows, groups=groups))
    rows = StandardScaler().fit_transform(rows)
    tried = [cross_val_predict(Ridge(penalty), rows, truth, cv=folds) for penalty in np.logspace(0, 4, 5)]
    scores = min(tried, key=lambda scores: mean_squared_error(truth, scores))
    return roc_auc_score(truth, scores, average=None)
