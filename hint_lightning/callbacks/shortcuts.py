"""The search for shortcuts in a Trainer."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from torch.utils.data import DataLoader, Dataset

from hint_lightning.callbacks.base import ObservingCallback
from hint_lightning.callbacks.parts.probe_source import ProbeOptions
from hint_lightning.callbacks.parts.run import Run
from hint_lightning.core.errors import warn
from hint_lightning.core.options import from_arguments
from hint_lightning.data.run_pass import Observer
from hint_lightning.reporting.shortcuts import ADVICE
from hint_lightning.shortcuts.options import ShortcutOptions
from hint_lightning.shortcuts.result import ShortcutHistory, ShortcutResult, Suspect
from hint_lightning.shortcuts.search import Search
from hint_lightning.shortcuts.turns import Turn
from hint_lightning.storage.snapshot import Snapshot


class ShortcutCallback(ObservingCallback[ShortcutHistory]):
    """Looks at every validation for classes that the model recognises by a mark, a background or a colour cast.

    It warns once for each class with an alarm, and logs under ``shortcuts/``. Classes take turns if there are too many
    for one search. `find_shortcuts` describes the options from ``layer`` to ``layouts``, and `HintCallback` the rest.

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
        probe_data: Dataset | DataLoader | None = None,
        every_n_steps: int | None = None,
        every_n_epochs: int = 1,
        dirpath: str | Path | None = None,
        name: str | None = None,
        dataloader_idx: int = 0,
        strict: bool = False,
        show_images: str = "local",
    ) -> None:
        self.options = from_arguments(ShortcutOptions, locals())
        probe = ProbeOptions(
            data=probe_data,
            every_n_steps=every_n_steps,
            max_images=None,  # the search chooses among all of them, by class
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
        self._alarmed: set[int] = set()  # the classes that were warned of
        self._since: dict[int, int] = {}  # the epoch from which each present alarm has held
        self._searches = 0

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

    def observer(self, run: Run) -> Observer:
        return Search(run.network, self.options, run.feed, run.step, turn=Turn(self._searches, list(self._since)))

    def keep(self, run: Run) -> Snapshot[ShortcutResult]:
        if run.results:
            run.results = {"result": self._dated(run.results["result"], run)}
        snapshot = super().keep(run)
        if snapshot:
            self._raise_alarms(snapshot.result, run.trainer)
        return snapshot

    def state_dict(self) -> dict[str, Any]:
        own = {"alarmed": sorted(self._alarmed), "since": dict(self._since), "searches": self._searches}
        return super().state_dict() | own

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self._alarmed = set(state_dict.get("alarmed", ()))
        self._since = dict(state_dict.get("since", {}))
        self._searches = state_dict.get("searches", 0)

    def forget(self) -> None:
        super().forget()
        self._alarmed = set()
        self._since = {}
        self._searches = 0

    def _dated(self, result: ShortcutResult, run: Run) -> ShortcutResult:
        """Say which images were searched and, in training, since when each alarm has held."""
        self._searches += 1
        data = "the test images" if run.trainer.testing else "the validation images"
        result = replace(result, data=data if self._probe is None else "probe_data")
        if run.trainer.state.fn != "fit":
            return result
        epoch = run.snapshot().epoch
        for suspect in result.suspects:
            if suspect.alarm:
                self._since.setdefault(suspect.label, epoch)
            else:
                self._since.pop(suspect.label, None)
        return replace(result, suspects=[replace(own, since=self._since.get(own.label)) for own in result.suspects])

    def _raise_alarms(self, result: ShortcutResult, trainer: Trainer) -> None:
        new = [suspect for suspect in result.alarms if suspect.label not in self._alarmed]
        self._alarmed |= {suspect.label for suspect in new}
        if not trainer.is_global_zero:
            return
        for suspect in new:
            since = "" if suspect.since is None else f", since epoch {suspect.since}"
            warn(
                f"Class {suspect.name!r} may be recognised by a shortcut, on {result.data}{since}. {suspect.finding} "
                f"The pictures are under {self.prefix}/alarm. {ADVICE}"
            )
