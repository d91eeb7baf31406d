"""Photographs with boxes, in three layouts, and ResNet-50 cut in two at ``layer3.5``."""

import json
import uuid
from collections import OrderedDict
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import timm
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from torchvision.datasets.folder import is_image_file
from torchvision.transforms.functional import normalize, to_tensor
from tqdm.auto import tqdm

from hint_lightning import ConceptHierarchy
from hint_lightning.data.folders import MEAN, STD
from hint_lightning.hint.measures.boxes import Scene, class_evidence
from hint_lightning.hint.regions import responsible_regions
from hint_lightning.hint.saliency import LayerReader
from hint_lightning.model.layout.layouts import Layout
from hint_lightning.model.network import Network

LAYER, SIDE = "layer3.5", 224
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
IMAGENET = ConceptHierarchy.imagenet()


@dataclass(frozen=True)
class Photo:
    """A file, its ImageNet class (-1 for the model's own guess) and its xyxy boxes in its own pixels."""

    path: Path
    label: int
    boxes: list[list[float]]


@dataclass(frozen=True)
class Split:
    """Half-precision feature maps at `LAYER`, labels, and zero-padded boxes at `SIDE` pixels."""

    features: Tensor
    labels: Tensor
    boxes: Tensor

    def __getitem__(self, rows: slice) -> "Split":
        return Split(self.features[rows], self.labels[rows], self.boxes[rows])

    def batches(self) -> list[tuple[Tensor, Tensor]]:
        return list(zip(self.features.split(16), self.labels.split(16), strict=True))


def is_cub(root: Path) -> bool:
    return (root / "bounding_boxes.txt").exists()


def find_photos(root: Path, annotations: Path | None = None) -> tuple[list[Photo], list[Photo]]:
    """List the photographs to fit on, and those to test on."""
    if is_cub(root):
        files, boxes, trains = (
            pd.read_csv(root / f"{name}.txt", sep=r"\s+", header=None, index_col=0)
            for name in ("images", "bounding_boxes", "train_test_split")
        )
        boxes[[3, 4]] += boxes[[1, 2]].to_numpy()
        photos = {row: Photo(root / "images" / file, -1, [boxes.loc[row].tolist()]) for row, file in files[1].items()}
        return [photos[row] for row in trains.index[trains[1] == 1]], [photos[r] for r in trains.index[trains[1] == 0]]
    if (root / "boxes.csv").exists():
        table = pd.read_csv(root / "boxes.csv", index_col="image")[["x_min", "y_min", "x_max", "y_max"]]
        fit = _in_class_folders(root / ("train" if (root / "train").is_dir() else "fit"))
        val = _in_class_folders(root / "val")
        boxes = [table.loc[[path.relative_to(root).as_posix()]].to_numpy().tolist() for path in val]
    elif annotations is not None:
        fit, val = _in_class_folders(root / "train"), _in_class_folders(root / "val")
        boxes = [_read_xml(annotations / f"{path.stem}.xml") for path in val]
    else:
        raise SystemExit(f"{root} has neither boxes.csv nor bounding_boxes.txt. For ImageNet, pass --boxes.")
    labels = {name: IMAGENET.classes_of(name)[0] for name in {path.parent.name for path in (*fit, *val)}}
    return (
        [Photo(path, labels[path.parent.name], []) for path in fit],
        [Photo(path, labels[path.parent.name], own) for path, own in zip(val, boxes, strict=True)],
    )


def spread(photos: list[Photo], limit: int) -> list[Photo]:
    """Keep at most so many, from all over the list."""
    return photos if len(photos) <= limit else [photos[place * len(photos) // limit] for place in range(limit)]


def read(photo: Photo) -> tuple[Tensor, Tensor]:
    """Scale a whole photograph, and its boxes, to a normalised square."""
    with Image.open(photo.path) as image:
        pixels = to_tensor(image.convert("RGB").resize((SIDE, SIDE), Image.Resampling.BILINEAR))
        scale = SIDE / torch.tensor(image.size * 2)
    return normalize(pixels, MEAN, STD), torch.tensor(photo.boxes).view(-1, 4) * scale


@cache
def resnet50() -> nn.Module:
    return timm.create_model("resnet50.a1_in1k", pretrained=True).eval().to(DEVICE)


def tail() -> nn.Sequential:
    """The network from `LAYER` on. It takes that layer's output, under the same name, as its input."""
    model, start = resnet50(), nn.Sequential(OrderedDict({"5": nn.Identity()}))
    return nn.Sequential(OrderedDict(layer3=start, layer4=model.layer4, pool=model.global_pool, fc=model.fc)).eval()


@torch.no_grad()
def encode(photos: list[Photo], cache_folder: Path | None = None) -> Split:
    """Run the network up to `LAYER`, once for all the measurements."""
    key = uuid.uuid5(uuid.NAMESPACE_URL, json.dumps([str(photo.path) for photo in photos]))
    path = cache_folder and cache_folder / f"{key}.safetensors"
    if path and path.exists():
        return Split(**load_file(path))
    trunk, features, labels, boxes = nn.Sequential(*list(resnet50().children())[:7]), [], [], []
    for start in tqdm(range(0, len(photos), 4), desc="Features", leave=False):
        images, own = zip(*map(read, photos[start : start + 4]), strict=True)
        maps = trunk(torch.stack(images).to(DEVICE, memory_format=torch.channels_last))
        given = torch.tensor([photo.label for photo in photos[start : start + 4]])
        labels.append(given if given.min() >= 0 else tail()(maps).argmax(1).cpu())
        features.append(maps.half().cpu().contiguous())
        boxes += own
    split = Split(torch.cat(features), torch.cat(labels), pad_sequence(boxes, batch_first=True))
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
        save_file(vars(split), path)
    return split


def layouts(photo: Photo) -> dict[str, Layout]:
    """Where `LAYER` and the last stage lie on the photographs."""
    both = dict.fromkeys([LAYER, "layer4"], Layout("channels_first"))
    return Network(resnet50()).placed(read(photo)[0][None], both)[0]


def scenes(photos: list[Photo], split: Split, concept: str) -> list[Scene]:
    """What `locate` looks at beside `LAYER`, for each of a split's batches."""
    network = Network(tail())
    last_stage = layouts(photos[0])["layer4"]
    classes = IMAGENET.membership([IMAGENET.resolve(concept)]).T
    found = []
    for number, (features, _) in enumerate(split.batches()):
        images = torch.stack([read(photo)[0] for photo in photos[16 * number : 16 * number + 16]])
        found.append(Scene.of(images, "", class_evidence(network, features, "layer4", last_stage, classes)))
    return found


def region_classes(split: Split) -> Tensor:
    """``(images, positions)``: the class that each position is responsible for under the defaults, or -1."""
    probe, found = LayerReader(Network(tail().requires_grad_(False)), {LAYER: Layout("channels_first")}), []
    for features, labels in split.batches():
        slots = labels[:, None].to(DEVICE)
        probed = probe(features.to(DEVICE).float(), slots, labels.numpy())[LAYER]
        found.append(responsible_regions(probed, slots, aggregation="norm", threshold=0.5).classes.cpu())
    return torch.cat(found)


def is_concept(classes: Tensor, concept: str) -> Tensor:
    return torch.isin(classes, torch.tensor(IMAGENET.classes_of(concept)))


def _in_class_folders(folder: Path) -> list[Path]:
    if not (found := sorted(path for path in folder.glob("n*/*") if is_image_file(str(path)))):
        raise SystemExit(f"Found no images in {folder}/<WordNet id>/.")
    return found


def _read_xml(path: Path) -> list[list[float]]:
    boxes = ElementTree.parse(path).iterfind("object/bndbox")
    return [[float(box.findtext(key, "")) for key in ("xmin", "ymin", "xmax", "ymax")] for box in boxes]
