"""Train one case under DDP with and without its callback. Lightning starts this again for the second rank."""

import sys
from pathlib import Path

import torch

from tests.contract.conftest import Case

if __name__ == "__main__":
    case = Case(sys.argv[1], Path(sys.argv[2]))
    for name, callbacks in (("plain", []), ("watched", [case.callback(strict=True)])):
        trainer = case.fit(*callbacks, strategy="ddp_find_unused_parameters_true", devices=2)
        if trainer.is_global_zero:
            torch.save(trainer.lightning_module.state_dict(), case.folder / f"{name}.pt")
