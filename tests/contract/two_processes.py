"""Train each case under DDP with and without its callback, and then validate it in inference mode.

Lightning starts this again for the second rank.
"""

import sys
from pathlib import Path

import torch
from lightning.pytorch import Callback

from tests import tiny
from tests.contract.conftest import NAMES, Case

OPTIONS = {"strategy": "ddp_find_unused_parameters_true", "devices": 2}


class InInferenceMode(Callback):
    def on_validation_batch_end(self, *arguments):
        assert torch.is_inference_mode_enabled()


if __name__ == "__main__":
    tiny.validate_as_under_nccl()
    for case in (Case(name, Path(sys.argv[1], name)) for name in NAMES):
        case.folder.mkdir(exist_ok=True)
        for name, callbacks in (("plain", []), ("watched", [case.callback(strict=True, dirpath=case.folder / "fit")])):
            trainer = case.fit(*callbacks, **OPTIONS)
            if trainer.is_global_zero:
                torch.save(trainer.lightning_module.state_dict(), case.folder / f"{name}.pt")
        validator = tiny.trainer(case.folder / "inference", [case.callback(strict=True), InInferenceMode()], **OPTIONS)
        validator.validate(trainer.lightning_module, case.loaders()[1], verbose=False)
