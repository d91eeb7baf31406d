"""The search for patterns in a Trainer."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from torch.utils.data import DataLoader, Dataset

from hint_lightning.callbacks.base import ObservingCallback
from hint_lightning.callbacks.parts.probe_source import ProbeOptions
from hint_lightning.callbacks.parts.run import Run
from hint_lightning.core.options import from_arguments
from hint_lightning.data.run_pass import Observer
from hint_lightning.language import LanguageModel
from hint_lightning.patterns import PatternHistory, PatternResult
from hint_lightning.patterns.finder import Finder
from hint_lightning.patterns.kept import keeps_cells
from hint_lightning.patterns.options import PatternOptions
from hint_lightning.reporting.patterns import closing_report
from hint_lightning.storage.snapshot import Snapshot


class PatternCallback(ObservingCallback[PatternHistory]):
    """Finds the concepts that nobody labelled at every validation, and shows how the last ones formed.

    It logs a contact sheet of each layer under ``patterns/``. `find_patterns` describes ``count``, and `HintCallback`
    the other options.

    Args:
        layers: Dotted module names; by default, the last two stages.

    Example:
        >>> from hint_lightning import PatternCallback
        >>> from hint_lightning.synthetic import toy
        >>> callback = PatternCallback("net.colours", count=8)
        >>> toy.fit(callback)
        >>> patterns = callback.patterns["net.colours"]
        >>> patterns.curves.epochs, patterns.curves.readability.shape
        ([0, 1], torch.Size([2, 8]))
    """

    history_type = PatternHistory

    def __init__(
        self,
        layers: str | list[str] | None = None,
        *,
        count: int | None = None,
        max_images: int | None = PatternOptions.max_images,
        seed: int = 0,
        batch_fn: Callable[..., Any] | None = None,
        logits_fn: Callable[..., Any] | None = None,
        layouts: dict[str, str] | None = None,
        names: bool = False,
        vocabulary: list[str] | str | Path | None = None,
        language_model: LanguageModel | str | Path | None = None,
        normalisation: Sequence[Sequence[float] | float] | None = None,
        probe_data: Dataset | DataLoader | None = None,
        every_n_steps: int | None = None,
        every_n_epochs: int = 1,
        dirpath: str | Path | None = None,
        name: str | None = None,
        dataloader_idx: int = 0,
        strict: bool = False,
        show_images: str = "local",
    ) -> None:
        self.options = from_arguments(PatternOptions, locals())
        probe = ProbeOptions(
            data=probe_data,
            every_n_steps=every_n_steps,
            max_images=None,  # so that an example's place is its place in that data
            seed=seed,
            count_images=self.options.count_images,
            request=self.options.request if batch_fn is None and logits_fn is None else None,
        )
        super().__init__(
            every_n_epochs=every_n_epochs,
            dirpath=dirpath,
            name=name,
            dataloader_idx=dataloader_idx,
            strict=strict,
            show_images=show_images,
            probe=probe,
        )
        self._with_curves: PatternResult | None = None

    @property
    def patterns(self) -> PatternResult:
        """Each layer's `Patterns` in the last snapshot. After ``fit`` they have their curves, on the first rank."""
        if self._with_curves is not None:
            return self._with_curves
        if not self.history:
            raise LookupError("PatternCallback has no snapshot yet. It makes one in each validation or test run.")
        return self.history[-1].result

    def identity(self) -> object:
        options = self.options
        return options.layers, options.count, options.max_images, options.seed, options.layouts

    def check(self, module: LightningModule) -> None:
        self.options.check_names(module)

    def observer(self, run: Run) -> Observer:
        if self.options.describer is not None:
            self.options.describer.progress = run.trainer.is_global_zero
        return Finder(run.network, self.options, run.feed, run.step, stages=2)

    def keep(self, run: Run) -> Snapshot[PatternResult]:
        self._with_curves = None
        earlier = sum(stamp.stage == "fit" for stamp in self.history.stamps)
        is_last = run.trainer.current_epoch + 1 == run.trainer.max_epochs and run.trainer.is_last_batch
        if run.results and run.trainer.state.fn == "fit" and not (keeps_cells(earlier) or is_last):
            layers = {layer: replace(patterns, kept=None) for layer, patterns in run.results["result"].items()}
            run.results = {"result": PatternResult(layers)}
        return super().keep(run)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.is_global_zero or all(stamp.failure for stamp in self.history.stamps):
            return
        with self.failures.guarded("follow its patterns through training"):
            self._with_curves = self.history.last_patterns()
            self.publisher.publish(trainer, closing_report(self._with_curves))
