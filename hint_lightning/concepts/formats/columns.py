"""What a table's column, or a record's field, holds: told from its title and its cells."""

import re
from collections.abc import Sequence, Set
from typing import NamedTuple

from hint_lightning.concepts.names import fold
from hint_lightning.core.errors import ConfigurationError

# The titles of a column of parents, of one that names the rows, of "level 2" and the like, and of a level by its name.
PARENT = re.compile(
    r"(parent|hypernym|broader|is a|subclass of)( ?(name|id|wnid|code|class|concept|category|label))?s?"
)
CHILD = re.compile(r"(child|hyponym|narrower|name|concept|node|class|category|label|wnid)( ?(name|id|class|concept))?")
NUMBERED = re.compile(r"(level|lvl|l|tier|depth) ?\d+")
LEVEL = re.compile(
    r"((super|sub)? ?(class|category|group|family|type|concept)|(coarse|fine)( ?(label|class|category))?)( ?name)?"
    r"|kingdom|phylum|order|genus|species|root|leaf|grand ?parent"
)
# Titles that are common in a header, though their columns are no part of the hierarchy.
_USUAL = re.compile(r"|#|unnamed: \d+|(\w+ )?(id|idx|index)|notes?|comments?|remarks?|description|count")
# These never make a row a header, since a class may well be called "bike path".
_UNRELATED = re.compile(r"(.* )?(id|code|path|ur[il]|def(inition)?|description|epithet|(common|dir|file) ?name)|file")
_NO_NAME = re.compile(r"-?\d+([.,]\d+)?|yes|no|true|false|\w+://.*|.*\.(jpe?g|png|txt)|", re.IGNORECASE)


_LIST_SHARE = 0.95  # even a list repeats a few names: ImageNet has two cranes


def nearly_all_differ(cells: Sequence[str]) -> bool:
    """Tell whether so few cells repeat that none of them can be groups."""
    return len(set(cells)) >= _LIST_SHARE * len(cells)


class NoGroupsError(ConfigurationError):
    """A file lists classes, and says nothing of groups."""


class Column(NamedTuple):
    """A title as `title_of` gives it, None in a table without a header; and the cells below it."""

    title: str | None
    cells: Sequence[str]

    def is_titled(self, *kinds: re.Pattern[str]) -> bool:
        """Tell whether the title is of one of these kinds."""
        return self.title is not None and any(kind.fullmatch(self.title) for kind in kinds)

    def is_unrelated(self) -> bool:
        """Tell whether the title is that of ids, paths or notes."""
        return self.is_titled(_USUAL, _UNRELATED)

    def has_names(self) -> bool:
        """Tell whether any cell is more than a number, a flag, a file or an address."""
        return not all(map(_NO_NAME.fullmatch, self.cells))

    def names(self) -> set[str]:
        """Collect the distinct cells that are filled, folded."""
        return {fold(cell) for cell in set(self.cells) if cell}


def title_of(cell: str) -> str:
    """Reduce ``Class Name (str)`` and ``className`` to ``class name``."""
    return fold(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", cell.partition(" (")[0]))


def is_header(row: Sequence[str]) -> bool:
    """Tell whether at least two cells are usual names of columns."""
    columns = [Column(title_of(cell), ()) for cell in row if cell]
    return sum(column.is_titled(PARENT, CHILD, NUMBERED, LEVEL, _USUAL) for column in columns) > 1


def row_names(columns: Sequence[Column], classes: Set[str]) -> list[str]:
    """Name each row by its likeliest column. Where the classes go by another, such as ids, their rows do too."""

    def rank(column: Column) -> tuple[int, ...]:
        """The lowest is the likeliest."""
        if column.is_titled(CHILD):
            return 0, not str(column.title).startswith("child"), not column.has_names()
        return 1, column.is_unrelated(), not column.has_names(), -len(column.names())

    likeliest = min(columns, key=rank)
    most_classes = max([likeliest, *columns], key=lambda column: len(column.names() & classes))
    if not most_classes.has_names() and not classes.isdisjoint(likeliest.names()):
        return list(likeliest.cells)
    pairs = zip(likeliest.cells, most_classes.cells, strict=True)
    return [cell if fold(cell) in classes else name for name, cell in pairs]
