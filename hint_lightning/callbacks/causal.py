"""Discover concepts and their causal effects during training, or at its end."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from torch import Tensor, nn

from hint_lightning.callbacks.base import ObservingCallback
from hint_lightning.callbacks.run import Run
from hint_lightning.callbacks.trainer import forward_precision
from hint_lightning.causal import CausalHistory, CausalOptions, CausalResult, LossWeights
from hint_lightning.causal.analysis import analyse
from hint_lightning.causal.sample import Collector
from hint_lightning.causal.sites import find_sites
from hint_lightning.core.batches import BatchFn, split_batch
from hint_lightning.core.hooks import find_modules, plain_name
from hint_lightning.core.logits import LogitsFn
from hint_lightning.core.scope import copy_weights, observing
from hint_lightning.core.snapshot import Snapshot, Stamp
from hint_lightning.reporting import causal as reporting
from hint_lightning.reporting.report import Report


class CausalConceptCallback(ObservingCallback[CausalHistory]):
    """Learns concepts from the validation images, and logs their effects on the prediction under ``causal/``.

    It works on a copy of the weights. Where a `HintCallback` of the same Trainer watches a layer, that layer's
    concepts are named after HINT's. `CausalOptions` describes the options from ``layers`` to ``layouts``.

    Args:
        every_n_epochs: Run in every n-th training epoch. By default, once, when training ends or is stopped early.
        dirpath: The folder for snapshots; by default, one in the logger's folder.
        name: Tells two of these callbacks apart.
        dataloader_idx: Which validation loader to watch.
        strict: Raise on any failure.
    """

    history_type = CausalHistory

    def __init__(
        self,
        *,
        layers: str | Sequence[str] | None = None,
        n_concepts: int | Mapping[str, int | None] | None = CausalOptions.n_concepts,
        steps: int = CausalOptions.steps,
        loss_weights: LossWeights | None = None,
        trials: int = CausalOptions.trials,
        min_agreement: float = CausalOptions.min_agreement,
        max_images: int | None = CausalOptions.max_images,
        seed: int = 0,
        batch_fn: BatchFn | None = None,
        logits_fn: LogitsFn | None = None,
        layouts: Mapping[str, str] | None = None,
        every_n_epochs: int | None = None,
        dirpath: str | Path | None = None,
        name: str | None = None,
        dataloader_idx: int = 0,
        strict: bool = False,
    ) -> None:
        self.only_at_end = every_n_epochs is None
        every = 1 if every_n_epochs is None else every_n_epochs  # any validation run may turn out to be the last
        super().__init__(every_n_epochs=every, dirpath=dirpath, name=name, dataloader_idx=dataloader_idx, strict=strict)
        self.options = CausalOptions(
            layers=layers,
            n_concepts=n_concepts,
            steps=steps,
            loss_weights=LossWeights() if loss_weights is None else loss_weights,
            trials=trials,
            min_agreement=min_agreement,
            max_images=max_images,
            seed=seed,
            batch_fn=batch_fn,
            logits_fn=logits_fn,
            layouts=layouts,
        )
        self._collector: Collector | None = None
        self._weights: dict[str, Tensor] | None = None
        self._postponed: Run | None = None
        self.batch_fn = batch_fn

    def check(self, module: LightningModule) -> None:
        find_modules(module, [*self.options.named_layers, *(self.options.layouts or {})])

    def rehearse(self, run: Run, batch: Any) -> None:
        find_sites(run.module, split_batch(batch, self.options.batch_fn).images, self._options(run.trainer))

    def rehearse_untested(self, trainer: Trainer, module: LightningModule, images: Tensor) -> None:
        find_sites(module, images, self._options(trainer))

    def start(self, run: Run) -> None:
        self.release()
        self._collector = Collector(run.feed, self.options)

    def observe(self, run: Run, batch: Any) -> None:
        assert self._collector is not None
        if self._weights is None:
            self.rehearse(run, batch)
            self._weights = copy_weights(run.module)
        self._collector.add(batch)

    def conclude(self, run: Run) -> dict[str, float]:
        if self.only_at_end and run.trainer.state.fn == "fit" and not any(run.ranks.gather(run.error is not None)):
            self._postponed, self._places[False] = _FinalRun(**vars(run)), run.feed.places_seen()
            return {}
        for hint in _hint_callbacks(run.trainer):  # names need its snapshot, wherever it stands in the list
            if hint._run is not None:
                hint.on_validation_epoch_end(run.trainer, run.module)
        return super().conclude(run)

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        self._weights = None  # out of date from here on; the images still serve if no other validation follows
        super().on_train_batch_start(trainer, pl_module, batch, batch_idx)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._postponed is not None:
            super().conclude(self._postponed)
        elif self.only_at_end and trainer.enable_validation and not self.history:
            self._warn_once(f"{type(self).__name__} has no result: training ended before any validation run.")

    def finish(self, run: Run) -> Mapping[str, CausalResult]:
        assert self._collector is not None
        sample = self._collector.gather(run.ranks)
        bar = run.trainer.progress_bar_callback
        progress = run.trainer.is_global_zero and bar is not None and getattr(bar, "is_enabled", True)
        hints = [hint.history[-1] for hint in _hint_callbacks(run.trainer) if hint.history]
        known = {layer: found for snapshot in hints for layer, found in snapshot.items()}
        # Every rank does the work. One that only waited could exceed the process group's timeout and end the training.
        with observing(run.module, weights=self._weights or copy_weights(run.module)):
            result = analyse(run.module, sample, self._options(run.trainer), known, progress=progress)
        result = run.ranks.gather(result if run.ranks.rank == 0 else None)[0] or result
        run.notes += result.notes
        stale = {plain_name(layer) for hint in hints if hint.step != run.trainer.global_step for layer in hint}
        if stale & set(result.layers):
            run.notes.append(
                "Causal concepts are named from a HINT snapshot of earlier weights. For current names, let "
                "HintCallback run in the same epochs."
            )
        return {"result": replace(result, logits_fn=self.options.logits_fn)}

    def release(self) -> None:
        self._collector = self._weights = self._postponed = None

    def report(self, snapshot: Snapshot[CausalResult]) -> Report:
        return reporting.report(snapshot.result)

    def summary(self, snapshot: Snapshot[CausalResult]) -> dict[str, float]:
        return reporting.summary(snapshot.result)

    def identity(self) -> object:
        return self.only_at_end, replace(self.options, batch_fn=None, logits_fn=None)

    def _options(self, trainer: Trainer) -> CausalOptions:
        """The options, with the model called in the Trainer's precision."""

        def logits(model: nn.Module, images: Tensor) -> Any:
            with forward_precision(trainer)():
                return model(images) if self.options.logits_fn is None else self.options.logits_fn(model, images)

        return replace(self.options, logits_fn=logits)


def _hint_callbacks(trainer: Trainer) -> list[ObservingCallback[Any]]:
    callbacks = trainer.callbacks  # type: ignore[attr-defined]
    return [c for c in callbacks if isinstance(c, ObservingCallback) and c.history_type.method == "hint"]


class _FinalRun(Run):
    """A run that is concluded after training, when the Trainer has already counted one more epoch."""

    def stamp(self, failure: str | None) -> Stamp:
        return replace(super().stamp(failure), epoch=max(0, self.trainer.current_epoch - 1))
