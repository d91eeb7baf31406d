"""Go through a user's data set or loader without touching anything that the training draws from."""

import random
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch.utils import data

from hint_lightning.core.errors import ConfigurationError
from hint_lightning.core.ranks import Ranks
from hint_lightning.data.samplers import Samplers, length
from hint_lightning.data.selection import Selection

BATCH_SIZE = 32
_WORKER_OPTIONS = (
    "collate_fn",
    "num_workers",
    "worker_init_fn",
    "multiprocessing_context",
    "prefetch_factor",
    "timeout",
)
_WHOLE = data.SequentialSampler, data.RandomSampler, data.WeightedRandomSampler, data.DistributedSampler


def check_source(option: str, source: Any) -> None:
    """Refuse what cannot give the same batches again and again."""
    is_repeatable = isinstance(source, Iterable) and not isinstance(
        source, Iterator | str | bytes | dict | torch.Tensor
    )
    if not (is_repeatable or _is_dataset(source)) or length(source) == 0:
        raise ConfigurationError(
            f"{option} must be a data set, a DataLoader or a list of batches, and not empty; got {source!r:.80}."
        )


def private_loader(source: Any, ranks: Ranks, *, limit: int | None, seed: int) -> Any:
    """Make a loader with workers and a generator of its own, so ``source`` may even be the training's loader.

    It loads at most ``limit`` images, the same in the same order each time, and splits them among the ranks. A stream,
    or a loader with a sampler of an unknown kind, keeps its own order. A list of batches stays as it is.
    """
    if _is_dataset(source):
        source = data.DataLoader(source, BATCH_SIZE)
    if not isinstance(source, data.DataLoader):
        return source
    options = {name: getattr(source, name) for name in _WORKER_OPTIONS}
    options["generator"] = torch.Generator().manual_seed(seed)
    if isinstance(source.dataset, data.IterableDataset):
        return data.DataLoader(source.dataset, source.batch_size, **options)
    places = getattr(source.sampler, "indices", range(len(source.dataset)) if type(source.sampler) in _WHOLE else None)  # type: ignore[arg-type]
    if places is None or source.batch_size is None:
        order: dict[str, Any] = {"batch_size": None, "sampler": source.sampler} if source.batch_sampler is None else {}
        return data.DataLoader(source.dataset, **order or {"batch_sampler": source.batch_sampler}, **options)
    places = np.unique(np.asarray(places))
    chosen = data.Subset(
        source.dataset, places[Selection(len(places), limit, seed).ordinals(np.arange(len(places))) >= 0].tolist()
    )
    splitter: Any = data.DistributedSampler(chosen, ranks.size, ranks.rank, shuffle=False)
    return data.DataLoader(chosen, source.batch_size, sampler=splitter, **options)


@contextmanager
def same_draws(loader: Any, seed: int) -> Iterator[None]:
    """Seed the global generators, so that random augmentations repeat, and afterwards rewind those of the samplers.

    Use it inside `isolated`, which puts the global ones back.
    """
    own = [(generator, generator.get_state()) for generator in Samplers(loader).generators]
    torch.default_generator.manual_seed(seed)
    np.random.seed(seed % 2**32)
    random.seed(seed)
    try:
        yield
    finally:
        for generator, state in own:
            generator.set_state(state)


def _is_dataset(source: Any) -> bool:
    is_indexed = hasattr(source, "__getitem__") and length(source) is not None
    return isinstance(source, data.Dataset) or (
        is_indexed and not isinstance(source, list | tuple | str | bytes | dict | torch.Tensor)
    )
