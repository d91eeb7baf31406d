"""Train each case under DDP with and without its callback. Lightning starts this again for the second rank."""

import sys
from pathlib import Path

import torch

from tests.contract.conftest import NAMES, Case

if __name__ == "__main__":
    for case in (Case(name, Path(sys.argv[1], name)) for name in NAMES):
        case.folder.mkdir(exist_ok=True)
        for name, callbacks in (("plain", []), ("watched", [case.callback(strict=True)])):
            trainer = case.fit(*callbacks, strategy="ddp_find_unused_parameters_true", devices=2)
            if trainer.is_global_zero:
                torch.save(trainer.lightning_module.state_dict(), case.folder / f"{name}.pt")
