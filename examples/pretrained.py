"""What the examples on a pretrained ImageNet classifier share."""

import argparse
from pathlib import Path

import timm
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Subset

from hint_lightning import ConceptHierarchy, image_folder

MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)
IMAGENET = ConceptHierarchy.imagenet()
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def make_parser(description: str | None, output: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="a folder of images with a folder per ImageNet id")
    parser.add_argument("--model", default="resnet18.a1_in1k", help="a timm name")
    parser.add_argument("--layer", default="layer3")
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--images", type=int, default=512, help="how many HINT analyses")
    parser.add_argument("-o", "--output", type=Path, default=Path(output))
    return parser


def load_model(options: argparse.Namespace) -> nn.Module:
    return timm.create_model(options.model, pretrained=True).eval().to(DEVICE)


def load_images(options: argparse.Namespace, concept: str, count: int) -> tuple[DataLoader, Tensor]:
    """A loader with ImageNet's labels, and so many images of a concept that the loader leaves out."""
    data = image_folder(options.data, options.size, mean=MEAN, std=STD)
    labels = [IMAGENET.classes_of(name)[0] for name in data.classes]
    data.target_transform = labels.__getitem__
    data.classes = list(IMAGENET.classes)  # the labels are ImageNet's now, and no longer the folders' places
    data.class_to_idx = {name: label for label, name in enumerate(data.classes)}
    wanted = set(IMAGENET.classes_of(concept))
    rows = [row for row, folder in enumerate(data.targets) if labels[folder] in wanted]
    if len(rows) < 2 * count:
        raise SystemExit(f"{options.data} needs at least {2 * count} images of {concept}; it has {len(rows)}.")
    shown = rows[:: len(rows) // count][:count]
    rest = Subset(data, sorted(set(range(len(data))) - set(shown)))
    return DataLoader(rest, 16), torch.stack([data[row][0] for row in shown]).to(DEVICE)
