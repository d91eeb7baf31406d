"""Measure patterns beside neurons, scikit-learn's NMF and a sparse autoencoder.

    python examples/benchmarks/patterns.py DATA [--parts segments watermark sticker names]

DATA holds camvid, imagenet-sample and tiny-imagenet-20. The sparse autoencoder is Overcomplete's, and is left out
unless that package is installed.
"""

import argparse
import importlib.util
import logging
import sys
import tempfile
import time
import warnings
from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import matplotlib.pyplot
import numpy as np
import pandas as pd
import photographs
import timm
import torch
from lightning.pytorch import Trainer
from shortcut_models import Photos, network, objects, trained
from sklearn.decomposition import NMF
from sklearn.metrics import average_precision_score
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset
from torchvision.transforms.functional import normalize

from hint_lightning import LanguageModel, PatternCallback, draw_patterns, find_patterns, name_neurons
from hint_lightning.data.folders import MEAN, STD
from hint_lightning.patterns.cells import unit_rows
from hint_lightning.patterns.clustering import spherical_k_means
from hint_lightning.synthetic.classifier import ImageClassifier
from hint_lightning.synthetic.marks import plant

sys.path.insert(0, str(Path(__file__).parents[1]))
from segments import scenes

CARTON = 478
WATERMARKED = {  # model-labelled; the sample has more
    *("n01667778", "n02971356", "n03483316", "n04033901", "n04136333", "n04476259"),
    *("ILSVRC2012_val_00006647", "ILSVRC2012_val_00007650", "ILSVRC2012_val_00009834"),
}
Coder = Callable[[Tensor], Tensor]  # from (cells, neurons) to (cells, units)


def resnet18() -> nn.Module:
    return timm.create_model("resnet18.a1_in1k", pretrained=True).eval().to(memory_format=torch.channels_last)


def backbones() -> dict[str, tuple[tuple[int, int], Callable[[Tensor], Tensor]]]:
    """For each, the images' size, and a function that gives ``(images, neurons, h, w)``."""
    from transformers import AutoModel

    dino = AutoModel.from_pretrained("facebook/dinov2-small").eval()

    def last_block(images: Tensor) -> Tensor:
        return dino(images, output_hidden_states=True).hidden_states[-1][:, 1:].mT.unflatten(2, (12, 16))

    trunk = nn.Sequential(*list(resnet18().children())[:7])
    return {"ResNet-18 layer3": ((192, 256), trunk), "DINOv2 block 11": ((168, 224), last_block)}


@torch.no_grad()
def cells_of(folder: Path, size: tuple[int, int], encode: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
    """The feature maps of the scenes, and each cell's most frequent label."""
    images, masks = (torch.stack(column) for column in list(zip(*scenes(folder), strict=True))[:2])
    maps = torch.cat([encode(functional.interpolate(part, size, mode="bilinear")) for part in images.split(8)])
    return maps, masks.unflatten(1, (12, 8)).unflatten(3, (16, 8)).transpose(2, 3).flatten(3).mode(3).values


def sparse_autoencoder(rows: Tensor, count: int) -> Coder:
    matplotlib.cm.get_cmap = matplotlib.pyplot.get_cmap  # Overcomplete calls it, and matplotlib has dropped it
    from overcomplete.sae import TopKSAE

    mean, scale = rows.mean(0), rows.std()
    coder = TopKSAE(rows.shape[1], count, top_k=4)
    optimizer = torch.optim.Adam(coder.parameters(), 3e-3)
    for chosen in torch.randint(len(rows), (1500, 256)):
        batch = (rows[chosen] - mean) / scale
        optimizer.zero_grad()
        functional.mse_loss(coder(batch)[2], batch).backward()
        optimizer.step()
    return lambda cells: coder.encode((cells - mean) / scale)[0].detach()  # before the top 4 are picked


def patterns_of(maps: Tensor, seed: int) -> Coder:
    model = nn.Sequential(nn.AvgPool2d(1))
    return find_patterns(model, list(maps.split(16)), "0", seed=seed, progress=False).likeness


def factorisation(rows: Tensor) -> Coder:
    fitted = NMF(32, init="nndsvda", max_iter=60, random_state=0).fit(rows[::2].relu().numpy())
    return lambda cells: torch.from_numpy(fitted.transform(cells.relu().numpy()))


def labelled_means(rows: Tensor, truth: Tensor) -> Coder:
    """The patterns that k-means would find if its clusters were exactly the segments."""
    mean = rows.mean(0)
    directions = unit_rows(rows, mean).T @ truth.float()
    return lambda cells: unit_rows(cells, mean) @ directions


def coders(maps: Tensor, labelled: Tensor, truth: Tensor) -> list[tuple[str, Callable[[], Coder]]]:
    """Each method's name, and what fits it. Patterns are fitted with five seeds."""
    rows = maps.movedim(1, -1).flatten(0, 2)
    found = [("neurons", nn.Identity), ("NMF, 32", partial(factorisation, rows))]
    if importlib.util.find_spec("overcomplete"):
        found.append(("sparse autoencoder, 256", partial(sparse_autoencoder, rows, 256)))
    found += [(f"patterns, 256, seed {seed}", partial(patterns_of, maps, seed)) for seed in range(5)]
    return [*found, ("each segment's mean, from its labels", partial(labelled_means, labelled, truth))]


def best_units(codes: Tensor, truth: Tensor) -> Tensor:
    """For each column of ``(cells, segments)``, the unit with the highest average precision."""
    order = codes.T.argsort(descending=True)
    ranks = torch.arange(1, len(codes) + 1)
    return torch.stack([((hits := own[order]).cumsum(1) / ranks * hits).sum(1).argmax() for own in truth.T])


def segments(options: argparse.Namespace) -> pd.DataFrame:
    """Each segment's best unit is chosen on the training scenes. It is scored on all others, and on the test scenes."""
    rows = []
    for name, (size, encode) in backbones().items():
        parts = [cells_of(options.data / "camvid" / part, size, encode) for part in ("train", "val", "test")]
        cells = [maps.movedim(1, -1)[labels != 255] for maps, labels in parts]
        truths = [labels[labels != 255][:, None] == torch.arange(11) for _, labels in parts]
        for method, fit in coders(parts[0][0], cells[0], truths[0]):
            torch.manual_seed(0)
            start = time.process_time()
            coder = fit()
            seconds = time.process_time() - start
            units = best_units(coder(cells[0]), truths[0])
            codes = [coder(own)[:, units] for own in cells[1:]]
            unseen = average_precision_score(torch.cat(truths[1:]), torch.cat(codes))
            on_test = average_precision_score(truths[2], codes[1], average=None)
            is_common = (truths[2].float().mean(0) >= 0.005).numpy()
            rows.append([name, method, unseen, on_test.mean(), on_test[is_common].mean(), seconds])
    return pd.DataFrame(rows, columns=["layer", "units", "AP, unseen", "AP, test", "AP, test, common", "CPU s"])


def watermark(options: argparse.Namespace) -> pd.DataFrame:
    """Nothing is planted. The watermark pattern is the one with the most `WATERMARKED` images among its examples."""
    model = resnet18()
    photos = [photo for part in photographs.find_photos(options.data / "imagenet-sample") for photo in part]
    images = torch.stack([photographs.read(photo)[0] for photo in photos])
    trunk = nn.Sequential(*list(model.children())[:8])
    with torch.no_grad():
        maps = torch.cat([trunk(part) for part in images.split(16)])
    head = nn.Sequential(OrderedDict(layer4=nn.AvgPool2d(1), pool=model.global_pool, fc=model.fc))
    rows = []
    for seed in range(6):
        patterns = find_patterns(head, list(maps.split(50)), "layer4", count=256, seed=seed, progress=False)
        shown = [sum(photos[one.image].path.stem in WATERMARKED for one in own.examples) for own in patterns]
        pattern = patterns[int(np.argmax(shown))]
        rank = [own.index for own in patterns.for_class(CARTON, 256)].index(pattern.index) + 1
        start = time.process_time()
        cells = maps.movedim(1, -1).flatten(0, 2)[: 2**15]
        spherical_k_means(unit_rows(cells, cells.mean(0)), 256, seed)
        firm = sum(own.is_firm for own in patterns)
        rows.append([seed, rank, max(shown), pattern.agreement, firm, patterns.chance, time.process_time() - start])
    if options.pictures:
        batches = list(zip(images.split(50), torch.tensor([photo.label for photo in photos]).split(50), strict=True))
        patterns = find_patterns(model, batches, count=256, progress=False)
        draw_patterns(patterns, patterns.for_class(CARTON, 6)).save(options.pictures / "carton.png")
    columns = ["seed", "rank for carton", "known watermarks", "agreement", "firm", "chance", "CPU s to fit 256"]
    return pd.DataFrame(rows, columns=columns)


class Phases(TensorDataset):
    """Training images in which one class gets its stickers once ``is_late`` is set."""

    def __init__(self, clean: Tensor, marked: Tensor, labels: Tensor) -> None:
        super().__init__(clean, marked, labels)
        self.is_late = False

    def __getitem__(self, row: int) -> tuple[Tensor, Tensor]:
        return self.tensors[self.is_late][row], self.tensors[2][row]


def with_marks(photos: Photos, kind: str, label: int, seed: int) -> Tensor:
    images = photos.images.clone()
    images[photos.labels == label] = plant(images[photos.labels == label], kind, seed=seed)
    return normalize(images, MEAN, STD)


class Learner(ImageClassifier):
    """Its first block stays frozen. From epoch 4 on, its training images are the marked ones."""

    def __init__(self, data: Phases) -> None:
        super().__init__(20, net=network("scratch", 20))
        self.net[0].requires_grad_(False)
        self.data = data

    def on_train_epoch_start(self) -> None:
        self.data.is_late = self.current_epoch >= 4
        self.net[0].eval()

    def configure_optimizers(self) -> Any:
        optimizer = torch.optim.AdamW(self.net[1:].parameters())
        steps = int(self.trainer.estimated_stepping_batches)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, steps, pct_start=0.15)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]


def followed(train: Phases, validation: DataLoader, seed: int, folder: str) -> tuple[PatternCallback, nn.Module]:
    torch.manual_seed(seed)
    callback = PatternCallback(["net.0", "net.4"], seed=seed, dirpath=folder, strict=True)
    quiet: Any = dict.fromkeys(["enable_checkpointing", "enable_progress_bar", "enable_model_summary", "logger"], False)
    trainer = Trainer(max_epochs=8, callbacks=[callback], accelerator="cpu", **quiet)
    model = Learner(train)
    trainer.fit(model, DataLoader(train, 50, shuffle=True), validation)
    return callback, model


@torch.no_grad()
def least_favoured(model: nn.Module, images: Tensor, kind: str) -> int:
    """The class whose logit the mark raises least. For another, it might already speak before it is trained on."""
    before, after = (model(normalize(one, MEAN, STD)) for one in (images, plant(images, kind)))
    return int((after - before).mean(0).argmin())


def late_mark(data: Path, kind: str, seed: int) -> dict[str, Any]:
    """The mark's pattern is the one that responds most to it, on images of other classes."""
    train, val = objects(data, seed)
    clean = normalize(train.images, MEAN, STD)
    with tempfile.TemporaryDirectory() as folder:
        label = least_favoured(trained("scratch", train, seed, Path(folder, "clean")), train.images[::10], kind)
        validation = DataLoader(TensorDataset(with_marks(val, kind, label, seed), val.labels), 100)
        marked = with_marks(train, kind, label, seed)
        run, model = followed(Phases(clean, marked, train.labels), validation, seed, f"{folder}/run")
        twin, _ = followed(Phases(clean, clean, train.labels), validation, seed, f"{folder}/twin")
        twins = twin.history.with_curves(run.patterns)["net.4"].curves
    patterns = run.patterns["net.4"]
    others = val.images[val.labels != label][::10]
    before, after = (patterns.maps(model, normalize(one, MEAN, STD)) for one in (others, plant(others, kind)))
    own = int((after - before).mean((0, 2, 3)).argmax())
    row: dict[str, Any] = {"mark": kind, "seed": seed}
    for curve in ("push", "readability"):
        gains = patterns.curves.gains(3, curve)
        row[f"{curve}: rank"] = int((gains > gains[own]).sum()) + 1
        row[f"{curve}: gain"] = float(gains[own])
        row[f"{curve}: twin's"] = float(twins.gains(3, curve)[own])
    frozen = run.patterns["net.0"].curves.readability
    return row | {"frozen swing": float((frozen.amax(0) - frozen.amin(0)).nan_to_num(0).max())}


def sticker(options: argparse.Namespace) -> pd.DataFrame:
    """A mark enters one class's training images at epoch 4 of 8, but never a twin's. Validation always has it."""
    return pd.DataFrame(late_mark(options.data, kind, seed) for kind in ("moving tag", "text") for seed in (6, 7, 8))


def names(options: argparse.Namespace) -> pd.DataFrame:
    """On every second image of imagenet-sample, with the default vocabulary."""
    photos = [photo for part in photographs.find_photos(options.data / "imagenet-sample") for photo in part][::2]
    batches = list(torch.stack([photographs.read(photo)[0] for photo in photos]).split(25))
    settings: Any = {"language_model": LanguageModel(), "normalisation": (MEAN, STD), "progress": False}
    model = resnet18()
    rows = []
    for layer in ("layer3", "layer4"):
        patterns = find_patterns(model, batches, layer, count=128, names=True, **settings)
        for units, found in (
            ("neurons", name_neurons(model, batches, layer, **settings)),
            ("patterns", patterns.names),
        ):
            rows.append([layer, units, len(found), np.mean([name.is_clear for name in found.values()])])
    return pd.DataFrame(rows, columns=["layer", "units", "count", "share with a clear name"])


def main() -> None:
    parts = {"segments": segments, "watermark": watermark, "sticker": sticker, "names": names}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--pictures", type=Path, help="a folder for the contact sheet of carton's patterns")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    for part in options.parts:
        print(f"\n{parts[part](options).round(3).to_string(index=False)}", flush=True)


if __name__ == "__main__":
    main()
