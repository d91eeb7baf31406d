"""Print the callback's time and the process's peak memory in one run of a small CNN. performance.py calls this."""

import argparse
import logging
import re
import tempfile
import warnings
from pathlib import Path

import torch
from lightning.pytorch import Trainer
from torch.utils.data import DataLoader, Dataset

from hint_lightning import ConceptHierarchy, HintCallback
from hint_lightning.synthetic.classifier import ImageClassifier


class Noise(Dataset):
    """Images that are made when asked for, and so take no memory."""

    def __init__(self, count: int) -> None:
        self.count = count

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        return torch.rand(3, 32, 32, generator=torch.Generator().manual_seed(index)), index % 320


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for flag in ("--images", "--concepts", "--epochs"):
        parser.add_argument(flag, type=int, required=True)
    parser.add_argument("--regions")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    names = [str(label) for label in range(320)]
    chosen = {"concepts": names[: options.concepts], "regions": options.regions}
    hint = HintCallback("net.stage3", ConceptHierarchy.flat(names), max_images=None, strict=True, **chosen)
    with tempfile.TemporaryDirectory() as folder:
        quiet = {"enable_progress_bar": False, "enable_model_summary": False, "enable_checkpointing": False}
        trainer = Trainer(max_epochs=options.epochs, callbacks=[hint], default_root_dir=folder, devices=1, **quiet)
        trainer.fit(ImageClassifier(320), DataLoader(Noise(64), 64), DataLoader(Noise(options.images), 64))
    # Linux only. getrusage would include the parent process's peak.
    peak = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024
    print(f"{sum(stamp.seconds for stamp in hint.history.stamps):.1f} s, peak {peak:.0f} MiB")


if __name__ == "__main__":
    main()
