"""The Trainer of every demo."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import TQDMProgressBar
from lightning.pytorch.loggers import TensorBoardLogger


def demo_trainer(
    logdir: Path, name: str, epochs: int, callbacks: Sequence[Callback], *, version: str | None = None, **options: Any
) -> Trainer:
    """Train on one device and log to TensorBoard in ``logdir/name/version``."""
    return Trainer(
        max_epochs=epochs,
        devices=1,
        callbacks=[*callbacks, TQDMProgressBar(refresh_rate=10)],
        logger=TensorBoardLogger(logdir, name=name, version=version, default_hp_metric=False),
        log_every_n_steps=10,
        **{"enable_checkpointing": False, "enable_model_summary": False, **options},
    )
