"""Validate under DDP in each situation of `SITUATIONS`, in real processes: ``python -m ... STRATEGY FOLDER``."""

import sys
from pathlib import Path

import torch
from torch.utils.data import IterableDataset, TensorDataset

from tests import tiny

DATA = tiny.patches(149, seed=1)


class Shard(IterableDataset):
    """Every other image; the second rank's share stops early, or is empty."""

    def __init__(self, second):
        self.second = second

    def __iter__(self):
        if not torch.distributed.is_initialized():
            return (DATA[index] for index in range(2 * self.second + 1))
        rank = torch.distributed.get_rank()
        return (DATA[2 * index + rank] for index in range(self.second + 1 - rank))


class Quiet(tiny.Module):
    def validation_step(self, batch, batch_idx):
        self(batch[0])


class FailsOnOneRank(Quiet):
    def forward(self, images):
        if self.global_rank == 1 and torch.is_grad_enabled() and self.trainer.validating and self.current_epoch == 0:
            raise torch.OutOfMemoryError("no memory left")
        return self.net(images)


SITUATIONS = {
    "padded": (TensorDataset(*DATA.tensors, DATA.boxes), {"ablation": 2}),
    "some images": (DATA, {"max_images": 100, "shapley": "paper", "classifier": "logistic"}),
    "uneven": (Shard(64), {}),
    "empty rank": (Shard(0), {}),
}


def validate(folder, situation, **options):
    data, own = SITUATIONS[situation]
    hint = tiny.hint(dirpath=folder / situation, strict=True, **own)
    tiny.trainer(folder, [hint], **options).validate(Quiet(), tiny.loader(data), verbose=False)
    return hint


if __name__ == "__main__":
    options, folder = {"strategy": sys.argv[1], "devices": 2}, Path(sys.argv[2])
    if sys.argv[1] == "ddp_spawn":
        assert validate(folder, "padded", **options).history[-1].result.counts["probed"] == len(DATA)
    else:
        for name in SITUATIONS:
            validate(folder, name, **options)
        tiny.fit(folder, [tiny.hint(dirpath=folder / "failure")], FailsOnOneRank(), **options)
