"""Compare the min-entropy head with a plain head and CAM, on one frozen, pretrained ResNet-18.

    python examples/benchmarks/min_entropy.py DATA/pets
    python examples/benchmarks/min_entropy.py DATA/pets --scenes DATA/imagenet-sample/fit
    python examples/benchmarks/min_entropy.py DATA/tiny-imagenet-20 --cache resnet18-maps

The folder has one of two layouts, with the images in a folder for each class:

- ``images/``, and ``trimaps/`` in which 2 marks the background. Every second image is for validation.
- ``train/`` and ``val/`` of 64 px, and ``boxes.csv`` with one box for each validation image (columns image, x_min,
  y_min, x_max, y_max).

With --scenes, each animal is cut out by its trimap, and put on one of those photographs at a random place and size.

The backbone runs once; every head then trains on its feature maps. The baselines get their best settings on the
validation images. corloc_small counts only the objects whose box covers at most half of the image.
"""

import argparse
import itertools
import logging
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import timm
import torch
from lightning.pytorch import Trainer
from PIL import Image
from safetensors.torch import load_file, save_file
from scipy.stats import binomtest
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader, Subset, TensorDataset
from torchvision.transforms.functional import pil_to_tensor

from hint_lightning import ConceptHierarchy, RegionEntropyCallback, image_folder
from hint_lightning.data.boxes import area, best_box_iou, largest_component_boxes
from hint_lightning.data.colours import resize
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
    has_trimaps = (options.data / "trimaps").is_dir()
    folder = image_folder(options.data / ("images" if has_trimaps else name), options.size)
    rows = list(range(name == "val", len(folder), 2) if has_trimaps else range(len(folder)))[:: options.every]
    files = [Path(folder.samples[row][0]) for row in rows]
    images: Any = Subset(folder, rows)
    if options.scenes:
        images, boxes = on_scenes(images, trimaps(options.data, files), options.scenes, seed=name == "val")
    elif has_trimaps:
        boxes = mask_boxes(trimaps(options.data, files))
    else:
        boxes = listed_boxes(options.data, files)
    stem = f"{options.data.name}{'-on-scenes' if options.scenes else ''}-{name}-{options.size}-{options.every}"
    path = options.cache and options.cache / f"{stem}.safetensors"
    maps = load_file(path)["maps"] if path and path.exists() else feature_maps(images)
    if path and not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        save_file({"maps": maps}, path)
    return Split(maps, torch.tensor(folder.targets)[rows], boxes[:, None])


def listed_boxes(data: Path, files: list[Path]) -> Tensor:
    """Each image's box from ``boxes.csv``; zeros if it has none."""
    table = pd.read_csv(data / "boxes.csv", index_col="image")[["x_min", "y_min", "x_max", "y_max"]]
    images = [file.relative_to(data).as_posix() for file in files]
    return torch.tensor(table.reindex(images, fill_value=0).to_numpy(), dtype=torch.float32)


def trimaps(data: Path, files: list[Path]) -> Tensor:
    """Mark each animal and its border."""
    return torch.cat([pil_to_tensor(Image.open(data / "trimaps" / f"{file.stem}.png")) for file in files]) != 2


def mask_boxes(masks: Tensor) -> Tensor:
    """The box round each mask, scaled to `SIDE`; zeros if it is empty."""
    return largest_component_boxes(masks) * SIDE / masks.shape[-1]


def on_scenes(pets: Subset[Any], masks: Tensor, scenes: Path, seed: int) -> tuple[list[tuple[Tensor, int]], Tensor]:
    """Shrink each animal to between 35% and 80% of the image's side. The scenes are photographs without an animal."""
    random = np.random.default_rng(int(seed))
    side = pets[0][0].shape[-1]
    photographs = image_folder(scenes, side)
    animals = set(ConceptHierarchy.imagenet().classes_of("n00015388"))
    free = [row for row, label in enumerate(photographs.targets) if label not in animals][seed::2]
    images = []
    placed = torch.zeros(len(masks), side, side, dtype=torch.bool)
    for (pet, label), mask, own, row in zip(pets, masks, placed, random.choice(free, len(masks)), strict=True):
        size = round(side * random.uniform(0.35, 0.8))
        top, left = random.integers(side - size + 1, size=2)
        window = slice(top, top + size), slice(left, left + size)
        own[window] = resize(mask[None, None], (size, size))[0, 0] > 0.5
        image = photographs[row][0]
        image[:, *window] = torch.where(own[window], resize(pet[None], (size, size))[0], image[:, *window])
        images.append((image, label))
    return images, mask_boxes(placed)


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
    return {"accuracy": accuracy(head), **best_corloc(boxes, validation)}


def corloc(boxes: Tensor, split: Split) -> dict[str, float]:
    """The share of objects that their image's box finds with an IoU above 0.5: of all, and of the small ones."""
    hits = (best_box_iou(boxes.expand(len(split.boxes), 4), split.boxes) > 0.5).float()
    return {name: float(hits[rows].mean()) for name, rows in objects(split).items()}


def objects(split: Split) -> dict[str, Tensor]:
    """The images that each kind of CorLoc counts."""
    sizes = area(split.boxes[:, 0])
    return {"corloc": sizes > 0, "corloc_small": (sizes > 0) & (sizes <= SIDE**2 / 2)}


def best_corloc(choices: Iterable[Tensor], split: Split) -> dict[str, float]:
    """Each kind of CorLoc, for the choice of boxes that suits it best."""
    return pd.DataFrame(corloc(boxes, split) for boxes in choices).max().to_dict()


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
        result = callback.history[-1].result
    return {**result.metrics, "corloc_small": corloc(result.chosen * SIDE, validation)["corloc_small"]}


def measure(name: str, seeds: int, method: Callable[[], dict[str, float]], validation: Split) -> None:
    """Print a method's mean and range over seeds, and CorLoc's 95% Wilson interval for so many images."""
    start, runs = time.process_time(), []
    for seed in range(seeds):
        torch.manual_seed(seed)
        runs.append(method())
    table = pd.DataFrame(runs).filter(["accuracy", "corloc", "corloc_small", "corloc_localization_branch", "map_50"])
    counts, cells = {key: int(rows.sum()) for key, rows in objects(validation).items()}, []
    for key, values in table.dropna(axis=1).items():
        cells.append(f"{key} {100 * values.mean():.1f}")
        if seeds > 1:
            cells[-1] += f" ({100 * values.min():.1f}-{100 * values.max():.1f})"
        if key in counts:
            low, high = binomtest(round(values.mean() * counts[key]), counts[key]).proportion_ci(method="wilson")
            cells[-1] += f" [{100 * low:.0f}, {100 * high:.0f}]"
    print(f"{name}: {', '.join(cells)}; {(time.process_time() - start) / seeds:.0f} CPU s a run", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--scenes", type=Path, help="a folder of ImageNet's photographs, to put the pets on")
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
    print("objects:", ", ".join(f"{key} {int(rows.sum())}" for key, rows in objects(validation).items()))
    whole, grid = torch.tensor([0.0, 0, SIDE, SIDE]), GRID(torch.empty(SIDE, SIDE))
    measure("whole image", 1, partial(corloc, whole, validation), validation)
    measure("best fixed proposal", 1, partial(best_corloc, grid, validation), validation)
    measure("plain head, CAM", options.seeds, partial(plain_head, train, validation, options.epochs), validation)
    for name in options.variants:
        method = partial(min_entropy_head, train, validation, options.epochs, **VARIANTS[name])
        measure(name, options.seeds, method, validation)


if __name__ == "__main__":
    main()
