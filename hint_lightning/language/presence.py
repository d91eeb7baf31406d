"""From embeddings to how much an image shows a term. Raw similarities will not do: their level differs by image."""

import torch
from torch import Tensor

YES, NO = 2.25, 1.5  # the standing from which a phrase holds, and below which it does not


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
    return torch.where(own >= YES, 1.0, torch.where(own < NO, 0.0, -1.0))
