"""Train with FSDP2 on two CPU ranks, with and without callbacks: ``python -m tests.step.sharded FOLDER``."""

import sys
import warnings
from pathlib import Path

import torch
from lightning.pytorch.strategies import ModelParallelStrategy
from torch.distributed.fsdp import fully_shard

from hint_lightning import ShortcutCallback
from tests import tiny
from tests.step.steps import Forwarding, hint, prepared


def step(module, batch):
    module(prepared(batch[0]))


class Sharded(Forwarding):
    def __init__(self):
        super().__init__(step)
        self.net.early[1] = torch.nn.GroupNorm(2, 8)  # each rank would have running statistics of its own
        self.net.late[1] = torch.nn.GroupNorm(2, 12)

    def configure_model(self):
        if self.device_mesh is not None:
            for part in (self.net.early, self.net.late, self.net):
                fully_shard(part, mesh=self.device_mesh["data_parallel"])


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    warnings.simplefilter("ignore")
    runs = {
        "plain": [],
        "watched": [hint(dirpath=folder / "hint"), ShortcutCallback(dirpath=folder / "shortcuts", strict=True)],
        "unchecked": [hint(dirpath=folder / "unchecked")],
    }
    for name, callbacks in runs.items():
        options = {"devices": 2, "num_sanity_val_steps": 0 if name == "unchecked" else 2}
        strategy = ModelParallelStrategy(data_parallel_size=2, tensor_parallel_size=1)
        module = tiny.fit(folder, callbacks, Sharded(), strategy=strategy, **options).lightning_module
        whole = {key: value.full_tensor() for key, value in module.state_dict().items()}
        if module.global_rank == 0:
            torch.save(whole, folder / f"{name}.pt")
