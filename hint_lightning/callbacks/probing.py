"""Runs over data of the callback's own, for trainings whose validation has no labels, or that have none."""

import math
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from torch.nn.parameter import is_lazy

from hint_lightning.callbacks import trainer as facts
from hint_lightning.callbacks.archive import H
from hint_lightning.callbacks.baseline import WithBaseline
from hint_lightning.callbacks.run import Run
from hint_lightning.core.errors import ConfigurationError, check_count
from hint_lightning.core.feed import Feed
from hint_lightning.core.private_loader import check_source, private_loader, same_draws
from hint_lightning.core.stopwatch import Stopwatch
from hint_lightning.hint.options import Options


class WithProbeData(WithBaseline[H]):
    """With ``probe_data``, it leaves validation alone, and makes its own pass after training epochs or steps."""

    options: Options
    probe_data: Any = None
    every_n_steps: int | None = None
    _last_step = 0

    def _take_probe_data(self, probe_data: Any, every_n_steps: int | None) -> None:
        if probe_data is not None:
            check_source("probe_data", probe_data)
        if every_n_steps is not None:
            check_count("every_n_steps", every_n_steps)
            if probe_data is None:
                raise ConfigurationError(
                    "every_n_steps needs probe_data. To follow validation more often, set the Trainer's "
                    "val_check_interval."
                )
        self.probe_data, self.every_n_steps = probe_data, every_n_steps

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        super().on_train_start(trainer, pl_module)
        self._last_step = trainer.global_step
        self._rehearsed |= self.probe_data is not None
        if self.probe_data is not None and not any(map(is_lazy, pl_module.parameters())):  # a pass would fill them
            with self._guarded("check its configuration"), facts.ranks_of(trainer).together():
                run = self._own_run(trainer, pl_module)
                with same_draws(run.feed.loader, self.options.seed):
                    for batch, _ in zip(run.feed.loader, range(1), strict=False):
                        self.rehearse(run, batch)

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *args: Any, **kwargs: Any) -> None:
        super().on_train_batch_end(trainer, pl_module, *args, **kwargs)
        last, self._last_step, every = self._last_step, trainer.global_step, self.every_n_steps
        if every and trainer.global_step // every > last // every:
            self._offer(trainer, pl_module, self._probe(trainer, pl_module))

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.probe_data is not None:
            is_wanted = self.every_n_steps is None and self._is_wanted(trainer)
            self._offer(trainer, pl_module, self._probe(trainer, pl_module) if is_wanted else {})

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.probe_data is None:
            super().on_validation_start(trainer, pl_module)
        elif trainer.state.fn != "fit":
            self._open_evaluation(trainer, pl_module)

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.probe_data is None or trainer.state.fn == "fit":
            super().on_validation_epoch_end(trainer, pl_module)
        else:
            self._offer(trainer, pl_module, self._probe(trainer, pl_module))

    on_test_start = on_validation_start
    on_test_epoch_end = on_validation_epoch_end

    def _has_data(self, trainer: Trainer) -> bool:
        return self.probe_data is not None or super()._has_data(trainer)

    def _will_run(self, trainer: Trainer) -> bool:
        return self.every_n_steps is not None or super()._will_run(trainer)

    def _settings(self) -> object:
        return (
            super()._settings() if self.probe_data is None else (super()._settings(), "probe_data", self.every_n_steps)
        )

    def _own_run(self, trainer: Trainer, module: LightningModule) -> Run:
        ranks, options = facts.ranks_of(trainer), self.options
        loader = private_loader(self.probe_data, ranks, limit=options.max_images, seed=options.seed)
        feed = Feed(loader, ranks, total=options.count(loader) or self._places.get(trainer.testing))
        if not feed.is_dealt:  # every rank has the same batches, and only the first counts them
            feed.share([0] * ranks.size)
        return Run(trainer, module, ranks, feed, math.inf, Stopwatch(ranks.device))

    def _probe(self, trainer: Trainer, module: LightningModule) -> dict[str, float]:
        run = None
        with self._guarded("start"), facts.ranks_of(trainer).together():
            run = self._in_history(self._own_run(trainer, module))
        if run is None:
            return {}
        with self._deferred(run), run.ranks.together():
            self.start(run)
        with self._deferred(run), same_draws(run.feed.loader, self.options.seed):
            for batch in () if run.error else run.feed.loader:
                self.observe(run, batch)
        return self.conclude(run)
