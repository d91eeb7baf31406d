"""How a callback's reports reach the loggers, and its summaries the monitors."""

import math
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer

from hint_lightning.callbacks import trainer as facts
from hint_lightning.callbacks.archive import H
from hint_lightning.callbacks.keeping import KeepingCallback
from hint_lightning.core.private import logging_step
from hint_lightning.reporting.loggers import check_event_files, log_pictures_and_tables, log_scalars
from hint_lightning.reporting.report import Report
from hint_lightning.reporting.worker import Backlog

_SECONDS_AFTER_CTRL_C, _SECONDS_AFTER_ERROR = 2, 60  # how long to wait for pictures


class PublishingCallback(KeepingCallback[H]):
    """Logs scalars at once, and pictures beside the training. All have arrived when the Trainer returns."""

    def __init__(self, dirpath: str | Path | None, name: str | None, strict: bool) -> None:
        super().__init__(dirpath, name, strict)
        self._backlog = Backlog()

    def publish(self, trainer: Trainer, report: Report) -> None:
        """Log a report on the step axis of the user's own scalars: its scalars now, the rest beside the training."""
        loggers, step = list(trainer.loggers), logging_step(trainer)
        self._tell_logging_failures()
        where: dict[str, Any] = {"prefix": self.prefix, "step": step, "reserve": self._reserve}
        with self._guarded("log its scalars"):
            log_scalars(loggers, report.scalars, **where)
        if loggers and (report.pictures or report.tables):
            for logger in loggers:
                getattr(logger, "experiment", None)  # it is made on first use, which two threads must not share
            self._backlog.add(partial(log_pictures_and_tables, loggers, report, **where))

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self._backlog.finish(_SECONDS_AFTER_ERROR if isinstance(exception, Exception) else _SECONDS_AFTER_CTRL_C)
        self._backlog.failures()  # the error that ended the run matters more

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._backlog.finish()
        self._tell_logging_failures()
        with self._guarded("log everything"):
            check_event_files(trainer.loggers, self.prefix)

    def _tell_logging_failures(self) -> None:
        for error in self._backlog.failures():
            with self._guarded("log a picture or a table"):
                raise error

    def _awaited(self, trainer: Trainer) -> dict[str, str]:
        watched = facts.monitored(trainer).items()
        return {k: mode for k, mode in watched if k.startswith(f"{self.prefix}/") and k not in trainer.callback_metrics}

    def _offer(self, trainer: Trainer, module: LightningModule, summary: Mapping[str, float]) -> None:
        values = {f"{self.prefix}/{tag}": value for tag, value in summary.items() if math.isfinite(value)}
        # A monitor raises on a missing value and stops training on NaN, so it gets the worst finite one.
        for key, mode in self._awaited(trainer).items():
            if key not in values and (not summary or key.removeprefix(f"{self.prefix}/") in summary):
                values[key] = 1e30 if mode == "min" else -1e30
        for key, value in values.items():
            tensor = torch.tensor(value, dtype=torch.float32, device=module.device)
            module.log(key, tensor, logger=False, sync_dist=trainer.world_size > 1, add_dataloader_idx=False)
