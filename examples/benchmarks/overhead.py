"""Print what HintCallback adds to a validation run in a Trainer, in plain validation passes.

    OMP_NUM_THREADS=1 python examples/benchmarks/overhead.py DATA/tiny-imagenet-20

Each batch goes through the model plainly and then through the watched step, so the two take turns. Times are the CPU
time of all threads. The models are untrained, which does not change the work.
"""

import argparse
import logging
import statistics
import tempfile
import time
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import TensorBoardLogger
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset
from torchvision import datasets, models, transforms

from hint_lightning import HintCallback

LAYERS = ["net.layer2", "net.layer3", "net.layer4"]
BANDS = [f"brightness {band}" for band in range(10)]
QUIET = {"enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}


class Validated(LightningModule):
    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        self.net = net

    def forward(self, images: Tensor) -> Tensor:
        return self.net(images)

    def validation_step(self, batch: list[Tensor], batch_idx: int) -> None:
        self(batch[0])


@dataclass
class Times:
    """Seconds for each batch, and for the whole call of the Trainer without its plain passes."""

    plain: list[float] = field(default_factory=list)
    watched: list[float] = field(default_factory=list)
    whole: float = 0.0

    @property
    def added_by_batch(self) -> list[float]:
        """In plain passes. The first batch is left out, as it holds the planning."""
        return [watched / plain - 1 for watched, plain in zip(self.watched[1:], self.plain[1:], strict=True)]

    @property
    def added_in_all(self) -> float:
        return self.whole / sum(self.plain) - 1

    @property
    def fixed(self) -> float:
        """The seconds that do not grow with the images: planning, analysis, drawing and writing."""
        return self.whole - sum(self.plain) * (1 + statistics.median(self.added_by_batch))


class PlainPass(Callback):
    """The first callback. It times a plain pass, and then starts the watched step's clock."""

    def __init__(self, times: Times) -> None:
        self.times = times

    def on_validation_batch_start(self, trainer: Trainer, module: LightningModule, batch: Any, *_: Any) -> None:
        start = time.process_time()
        module(batch[0])
        self.times.plain.append(time.process_time() - start)
        self.times.watched.append(-time.process_time())


class StopClock(Callback):
    """The last callback."""

    def __init__(self, times: Times) -> None:
        self.times = times

    def on_validation_batch_end(self, *_: Any) -> None:
        self.times.watched[-1] += time.process_time()


def timed(net: nn.Module, loader: DataLoader, *, draws: bool = True, **options: Any) -> Times:
    """Validate once with a new callback, which has to plan."""
    times = Times()
    with tempfile.TemporaryDirectory() as folder:
        callbacks = [PlainPass(times), HintCallback(strict=True, **options), StopClock(times)]
        logger = TensorBoardLogger(folder) if draws else False
        trainer = Trainer(callbacks=callbacks, logger=logger, default_root_dir=folder, accelerator="cpu", **QUIET)
        start = time.process_time()
        trainer.validate(Validated(net), loader, verbose=False)
        times.whole = time.process_time() - start - sum(times.plain)
    return times


def spread(values: list[float]) -> str:
    return f"{statistics.median(values):.2f} ({min(values):.2f} to {max(values):.2f})"


def short_job(data: TensorDataset, rounds: int) -> None:
    """The defaults, with ResNet-18 at 64 px."""
    net = models.resnet18(num_classes=len(data.classes))
    for name, draws in {"with pictures": True, "without a logger": False}.items():
        runs = [timed(net, DataLoader(data, 64), draws=draws) for _ in range(rounds)]
        print(
            f"ResNet-18, {len(data)} images, {name}: adds {spread([run.added_in_all for run in runs])} in all; "
            f"the plain pass takes {statistics.median(sum(run.plain) for run in runs):.1f} s",
            flush=True,
        )


def large_images(data: TensorDataset, count: int, kind: str) -> None:
    """Three layers of ResNet-50 at 224 px. Bands of brightness stand in for segments."""
    images, labels = data[torch.linspace(0, len(data) - 1, count).long()]
    images = nn.functional.interpolate(images, 224, mode="bilinear")
    options: dict[str, Any] = {"regions": kind}
    if kind == "segments":
        labels = (images.mean(1) * len(BANDS)).long().clamp_max(len(BANDS) - 1)
        options = {"segments": BANDS}
    enlarged = TensorDataset(images, labels)
    enlarged.classes = data.classes
    run = timed(models.resnet50(num_classes=len(data.classes)), DataLoader(enlarged, 16), layers=LAYERS, **options)
    print(
        f"ResNet-50, {count} images, {kind}: adds {run.added_in_all:.2f} in all, {spread(run.added_by_batch)} a batch, "
        f"and a fixed {run.fixed:.1f} s; the plain pass takes {1000 * sum(run.plain) / count:.0f} ms an image",
        flush=True,
    )


def main() -> None:
    parts = ["short", "image", "segments", "saliency"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="a folder with val/CLASS/*.jpg at 64 px")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--rounds", type=int, default=3, help="of the short job")
    parser.add_argument("--images", type=int, default=128, help="for ResNet-50; at least 32")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    folder = datasets.ImageFolder(options.data / "val", transforms.ToTensor())
    data = TensorDataset(*next(iter(DataLoader(folder, len(folder)))))
    data.classes = folder.classes
    for part in options.parts:
        if part == "short":
            short_job(data, options.rounds)
        else:
            large_images(data, options.images, part)


if __name__ == "__main__":
    main()
