"""Check attributes, segments and a model with no head against independent probes, and time regions="image".

python examples/benchmarks/beyond_classes.py DATA

DATA holds ph2, camvid, tiny-imagenet-20 and imagenet-sample.
"""

import argparse
import logging
import subprocess
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import timm
import torch
from performance import medians
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import RepeatedStratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch.utils.data import DataLoader, Subset, default_collate

from hint_lightning import ConceptHierarchy, explain, image_folder
from hint_lightning.core.ranks import Ranks
from hint_lightning.data.feed import Feed
from hint_lightning.hint.pipeline.accumulator import Accumulator
from hint_lightning.hint.pipeline.options import Options
from hint_lightning.hint.pipeline.plan import Planner
from hint_lightning.model.network import Network

sys.path.insert(0, str(Path(__file__).parents[1]))
from attributes import lesions
from segments import scenes

SEEDS = 5


def backbone(name: str = "resnet18") -> torch.nn.Module:
    return timm.create_model(f"{name}.a1_in1k", pretrained=True, num_classes=0).eval()


def probe(rows: torch.Tensor, truth: torch.Tensor, strength: float) -> float:
    """The mean ROC area of scikit-learn's cross-validated logistic probes, one for each column of ``truth``."""
    model = make_pipeline(StandardScaler(), LogisticRegression(C=strength))
    folds = RepeatedStratifiedKFold(n_splits=5, n_repeats=SEEDS, random_state=0)
    return np.mean([cross_val_score(model, rows, column, cv=folds, scoring="roc_auc") for column in truth.T])


def attributes(options: argparse.Namespace) -> Iterator[str]:
    (data, names), model = lesions(options.data / "ph2"), backbone()
    images, _, table = default_collate(data)
    truth, features = (
        table["attributes"],
        torch.cat([model.forward_features(part).detach() for part in images.split(20)]),
    )

    def read(labels: torch.Tensor, seed: int) -> float:
        settings = {"attributes": names, "permutations": 1, "seed": seed, "progress": False}
        result = explain(torch.nn.Sequential(torch.nn.MaxPool2d(1)), [(features, labels)], **settings).result
        return float(result.scores["readability"].mean())

    result = explain(model, DataLoader(data, 20), layers="layer4", attributes=names, progress=False).result
    yield f"readability: {result.scores['readability'].mean():.3f}"
    yield f"over {SEEDS} choices of folds: {np.mean([read(truth, seed) for seed in range(SEEDS)]):.3f}"
    yield f"with shuffled labels: {np.mean([read(truth[torch.randperm(len(data))], 0) for _ in range(SEEDS)]):.3f}"
    rows = features.mean((2, 3))
    yield from (f"scikit-learn, C={strength}: {probe(rows, truth, strength):.3f}" for strength in (0.01, 1))


def maps(options: argparse.Namespace) -> Iterator[str]:
    """Fitted on the training scenes, and scored on every labelled pixel of the test scenes."""
    names, model = (options.data / "camvid" / "classes.txt").read_text().split(), backbone()
    train, test = (scenes(options.data / "camvid" / part)[:: options.every] for part in ("train", "test"))
    result = explain(model, DataLoader(train, 32), layers="layer2", segments=names, progress=False).result
    images, masks, _ = default_collate(test)
    for name in ("sky", "building", "road"):
        found = result.concept_maps(model, images, name)[masks != 255]
        area = roc_auc_score(masks[masks != 255] == names.index(name), found)
        yield f"{name}: the map's ROC area is {area:.3f}, and readability {result.score(name).readability:.3f}"


def no_head(options: argparse.Namespace) -> Iterator[str]:
    from transformers import AutoModel

    model, photos = AutoModel.from_pretrained("facebook/dinov2-small"), options.data / "tiny-imagenet-20" / "val"
    data = image_folder(photos, 112)
    snapshot = explain(model, DataLoader(Subset(data, range(0, len(data), options.every)), 50), progress=False)
    for layer, result in snapshot.items():
        yield f"DINOv2's {layer}, regions={result.regions!r}: {result.scores['readability'].mean():.3f}"


def cost(options: argparse.Namespace) -> Iterator[str]:
    """Collecting in ResNet-50's three default layers, beside plain forward passes; then the peak memory."""
    data, model = image_folder(options.data / "imagenet-sample" / "fit", 224), backbone("resnet50")
    batch = next(iter(DataLoader(data, 32 // options.every)))
    settings = Options(hierarchy=ConceptHierarchy.imagenet(), regions="image")
    accumulator = Accumulator(Network(model), Planner(settings), Feed([], Ranks(), total=2048))
    laid_out = batch[0].contiguous(memory_format=torch.channels_last).split(16)
    jobs = {
        "plain forward": torch.no_grad()(lambda: model(batch[0])),
        "forward in HINT's batches, channels last": torch.no_grad()(lambda: list(map(model, laid_out))),
        'regions="image"': lambda: (accumulator.add(batch), accumulator.flush()),
    }
    times = medians(jobs, 5)
    yield from (f"{name}: {taken / times['plain forward']:.2f}x" for name, taken in times.items())
    for images in (10_000 // options.every, 100_000 // options.every):
        command = [sys.executable, Path(__file__).with_name("scaling.py"), "--images", str(images), "--epochs", "1"]
        output = subprocess.check_output([*command, "--concepts", "32", "--regions", "image"], text=True)
        yield f"{images} images, with max_images=None: {output.splitlines()[-1]}"


def main() -> None:
    parts = {part.__name__: part for part in (attributes, maps, no_head, cost)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--every", type=int, default=1, help="use only every n-th image")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    for name in options.parts:
        torch.manual_seed(0)
        print(f"\n{name}", *parts[name](options), sep="\n  ", flush=True)


if __name__ == "__main__":
    main()
