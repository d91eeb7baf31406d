"""Check the verdicts of readability where the truth is known, in layer4 of a pretrained ResNet-18.

python examples/benchmarks/readability.py DATA/tiny-imagenet-20
"""

import argparse
import logging
import tempfile
import time
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout
from copy import deepcopy
from pathlib import Path
from unittest import mock

import numpy as np
import timm
import torch
from lightning.pytorch import Callback, Trainer, seed_everything
from lightning.pytorch.callbacks import LambdaCallback
from scipy import stats
from sklearn.base import BaseEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import scale
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

from hint_lightning import ConceptHierarchy, HintCallback, History, LayerResult, Snapshot, explain, image_folder
from hint_lightning.hint.measures.pooled import PooledTally
from hint_lightning.hint.pipeline import analysis
from hint_lightning.hint.stats.image_scores import delong, placements
from hint_lightning.storage.snapshot import Stamp
from hint_lightning.storage.store import Series
from hint_lightning.synthetic.classifier import ImageClassifier

LAYER = "net.layer4"
QUIET = {"enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False, "logger": False}


class Study:
    """The images, and the pretrained layer's average output for the validation ones."""

    def __init__(self, options: argparse.Namespace, folder: str) -> None:
        self.options, self.folder = options, folder
        self.train, val = (image_folder(options.data / part, 64) for part in ("train", "val"))
        self.images, self.labels = (part[:: options.every] for part in next(iter(DataLoader(val, len(val)))))
        self.loader = DataLoader(TensorDataset(self.images, self.labels), 64)
        self.hierarchy = ConceptHierarchy.from_wordnet(val.classes)
        self.features = self.pooled(self.module())

    def module(self, rate: float = 0.0) -> ImageClassifier:
        return ImageClassifier(20, rate, timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=20))

    @torch.no_grad()
    def pooled(self, module: ImageClassifier) -> Tensor:
        return torch.cat([module.net.eval().forward_features(images).mean((2, 3)) for images, _ in self.loader])

    def fit(self, module: ImageClassifier, classes: Sequence[int], epochs: int, *callbacks: Callback) -> History:
        """Train on 1,000 images of these classes."""
        rows = np.random.permutation(np.flatnonzero(np.isin(self.train.targets, classes)))[: len(self.labels)]
        hint = HintCallback(LAYER, self.hierarchy, strict=True, dirpath=tempfile.mkdtemp(dir=self.folder))
        trainer = Trainer(max_epochs=epochs, callbacks=[hint, *callbacks], devices=1, num_sanity_val_steps=0, **QUIET)
        with redirect_stdout(None):
            trainer.fit(module, DataLoader([self.train[row] for row in rows], 50, shuffle=True), self.loader)
        return hint.history

    def peer(self, features: Tensor, concept: str) -> float:
        """The ROC area of scikit-learn's cross-validated probe."""
        truth = np.isin(self.labels, self.hierarchy.classes_of(concept))
        return roc_auc_score(truth, held_out(LogisticRegression(C=0.01, max_iter=500), features, truth)[:, 1])

    def analysed(self, features: Tensor, labels: Tensor, hierarchy: ConceptHierarchy | None = None) -> LayerResult:
        """Analyse a layer that gives these features for the images, which are told by their numbers."""
        model = nn.Sequential(nn.Embedding.from_pretrained(features), nn.Flatten(), nn.Linear(features.shape[1], 20))
        options = {"layers": "1", "hierarchy": hierarchy or self.hierarchy, "permutations": 1, "progress": False}
        return explain(model, [(torch.arange(len(labels))[:, None], labels)], **options).result

    def history(self, results: Sequence[LayerResult]) -> History:
        history = History()
        history.move_to(Series(Path(tempfile.mkdtemp(dir=self.folder)), "hint"))
        for step, result in enumerate(results):
            history.append(Snapshot({"0": result}, Stamp(step, step, "fit")))
        return history


def held_out(probe: BaseEstimator, features: Tensor, targets: np.ndarray) -> np.ndarray:
    """Each image's probabilities, from a probe that was fitted without it."""
    folds = KFold(5, shuffle=True, random_state=0)
    return cross_val_predict(probe, scale(features.numpy()), targets, cv=folds, method="predict_proba")


def outcome(history: History) -> str:
    changes = history.changes(LAYER).values()
    before, after = np.mean([(change.before, change.after) for change in changes], axis=0)
    verdicts, events = Counter(change.verdict for change in changes), Counter(e.kind for e in history.events(LAYER))
    return f"mean {before:.3f} to {after:.3f}; {dict(verdicts)}; events {dict(events)}"


def frozen(study: Study) -> Iterator[str]:
    module = study.module(1e-2)
    module.net.requires_grad_(False).eval().fc.requires_grad_(True)
    history = study.fit(module, range(20), 2)
    selectivity = history.curves(LAYER, baseline=True).scores["selectivity"].nanmean(1)
    yield f"{outcome(history)}; selectivity {selectivity[0]:.3f} to {selectivity[-1]:.3f}"


def fine_tuning(study: Study) -> Iterator[str]:
    """Four classes. The gentle runs keep BatchNorm's statistics, as estimating them anew at 64 px is a real change."""
    seed_everything(0, verbose=False)
    classes, nets = [0, 5, 10, 15], []
    keep = LambdaCallback(on_train_epoch_end=lambda _, module: nets.append(deepcopy(module.net)))
    history = study.fit(study.module(1e-2), classes, 3, keep)
    forgotten = [c for c in history[-1].result.concepts if not set(classes) & set(study.hierarchy.classes_of(c))]
    changes = history.changes(LAYER)
    stronger = [concept for concept in forgotten if changes[concept].verdict == "stronger"]
    yield f"hard: {outcome(history)}; of {len(forgotten)} concepts without training images, stronger: {stronger}"
    features = [study.features, *(study.pooled(ImageClassifier(20, net=net)) for net in nets)]
    previous: dict[str, Tensor] = {}
    for event in history.events(LAYER):
        now = features[0 if event.kind == "start" else event.epoch + 1]
        if event.kind in ("emerged", "returned"):
            before, after = (study.peer(own, event.concept) for own in (previous.get(event.concept, features[0]), now))
            yield f"{event.concept} {event.kind}; scikit-learn's probe goes from {before:.3f} to {after:.3f}"
        previous[event.concept] = now
    for seed in range(3):
        seed_everything(seed, verbose=False)
        module = study.module(2e-5)
        module.net.eval()
        yield f"gentle, seed {seed}: {outcome(study.fit(module, classes, 2))}"


def shuffled(study: Study) -> Iterator[str]:
    """The layer goes from random weights to pretrained ones, while the labels mean nothing."""
    untrained = study.pooled(ImageClassifier(20, net=timm.create_model("resnet18", num_classes=20)))
    found = []
    for _ in range(study.options.runs):
        labels = study.labels[torch.randperm(len(study.labels))]
        history = study.history([study.analysed(features, labels) for features in (untrained, study.features)])
        changed = any(change.verdict in ("stronger", "weaker") for change in history.changes("0").values())
        found.append((history[-1].result.scores["readability"].nanmean(), bool(history.events("0")), changed))
    mean, events, changes = np.mean(found, axis=0)
    yield f"mean {mean:.3f}; of {len(found)} runs, {events:.0%} have an event and {changes:.0%} a change"


def intervals(study: Study) -> Iterator[str]:
    """Draw new images from a normal model of the classes. The truth is the mean over all draws."""
    means = torch.stack([study.features[study.labels == label].mean(0) for label in range(20)])
    spread, images = (study.features - means[study.labels]) / len(study.labels) ** 0.5, len(study.labels)
    for strength in (0, 0.4, 0.55, 0.7):
        draws = (
            strength * means[study.labels] + torch.randn(images, images) @ spread for _ in range(study.options.runs)
        )
        scores = [study.analysed(features, study.labels).scores for features in draws]
        value, low, high = (torch.stack([own[f"readability{end}"] for own in scores]) for end in ("", "_low", "_high"))
        covered = ((low <= value.mean(0)) & (value.mean(0) <= high)).float().mean()
        yield f"at a mean readability of {value.mean():.2f}: {covered:.1%} of {value.numel()} cover the truth"


def order(study: Study) -> Iterator[str]:
    """Put what sets five groups apart, and what sets their classes apart, into the layer at chosen times."""
    groups = {f"group {g}": [str(label) for label in range(4 * g, 4 * g + 4)] for g in range(5)}
    hierarchy, labels = ConceptHierarchy.from_dict(groups), study.labels
    means = torch.stack([study.features[labels == label].mean(0) for label in range(20)])
    coarse = means.view(5, 4, -1).mean(1).repeat_interleave(4, 0)
    fine = (means - coarse).view(5, 4, -1)[0].repeat(5, 1)  # the same in every group, so that it gives none away
    noise = (study.features - means[labels])[torch.randperm(len(labels))]
    early, late, even = [0, 0.7, 1, 1, 1], [0, 0, 0, 0.3, 1], [0, 0.25, 0.5, 0.75, 1]
    for name, courses in {"coarse first": (early, late), "fine first": (late, early), "together": (even, even)}.items():
        layers = (noise + (1.4 * a * coarse + b * fine)[labels] for a, b in zip(*courses, strict=True))
        found = study.history([study.analysed(features, labels, hierarchy) for features in layers]).order("0")
        yield f"planted {name}: found {found.verdict}; {found.reason}"


def peers(study: Study) -> Iterator[str]:
    result = study.analysed(study.features, study.labels)
    membership = result.hierarchy.membership(result.concepts).numpy()
    labels = study.labels.numpy()
    yield f"readability: {result.scores['readability'].mean():.3f}"
    for strength in (0.01, 1.0):
        probe, truth = LogisticRegression(C=strength, max_iter=500), membership[labels]
        each = held_out(OneVsRestClassifier(probe), study.features, truth)
        summed = held_out(probe, study.features, labels) @ membership
        areas = roc_auc_score(truth, each), roc_auc_score(truth, summed)
        yield f"scikit-learn, C={strength}: {areas[0]:.3f}; multinomial, summed over classes, {areas[1]:.3f}"
    both = [own.image_scores for own in (result, study.analysed(study.features[:, :64], study.labels))]
    own, others = both[0].sides(result.hierarchy)
    gap, variance = delong(
        placements(both[0].scores, own, others) - placements(both[1].scores, own, others), own, others
    )
    theirs = [
        delong_by_ranks(np.stack([k.scores[:, c].double() for k in both]), own[:, c].numpy() > 0)
        for c in range(len(gap))
    ]
    yield f"DeLong's z, against midranks: within {np.abs((gap / variance.sqrt()).numpy() - theirs).max():.0e}"


def delong_by_ranks(scores: np.ndarray, truth: np.ndarray) -> float:
    """Sun and Xu's way (2014), through SciPy's midranks."""
    ranks = stats.rankdata(scores, axis=1)
    parts = [(ranks[:, side] - stats.rankdata(scores[:, side], axis=1)) / (~side).sum() for side in (truth, ~truth)]
    differences = [part[0] - part[1] for part in parts]
    return differences[0].mean() / np.sqrt(sum(own.var(ddof=1) / len(own) for own in differences))


def cost(study: Study) -> Iterator[str]:
    """A default callback, with its three layers. What readability adds is timed inside it."""
    spent, rounds = [], []

    def timed(function: object) -> object:
        def wrapper(*args: object, **kwargs: object) -> object:
            start, result = time.perf_counter(), function(*args, **kwargs)
            spent.append(time.perf_counter() - start)
            return result

        return wrapper

    hint, module = HintCallback(hierarchy=study.hierarchy, dirpath=f"{study.folder}/cost"), study.module()
    with (
        mock.patch.object(analysis, "readability", timed(analysis.readability)),
        mock.patch.multiple(PooledTally, update=timed(PooledTally.update), merged=timed(PooledTally.merged)),
    ):
        for _ in range(min(6, study.options.runs)):
            spent.clear()
            Trainer(callbacks=[hint], devices=1, inference_mode=False, **QUIET).validate(
                module, study.loader, verbose=False
            )
            rounds.append((sum(spent), hint.history[-1].stamp.seconds - sum(spent)))
    added, rest = np.median(rounds[1:], axis=0)
    stored = [tensor for result in hint.history[-1].values() for tensor in vars(result.image_scores).values()]
    size = sum(tensor.nbytes for tensor in stored if tensor is not None)
    yield f"{added:.2f} s on top of {rest:.2f} s, {added / rest:.1%}; {size / len(study.labels):.0f} bytes an image"


def main() -> None:
    parts = {part.__name__: part for part in (frozen, fine_tuning, shuffled, intervals, order, peers, cost)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="tiny-imagenet-20")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--runs", type=int, default=60, help="of each simulation")
    parser.add_argument("--every", type=int, default=1, help="use only every n-th image")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        study = Study(options, folder)
        for name in options.parts:
            seed_everything(0, verbose=False)
            print(f"\n{name}", *parts[name](study), sep="\n  ", flush=True)


if __name__ == "__main__":
    main()
