"""The four methods by name, for code that reads any stored run."""

from pathlib import Path
from typing import Any, Literal, overload

from hint_lightning.bottleneck.result import BottleneckHistory
from hint_lightning.causal.result import CausalHistory
from hint_lightning.core.errors import check_choice
from hint_lightning.core.history import BaseHistory
from hint_lightning.hint import History
from hint_lightning.min_entropy.result import RegionHistory

HISTORIES: dict[str, type[BaseHistory[Any]]] = {
    history.method: history for history in (History, CausalHistory, BottleneckHistory, RegionHistory)
}


@overload
def load_history(log_dir: str | Path, method: Literal["hint"] = "hint", *, name: str | None = None) -> History: ...
@overload
def load_history(log_dir: str | Path, method: str, *, name: str | None = None) -> BaseHistory[Any]: ...
def load_history(log_dir: str | Path, method: str = "hint", *, name: str | None = None) -> BaseHistory[Any]:
    """Open a run's snapshots. Damaged ones are left out, with a warning.

    Args:
        log_dir: The logger's folder, a callback's ``dirpath``, or any parent with one run in it.
        method: ``"hint"``, ``"causal"``, ``"bottleneck"`` or ``"min_entropy"``.
        name: The callback's ``name``, where a run had several.
    """
    check_choice("method", method, HISTORIES)
    return HISTORIES[method].load(log_dir, name=name)
