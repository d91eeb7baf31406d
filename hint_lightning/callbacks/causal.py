"""Discover concepts and their causal effects during training, or at its end."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from lightning.pytorch import LightningModule, Trainer

from hint_lightning.callbacks.base import ObservingCallback
from hint_lightning.callbacks.parts.run import Run
from hint_lightning.callbacks.parts.trainer import steps_taken
from hint_lightning.causal import CausalHistory, CausalOptions, CausalResult, LossWeights
from hint_lightning.causal.analysis import CausalObserver
from hint_lightning.core.options import from_arguments
from hint_lightning.data.batches import BatchFn
from hint_lightning.data.run_pass import Observer
from hint_lightning.model.call import LogitsFn
from hint_lightning.model.hooks import find_modules, plain_name
from hint_lightning.storage.snapshot import Snapshot

_STALE_NAMES = (
    "Causal concepts are named from a HINT snapshot of earlier weights. For current names, let HintCallback run in "
    "the same epochs."
)


class CausalConceptCallback(ObservingCallback[CausalHistory]):
    """Learns concepts from the validation images, and logs their effects on the prediction under ``causal/``.

    It works on a copy of the weights. Where a `HintCallback` of the same Trainer watches a layer, that layer's
    concepts are named after HINT's. `CausalOptions` describes the options from ``layers`` to ``layouts``, and
    `HintCallback` those from ``dirpath`` on.

    Args:
        every_n_epochs: Run in every n-th training epoch. By default, once, when training ends or is stopped early.

    Example:
        >>> from lightning.pytorch import Trainer
        >>> from torch.utils.data import DataLoader
        >>> from hint_lightning import CausalConceptCallback
        >>> from hint_lightning.synthetic.classifier import ImageClassifier
        >>> from hint_lightning.synthetic.patches import Patches, WiredPatchNet
        >>> module, loader = ImageClassifier(2, net=WiredPatchNet()), DataLoader(Patches.generate(128), 32)
        >>> causal = CausalConceptCallback(layers="net.parts", n_concepts=2, steps=60)
        >>> trainer = Trainer(callbacks=[causal], accelerator="cpu", logger=False, enable_progress_bar=False)
        >>> _ = trainer.validate(module, loader, verbose=False)  # or fit
        >>> causal.history[-1].result.agreement > 0.9  # the network predicts the same from the two concepts alone
        True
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
        show_images: str = "local",
    ) -> None:
        self.only_at_end = every_n_epochs is None
        every = 1 if every_n_epochs is None else every_n_epochs  # any validation run may turn out to be the last
        super().__init__(
            every_n_epochs=every,
            dirpath=dirpath,
            name=name,
            dataloader_idx=dataloader_idx,
            strict=strict,
            show_images=show_images,
        )
        loss_weights = LossWeights() if loss_weights is None else loss_weights
        self.options = from_arguments(CausalOptions, locals())
        # The run that waits for the end of training, and the one that waits for HINT's snapshot.
        self._postponed: Run | None = None
        self._unnamed: tuple[Run, CausalObserver] | None = None

    def check(self, module: LightningModule) -> None:
        find_modules(module, [*self.options.named_layers, *(self.options.layouts or {})])

    def identity(self) -> object:
        return self.only_at_end, replace(self.options, batch_fn=None, logits_fn=None)

    def observer(self, run: Run) -> Observer:
        self._postponed = None
        bar = run.trainer.progress_bar_callback
        progress = run.trainer.is_global_zero and bar is not None and getattr(bar, "is_enabled", True)
        return CausalObserver(run.network, self.options, run.feed, run.step, progress=progress)

    def conclude(self, run: Run) -> Snapshot[CausalResult] | None:
        if self.only_at_end and run.trainer.state.fn == "fit" and not any(run.ranks.gather(run.error is not None)):
            self._postponed = run
            return None
        return self._finish(run)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._name_and_keep()  # every HintCallback has its snapshot by now, wherever it stands in the list

    on_test_end = on_validation_end

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        if self._postponed is not None and isinstance(self._postponed.observer, CausalObserver):
            self._postponed.observer.forget_weights()
        super().on_train_batch_start(trainer, pl_module, batch, batch_idx)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        run = self._postponed
        self._postponed = None
        if run is not None:
            run.epoch = max(0, trainer.current_epoch - 1)  # the Trainer has already counted one more
            self._finish(run)
            self._name_and_keep()
        elif self.only_at_end and trainer.enable_validation and not self.history:
            self.failures.warn_once(f"{type(self).__name__} has no result: training ended before any validation run.")

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self._postponed = None
        self._unnamed = None
        super().on_exception(trainer, pl_module, exception)

    def _finish(self, run: Run) -> Snapshot[CausalResult]:
        observer = run.observer
        run.finish()
        if run.error is not None or not isinstance(observer, CausalObserver):
            return self.keep(run)
        self._unnamed = (run, observer)
        return run.snapshot()

    def _name_and_keep(self) -> None:
        if self._unnamed is None:
            return
        run, observer = self._unnamed
        self._unnamed = None
        with run.stopwatch.running(), self.failures.guarded("name its concepts"):
            hints = _hint_snapshots(run.trainer)
            known = {layer: found for snapshot in hints for layer, found in snapshot.items()}
            result = observer.named(run.results["result"], known)
            run.results = {"result": result}
            stale = {plain_name(layer) for hint in hints if hint.step != steps_taken(run.trainer) for layer in hint}
            if stale & set(result.layers):
                run.notes.append(_STALE_NAMES)
        self.keep(run)


def _hint_snapshots(trainer: Trainer) -> list[Snapshot[Any]]:
    """The newest snapshot of each `HintCallback`."""
    return [
        callback.history[-1]
        for callback in trainer.callbacks  # type: ignore[attr-defined]
        if isinstance(callback, ObservingCallback) and callback.history_type.method == "hint" and callback.history
    ]
