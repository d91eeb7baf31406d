"""The language side of one training run: the model, the terms, and how the images were normalised.

Raw similarities do not say how much an image shows a term, as their level differs from image to image. So each term
gets a *standing*: how far its similarity lies above those of unrelated words.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from tqdm.auto import tqdm

from hint_lightning.language.model import DEFAULT_MODEL, LanguageModel
from hint_lightning.language.normalisation import MeanAndStd, Normalisation, three_channels
from hint_lightning.language.vocabulary import reference_terms

YES = 2.25  # the standing from which a phrase holds
NO = 1.5  # the standing below which it does not

_ALWAYS_NEW = (
    "The language model keeps meeting images that earlier runs did not have, so it must run again each time. Turn "
    "off random transforms and shuffling in the data that is analysed."
)


class Describer:
    """Says how strongly images show terms. It lasts as long as its callback, so later epochs cost no model pass.

    Args:
        model: The ``language_model`` option.
        normalisation: The ``normalisation`` option.
    """

    def __init__(self, model: LanguageModel | str | Path | None, normalisation: MeanAndStd | None) -> None:
        if not isinstance(model, LanguageModel):
            model = LanguageModel(model or DEFAULT_MODEL)
        self.model = model
        self.progress = False
        self._given = None if normalisation is None else Normalisation.given(normalisation)
        self._normalisation: Normalisation | None = None
        self._is_checked = False
        self._bar: tqdm | None = None

    def check(self) -> None:
        """Refuse a model that cannot be loaded."""
        if not self._is_checked:
            self.model.check()
            self._is_checked = True

    def learn_normalisation(self, images: Tensor, axes: str, loader: Any) -> None:
        """Refuse inputs that are no pictures, and learn their normalisation from a pass's first batch."""
        pictures = three_channels(images, axes)
        if self._normalisation is None or not self._normalisation.fits(pictures):
            self._normalisation = Normalisation.find(pictures, loader, self._given)

    def pixels(self, images: Tensor, axes: str) -> Tensor:
        """Turn a batch of the user's model's inputs back into ``(images, 3, H, W)`` bytes."""
        assert self._normalisation is not None
        return self._normalisation.undo(three_channels(images, axes))

    def embed(self, pixels: Tensor, expected: int | None) -> Tensor:
        """Embed what `pixels` gave. This waits for the device. The progress bar counts up to ``expected``."""

        def advance(count: int) -> None:
            if self._bar is None:
                self._bar = tqdm(total=expected, desc="Language model", unit="image", disable=not self.progress)
            self._bar.update(count)

        return self.model.images(pixels, advance)

    def presence(self, embeddings: Tensor, terms: Sequence[str], device: torch.device) -> Tensor:
        """``(images, terms)``: each term's share of each image, from 0 to 1."""
        return shares(self._standing(embeddings, terms, device), len(terms))

    def labels(self, embeddings: Tensor, phrases: Sequence[str], device: torch.device) -> Tensor:
        """``(images, phrases)``: 1 for yes, 0 for no, and -1 for unsure."""
        return answers(self._standing(embeddings, phrases, device), len(phrases))

    def notes(self) -> Iterator[str]:
        """Warnings about the images."""
        if self.model.passes_with_new_images >= 2 and self._bar is not None:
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


def standing(images: Tensor, terms: Tensor, references: Tensor) -> Tensor:
    """By how many standard deviations each term fits an image better than unrelated words do.

    Args:
        images: ``(images, width)`` embeddings.
        terms: ``(terms, width)``.
        references: ``(words, width)``: the unrelated words.

    Returns:
        ``(images, terms + words)``: the terms' standing, and then the words' own.
    """
    similarities = images @ torch.cat([terms, references]).T
    spread, level = torch.std_mean(similarities[:, len(terms) :], dim=1, keepdim=True)
    return (similarities - level) / spread.clamp_min(1e-6)


def shares(standings: Tensor, terms: int) -> Tensor:
    """``(images, terms)``: each term's share of an image. The words take their part, so a short list can be absent."""
    return standings.softmax(1)[:, :terms]


def answers(standings: Tensor, terms: int) -> Tensor:
    """``(images, terms)``: 1 for yes, 0 for no, and -1 where the language model is unsure."""
    own = standings[:, :terms]
    no_or_unsure = torch.where(own < NO, 0.0, -1.0)
    return torch.where(own >= YES, 1.0, no_or_unsure)
