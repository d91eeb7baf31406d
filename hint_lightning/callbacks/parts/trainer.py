"""Everything that the callbacks read from a Trainer."""

import math
from pathlib import Path
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.utilities import CombinedLoader
from torch.nn.parameter import is_lazy

from hint_lightning.core.errors import ConfigurationError
from hint_lightning.core.private import has_fetched_a_batch
from hint_lightning.core.ranks import Ranks
from hint_lightning.data.feed import Feed
from hint_lightning.model.network import Network
from hint_lightning.model.step.reader import StepReader
from hint_lightning.model.weights import named_weights
from hint_lightning.storage.disk_space import Reserve
from hint_lightning.storage.files import Place, locate

_SHARDED = {"FSDPStrategy", "ModelParallelStrategy"}
_UNREADABLE = {"XLAFSDPStrategy", "XLAStrategy", "DeepSpeedStrategy"}
_CHECKPOINTS_AHEAD = 10  # to leave room for, where all of them are kept


def refuse_unreadable(trainer: Trainer, callback: str) -> None:
    """Refuse strategies under which a rank has no plain activations of its own images."""
    mesh = getattr(trainer.strategy, "device_mesh", None) if "ModelParallelStrategy" in _strategies(trainer) else None
    splits_layers = mesh is not None and mesh["tensor_parallel"].size() > 1
    if splits_layers or _UNREADABLE & _strategies(trainer):
        how = "tensor parallelism" if splits_layers else type(trainer.strategy).__name__
        raise ConfigurationError(
            f"{callback} does not work with {how}, where a rank cannot read whole activations. "
            f"Train without it, save whole checkpoints, and run `hint-lightning analyze` on them."
        )


def _strategies(trainer: Trainer) -> set[str]:
    return {base.__name__ for base in type(trainer.strategy).__mro__}


def steps_taken(trainer: Trainer) -> int:
    """The Trainer's ``global_step``. It stays 0 if a module steps its raw optimizers, and then batches are counted."""
    if trainer.global_step or trainer.lightning_module.automatic_optimization:
        return trainer.global_step
    return trainer.fit_loop.epoch_loop.batch_progress.total.processed  # type: ignore[attr-defined]


def steps_in_checkpoint(trainer: Trainer, checkpoint: dict[str, Any]) -> int:
    """What `steps_taken` gave when a checkpoint was saved."""
    progress = checkpoint.get("loops", {}).get("fit_loop", {}).get("epoch_loop.batch_progress")
    if checkpoint["global_step"] or trainer.lightning_module.automatic_optimization or progress is None:
        return checkpoint["global_step"]
    return progress["total"]["processed"]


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


def network_of(trainer: Trainer, module: LightningModule) -> Network:
    """The user's module, in the Trainer's precision."""
    context = trainer.precision_plugin.forward_context
    obstacle = None
    if _SHARDED & _strategies(trainer):
        obstacle = "the model is sharded, so that no rank can run it on its own"
    if str(trainer.precision).endswith("-true"):
        return Network(module, precision=context, obstacle=obstacle)
    return Network(module, mixed_precision=context, obstacle=obstacle)


def begin_reading(step: StepReader, trainer: Trainer, module: LightningModule, dataloader_idx: int) -> None:
    """Prepare a reader for the evaluation that is starting. DDP's wrapper enters a step by calling the module."""
    name = "test_step" if trainer.testing else "validation_step"
    step.begin_run(module, name, dataloader_idx, is_redirected=trainer.strategy.model is not module)


def has_lazy_weights(module: LightningModule) -> bool:
    """Say whether some layers still wait for their first batch."""
    return any(map(is_lazy, module.parameters()))


def number_among_twins(trainer: Trainer, callback: Any) -> str | None:
    """Number the second and later callbacks of one method that have no name."""
    twins = [
        other
        for other in trainer.callbacks  # type: ignore[attr-defined]
        if getattr(other, "history_type", None) is callback.history_type and other.name is None
    ]
    return str(twins.index(callback) + 1) if callback in twins[1:] else None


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
    count = 1
    folder = None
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
