"""What becomes of a callback's failures."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from hint_lightning.core.errors import ConfigurationError, NotMeasuredError, describe, warn
from hint_lightning.core.isolation import isolated


class FailurePolicy:
    """Wrong configuration raises until training has taken a step. Any other failure warns, unless ``strict``.

    Attributes:
        callback: The callback's name, for warnings.
        strict: Whether every failure raises.
        has_trained: Whether this ``fit`` has taken a step, so that raising would lose work.
    """

    def __init__(self, callback: str, strict: bool) -> None:
        self.callback = callback
        self.strict = strict
        self.has_trained = False
        self._warned: set[str] = set()

    @contextmanager
    def attempt(self, on_failure: Callable[[Exception], object]) -> Iterator[None]:
        """Run a block `isolated`, and hand an error that must not end the training to ``on_failure``."""
        try:
            with isolated():
                yield
        except Exception as error:
            if self._must_raise(error):
                raise
            traceback.clear_frames(error.__traceback__)  # they hold tensors, and the error may be a lack of memory
            on_failure(error)

    @contextmanager
    def guarded(self, task: str) -> Iterator[None]:
        """`attempt` a block, with a warning if it fails. ``task`` completes the words "could not"."""
        errors: list[Exception] = []
        with self.attempt(errors.append):
            yield
        for error in errors:
            warn(f"{self.callback} could not {task}, and training goes on. {describe(error)}")

    def warn_once(self, message: str) -> None:
        """Warn, unless this callback has said the same before."""
        if message not in self._warned:
            self._warned.add(message)
            warn(message)

    def _must_raise(self, error: Exception) -> bool:
        if isinstance(error, NotMeasuredError):
            return False
        return self.strict or (isinstance(error, ConfigurationError) and not self.has_trained)
