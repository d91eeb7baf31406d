"""Everything that the callbacks read from a Trainer."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.utilities import CombinedLoader

from hint_lightning.core.errors import ConfigurationError
from hint_lightning.core.feed import class_names
from hint_lightning.core.files import Place, locate
from hint_lightning.core.ranks import Ranks

_SHARDED = {"FSDPStrategy", "XLAFSDPStrategy", "XLAStrategy", "DeepSpeedStrategy", "ModelParallelStrategy"}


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


def validation_classes(trainer: Trainer, index: int) -> list[str] | None:
    """The class names of a validation loader, or of the training loader until Lightning has set that one up."""
    if trainer.val_dataloaders is None:
        return class_names(trainer.train_dataloader)
    return next(map(class_names, CombinedLoader(trainer.val_dataloaders).flattened[index:]), None)


def forward_precision(trainer: Trainer) -> Callable[[], AbstractContextManager[Any]]:
    """The context for extra forward passes. Mixed precision gets none: 16-bit gradients are several percent off."""
    return trainer.precision_plugin.forward_context if str(trainer.precision).endswith("-true") else nullcontext


def results_directory(trainer: Trainer, dirpath: Place | None, method: str) -> Place | None:
    """``dirpath``, or a folder in the first logger's, as ModelCheckpoint chooses. None for ``fast_dev_run``."""
    if dirpath is None and getattr(trainer, "fast_dev_run", False):
        return None
    return locate(dirpath or f"{_log_directory(trainer)}/{method}")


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
