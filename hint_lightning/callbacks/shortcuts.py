"""The search for shortcuts in a Trainer."""

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from torch import Tensor, nn

from hint_lightning.callbacks.base import ObservingCallback
from hint_lightning.callbacks.run import Run
from hint_lightning.callbacks.trainer import forward_precision, validation_classes
from hint_lightning.core.errors import warn
from hint_lightning.core.observer import Observer
from hint_lightning.core.options import from_arguments
from hint_lightning.core.snapshot import Snapshot
from hint_lightning.shortcuts.options import ShortcutOptions
from hint_lightning.shortcuts.passes import Passes
from hint_lightning.shortcuts.result import ShortcutHistory, ShortcutResult, Suspect
from hint_lightning.shortcuts.search import Search


class ShortcutCallback(ObservingCallback[ShortcutHistory]):
    """Looks at every validation for classes that the model recognises by a mark or a background.

    It warns once for each class with an alarm, and logs under ``shortcuts/``. `find_shortcuts` describes the options
    from ``layer`` to ``layouts``, and `HintCallback` the rest.

    Example:
        >>> from lightning.pytorch import Trainer
        >>> from hint_lightning import ShortcutCallback
        >>> from hint_lightning.synthetic import toy
        >>> from hint_lightning.synthetic.classifier import ImageClassifier
        >>> module, shortcuts = ImageClassifier(4, net=toy.network(tagged=True)), ShortcutCallback()
        >>> trainer = Trainer(callbacks=[shortcuts], accelerator="cpu", logger=False, enable_progress_bar=False)
        >>> _ = trainer.validate(module, toy.loader(tagged=True), verbose=False)  # or fit
        >>> [suspect.name for suspect in shortcuts.suspects if suspect.alarm]
        ['red']
    """

    history_type = ShortcutHistory

    def __init__(
        self,
        layer: str | None = None,
        *,
        classes: list[int] | None = None,
        max_images: int | None = ShortcutOptions.max_images,
        seed: int = 0,
        batch_fn: Callable[..., Any] | None = None,
        logits_fn: Callable[..., Any] | None = None,
        layouts: dict[str, str] | None = None,
        every_n_epochs: int = 1,
        dirpath: str | Path | None = None,
        name: str | None = None,
        dataloader_idx: int = 0,
        strict: bool = False,
    ) -> None:
        super().__init__(
            every_n_epochs=every_n_epochs, dirpath=dirpath, name=name, dataloader_idx=dataloader_idx, strict=strict
        )
        self.options = from_arguments(ShortcutOptions, locals())
        self.batch_fn = batch_fn
        self._alarmed: set[int] = set()

    @property
    def suspects(self) -> list[Suspect]:
        """The suspects of the last snapshot, alarms first. They can be passed to `repair`."""
        if not self.history:
            raise LookupError("ShortcutCallback has no snapshot yet. It makes one in each validation or test run.")
        return self.history[-1].result.suspects

    def identity(self) -> object:
        return replace(self.options, batch_fn=None, logits_fn=None)

    def check(self, module: LightningModule) -> None:
        self.options.check_names(module)

    def rehearse(self, run: Run, batch: Any) -> None:
        if not self._rehearsed:
            Search(run.module, self._options(run.trainer), run.feed).add(batch)

    def rehearse_untested(self, trainer: Trainer, module: LightningModule, images: Tensor) -> None:
        Passes(module, images, self._options(trainer), validation_classes(trainer, self.dataloader_idx))

    def observer(self, run: Run) -> Observer:
        return Search(run.module, self._options(run.trainer), run.feed, keeps_weights=True)

    def conclude(self, run: Run) -> dict[str, float]:
        before = len(self.history)
        summary = super().conclude(run)
        if summary and len(self.history) > before:
            self._raise_alarms(self.history[-1], run.trainer)
        return summary

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"alarmed": sorted(self._alarmed)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self._alarmed = set(state_dict.get("alarmed", ()))

    def _begin_history(self) -> None:
        super()._begin_history()
        self._alarmed = set()

    def _raise_alarms(self, snapshot: Snapshot[ShortcutResult], trainer: Trainer) -> None:
        new = [suspect for suspect in snapshot.result.alarms if suspect.label not in self._alarmed]
        self._alarmed |= {suspect.label for suspect in new}
        for suspect in new if trainer.is_global_zero else ():
            warn(
                f"Class {suspect.name!r} may be recognised by a shortcut, first seen in epoch {snapshot.epoch}. "
                f"{suspect.finding} Look at the pictures under {self.prefix}/alarm."
            )

    def _options(self, trainer: Trainer) -> ShortcutOptions:
        """The options, with the model called in the Trainer's precision."""
        given, precision = self.options.logits_fn or operator.call, forward_precision(trainer)
        return replace(self.options, logits_fn=partial(_within, precision, given))


def _within(context: Callable[[], Any], logits_fn: Callable[..., Any], model: nn.Module, images: Tensor) -> Any:
    with context():
        return logits_fn(model, images)
