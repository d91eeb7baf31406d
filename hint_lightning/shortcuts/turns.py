"""Let the classes take turns, where one search cannot hold enough images of all."""

from collections.abc import Sequence
from dataclasses import dataclass

from hint_lightning.shortcuts.options import FEWEST_IMAGES

_FOLLOWED_SHARE = 8  # one place in so many is kept for classes that have an alarm


def turns_needed(classes: int, images: int) -> int:
    """How many searches of so many images it takes to examine every class."""
    places = images // FEWEST_IMAGES
    if classes <= places:
        return 1
    return -(-classes // (places - places // _FOLLOWED_SHARE))


@dataclass(frozen=True)
class Turn:
    """One of a series of searches.

    Attributes:
        number: How many came before.
        followed: Classes that have an alarm. They are examined every time, as far as there is room.
    """

    number: int = 0
    followed: Sequence[int] = ()

    def due(self, classes: Sequence[int], images: int) -> list[int]:
        """Those of the classes that this search must examine."""
        turns = turns_needed(len(classes), images)
        own = list(classes[self.number % turns :: turns])
        return [*own, *(label for label in self.followed if label not in own)][: images // FEWEST_IMAGES]
