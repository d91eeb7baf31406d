"""Everything that the callbacks read from a Trainer."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.utilities import CombinedLoader
from torch.nn.parameter import is_lazy

from hint_lightning.core.errors import ConfigurationError
from hint_lightning.core.feed import Feed, class_names
from hint_lightning.core.files import Place, locate
from hint_lightning.core.private import has_fetched_a_batch
from hint_lightning.core.ranks import Ranks
from hint_lightning.core.room import Reserve
from hint_lightning.core.scope import named_weights

_SHARDED = {"FSDPStrategy", "XLAFSDPStrategy", "XLAStrategy", "DeepSpeedStrategy", "ModelParallelStrategy"}
_CHECKPOINTS_AHEAD = 10  # to leave room for, where all of them are kept


def refuse_sharding(trainer: Trainer, callback: str) -> None:
    """Refuse strategies under which one rank cannot run the model on its own."""
    if _SHARDED & {base.__name__ for base in type(trainer.strategy).__mro__}:
        raise ConfigurationError(
            f"{callback} does not work with {type(trainer.strategy).__name__}, where a rank cannot run the model on "
            f"its own. Train without it, save whole checkpoints, and run `hint-lightning analyze` on them."
        )


def ranks_of(trainer: Trainer) -> Ranks:
    """This process among the Trainer's."""
    return Ranks(trainer.global_rank, trainer.world_size, trainer.strategy.root_device)


def evaluation_loader(trainer: Trainer, index: int) -> tuple[Any, float]:
    """The loader with that index in the running evaluation, and how many of its batches will be run."""
    loaders = CombinedLoader(trainer.test_dataloaders if trainer.testing else trainer.val_dataloaders).flattened
    if index >= len(loaders):
        raise ConfigurationError(f"dataloader_idx must be below {len(loaders)}, the number of loaders; got {index}.")
    batches = trainer.num_test_batches if trainer.testing else trainer.num_val_batches
    return loaders[index], batches[index] if index < len(batches) else math.inf


def is_sure_of_a_batch(trainer: Trainer, index: int, feed: Feed, batches: float) -> bool:
    """Say whether that loader will give this rank a batch. A stream's length is no promise."""
    return has_fetched_a_batch(trainer, index) or (not feed.is_stream and 1 <= batches < math.inf)


def validation_loader(trainer: Trainer, index: int) -> Any:
    """A validation loader, or the training loader until Lightning has set that one up."""
    if trainer.val_dataloaders is None:
        return trainer.train_dataloader
    return next(iter(CombinedLoader(trainer.val_dataloaders).flattened[index:]), None)


def validation_classes(trainer: Trainer, index: int) -> list[str] | None:
    """The class names of `validation_loader`'s data set, if it has any."""
    return class_names(validation_loader(trainer, index))


def forward_precision(trainer: Trainer) -> Callable[[], AbstractContextManager[Any]]:
    """The context for extra forward passes. Mixed precision gets none: 16-bit gradients are several percent off."""
    return trainer.precision_plugin.forward_context if str(trainer.precision).endswith("-true") else nullcontext


def results_directory(trainer: Trainer, dirpath: Place | None, method: str) -> Place | None:
    """``dirpath``, or a folder in the first logger's, as ModelCheckpoint chooses. None for ``fast_dev_run``."""
    if dirpath is None and getattr(trainer, "fast_dev_run", False):
        return None
    return locate(dirpath or f"{_log_directory(trainer)}/{method}")


def reserve_of(trainer: Trainer) -> Reserve:
    """The room for the checkpoints that the Trainer keeps, and for one more: it writes before it deletes."""
    weights = [weight for weight in named_weights(trainer.lightning_module).values() if not is_lazy(weight)]
    # Beside a trained weight, a checkpoint may hold two moments of the optimizer and an average.
    size = sum(weight.numel() * weight.element_size() * (4 if weight.requires_grad else 1) for weight in weights)
    count, folder = 1, None
    for saver in trainer.checkpoint_callbacks:
        kept = getattr(saver, "save_top_k", 1)
        count += (_CHECKPOINTS_AHEAD if kept < 0 else kept) + bool(getattr(saver, "save_last", False))
        folder = folder or getattr(saver, "dirpath", None)
    return Reserve(locate(folder or trainer.default_root_dir), size * count)


def monitored(trainer: Trainer) -> dict[str, str]:
    """The metrics that checkpointing, early stopping or a scheduler waits for, each with "min" or "max"."""
    watchers = [(callback, callback) for callback in trainer.callbacks]  # type: ignore[attr-defined]
    watchers += [(config, config.scheduler) for config in trainer.lr_scheduler_configs]
    return {
        watcher.monitor: getattr(judge, "mode", "max")
        for watcher, judge in watchers
        if isinstance(getattr(watcher, "monitor", None), str)
    }


def _log_directory(trainer: Trainer) -> str:
    logger = trainer.logger
    if logger is None:
        return trainer.default_root_dir
    if isinstance(logger.log_dir, str | Path):
        return str(logger.log_dir)
    version = logger.version if isinstance(logger.version, str) else f"version_{logger.version}"
    return f"{logger.save_dir or trainer.default_root_dir}/{logger.name}/{version}"
