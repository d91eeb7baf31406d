"""Train a generative concept bottleneck on a few hundred photographs, in minutes on a CPU.

    python examples/bottleneck_photographs.py DATA/ph2 --logdir logs/ph2

The folder holds ``images``, ``labels.csv`` and, if there are any, true masks as ``masks/<concept>/<image>.png``. A
share of each class is held out, and only tests the finished model. Run the same command again to resume.
"""

import argparse
import json
import warnings
from dataclasses import asdict
from pathlib import Path

import pandas as pd
import timm
import torch
from lightning.pytorch import Trainer, seed_everything
from lightning.pytorch.loggers import TensorBoardLogger
from torch import Tensor
from torch.utils.data import DataLoader, default_collate
from train_bottleneck import fit

from hint_lightning import ConceptGroundingCallback
from hint_lightning.bottleneck import (
    BottleneckResult,
    ConceptBottleneck,
    ConceptImages,
    EncoderTraining,
    GroundingOptions,
    PretrainedFeatures,
    RandomViews,
    SketchEncoder,
    SketchGenerator,
)

Item = dict[str, Tensor]


def parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--logdir", type=Path, default=Path("logs/photographs"))
    parser.add_argument("--size", type=int, default=64, choices=(32, 64, 128, 256))
    parser.add_argument("--epochs", type=int, nargs=2, default=(150, 40), metavar=("ENCODER", "CONCEPTS"))
    parser.add_argument("--trunk", default="resnet18.a1_in1k", help="a timm model with at least four stages")
    parser.add_argument("--concepts", nargs="+", help="the table's columns to learn; by default all")
    parser.add_argument("--every", type=int, default=1, help="use every n-th image only, for a quick trial")
    parser.add_argument("--test-share", type=float, default=0.3)
    parser.add_argument("--upright", action="store_true", help="the images have a top and a bottom: never turn them")
    parser.add_argument("--percentile", type=float, help="the paper's rule: a mask covers 100 minus this per cent")
    parser.add_argument("--seed", type=int, default=0, help="for the training; the test images stay the same")
    return parser


def read(options: argparse.Namespace, size: int) -> tuple[ConceptImages, list[Item], list[Path]]:
    """The data set, and the items and files that are used."""
    images, table, masks = (options.data / name for name in ("images", "labels.csv", "masks"))
    data = ConceptImages(images, table, size=size, masks=masks if masks.is_dir() else None, concepts=options.concepts)
    return data, [data[row] for row in range(0, len(data), options.every)], data.paths[:: options.every]


def split(items: list[Item], share: float) -> tuple[list[int], list[int]]:
    """The rows for training and for testing. Images with a true mask are held out first, as masks only serve tests."""
    order = torch.randperm(len(items), generator=torch.Generator().manual_seed(0)).tolist()
    order.sort(key=lambda row: not ("masks" in items[row] and items[row]["masks"].any()))
    test = set()
    for label in {int(item["label"]) for item in items}:
        rows = [row for row in order if items[row]["label"] == label]
        test.update(rows[: round(share * len(rows))])
    if not (0 < share < 1 and 0 < len(test) < len(items)):
        raise SystemExit(f"--test-share {share} of {len(items)} images must leave some to train and some to test.")
    return sorted(set(order) - test), sorted(test)


def check_same_run(options: argparse.Namespace, data: ConceptImages, test: list[Path]) -> None:
    """Record the settings and the test images, and refuse to resume a run that had others."""
    settings = {name: getattr(options, name) for name in ("size", "trunk", "upright", "every", "seed")}
    settings |= {"epochs": list(options.epochs), "concepts": data.concepts, "classes": data.classes}
    settings["test images"] = [path.name for path in test]
    path = options.logdir / "run.json"
    before = json.loads(path.read_text()) if path.exists() else settings
    if changed := [name for name in settings if settings[name] != before.get(name)]:
        raise SystemExit(f"{options.logdir} holds a run with other {', '.join(changed)}. Pass another --logdir.")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(settings, indent=1))


def pretrained(name: str, stages: int) -> PretrainedFeatures:
    network = timm.create_model(name, pretrained=True, features_only=True, out_indices=range(stages))
    return PretrainedFeatures(network, mean=network.pretrained_cfg["mean"], std=network.pretrained_cfg["std"])


def train(options: argparse.Namespace) -> tuple[ConceptBottleneck, BottleneckResult]:
    """Train or resume both stages, and then test."""
    (data, items, paths), grounding = read(options, options.size), GroundingOptions(percentile=options.percentile)
    rows = split(items, options.test_share)
    check_same_run(options, data, [paths[row] for row in rows[1]])
    training, test = ([items[row] for row in part] for part in rows)
    seed_everything(options.seed)
    warnings.filterwarnings("ignore", ".*no `val_dataloader`")  # the held-out images are kept for the end

    print(f"Stage 1 of 2: the encoder and the generator, on {len(training)} images", flush=True)
    recoloured = RandomViews(upright=options.upright, colour=0.15)
    encoder = SketchEncoder(pretrained(options.trunk, 4), size=options.size)
    encoder.calibrate(recoloured(default_collate(training)["image"]))
    generator, perceptual = SketchGenerator(size=options.size), pretrained(options.trunk, 2)
    inversion = EncoderTraining(
        encoder, generator, perceptual, learning_rate=0.03, perceptual_weight=2, augment=recoloured
    )
    fit(inversion, [DataLoader(training, 8, shuffle=True)], options.logdir / "encoder", options.epochs[0])

    print("Stage 2 of 2: the concepts and the classes", flush=True)
    views = RandomViews(upright=options.upright)  # colours stay, since a concept may be one
    model = ConceptBottleneck(
        encoder, generator, concepts=data.concepts, classes=data.classes, ridge=0.003, augment=views
    )
    fit(model, [DataLoader(training, 16, shuffle=True)], options.logdir / "concepts", options.epochs[1])

    callback = ConceptGroundingCallback(grounding=grounding, max_images=None, strict=True)
    logger = TensorBoardLogger(options.logdir, name="", version="test")
    Trainer(devices=1, logger=logger, callbacks=[callback]).validate(model, DataLoader(test, 16), verbose=False)
    return model.eval(), callback.history[-1].result


def main() -> None:
    _, result = train(parser(__doc__).parse_args())
    scores = pd.json_normalize(list(map(asdict, result.scores.values()))).set_axis(result.concepts)
    print(scores.to_string(float_format="{:.3f}".format))
    print(result)
    print("Not grounded:", ", ".join(result.not_grounded) or "none")


if __name__ == "__main__":
    main()
