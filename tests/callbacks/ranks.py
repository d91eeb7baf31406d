"""Validate under DDP in each situation of `SITUATIONS`, in real processes: ``python -m ... STRATEGY FOLDER``."""

import sys
import warnings
from pathlib import Path

import torch
from lightning.fabric.utilities.distributed import DistributedSamplerWrapper
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    IterableDataset,
    RandomSampler,
    Subset,
    TensorDataset,
)

from tests import kinds, tiny
from tests.contract.conftest import NAMES, Case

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


class Whole(IterableDataset):
    """Every image, on every rank."""

    def __iter__(self):
        return iter(DATA)


class SizedWhole(Whole):
    def __len__(self):
        return len(DATA)


def world():
    started = torch.distributed.is_initialized()
    return (torch.distributed.get_rank(), torch.distributed.get_world_size()) if started else (0, 1)


def wrapped(sampler):
    return DistributedSamplerWrapper(sampler, rank=world()[0], num_replicas=world()[1], shuffle=False)


class Quiet(tiny.Module):
    def validation_step(self, batch, batch_idx):
        pass


class FailsOnOneRank(Quiet):
    def forward(self, images):
        if self.global_rank == 1 and torch.is_grad_enabled() and self.trainer.validating and self.current_epoch == 0:
            raise torch.OutOfMemoryError("no memory left")
        return self.net(images)


UNSHARDED = {"use_distributed_sampler": False}
SOME = {"max_images": 100}
# Each has a loader, the callback's options and the Trainer's.
SITUATIONS = {
    "padded": (lambda: tiny.loader(TensorDataset(*DATA.tensors, DATA.boxes)), {"ablation": 2}, {}),
    "some images": (lambda: tiny.loader(DATA), SOME | {"shapley": "paper", "classifier": "logistic"}, {}),
    "uneven": (lambda: tiny.loader(Shard(64)), {}, {}),
    "empty rank": (lambda: tiny.loader(Shard(0)), {}, {}),
    "same images": (lambda: tiny.loader(DATA), SOME | {"ablation": 2}, UNSHARDED),
    "same stream": (lambda: tiny.loader(Whole()), {}, {}),
    "own sampler": (lambda: tiny.loader(DATA, sampler=range(9, 140)), SOME, {}),
    "own shards": (lambda: tiny.loader(DATA, sampler=range(world()[0], 148, world()[1])), SOME, UNSHARDED),
    "batch sampler": (
        lambda: DataLoader(DATA, batch_sampler=BatchSampler(wrapped(range(149)), 16, False)),
        SOME,
        UNSHARDED,
    ),
    "dealt batches": (
        lambda: DataLoader(DATA, batch_sampler=wrapped(BatchSampler(range(149), 17, False))),
        {},
        UNSHARDED,
    ),
    **{kind: (lambda: tiny.loader(kinds.Labelled(149, groups=True)), own, {}) for kind, own in kinds.OPTIONS.items()},
    "probe data": (tiny.loader, SOME | {"probe_data": DATA}, {}),
    "probe batches": (tiny.loader, SOME | {"probe_data": list(tiny.loader(DATA))}, {}),
}
# These give no fixed result, but a warning.
DOUBTFUL = {
    "shuffles": (lambda: tiny.loader(DATA, sampler=wrapped(RandomSampler(DATA))), {}, {}),
    "only the first rank": (lambda: tiny.loader(Subset(DATA, range(world()[0], 148, 2))), {}, UNSHARDED),
}


def validate(folder, situation, **options):
    loader, own, for_trainer = (SITUATIONS | DOUBTFUL)[situation]
    hint = tiny.hint(dirpath=folder / situation, strict=True, **own)
    tiny.trainer(folder, [hint], **options, **for_trainer).validate(Quiet(), loader(), verbose=False)
    return hint


def validate_twice_on_a_sized_stream(folder, **options):
    trainer, module = tiny.trainer(folder, [tiny.hint(dirpath=folder / "sized stream", **SOME)], **options), Quiet()
    for _ in range(2):
        trainer.validate(module, tiny.loader(SizedWhole()), verbose=False)


def validate_unsharded(folder, name, **options):
    case = Case(name, folder)
    callback = case.callback(dirpath=folder / name, strict=True)
    tiny.trainer(folder, [callback], **options, **UNSHARDED).validate(case.module(), case.loaders()[1], verbose=False)
    return callback


if __name__ == "__main__":
    tiny.validate_as_under_nccl()
    options, folder = {"strategy": sys.argv[1], "devices": 2}, Path(sys.argv[2])
    if sys.argv[1] == "ddp_spawn":
        assert validate(folder, "padded", **options).history[-1].result.counts["probed"] == len(DATA)
    else:
        warnings.simplefilter("ignore")
        for name in SITUATIONS | DOUBTFUL:
            validate(folder, name, **options)
        for name in NAMES:
            validate_unsharded(folder, name, **options)
        validate_twice_on_a_sized_stream(folder, **options)
        tiny.fit(folder, [hint := tiny.hint(dirpath=folder / "failure")], FailsOnOneRank(), **options)
        tiny.fit(
            folder, [tiny.hint(dirpath=folder / "steps", probe_data=DATA, every_n_steps=3, strict=True)], **options
        )
        (folder / f"run-{world()[0]}").write_text(hint.history.lineage.run)
