"""The language side of one training run: the model, the terms, and how the images were normalised."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from tqdm.auto import tqdm

from hint_lightning.language.model import DEFAULT_MODEL, LanguageModel
from hint_lightning.language.normalisation import MeanAndStd, Normalisation, three_channels
from hint_lightning.language.presence import answers, shares, standing
from hint_lightning.language.vocabulary import reference_terms

_ALWAYS_NEW = (
    "The language model keeps meeting images that earlier runs did not have, so it must run again each time. Turn "
    "off random transforms and shuffling in the data that is probed."
)


class Describer:
    """Says how strongly images show terms. It lasts as long as its callback, so later epochs cost no model pass.

    Args:
        model: The ``language_model`` option.
        normalisation: The ``normalisation`` option.
    """

    def __init__(self, model: LanguageModel | str | Path | None, normalisation: MeanAndStd | None) -> None:
        self.model = model if isinstance(model, LanguageModel) else LanguageModel(model or DEFAULT_MODEL)
        self._given = None if normalisation is None else Normalisation.given(normalisation)
        self._settled: Normalisation | None = None
        self._is_checked = self.progress = False
        self._bar: tqdm | None = None

    def check(self) -> None:
        """Refuse a model that cannot be loaded."""
        if not self._is_checked:
            self.model.check()
            self._is_checked = True

    def settle(self, images: Tensor, axes: str, loader: Any) -> None:
        """Refuse inputs that are no pictures, and learn their normalisation from a run's first batch."""
        pictures = three_channels(images, axes)
        if self._settled is None or not self._settled.fits(pictures):
            self._settled = Normalisation.settle(pictures, loader, self._given)

    def embed(self, images: Tensor, axes: str, expected: int | None) -> Tensor:
        """Embed a batch of the user's model's inputs. The progress bar counts up to ``expected``."""

        def advance(count: int) -> None:
            if self._bar is None:
                self._bar = tqdm(total=expected, desc="Language model", unit="image", disable=not self.progress)
            self._bar.update(count)

        assert self._settled is not None
        return self.model.images(self._settled.undo(three_channels(images, axes)), advance)

    def presence(self, embeddings: Tensor, terms: Sequence[str], device: torch.device) -> Tensor:
        """``(images, terms)``: each term's share of each image, from 0 to 1."""
        return shares(self._standing(embeddings, terms, device), len(terms))

    def labels(self, embeddings: Tensor, phrases: Sequence[str], device: torch.device) -> Tensor:
        """``(images, phrases)``: 1 for yes, 0 for no, and -1 for unsure."""
        return answers(self._standing(embeddings, phrases, device), len(phrases))

    def notes(self) -> Iterator[str]:
        """Warnings about the images."""
        yield from self._settled.notes if self._settled else ()
        if self.model.sittings >= 2 and self._bar is not None:
            yield _ALWAYS_NEW

    def release(self) -> None:
        """End a pass, and free the model's weights."""
        if self._bar is not None:
            self._bar.close()
        self._bar = None
        self.model.release()

    def _standing(self, embeddings: Tensor, terms: Sequence[str], device: torch.device) -> Tensor:
        both = self.model.terms([*terms, *reference_terms()], device, progress=self.progress).to(device)
        return standing(embeddings.to(device), both[: len(terms)], both[len(terms) :])


@contextmanager
def describing(describer: Describer | None, *, progress: bool) -> Iterator[None]:
    """Free the language model, if there is one, when a block ends or fails."""
    if describer is None:
        yield
        return
    describer.progress = progress
    try:
        yield
    finally:
        describer.release()
