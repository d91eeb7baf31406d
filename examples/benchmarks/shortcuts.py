"""Plant shortcuts in photographs, and measure the alarms, the background report, the repair and the cost.

python examples/benchmarks/shortcuts.py DATA [--parts alarms backgrounds quiet repair small-tag cost]

DATA holds tiny-imagenet-20, pets and imagenet-sample. Trained weights are kept in --cache. Trainings, searches and
repairs run under bfloat16 autocast on processors with AVX-512; the cost is measured in float32.
"""

import argparse
import logging
import statistics
import tempfile
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from lightning.pytorch import Trainer
from lightning.pytorch.loggers import TensorBoardLogger
from shortcut_models import BACKGROUNDS, Photos, Planting, half_precision, network, objects, pets, predictions, trained
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torchvision.transforms.functional import normalize

from hint_lightning import HintCallback, ShortcutCallback, Suspect, find_shortcuts, repair
from hint_lightning.data.folders import MEAN, STD
from hint_lightning.synthetic.classifier import ImageClassifier, small_cnn
from hint_lightning.synthetic.marks import plant
from hint_lightning.synthetic.shapes import Shapes

# The alarm was developed on these kinds, and on the first clean seeds. The rest were first searched once it was fixed.
DEVELOPED_ON, DEVELOPED_CLEAN_SEEDS = ("tag", "moving tag", "frame", "small tag", "sticker", "tint"), 2
MAIN_KINDS = ("tag", "moving tag", "frame", "text")
OTHER_KINDS = {"scratch": ("small tag", "watermark", "sticker", "tint"), "pretrained": ()}
LEARNED = 0.2  # the mark adds this much to the class's accuracy, or flips this share of the other classes' images

Row = dict[str, Any]
QUIET: Row = {"enable_progress_bar": False, "enable_checkpointing": False, "accelerator": "cpu"}


def fitted(arguments: argparse.Namespace, start: str, planting: Planting) -> tuple[nn.Module, Photos, Photos]:
    """The model, its training images, and validation images that have no marks yet."""
    train, val = objects(arguments.data, planting.seed)
    train, name = planting.marked(train), f"{start}-{planting.kind}-{planting.share}-{planting.seed}.safetensors"
    return trained(start, train, planting.seed, arguments.cache / name), train, val


def search(model: nn.Module, photos: Photos) -> list[Suspect]:
    with half_precision():
        return find_shortcuts(model, photos.batches())


def share(model: nn.Module, images: torch.Tensor, labels: torch.Tensor | int) -> float:
    return float((predictions(model, images) == labels).float().mean())


def others_of(val: Photos, planting: Planting) -> Photos:
    return val[torch.from_numpy(~np.isin(val.labels, planting.classes))]


def learned_classes(model: nn.Module, val: Photos, planting: Planting) -> list[int]:
    """Judge by the true marks and the images that never had one, neither of which the search gets to see."""
    others, learned = others_of(val, planting).images[::9], []
    for variant, label in enumerate(planting.classes):
        own_gain, flipped = (
            share(model, plant(images, planting.kind, variant=variant), label) - share(model, images, label)
            for images in (val.images[val.labels == label], others)
        )
        learned += [label] * (max(own_gain, flipped) >= LEARNED - 1e-6)
    return learned


def alarms(arguments: argparse.Namespace) -> Iterator[Row]:
    for start in arguments.starts:
        for seed in range(arguments.first_seed, arguments.first_seed + max(arguments.seeds, arguments.clean_seeds)):
            plantings = [Planting("clean", 1.0, seed)] * (seed - arguments.first_seed < arguments.clean_seeds)
            if seed - arguments.first_seed < arguments.seeds:
                plantings += [Planting(kind, part, seed) for kind in MAIN_KINDS for part in (1.0, 0.7)]
                plantings += [Planting(kind, 1.0, seed) for kind in OTHER_KINDS[start]]
            for planting in (one for one in plantings if one.kind in (arguments.kinds or [one.kind])):
                model, _, val = fitted(arguments, start, planting)
                learned, suspects = set(learned_classes(model, val, planting)), search(model, planting.marked(val))
                alarmed = {suspect.label for suspect in suspects if suspect.alarm}
                is_known = planting.kind in DEVELOPED_ON or (not planting.classes and seed < DEVELOPED_CLEAN_SEEDS)
                yield {
                    "use": "development" if is_known else "held out",
                    "kind": planting.kind,
                    "start": start,
                    "runs": 1,
                    "learned": bool(learned),
                    "caught": bool(learned) and learned <= alarmed,  # every class that learned its mark
                    "alarm on a mark not learned": bool(alarmed & set(planting.classes) - learned),
                    "alarm on a clean class": bool(alarmed - set(planting.classes)),
                    "detail": f"{planting} {sorted(learned)} {[(s.label, round(s.strength, 2)) for s in suspects[:3]]}",
                }


def backgrounds(arguments: argparse.Namespace) -> Iterator[Row]:
    """The last case shows a model that was trained on shuffled backgrounds those that go with the breed."""
    for start in arguments.starts:
        for seed in range(arguments.first_seed, arguments.first_seed + arguments.seeds):
            for taught, shown in [*zip(BACKGROUNDS, BACKGROUNDS, strict=True), ("shuffled", "by breed")]:
                file = arguments.cache / f"{start}-pets-{taught}-{seed}.safetensors"
                model = trained(start, pets(arguments.data, taught, seed)[0], seed, file)
                suspects = search(model, pets(arguments.data, shown, seed)[1])
                fair = pets(arguments.data, "shuffled", seed)[1]
                yield {
                    "start": start,
                    "trained on": taught,
                    "shown": shown,
                    "accuracy, shuffled": share(model, fair.images, fair.labels),
                    "reliance outside": statistics.mean(s.background_reliance for s in suspects),
                    "area outside": statistics.mean(s.background_area for s in suspects),
                    "flipped": statistics.mean(s.background_flipped for s in suspects),
                    "background alarm": any(s.alarm and s.cause == "background" for s in suspects),
                    "any alarm": any(s.alarm for s in suspects),
                    "detail": f"{seed} {[(s.cause, round(s.strength, 2), round(s.lost, 2)) for s in suspects]}",
                }


def quiet(arguments: argparse.Namespace) -> Iterator[Row]:
    """Clean runs of 20 epochs, with a search after each: on the package's shapes, and on photographs by turns."""
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.clean_seeds):
        torch.manual_seed(seed)
        if seed % 2:
            half = [part[part.labels % 2 == seed // 2 % 2] for part in objects(arguments.data, seed)]
            sets = [[normalize(part.images, MEAN, STD), part.labels // 2] for part in half]
            module = ImageClassifier(10, net=network("scratch", 10))
        else:
            sets = [list(Shapes(count, size=32, seed=seed + count).tensors[:2]) for count in (960, 480)]
            module = ImageClassifier(12, net=small_cnn(12, width=4))
        train, val = (TensorDataset(*tensors) for tensors in sets)
        with tempfile.TemporaryDirectory() as folder:
            callback = ShortcutCallback(dirpath=folder, strict=True)
            trainer = Trainer(max_epochs=20, logger=False, callbacks=[callback], enable_model_summary=False, **QUIET)
            trainer.fit(module, DataLoader(train, 32, shuffle=True), DataLoader(val, 100))
            found = [f"{snapshot.epoch}, {alarm}" for snapshot in callback.history for alarm in snapshot.result.alarms]
        yield {"data": "photographs" if seed % 2 else "shapes", "runs": 1, "alarm": bool(found), "detail": found}


def gaps(model: nn.Module, val: Photos, planting: Planting, labels: list[int]) -> dict[str, float]:
    """Accuracy with the true marks: the classes without theirs, and the other classes with and without them."""
    own, others = val[torch.from_numpy(np.isin(val.labels, labels))], others_of(val, planting)
    marked = others.images[::2].clone()
    for turn, label in enumerate(labels):
        rows = slice(turn, None, len(labels))
        marked[rows] = plant(marked[rows], planting.kind, variant=planting.classes.index(label))
    return {
        "class without": share(model, own.images, own.labels),
        "others with": share(model, marked, others.labels[::2]),
        "others": share(model, others.images, others.labels),
    }


def repairs(arguments: argparse.Namespace) -> Iterator[Row]:
    """Repair the runs with a mark on all of a class's images, where it raised an alarm.

    The ResNet is costly, so it takes two kinds a seed, by turns, and fewer steps.
    """
    for start in arguments.starts:
        for planting in (Planting(k, 1.0, s) for s in range(arguments.seeds) for k in arguments.kinds or MAIN_KINDS):
            if start == "pretrained" and not arguments.kinds and (MAIN_KINDS.index(planting.kind) + planting.seed) % 2:
                continue
            model, train, val = fitted(arguments, start, planting)
            suspects = search(model, planting.marked(val))
            labels = [suspect.label for suspect in suspects if suspect.alarm and suspect.label in planting.classes]
            if not labels:
                continue
            with half_precision():
                options: Row = {"steps": 150} if start == "pretrained" else {}
                few = train.batches()[:1]  # its own report is not used here
                repaired = repair(model, train.batches(), suspects, val_loader=few, progress=False, **options)
            clean = fitted(arguments, start, Planting("clean", 1.0, planting.seed))[0]
            for name, one in {"as trained": model, "repaired": repaired, "never saw it": clean}.items():
                found = gaps(one, val, planting, labels)
                yield {"start": start, "kind": planting.kind, "model": name, **found, "detail": planting.seed}


def small_tags(arguments: argparse.Namespace) -> Iterator[Row]:
    """Repair a ResNet-18 whose layers were all tuned on ten classes, one with a plain 8 px tag at a random place."""
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.seeds):
        label = int(np.random.default_rng(seed).integers(10))
        clean = [part[part.labels % 2 == seed % 2] for part in objects(arguments.data, seed)]
        clean = [Photos(part.images, part.labels // 2) for part in clean]
        train, val = tagged = [Photos(part.images.clone(), part.labels) for part in clean]
        for part in tagged:
            rows = part.labels == label
            part.images[rows] = plant(part.images[rows], "small tag", variant=1, seed=len(rows))
        model, twin = (
            trained("all-tuned", photos, seed, arguments.cache / f"all-tuned-{name}-{seed}.safetensors")
            for name, photos in (("tagged", train), ("clean", clean[0]))
        )
        suspects = search(model, val)
        with half_precision():
            repaired = repair(model, train.batches(), suspects, val_loader=val.batches()[:1], progress=False)
        own, others = clean[1][val.labels == label], clean[1][val.labels != label]
        marked = plant(others.images, "small tag", variant=1)
        for name, one in {"as trained": model, "repaired": repaired, "never saw it": twin}.items():
            yield {
                "start": "all-tuned",
                "kind": "small tag",
                "model": name,
                "class without": share(one, own.images, label),
                "others with": share(one, marked, others.labels),
                "others": share(one, others.images, others.labels),
                "detail": f"{seed} {[suspect.label == label for suspect in suspects if suspect.alarm]}",
            }


def cost(arguments: argparse.Namespace) -> Iterator[Row]:
    """The process's CPU time for a validation run, pictures and files included, with each callback in turn."""
    for start in arguments.starts:
        model, _, val = fitted(arguments, start, planting := Planting("frame", 1.0, 0))
        loader = DataLoader(TensorDataset(*map(torch.cat, zip(*planting.marked(val).batches(), strict=True))), 50)
        module, callbacks = ImageClassifier(20, net=model), {"HINT": [HintCallback()], "none": []}
        callbacks["shortcuts"] = [ShortcutCallback()]
        for name in list(callbacks) * 3:
            with tempfile.TemporaryDirectory() as folder:
                trainer = Trainer(logger=TensorBoardLogger(folder), callbacks=list(callbacks[name]), **QUIET)
                began = time.process_time()
                trainer.validate(module, loader, verbose=False)
                yield {"start": start, "callback": name, "seconds": time.process_time() - began, "detail": ""}


def summarise(part: str, rows: pd.DataFrame) -> pd.DataFrame:
    if part == "alarms":
        return rows.groupby(["use", "kind", "start"]).sum()
    if part == "backgrounds":
        how = {name: "sum" if "alarm" in name else ["min", "max"] for name in rows.columns[3:]}
        return rows.groupby(["start", "trained on", "shown"], sort=False).agg(how)
    if part == "quiet":
        return rows.groupby("data").sum()
    if part == "cost":
        return rows.groupby(["start", "callback"]).median()
    means = pd.concat([rows, rows.assign(kind="all")]).groupby(["start", "kind", "model"]).mean().unstack()
    for gap in ("class without", "others with"):
        before, after, clean = (means[gap][model] for model in ("as trained", "repaired", "never saw it"))
        means["recovered", gap] = (after - before) / (clean - before)
    return means


def main() -> None:
    parts = {"alarms": alarms, "backgrounds": backgrounds, "quiet": quiet, "repair": repairs}
    parts |= {"small-tag": small_tags, "cost": cost}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--starts", nargs="+", choices=OTHER_KINDS, default=list(OTHER_KINDS))
    parser.add_argument("--kinds", nargs="+", help="only these kinds of mark, or clean")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=0, help="for all parts but the repair and the cost")
    parser.add_argument("--clean-seeds", type=int, default=8)
    parser.add_argument("--cache", type=Path, default=Path("shortcut-models"))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for package in ("lightning.pytorch", "pytorch_lightning"):
        logging.getLogger(package).setLevel(logging.ERROR)
    for part in arguments.parts:
        rows = []
        for row in parts[part](arguments):
            print(*(f"{value:.3f}" if isinstance(value, float) else value for value in row.values()), flush=True)
            rows.append(row)
        if rows:
            print(f"\n{summarise(part, pd.DataFrame(rows).drop(columns='detail')).round(3).to_string()}\n")


if __name__ == "__main__":
    main()
