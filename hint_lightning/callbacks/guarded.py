"""What becomes of a callback's failures."""

import importlib.util
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from lightning.pytorch import Callback

from hint_lightning.core.errors import ConfigurationError, describe, warn
from hint_lightning.core.scope import isolated

if not TYPE_CHECKING and importlib.util.find_spec("pytorch_lightning"):
    import pytorch_lightning

    class Callback(Callback, pytorch_lightning.Callback):
        """A callback that both packages' Trainers accept."""


class GuardedCallback(Callback):
    """Wrong configuration raises until training has taken a step. Any other failure warns, unless ``strict``."""

    def __init__(self, strict: bool) -> None:
        self.strict, self._has_trained = strict, False
        self._warned: set[str] = set()

    @contextmanager
    def _attempt(self, errors: list[Exception]) -> Iterator[None]:
        try:
            with isolated():
                yield
        except Exception as error:
            if self.strict or (isinstance(error, ConfigurationError) and not self._has_trained):
                raise
            traceback.clear_frames(error.__traceback__)  # they hold tensors, and the error may be a lack of memory
            errors.append(error)

    @contextmanager
    def _guarded(self, task: str) -> Iterator[None]:
        """Apply the failure policy to a block, with a warning if it fails."""
        errors: list[Exception] = []
        with self._attempt(errors):
            yield
        for error in errors:
            warn(f"{type(self).__name__} could not {task}, and training goes on. {describe(error)}")

    def _warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            warn(message)
