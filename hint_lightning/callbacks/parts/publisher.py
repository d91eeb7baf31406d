"""How a callback's reports reach the loggers, and its summaries the monitors."""

import math
from collections.abc import Mapping
from functools import partial

import torch
from lightning.pytorch import LightningModule, Trainer

from hint_lightning.callbacks.parts import trainer as facts
from hint_lightning.callbacks.parts.failures import FailurePolicy
from hint_lightning.callbacks.parts.keeper import HistoryKeeper
from hint_lightning.core.private import logging_step
from hint_lightning.reporting.loggers import check_event_files, has_a_current_step, log_pictures_and_tables, log_scalars
from hint_lightning.reporting.report import Report
from hint_lightning.reporting.worker import HandedOver

# How long to wait for pictures.
_SECONDS_AFTER_CTRL_C = 2
_SECONDS_AFTER_ERROR = 60


class Publisher:
    """Logs scalars at once, and pictures beside the training. All have arrived when the Trainer returns.

    Args:
        keeper: Knows the tags' prefix, and the disk space that must stay free.
        failures: The callback's policy.
        show_images: The callback's option.
    """

    def __init__(self, keeper: HistoryKeeper, failures: FailurePolicy, show_images: str) -> None:
        self._keeper = keeper
        self._failures = failures
        self._show_images = show_images
        self._backlog = HandedOver()

    def publish(self, trainer: Trainer, report: Report, *, step: int | None = None) -> None:
        """Log a report, by default at the step that the user's own scalars get."""
        loggers = list(trainer.loggers)
        step = logging_step(trainer) if step is None else step
        prefix = self._keeper.prefix
        reserve = self._keeper.reserve
        self._tell_of_failures()
        with self._failures.guarded("log its scalars"):
            log_scalars(loggers, report.scalars, prefix=prefix, step=step, reserve=reserve)
        if not report.pictures and not report.tables:
            return
        log = partial(log_pictures_and_tables, prefix=prefix, step=step, reserve=reserve, show_images=self._show_images)
        with self._failures.guarded("log a picture or a table"):
            # This also makes each logger's experiment, which two threads must not do at once.
            later = [logger for logger in loggers if not has_a_current_step(logger)]
            if later:
                self._backlog.add(partial(log, later, report))
            log([logger for logger in loggers if has_a_current_step(logger)], report)

    def offer(self, trainer: Trainer, module: LightningModule, summary: Mapping[str, float]) -> None:
        """Give a summary to the monitors. It is empty where there is no snapshot."""
        prefix = f"{self._keeper.prefix}/"
        values = {prefix + tag: value for tag, value in summary.items() if math.isfinite(value)}
        # A monitor raises on a missing value and stops training on NaN, so it gets the worst finite one.
        for key, mode in self.awaited(trainer).items():
            if key not in values and (not summary or key.removeprefix(prefix) in summary):
                values[key] = 1e30 if mode == "min" else -1e30
        for key, value in values.items():
            tensor = torch.tensor(value, dtype=torch.float32, device=module.device)
            module.log(key, tensor, logger=False, sync_dist=trainer.world_size > 1, add_dataloader_idx=False)

    def awaited(self, trainer: Trainer) -> dict[str, str]:
        """This callback's metrics that a monitor has had no value for yet, each with "min" or "max"."""
        return {
            key: mode
            for key, mode in facts.monitored(trainer).items()
            if key.startswith(f"{self._keeper.prefix}/") and key not in trainer.callback_metrics
        }

    def finish(self, trainer: Trainer) -> None:
        """Wait for the last pictures."""
        self._backlog.finish()
        self._tell_of_failures()
        with self._failures.guarded("log everything"):
            check_event_files(trainer.loggers, self._keeper.prefix)

    def abandon(self, exception: BaseException) -> None:
        """Give the last pictures a little time, after the Trainer has failed or was interrupted."""
        self._backlog.finish(_SECONDS_AFTER_ERROR if isinstance(exception, Exception) else _SECONDS_AFTER_CTRL_C)
        self._backlog.failures()  # the error that ended the run matters more

    def _tell_of_failures(self) -> None:
        for error in self._backlog.failures():
            with self._failures.guarded("log a picture or a table"):
                raise error
