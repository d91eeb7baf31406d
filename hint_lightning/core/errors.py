"""The package's errors and warnings, and the wording that they share."""

import difflib
import warnings
from collections.abc import Collection, Iterable
from numbers import Integral


class ConfigurationError(ValueError):
    """An option, a name, the model or the data cannot work as given.

    Example:
        >>> from hint_lightning import ConfigurationError, HintCallback
        >>> try:
        ...     HintCallback(threshold=2)
        ... except ConfigurationError as error:
        ...     print(error)
        threshold must be above 0 and at most 1; got 2.
    """


class CallError(ConfigurationError):
    """The model does not give what is needed when it is called in this way. Another way may work."""


class NotMeasuredError(Exception):
    """A result needs a pass through the model that cannot be made. That is no failure, even with ``strict``."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


class UnknownNameError(ConfigurationError, KeyError):
    """A layer, concept or other name does not exist."""

    __str__ = ValueError.__str__  # KeyError would put the whole message in quotes


class StoreError(ValueError):
    """Stored results are missing, damaged, or in a newer format.

    Example:
        >>> from hint_lightning import StoreError, load_history
        >>> try:
        ...     history = load_history("no_such_run")
        ... except StoreError:
        ...     print("nothing to read")
        nothing to read
    """


class HintWarning(UserWarning):
    """Warns that a result is limited or less sure than it looks. Training is not affected.

    Example:
        >>> import warnings
        >>> from hint_lightning import HintWarning, explain
        >>> from hint_lightning.synthetic import toy
        >>> with warnings.catch_warnings(action="error", category=HintWarning):  # or "ignore"
        ...     explain(toy.network(), toy.loader(8), layers="colours", progress=False)
        Traceback (most recent call last):
        hint_lightning.core.errors.HintWarning: ...
    """


def warn(message: str) -> None:
    """Issue a `HintWarning`."""
    warnings.warn(message, HintWarning, stacklevel=3)


def describe(error: BaseException) -> str:
    """Put an exception in one line, for a warning or a stored result."""
    if isinstance(error, NotMeasuredError):
        return f"It is not measured, as {error.reason.removesuffix('.')}."
    return f"{type(error).__name__}: {error}"


def listing(names: Iterable[object], limit: int = 12) -> str:
    """Quote the first few names and count the rest."""
    quoted = [repr(name) for name in names]
    rest = f" and {len(quoted) - limit} more" if len(quoted) > limit else ""
    return ", ".join(quoted[:limit]) + rest


def unknown_name(kind: str, name: object, known: Collection[str]) -> UnknownNameError:
    """Build the error for a name that does not exist, with the nearest ones that do."""
    text = str(name)
    nearest = [other for other in known if other.endswith(f".{text}")][:3]
    nearest += [other for other in difflib.get_close_matches(text, known, n=5, cutoff=0.5) if other not in nearest]
    hint = f" Nearest names: {listing(nearest)}." if nearest else ""
    choices = f" Valid choices: {listing(known) or 'none'}." if len(known) <= 12 or not nearest else ""
    return UnknownNameError(f"Unknown {kind} {name!r}.{hint}{choices}")


def check_choice(option: str, value: object, choices: Collection[str]) -> None:
    """Refuse a value that is not one of an option's choices."""
    if not isinstance(value, str) or value not in choices:
        raise ConfigurationError(f"{option} must be one of {listing(choices)}; got {value!r}.")


def check_count(option: str, value: object, *, minimum: int = 1) -> None:
    """Refuse a value that is not a whole number of at least ``minimum``."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ConfigurationError(f"{option} must be a whole number of at least {minimum}; got {value!r}.")
