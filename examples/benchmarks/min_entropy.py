"""Compare the min-entropy head with a plain head and CAM, on one frozen, pretrained ResNet-18.

    python examples/benchmarks/min_entropy.py DATA/tiny-imagenet-20 --cache resnet18-maps

The folder holds ``train/`` and ``val/`` in ImageFolder's layout, and ``boxes.csv`` with one box for each validation
image (columns image, x_min, y_min, x_max, y_max). The backbone runs once; every head then trains on its feature maps.
The baselines get their best settings on the validation images.
"""

import argparse
import itertools
import logging
import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import timm
import torch
from lightning.pytorch import Trainer
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader, Subset, TensorDataset

from hint_lightning import RegionEntropyCallback
from hint_lightning.core.boxes import best_box_iou, largest_component_boxes
from hint_lightning.core.colours import resize
from hint_lightning.core.folders import image_folder
from hint_lightning.min_entropy import GridProposals, MinEntropyClassifier

SIDE, BATCH = 64, 32
GRID = GridProposals(scales=(0.35, 0.5, 0.7, 0.85, 1.0), max_aspect=2)  # a 7x7 map cannot resolve smaller windows
QUIET: dict[str, Any] = dict.fromkeys(["enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
VARIANTS: dict[str, dict[str, Any]] = {
    "min-entropy": {},
    "no local loss": {"local_weight": 0},
    "no recurrence": {"recurrence": 0},
    "no area weight": {"extent": 0},
    "no area weight, no contrast": {"extent": 0, "context": None},
}


@dataclass(frozen=True)
class Split:
    """Feature maps, labels, and true boxes in the images' pixels."""

    maps: Tensor
    labels: Tensor
    boxes: Tensor


def load_split(options: argparse.Namespace, name: str) -> Split:
    """Run the backbone over a split, or read what it gave before."""
    folder = image_folder(options.data / name, options.size)
    rows = list(range(0, len(folder), options.every))
    path = options.cache and options.cache / f"{options.data.name}-{name}-{options.size}-{options.every}.safetensors"
    maps = load_file(path)["maps"] if path and path.exists() else feature_maps(Subset(folder, rows))
    if path and not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        save_file({"maps": maps}, path)
    table = pd.read_csv(options.data / "boxes.csv", index_col="image")[["x_min", "y_min", "x_max", "y_max"]]
    images = [Path(folder.samples[row][0]).relative_to(options.data).as_posix() for row in rows]
    boxes = torch.tensor(table.reindex(images, fill_value=0).to_numpy(), dtype=torch.float32)
    return Split(maps, torch.tensor(folder.targets)[rows], boxes[:, None])


@torch.no_grad()
def feature_maps(images: Subset[Any]) -> Tensor:
    """The last feature map of each image, in half precision."""
    backbone = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0, global_pool="").eval()
    batches = (batch.contiguous(memory_format=torch.channels_last) for batch, _ in DataLoader(images, 8))
    return torch.cat([backbone(batch).half().contiguous() for batch in batches])


def train_linear(features: Tensor, labels: Tensor, epochs: int, learning_rate: float) -> nn.Linear:
    """Train a linear classifier with the min-entropy module's optimizer and schedule."""
    head = nn.Linear(features.shape[1], int(labels.max()) + 1)
    batches = [rows for _ in range(epochs) for rows in torch.randperm(len(labels)).split(BATCH)]
    optimizer = torch.optim.AdamW(head.parameters(), learning_rate)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, len(batches))
    for rows in batches:
        optimizer.zero_grad()
        functional.cross_entropy(head(features[rows]), labels[rows]).backward()
        optimizer.step()
        schedule.step()
    return head.requires_grad_(False)


def plain_head(train: Split, validation: Split, epochs: int) -> dict[str, float]:
    """Global average pooling and a linear layer, localized by its class activation maps."""
    features, held_out = (split.maps.mean((2, 3), dtype=torch.float32) for split in (train, validation))

    def accuracy(head: nn.Linear) -> float:
        return float((head(held_out).argmax(1) == validation.labels).float().mean())

    settings = itertools.product((epochs, 2 * epochs), (5e-3, 1e-2, 2e-2))
    head = max((train_linear(features, train.labels, *setting) for setting in settings), key=accuracy)
    cams = torch.einsum("nchw,nc->nhw", validation.maps.float(), head.weight[validation.labels])
    cams = resize(cams[:, None], (SIDE, SIDE))[:, 0]
    cams = cams - cams.amin((1, 2), keepdim=True)
    cams = cams / cams.amax((1, 2), keepdim=True)
    boxes = (largest_component_boxes(cams >= cut) for cut in torch.arange(0.05, 0.55, 0.05))
    return {"accuracy": accuracy(head), "corloc": max(corloc(found, validation) for found in boxes)}


def corloc(boxes: Tensor, split: Split) -> float:
    """The share of images whose box has an IoU above 0.5 with the true one."""
    return float((best_box_iou(boxes, split.boxes) > 0.5).float().mean())


def min_entropy_head(train: Split, validation: Split, epochs: int, **options: Any) -> dict[str, float]:
    """Train the real module, with the feature maps as its images and boxes scaled to them."""
    scale = train.maps.shape[-1] / SIDE
    proposals = GRID(torch.empty(SIDE, SIDE)) * scale

    def as_regions(batch: list[Tensor]) -> dict[str, Tensor]:
        maps, labels, boxes = batch
        shared = proposals.expand(len(maps), -1, -1)
        return {"image": maps.float(), "label": labels, "boxes": boxes * scale, "proposals": shared}

    classes, channels = int(train.labels.max()) + 1, train.maps.shape[1]
    model = MinEntropyClassifier(
        nn.Identity(), classes, channels=channels, learning_rate=1e-2, batch_fn=as_regions, **options
    )
    with tempfile.TemporaryDirectory() as folder:
        callback = RegionEntropyCallback(max_images=None, dirpath=folder, strict=True)
        trainer = Trainer(max_epochs=epochs, callbacks=[callback], logger=False, accelerator="cpu", **QUIET)
        trainer.fit(model, DataLoader(TensorDataset(*vars(train).values()), BATCH, shuffle=True))
        trainer.validate(model, DataLoader(TensorDataset(*vars(validation).values()), BATCH), verbose=False)
        return dict(callback.history[-1].result.metrics)


def measure(name: str, seeds: int, method: Callable[..., dict[str, float]], *args: Any, **options: Any) -> None:
    """Print a method's mean and range over seeds."""
    start, runs = time.process_time(), []
    for seed in range(seeds):
        torch.manual_seed(seed)
        runs.append(method(*args, **options))
    table = 100 * pd.DataFrame(runs).filter(["accuracy", "corloc", "corloc_localization_branch", "map_50"])
    cells = [f"{key} {c.mean():.1f} ({c.min():.1f}-{c.max():.1f})" for key, c in table.dropna(axis=1).items()]
    print(f"{name}: {', '.join(cells)}; {(time.process_time() - start) / seeds:.0f} CPU s a run", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--cache", type=Path, help="a folder in which to keep the feature maps")
    parser.add_argument("--size", type=int, default=224, help="the side at which the backbone sees the images")
    parser.add_argument("--every", type=int, default=1, help="use every n-th image only")
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--variants", nargs="*", choices=VARIANTS, default=list(VARIANTS))
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    warnings.filterwarnings("ignore", "(?s).*(watches validation|no `val_dataloader`|many workers|LeafSpec)")

    train, validation = load_split(options, "train"), load_split(options, "val")
    whole = torch.tensor([0.0, 0, SIDE, SIDE]).expand(len(validation.labels), 4)
    print(f"whole image: corloc {100 * corloc(whole, validation):.1f}")
    fixed = max(corloc(box.expand_as(whole), validation) for box in GRID(torch.empty(SIDE, SIDE)))
    print(f"best fixed proposal: corloc {100 * fixed:.1f}", flush=True)
    measure("plain head, CAM", options.seeds, plain_head, train, validation, options.epochs)
    for name in options.variants:
        measure(name, options.seeds, min_entropy_head, train, validation, options.epochs, **VARIANTS[name])


if __name__ == "__main__":
    main()
