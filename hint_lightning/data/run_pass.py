"""The one loop over a loader, and what a method does in it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tqdm.auto import tqdm

from hint_lightning.core.errors import ConfigurationError, warn
from hint_lightning.core.isolation import isolated
from hint_lightning.core.ranks import Ranks

Findings = tuple[Mapping[str, Any], Sequence[str]]  # results by name, and their warnings


class NoImagesError(ConfigurationError):
    """A pass ended before it had seen an image."""

    def __init__(self, message: str = "The loader gave no images.") -> None:
        super().__init__(message)


class Observer:
    """Gathers from one pass over a loader, and then gives the results. Each pass has a new one.

    Attributes:
        is_done: Whether it needs no further batch. A Trainer's validation goes on all the same.
    """

    is_done = False

    def check(self, batch: Any) -> None:
        """Refuse a configuration that cannot work with this batch. An observer that checks gathers nothing."""

    def check_training_batch(self, batch: Any) -> None:
        """`check`, where only a training batch is at hand. That may have a form of its own."""

    def add(self, batch: Any) -> None:
        """Take in the next batch. Model passes belong here, where averaged weights are in place; collectives do not."""
        raise NotImplementedError

    def flush(self) -> None:
        """Make the model passes that were put off, because the last batch may have come."""

    def finish(self, ranks: Ranks) -> Findings:
        """Give the results by name, the same on all ranks, and their warnings. Collective calls are allowed."""
        raise NotImplementedError

    def close(self) -> None:
        """Free what outlives the observer. Runs after success and failure alike."""


def run_pass(
    observer: Observer, loader: Iterable[Any], *, title: str | None = None, notes: Sequence[str] = ()
) -> Findings:
    """Show an observer a loader's batches outside any Trainer, issue its warnings, and give what it found.

    Args:
        observer: A new one.
        loader: Any iterable of batches.
        title: For a progress bar; None shows none.
        notes: Warnings about the loader.
    """
    try:
        with isolated():  # even starting a loader draws a random number
            if not give_batches(observer, loader, title=title):
                raise NoImagesError
            results, own_notes = observer.finish(Ranks())
    finally:
        observer.close()
    notes = [*notes, *own_notes]
    for note in notes:
        warn(note)
    return results, notes


def give_batches(observer: Observer, loader: Iterable[Any], *, title: str | None = None) -> int:
    """The loop of `run_pass`, for a caller that finishes on several ranks. It returns the number of batches."""
    count = 0
    for batch in tqdm(loader, desc=title, unit="batch", disable=title is None):
        observer.add(batch)
        count += 1
        if observer.is_done:
            break
    return count
