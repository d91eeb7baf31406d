"""Discover concepts and their causal effects during training, or at its end."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from torch import Tensor, nn

from hint_lightning.callbacks.base import ObservingCallback
from hint_lightning.callbacks.run import Run
from hint_lightning.callbacks.trainer import forward_precision, validation_classes
from hint_lightning.causal import CausalHistory, CausalOptions, CausalResult, LossWeights
from hint_lightning.causal.analysis import analyse
from hint_lightning.causal.sample import SampleKeeper
from hint_lightning.causal.sites import find_sites
from hint_lightning.core.batches import BatchFn, split_batch
from hint_lightning.core.feed import class_names
from hint_lightning.core.hooks import find_modules, plain_name
from hint_lightning.core.logits import LogitsFn
from hint_lightning.core.observer import Observer
from hint_lightning.core.options import from_arguments
from hint_lightning.core.ranks import Ranks
from hint_lightning.core.scope import copy_weights, observing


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
    ) -> None:
        self.only_at_end = every_n_epochs is None
        every = 1 if every_n_epochs is None else every_n_epochs  # any validation run may turn out to be the last
        super().__init__(every_n_epochs=every, dirpath=dirpath, name=name, dataloader_idx=dataloader_idx, strict=strict)
        loss_weights = LossWeights() if loss_weights is None else loss_weights
        self.options = from_arguments(CausalOptions, locals())
        self._postponed: Run | None = None
        self.batch_fn = batch_fn

    def check(self, module: LightningModule) -> None:
        find_modules(module, [*self.options.named_layers, *(self.options.layouts or {})])

    def rehearse(self, run: Run, batch: Any) -> None:
        self.rehearse_untested(run.trainer, run.module, split_batch(batch, self.options.batch_fn).images)

    def rehearse_untested(self, trainer: Trainer, module: LightningModule, images: Tensor) -> None:
        find_sites(module, images, self._options(trainer), len(validation_classes(trainer, self.dataloader_idx) or ()))

    def observer(self, run: Run) -> Observer:
        self._postponed = None
        return _CausalObserver(run, self._options(run.trainer), self.options.logits_fn)

    def conclude(self, run: Run) -> dict[str, float]:
        if self.only_at_end and run.trainer.state.fn == "fit" and not any(run.ranks.gather(run.error is not None)):
            self._postponed, self._places[False] = run, run.feed.places_seen()
            return {}
        for hint in _hint_callbacks(run.trainer):  # names need its snapshot, wherever it stands in the list
            hint.end_run(run.trainer, run.module)
        return super().conclude(run)

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        if isinstance(self._observer, _CausalObserver):
            self._observer.weights = None  # out of date from here on; the images still serve if no other run follows
        super().on_train_batch_start(trainer, pl_module, batch, batch_idx)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._postponed is not None:  # the Trainer has already counted one more epoch
            super().conclude(replace(self._postponed, epoch=max(0, trainer.current_epoch - 1)))
        elif self.only_at_end and trainer.enable_validation and not self.history:
            self._warn_once(f"{type(self).__name__} has no result: training ended before any validation run.")

    def release(self) -> None:
        self._observer = self._postponed = None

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


class _CausalObserver(Observer):
    """Keeps the chosen images, and the weights that validation saw."""

    def __init__(self, run: Run, options: CausalOptions, logits_fn: LogitsFn | None) -> None:
        self._trainer, self._module, self._options, self._logits_fn = run.trainer, run.module, options, logits_fn
        self._images, self._classes = SampleKeeper(run.feed, options), len(class_names(run.feed.loader) or ())
        self.weights: dict[str, Tensor] | None = None

    def add(self, batch: Any) -> None:
        if self.weights is None:
            find_sites(self._module, split_batch(batch, self._options.batch_fn).images, self._options, self._classes)
            self.weights = copy_weights(self._module)
        self._images.add(batch)

    def finish(self, ranks: Ranks) -> tuple[dict[str, CausalResult], list[str]]:
        sample, bar = self._images.gather(ranks), self._trainer.progress_bar_callback
        progress = ranks.rank == 0 and bar is not None and getattr(bar, "is_enabled", True)
        hints = [hint.history[-1] for hint in _hint_callbacks(self._trainer) if hint.history]
        known = {layer: found for snapshot in hints for layer, found in snapshot.items()}
        # Every rank does the work. One that only waited could exceed the process group's timeout and end the training.
        with observing(self._module, weights=self.weights or copy_weights(self._module)):
            result = analyse(self._module, sample, self._options, known, progress=progress)
        result = ranks.gather(result if ranks.rank == 0 else None)[0] or result
        notes = list(result.notes)
        stale = {plain_name(layer) for hint in hints if hint.step != self._trainer.global_step for layer in hint}
        if stale & set(result.layers):
            notes.append(
                "Causal concepts are named from a HINT snapshot of earlier weights. For current names, let "
                "HintCallback run in the same epochs."
            )
        return {"result": replace(result, logits_fn=self._logits_fn)}, notes
