"""Choose images by their place in the data set, so that batch size, ranks and epoch make no difference."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

Indices = NDArray[np.int64]


def scramble(*keys: ArrayLike) -> Indices:
    """Hash whole numbers, broadcast together, to random-looking ones below 2**62 (SplitMix64's mixer)."""
    state = np.zeros(1, dtype=np.uint64)
    for key in keys:
        state = state + np.asarray(key, dtype=np.int64).astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        state = state ^ (state >> np.uint64(31))
    return (state >> np.uint64(2)).astype(np.int64)


@dataclass(frozen=True)
class Selection:
    """At most ``limit`` of ``total`` places: one at random from each of ``limit`` equal stretches.

    Stretches cover every class of a sorted data set, and the random choice lines up with no order of labels.
    Without a ``total``, the first places are chosen.
    """

    total: int | None
    limit: int | None
    seed: int = 0

    @property
    def count(self) -> int | None:
        """How many places are chosen at most; None if there is no telling."""
        return min((n for n in (self.total, self.limit) if n is not None), default=None)

    def ordinals(self, places: Indices) -> Indices:
        """Number the chosen places 0, 1, 2, ... in the data set's order, and the others -1."""
        if self.total is None or self.limit is None or self.total <= self.limit:
            return np.where((places >= 0) & (places < (math.inf if self.limit is None else self.limit)), places, -1)
        stretch = places * self.limit // self.total
        start, stop = (-(-edge * self.total // self.limit) for edge in (stretch, stretch + 1))
        chosen = places == start + scramble(self.seed, self.limit, stretch) % (stop - start)
        return np.where(chosen & (places >= 0) & (places < self.total), stretch, -1)

    def held_out(self, ordinals: Indices) -> NDArray[np.bool_]:
        """Mark one of every four chosen images."""
        return ordinals % 4 == scramble(self.seed, -1, ordinals // 4) % 4

    def among(self, ordinals: Indices, held_out: int) -> NDArray[np.bool_]:
        """Mark an even spread of the chosen images: at most ``held_out`` held-out ones, and three others for each."""
        total = None if self.total is None or self.count is None else -(-self.count // 4)
        return Selection(total, held_out, self.seed).ordinals(ordinals // 4) >= 0
