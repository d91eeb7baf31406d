"""The callback's share of an ImageNet epoch, and its peak memory, for ResNet-50 and ViT-B. It needs no data.

    python examples/benchmarks/accelerator.py

The images are noise that is already on the device, so no loader hides the callback's time. Training is timed on
some steps and scaled up. Without a GPU, make it small: --models resnet18 --side 32 --batch 8 --steps 2 --images 64
"""

import argparse
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.loggers import TensorBoardLogger
from torchvision import models

from hint_lightning import ConceptHierarchy, HintCallback
from hint_lightning.synthetic.classifier import ImageClassifier

TRAINING_IMAGES = 1_281_167
VALIDATION_IMAGES = 50_000
ON_GPU = torch.cuda.is_available()
DEVICE = "cuda" if ON_GPU else "cpu"
SETTINGS = {
    "accelerator": DEVICE,
    "devices": 1,
    "precision": "bf16-mixed" if ON_GPU else "32-true",
    "benchmark": True,
    "enable_checkpointing": False,
    "enable_model_summary": False,
    "enable_progress_bar": False,
}


class Noise:
    """Batches of images that all differ, and that are the same in every pass."""

    def __init__(self, batches: int, options: argparse.Namespace) -> None:
        self.batches = batches
        self.shape = (options.batch, 3, options.side, options.side)

    def __len__(self) -> int:
        return self.batches

    def __iter__(self) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        generator = torch.Generator(DEVICE).manual_seed(0)
        for _ in range(self.batches):
            images = torch.randn(self.shape, generator=generator, device=DEVICE)
            labels = torch.randint(1000, self.shape[:1], generator=generator, device=DEVICE)
            yield images.contiguous(memory_format=torch.channels_last), labels


def measured(job: Callable[[], object]) -> tuple[float, float]:
    """The seconds and the peak MiB of the job's second run. The first lets cuDNN choose its kernels."""
    job()
    if ON_GPU:
        torch.cuda.synchronize()
        torch.cuda.reset_peak_memory_stats()
    start = time.perf_counter()
    job()
    if not ON_GPU:
        return time.perf_counter() - start, float("nan")
    torch.cuda.synchronize()
    return time.perf_counter() - start, torch.cuda.max_memory_allocated() / 2**20


def report(name: str, options: argparse.Namespace, folder: str) -> None:
    net = models.get_model(name).to(memory_format=torch.channels_last)
    module = ImageClassifier(1000, 1e-3, net)
    steps = Noise(options.steps, options)
    training, training_memory = measured(lambda: Trainer(max_epochs=1, logger=False, **SETTINGS).fit(module, steps))
    validation = Noise(options.images // options.batch, options)

    def validated(*callbacks: HintCallback) -> tuple[float, float]:
        trainer = Trainer(callbacks=list(callbacks), logger=TensorBoardLogger(folder), **SETTINGS)
        return measured(partial(trainer.validate, module, validation, verbose=False))

    plain, plain_memory = validated()
    epoch = training * TRAINING_IMAGES / (options.steps * options.batch) + plain * VALIDATION_IMAGES / options.images
    print(
        f"{name}: an epoch takes {epoch:.0f} s. Peak MiB: training {training_memory:.0f}, validation {plain_memory:.0f}"
    )
    for concepts in options.concepts:
        chosen = "all" if concepts == "all" else None
        seconds, memory = validated(HintCallback(hierarchy=ConceptHierarchy.imagenet(), concepts=chosen, strict=True))
        added = seconds - plain
        print(
            f"  with {concepts} concepts, the callback adds {added:.1f} s ({added / epoch:.2%}); peak MiB {memory:.0f}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--models", nargs="+", default=["resnet50", "vit_b_16"], help="torchvision's names")
    parser.add_argument("--concepts", nargs="+", default=["default", "all"], choices=["default", "all"])
    parser.add_argument("--side", type=int, default=224)
    parser.add_argument("--batch", type=int, default=256)
    parser.add_argument("--steps", type=int, default=100, help="of training, to time")
    parser.add_argument("--images", type=int, default=VALIDATION_IMAGES, help="in validation")
    options = parser.parse_args()
    print(torch.cuda.get_device_name() if ON_GPU else "CPU", "with torch", torch.__version__)
    with tempfile.TemporaryDirectory() as folder:
        for name in options.models:
            report(name, options, folder)


if __name__ == "__main__":
    main()
