"""Hierarchies as tables: a child and its parent in each row, or one column per level."""

import re
from collections import Counter
from collections.abc import Sequence, Set
from itertools import pairwise

from hint_lightning.concepts.class_tables import class_table_links
from hint_lightning.concepts.columns import CHILD, LEVEL, NUMBERED, PARENT, Column, is_header, row_names, title_of
from hint_lightning.concepts.limits import MAX_ENTRIES, check_limit
from hint_lightning.concepts.links import Link
from hint_lightning.concepts.names import fold
from hint_lightning.core.errors import ConfigurationError, listing
from hint_lightning.core.tables import TOP_ROWS, read_rows, separators

Row = list[str]

_BLANKS = {"-", "na", "n/a", "nan", "none", "null"}
_PAIR = re.compile(r"[^\s,;|]+ +[^\s,;|]+")
_SUPER = re.compile(r"super ?(class|category)( ?(name|id))?")
_GROUP_ID = re.compile(rf"({LEVEL.pattern}|{CHILD.pattern}) ?(id|idx|index)")


def split_rows(text: str) -> list[Row]:
    """Split text at the separator that divides the most rows."""
    separator = next(iter(separators(text)))
    check_limit(text.count(separator), 4 * MAX_ENTRIES, "cells")
    return [row for _, row in read_rows(text, separator, "hierarchy", check_quotes=True)]


def space_pairs(text: str, classes: Set[str]) -> list[Row]:
    """Split lines of two words each; give no rows if they may as well be names such as ``red fox``."""
    lines = [line.strip() for line in text.split("\n") if line.strip() and not line.startswith("#")]
    indented = re.search(r"^[ \t]+\S", text, re.MULTILINE)
    if indented or not all(map(_PAIR.fullmatch, lines)) or not classes.isdisjoint(map(fold, lines)):
        return []
    rows = [line.split() for line in lines]
    left, right = ({fold(row[side]) for row in rows if fold(row[0]) != fold(row[1])} for side in (0, 1))
    sure = left & right or (left | right) & classes or all(re.search(r"[\d_]", line) for line in lines)
    return rows if rows and (sure or is_header(rows[0])) else []


def is_table(text: str, classes: Set[str]) -> bool:
    """Tell a table that was saved as ``.txt`` from indented text."""
    lines = [line for line in text.split("\n") if line.strip()][:TOP_ROWS]
    if any(fold(line) in classes and re.search("[;|,]", line) for line in lines):
        return False
    divided = separators(text)
    return 2 * (divided["\t"] if any(line[0].isspace() for line in lines) else max(divided.values())) > len(lines)


def _filled(row: Row) -> Row:
    return [cell for cell in row if cell]


def table_links(rows: Sequence[Row], classes: Set[str]) -> list[Link]:
    """Read the links of a table.

    Args:
        rows: Its cells, with any title and header.
        classes: The folded class names, if known; they tell the header from data and the fine end from the coarse.
    """
    if not any(len(_filled(row)) > 1 or (row and not row[0]) for row in rows):
        return [(None, row[0]) for row in rows]
    width = max(map(len, rows))
    check_limit(width * len(rows), 4 * MAX_ENTRIES, "cells")
    header, body = _header_and_body([row + [""] * (width - len(row)) for row in rows], classes)
    columns = enumerate(zip(*body, strict=True))
    return column_links([Column(header[place] if header else None, cells) for place, cells in columns], classes)


def column_links(columns: Sequence[Column], classes: Set[str]) -> list[Link]:
    """Read the links of a table whose header is known."""
    if not (columns := [column for column in columns if any(column.cells) or column.is_titled(PARENT)]):
        return []
    parents = [column for column in columns if column.is_titled(PARENT) or _refers_to_rows(column, columns)]
    if parents and not any(str(column.title).startswith("grand") for column in columns):
        return _parent_links(parents, [column for column in columns if column not in parents], classes)
    columns = [Column(title, [_unless_blank(cell, classes) for cell in cells]) for title, cells in columns]
    levels = _level_columns(columns, classes)
    cells = [row for row in zip(*(column.cells for column in levels), strict=True) if any(row)]
    rows = [list(row) for row in cells]
    if not rows:
        return []
    if _only_renames(levels, rows):
        return [(None, _filled(row)[0]) for row in rows]
    distinct = zip(levels, zip(*dict.fromkeys(cells), strict=True), strict=True)
    return class_table_links([Column(column.title, kept) for column, kept in distinct], classes) or _level_links(
        rows, classes
    )


def _header_and_body(rows: list[Row], classes: Set[str]) -> tuple[Row, list[Row]]:
    """Find the header's titles, or none; and the rows below it and below any title."""
    for place, row in enumerate(rows[:TOP_ROWS]):
        header = [title_of(cell) for cell in row]
        if not classes.isdisjoint(map(fold, row)) and not any(map(PARENT.fullmatch, header)):
            break
        if is_header(row):
            return header, [other for other in rows[place + 1 :] if other != row]
    uses = Counter(fold(cell) for row in rows for cell in _filled(row))
    while len(rows) > 1 and _stands_apart(rows, uses, classes):
        first, *rows = rows
        if len(_filled(first)) > 1:
            if not classes or not classes <= uses.keys():
                raise ConfigurationError(
                    f"Cannot tell whether the row {listing(_filled(first))} is a header. Head the columns "
                    "'child' and 'parent', or 'level 1', 'level 2' and so on, or name every class in classes=."
                )
            return [title_of(cell) for cell in first], rows
    return [], rows


def _stands_apart(rows: Sequence[Row], uses: Counter[str], classes: Set[str]) -> bool:
    """Tell whether the first row has no class, shares no name with other rows, and has nothing indented under it."""
    names = [fold(cell) for cell in _filled(rows[0])]
    margins = [row.index(_filled(row)[0]) for row in rows[:2]]
    return margins[1] <= margins[0] and all(uses[name] == 1 and name not in classes for name in names)


def _unless_blank(cell: str, classes: Set[str]) -> str:
    return "" if fold(cell) in _BLANKS and fold(cell) not in classes else cell


def _refers_to_rows(column: Column, columns: Sequence[Column]) -> bool:
    """Tell whether a column such as ``superclass`` names other rows, as a parent column does, and so is no level."""
    if (
        not column.is_titled(_SUPER)
        or sum(other.is_titled(LEVEL) and not other.is_titled(CHILD) for other in columns) > 1
    ):
        return False
    for other in columns:
        pairs = [(one, two) for one, two in zip(column.cells, other.cells, strict=True) if one and one != two]
        if other.is_titled(CHILD) and other.has_names() and {one for one, _ in pairs} & {two for _, two in pairs}:
            return True
    return False


def _parent_links(parents: Sequence[Column], others: Sequence[Column], classes: Set[str]) -> list[Link]:
    """Read a table with a parent column, whose cells may be names or refer to a column of ids."""
    if not others:
        return []
    names, cells = row_names(others, classes), max(parents, key=Column.has_names).cells
    keys = [column for column in others if column.is_titled(CHILD) or str(column.title).endswith(("id", "code"))]
    key = max(keys or others[:1], key=lambda c: (len(set(cells) & set(c.cells)), str(c.title).endswith("id")))
    by_key = {cell: name for cell, name in zip(key.cells, names, strict=True) if cell and keys}
    if by_key.keys() & set(cells):
        by_key = {"0": "", "-1": ""} | by_key  # as the parent of a root, where no row has that id
    rows = list(zip(cells, names, strict=True))
    if orphans := [cell for cell, name in rows if cell and not name]:
        raise ConfigurationError(f"Cannot read the hierarchy: a row has the parent {orphans[0]!r} but no child.")
    pairs = [(by_key.get(cell, _unless_blank(cell, classes)), name) for cell, name in rows if name]
    return [(above if above and above != name else None, name) for above, name in pairs]


def _level_columns(columns: Sequence[Column], classes: Set[str]) -> list[Column]:
    """Drop columns of ids, paths, notes or numbers. With fewer than two of names, numbers may stand for groups."""
    numbered = any(column.is_titled(NUMBERED) for column in columns)

    def is_level(column: Column) -> bool:
        if column.names() & classes or column.is_titled(NUMBERED):
            return True
        return column.has_names() and (column.is_titled(CHILD, LEVEL) if numbered else not column.is_unrelated())

    levels = list(filter(is_level, columns))
    if len(levels) > 1:
        return levels
    bare = len(columns) == 2 or not any(column.has_names() for column in columns)
    coded = [c for c in columns if c in levels or c.is_titled(LEVEL, _GROUP_ID) or (bare and not c.is_unrelated())]
    return coded or list(columns[:1])


def _only_renames(levels: Sequence[Column], rows: Sequence[Row]) -> bool:
    """Tell a list such as ``id,name``, in which no cell repeats and no title speaks of groups."""
    cells = [fold(cell) for row in rows for cell in row]
    titled = any(c.is_titled(LEVEL, NUMBERED) and not c.is_titled(CHILD) for c in levels)
    return len(levels) == 1 or (len(rows) > 2 and not titled and all(cells) and len(set(cells)) == len(cells))


def _level_links(rows: Sequence[Row], classes: Set[str]) -> list[Link]:
    """Read rows that are paths. In those that run from coarse to fine, blanks on the left repeat the row above."""
    upwards = bool(rows) and _runs_upwards(rows, classes)
    links: list[Link] = []
    above: Row = []
    for row in rows:
        margin = row.index(_filled(row)[0])
        above = row[::-1] if upwards else above[:margin] + row[margin:]
        path = _filled(above)
        links += [(None, path[0]), *((parent, child) for parent, child in pairwise(path) if parent != child)]
    return links


def _runs_upwards(rows: Sequence[Row], classes: Set[str]) -> bool:
    """Tell whether the fine end is on the left: it has more classes, or else more names, than the right."""
    paths = [path for path in map(_filled, rows) if len(path) > 1]
    left, right = ({fold(path[end]) for path in paths} for end in (0, -1))
    sizes = [(len(side & classes), len(side)) for side in (left, right)]
    if sizes[0] == sizes[1]:
        return all(len(row) == 2 and row[0] for row in rows)  # child, parent
    return sizes[0] > sizes[1]
