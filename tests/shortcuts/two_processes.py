"""Validate a saved model under DDP."""

import sys
from pathlib import Path

import torch

from hint_lightning.callbacks.shortcuts import ShortcutCallback
from tests import tiny
from tests.shortcuts.planted import loader

if __name__ == "__main__":
    tiny.validate_as_under_nccl()
    folder = Path(sys.argv[1])
    trainer = tiny.trainer(folder, [ShortcutCallback(strict=True)], strategy="ddp", devices=2)
    trainer.validate(
        tiny.Module(torch.load(folder / "model.pt", weights_only=False)), loader(count=159, kind="moving tag")
    )
