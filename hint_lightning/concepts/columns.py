"""What a table's column, or a record's field, holds: told from its title and its cells."""

import re
from collections.abc import Sequence, Set
from typing import NamedTuple

from hint_lightning.concepts.names import fold

PARENT = re.compile(
    r"(parent|hypernym|broader|is a|subclass of)( ?(name|id|wnid|code|class|concept|category|label))?s?"
)
CHILD = re.compile(r"(child|hyponym|narrower|name|concept|node|class|category|label|wnid)( ?(name|id|class|concept))?")
NUMBERED = re.compile(r"(level|lvl|l|tier|depth) ?\d+")
LEVEL = re.compile(
    r"((super|sub)? ?(class|category|group|family|type|concept)|(coarse|fine)( ?(label|class|category))?)( ?name)?"
    r"|kingdom|phylum|order|genus|species|root|leaf|grand ?parent"
)
_USUAL = re.compile(r"|#|unnamed: \d+|(\w+ )?(id|idx|index)|notes?|comments?|remarks?|description|count")
# These never make a row a header, since a class may well be called "bike path".
_UNRELATED = re.compile(r"(.* )?(id|code|path|ur[il]|def(inition)?|description|epithet|(common|dir|file) ?name)|file")
_NO_NAME = re.compile(r"-?\d+([.,]\d+)?|yes|no|true|false|\w+://.*|.*\.(jpe?g|png|txt)|", re.IGNORECASE)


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
    return sum(Column(title_of(cell), ()).is_titled(PARENT, CHILD, NUMBERED, LEVEL, _USUAL) for cell in row if cell) > 1


def row_names(columns: Sequence[Column], classes: Set[str]) -> list[str]:
    """Name each row by its likeliest column. Where the classes go by another, such as ids, their rows do too."""

    def rank(column: Column) -> tuple[int, ...]:
        if column.is_titled(CHILD):
            return 0, not str(column.title).startswith("child"), not column.has_names()
        return 1, column.is_unrelated(), not column.has_names(), -len(column.names())

    usual = min(columns, key=rank)
    other = max([usual, *columns], key=lambda column: len(column.names() & classes))
    if not other.has_names() and not classes.isdisjoint(usual.names()):
        return list(usual.cells)
    return [cell if fold(cell) in classes else name for name, cell in zip(usual.cells, other.cells, strict=True)]
