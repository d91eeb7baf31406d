"""The methods by name. This is the one place where a method is registered."""

from importlib import import_module
from typing import TYPE_CHECKING, Any, Literal, overload

from hint_lightning.core.errors import ConfigurationError, check_choice
from hint_lightning.storage.files import Place
from hint_lightning.storage.history import BaseHistory

if TYPE_CHECKING:
    from hint_lightning.hint import History

# Modules are named and not imported: TensorBoard reads this at its start, and must not wait for torch.
_BUILT_IN = ("hint", "patterns", "causal", "bottleneck", "min_entropy", "shortcuts")
METHODS = {name: f"hint_lightning.reporting.{name}" for name in _BUILT_IN}


def register_method(name: str, module: str) -> None:
    """Make a method known to its callback, to `load_history` and to the explorer.

    Args:
        name: What its tags and files start with.
        module: The dotted name of a module with ``HISTORY``, a subclass of `BaseHistory`; ``report(result)``, which
            gives a `Report`; and ``summary(result)``, which gives the scalars that can be monitored.
    """
    if not name.isidentifier() or METHODS.setdefault(name, module) != module:
        raise ConfigurationError(f"A method needs a name of its own, of letters, digits and '_'; got {name!r}.")


def method_module(name: str) -> Any:
    """Import the module that a method registered."""
    check_choice("method", name, METHODS)
    return import_module(METHODS[name])


@overload
def load_history(
    log_dir: Place, method: Literal["hint"] = "hint", *, name: str | None = None, run: str | None = None
) -> "History": ...
@overload
def load_history(
    log_dir: Place, method: str, *, name: str | None = None, run: str | None = None
) -> BaseHistory[Any]: ...
def load_history(
    log_dir: Place, method: str = "hint", *, name: str | None = None, run: str | None = None
) -> BaseHistory[Any]:
    """Open the snapshots that a callback stored. Damaged ones are left out, with a warning.

    Args:
        log_dir: The logger's folder, a callback's ``dirpath``, or any parent with one run in it. A path or a URL.
        method: ``"hint"``, ``"patterns"``, ``"causal"``, ``"bottleneck"``, ``"min_entropy"`` or ``"shortcuts"``.
        name: The callback's ``name``, where a run had several.
        run: The start of a run's identity, where several runs share a folder. The error without it lists them.

    Example:
        >>> from hint_lightning import HintCallback, load_history
        >>> from hint_lightning.synthetic import toy
        >>> toy.fit(HintCallback("net.colours", dirpath="my_run"))
        >>> history = load_history("my_run")
        >>> [snapshot.epoch for snapshot in history], history.layers
        ([0, 1], ['net.colours'])
    """
    return method_module(method).HISTORY.load(log_dir, name=name, run=run)
