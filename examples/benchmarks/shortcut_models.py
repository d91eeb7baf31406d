"""Photographs with planted shortcuts, and the models that `shortcuts.py` trains on them."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn import functional
from torchvision.transforms.functional import normalize, pil_to_tensor

from hint_lightning.data.folders import MEAN, STD
from hint_lightning.synthetic.marks import plant

SIDE, TRAIN, VALIDATION = 64, 125, 50  # pixels, and images of each class
EPOCHS = {"scratch": 8, "pretrained": 2, "all-tuned": 8}
RATES = {"scratch": 4e-3, "pretrained": 7e-3, "all-tuned": 2e-3}
BACKGROUNDS = ("own", "shuffled", "by breed")


@dataclass(frozen=True)
class Photos:
    """``(images, 3, SIDE, SIDE)`` in [0, 1], their labels, and any masks of the objects."""

    images: Tensor
    labels: Tensor
    masks: Tensor | None = None

    def __getitem__(self, rows: Tensor) -> "Photos":
        return Photos(self.images[rows], self.labels[rows], None if self.masks is None else self.masks[rows])

    def batches(self) -> list[tuple[Tensor, ...]]:
        parts = [normalize(self.images, MEAN, STD), self.labels, *([] if self.masks is None else [self.masks])]
        return list(zip(*(part.split(50) for part in parts), strict=True))


@dataclass(frozen=True)
class Planting:
    """A kind of mark, or "clean", on a share of some classes' images. The seed also chooses the images and classes."""

    kind: str
    share: float
    seed: int

    @property
    def classes(self) -> list[int]:
        """One class or two, by turns."""
        count = 0 if self.kind == "clean" else 1 + (self.seed + (self.share < 1)) % 2
        return np.random.default_rng([self.seed, *self.kind.encode()]).permutation(20)[:count].tolist()

    def marked(self, photos: Photos) -> Photos:
        images, random = photos.images.clone(), np.random.default_rng([self.seed, len(photos.labels)])
        for variant, label in enumerate(self.classes):
            rows = random.permutation(np.flatnonzero(photos.labels == label))
            rows = rows[: round(self.share * len(rows))]
            images[rows] = plant(images[rows], self.kind, variant=variant, seed=int(random.integers(2**31)))
        return Photos(images, photos.labels)


def read(files: list[Path]) -> Tensor:
    return torch.stack([pil_to_tensor(Image.open(file).convert("RGB").resize((SIDE, SIDE))) for file in files]) / 255


@cache
def _tiny_imagenet(data: Path) -> Photos:
    files = sorted(file for file in (data / "tiny-imagenet-20").glob("*/*/*") if file.is_file())
    return Photos(read(files), torch.from_numpy(np.unique([f.parent.name for f in files], return_inverse=True)[1]))


def _split(photos: Photos, seed: int, train: int) -> tuple[Photos, Photos]:
    random = np.random.default_rng(seed)
    rows = [random.permutation(np.flatnonzero(photos.labels == label)) for label in photos.labels.unique()]
    parts = slice(VALIDATION, VALIDATION + train), slice(VALIDATION)
    first, second = (photos[torch.from_numpy(np.concatenate([own[part] for own in rows]))] for part in parts)
    return first, second


def objects(data: Path, seed: int) -> tuple[Photos, Photos]:
    """Draw a training and a validation set from the 20 classes."""
    return _split(_tiny_imagenet(data), seed, TRAIN)


@cache
def _pets(data: Path) -> tuple[Photos, Tensor]:
    """The pets, and ``(3, 200, ...)`` scenes: the reddest, greenest and bluest of 1,000 other photographs."""
    files = sorted((data / "pets" / "images").glob("*/*"))
    trimaps = [Image.open(data / "pets" / "trimaps" / f"{file.stem}.png") for file in files]
    masks = torch.cat([pil_to_tensor(one.resize((SIDE, SIDE), Image.Resampling.NEAREST)) != 2 for one in trimaps])
    labels = torch.from_numpy(np.unique([file.parent.name for file in files], return_inverse=True)[1])
    scenes = read(sorted((data / "imagenet-sample" / "fit").glob("*/*")))
    colours = scenes.mean((2, 3))
    return Photos(read(files), labels, masks), scenes[(colours - colours.mean(1, keepdim=True)).T.topk(200).indices]


def pets(data: Path, backgrounds: str, seed: int) -> tuple[Photos, Photos]:
    """Three breeds on one of `BACKGROUNDS`. No scene is used twice for a breed."""
    photos, scenes = _pets(data)
    if backgrounds != "own":
        random = np.random.default_rng(seed)
        behind = scenes[photos.labels, torch.arange(len(photos.labels)) % 200]
        behind = behind[random.permutation(len(behind))] if backgrounds == "shuffled" else behind
        photos = Photos(torch.where(photos.masks[:, None], photos.images, behind), photos.labels, photos.masks)
    return _split(photos, seed, 150)


def network(start: str, classes: int) -> nn.Module:
    if start == "scratch":
        sizes = (3, 16, 2), (16, 32, 2), (32, 64, 2), (64, 64, 1), (64, 128, 2)  # inputs, outputs, stride
        units = [nn.Sequential(nn.Conv2d(a, b, 3, s, 1, bias=False), nn.BatchNorm2d(b), nn.ReLU()) for a, b, s in sizes]
        head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, classes)
        return nn.Sequential(*units, *head).to(memory_format=torch.channels_last)
    model = timm.create_model("resnet18", num_classes=classes)
    model.load_state_dict(_imagenet_weights(), strict=False)
    return model.to(memory_format=torch.channels_last)


@cache
def _imagenet_weights() -> dict[str, Tensor]:
    return timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).state_dict()


def half_precision() -> torch.autocast:
    """Processors without AVX-512 are several times slower in bfloat16, so they keep float32."""
    return torch.autocast("cpu", torch.bfloat16, enabled=torch.backends.cpu.get_cpu_capability() == "AVX512")


def trained(start: str, photos: Photos, seed: int, file: Path) -> nn.Module:
    """Train a small CNN from scratch, or a pretrained ResNet-18's last two stages or all, unless the file has it."""
    torch.manual_seed(seed)
    model = network(start, int(photos.labels.max()) + 1).eval()
    if not file.exists():
        inputs, tuned = normalize(photos.images, MEAN, STD).contiguous(memory_format=torch.channels_last), model
        if start == "pretrained":
            parts = nn.Sequential(*model.children())
            inputs, tuned = _features(parts[:-4], inputs), parts[-4:]
        epochs = max(EPOCHS[start], EPOCHS[start] * 1250 // len(inputs))
        _fit(tuned, inputs, photos.labels, epochs, RATES[start])
        file.parent.mkdir(parents=True, exist_ok=True)
        save_file({name: tensor.contiguous() for name, tensor in model.state_dict().items()}, file)
    model.load_state_dict(load_file(file))
    return model.eval()


def _features(frozen: nn.Module, inputs: Tensor, last: list[Tensor] = []) -> Tensor:  # noqa: B006
    """Run the frozen part on the images that differ from the last call's."""
    if not last or last[0].shape != inputs.shape:
        last[:] = torch.full_like(inputs, torch.nan), torch.zeros(len(inputs), 128, 8, 8)
    with torch.no_grad(), half_precision():
        for rows in (last[0] != inputs).any(3).any(2).any(1).nonzero()[:, 0].split(50):
            last[0][rows], last[1][rows] = inputs[rows], frozen(inputs[rows]).float()
    return last[1].contiguous(memory_format=torch.channels_last)


def _fit(model: nn.Module, inputs: Tensor, labels: Tensor, epochs: int, rate: float) -> None:
    optimizer = torch.optim.AdamW(model.train().parameters(), rate, fused=True)
    batches = [rows for _ in range(epochs) for rows in torch.randperm(len(labels)).split(50)]
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, rate, total_steps=len(batches))
    for rows in batches:
        with half_precision():
            loss = functional.cross_entropy(model(inputs[rows]), labels[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()


def predictions(model: nn.Module, images: Tensor) -> Tensor:
    with torch.no_grad(), half_precision():
        return torch.cat([model(batch).argmax(1) for batch in normalize(images, MEAN, STD).split(50)])
