"""Hierarchies as tables: a child and its parent in each row, or one column per level."""

import re
from collections import Counter
from collections.abc import Sequence, Set
from itertools import pairwise

from hint_lightning.concepts.formats.class_tables import class_table_links
from hint_lightning.concepts.formats.columns import (
    CHILD,
    LEVEL,
    NUMBERED,
    PARENT,
    Column,
    NoGroupsError,
    is_header,
    nearly_all_differ,
    row_names,
    title_of,
)
from hint_lightning.concepts.graph import MAX_ENTRIES, check_limit
from hint_lightning.concepts.links import Link
from hint_lightning.concepts.names import fold
from hint_lightning.core.errors import ConfigurationError, listing
from hint_lightning.data.tables import TOP_ROWS, read_rows, separators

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
    if not rows:
        return []
    pairs = [(fold(first), fold(second)) for first, second in rows if fold(first) != fold(second)]
    left = {first for first, _ in pairs}
    right = {second for _, second in pairs}
    form_chains = not left.isdisjoint(right)
    name_classes = not classes.isdisjoint(left | right)
    look_like_ids = all(re.search(r"[\d_]", line) for line in lines)
    if form_chains or name_classes or look_like_ids or is_header(rows[0]):
        return rows
    return []


def is_table(text: str, classes: Set[str]) -> bool:
    """Tell a table that was saved as ``.txt`` from indented text."""
    lines = [line for line in text.split("\n") if line.strip()][:TOP_ROWS]
    if any(fold(line) in classes and re.search("[;|,]", line) for line in lines):
        return False
    lines_divided_by = separators(text)
    if any(line[0].isspace() for line in lines):  # an outline's names may hold commas
        divided = lines_divided_by["\t"]
    else:
        divided = max(lines_divided_by.values())
    return 2 * divided > len(lines)


def _filled(row: Row) -> Row:
    return [cell for cell in row if cell]


def _margin(row: Row) -> int:
    """How many blank cells a row starts with."""
    return row.index(_filled(row)[0])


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
    padded = [row + [""] * (width - len(row)) for row in rows]
    header, body = _header_and_body(padded, classes)
    columns = []
    for place, cells in enumerate(zip(*body, strict=True)):
        columns.append(Column(header[place] if header else None, cells))
    return column_links(columns, classes)


def column_links(columns: Sequence[Column], classes: Set[str]) -> list[Link]:
    """Read the links of a table whose header is known."""
    columns = [column for column in columns if any(column.cells) or column.is_titled(PARENT)]
    if not columns:
        return []
    parents = [column for column in columns if column.is_titled(PARENT) or _refers_to_rows(column, columns)]
    has_grandparents = any(str(column.title).startswith("grand") for column in columns)
    if parents and not has_grandparents:
        others = [column for column in columns if column not in parents]
        return _parent_links(parents, others, classes)

    columns = [Column(title, [_unless_blank(cell, classes) for cell in cells]) for title, cells in columns]
    levels = _level_columns(columns, classes)
    rows = [list(row) for row in zip(*(column.cells for column in levels), strict=True) if any(row)]
    if not rows:
        return []
    if _only_renames(levels, rows):
        return [(None, _filled(row)[0]) for row in rows]
    return class_table_links(_without_repeats(levels, rows), classes) or _level_links(rows, classes)


def _without_repeats(columns: Sequence[Column], rows: Sequence[Row]) -> list[Column]:
    """The columns again, with each distinct row once."""
    distinct = list(dict.fromkeys(map(tuple, rows)))
    return [Column(column.title, [row[place] for row in distinct]) for place, column in enumerate(columns)]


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
                if len(rows) > 2 and nearly_all_differ(list(uses.elements())):
                    raise NoGroupsError
                raise ConfigurationError(
                    f"Cannot tell whether the row {listing(_filled(first))} is a header. Head the columns "
                    "'child' and 'parent', or 'level 1', 'level 2' and so on, or name every class in classes=."
                )
            return [title_of(cell) for cell in first], rows
    return [], rows


def _stands_apart(rows: Sequence[Row], uses: Counter[str], classes: Set[str]) -> bool:
    """Tell whether the first row has no class, shares no name with other rows, and has nothing indented under it."""
    names = [fold(cell) for cell in _filled(rows[0])]
    if _margin(rows[1]) > _margin(rows[0]):
        return False
    return all(uses[name] == 1 and name not in classes for name in names)


def _unless_blank(cell: str, classes: Set[str]) -> str:
    """Empty a cell such as ``n/a``, unless a class has that name."""
    if fold(cell) in _BLANKS and fold(cell) not in classes:
        return ""
    return cell


def _refers_to_rows(column: Column, columns: Sequence[Column]) -> bool:
    """Tell whether a column such as ``superclass`` names other rows, as a parent column does, and so is no level."""
    if not column.is_titled(_SUPER):
        return False
    if sum(other.is_titled(LEVEL) and not other.is_titled(CHILD) for other in columns) > 1:
        return False
    for other in columns:
        if not (other.is_titled(CHILD) and other.has_names()):
            continue
        rows = zip(column.cells, other.cells, strict=True)
        links = [(parent, child) for parent, child in rows if parent and parent != child]
        if {parent for parent, _ in links} & {child for _, child in links}:
            return True
    return False


def _parent_links(parents: Sequence[Column], others: Sequence[Column], classes: Set[str]) -> list[Link]:
    """Read a table with a parent column, whose cells may be names or refer to a column of ids."""
    if not others:
        return []
    names = row_names(others, classes)
    cells = max(parents, key=Column.has_names).cells
    by_key = _names_by_key(others, names, set(cells))
    links: list[Link] = []
    for cell, name in zip(cells, names, strict=True):
        if cell and not name:
            raise ConfigurationError(f"Cannot read the hierarchy: a row has the parent {cell!r} but no child.")
        parent = by_key.get(cell, _unless_blank(cell, classes))
        if parent and parent != name:
            links.append((parent, name))
        elif name:
            links.append((None, name))
    return links


def _names_by_key(columns: Sequence[Column], names: Sequence[str], parents: Set[str]) -> dict[str, str]:
    """Give each row's name by its cell in the column, if any, that the parents' cells refer to."""
    candidates = [column for column in columns if column.is_titled(CHILD) or str(column.title).endswith(("id", "code"))]
    if not candidates:
        return {}
    keys = max(candidates, key=lambda column: (len(parents & set(column.cells)), str(column.title).endswith("id")))
    by_key = {key: name for key, name in zip(keys.cells, names, strict=True) if key}
    if parents.isdisjoint(by_key):
        return by_key
    return {"0": "", "-1": ""} | by_key  # as the parent of a root, where no row has that id


def _level_columns(columns: Sequence[Column], classes: Set[str]) -> list[Column]:
    """Drop columns of ids, paths, notes or numbers. With fewer than two of names, numbers may stand for groups."""
    numbered = any(column.is_titled(NUMBERED) for column in columns)

    def is_level(column: Column) -> bool:
        if column.names() & classes or column.is_titled(NUMBERED):
            return True
        if numbered:
            return column.has_names() and column.is_titled(CHILD, LEVEL)
        return column.has_names() and not column.is_unrelated()

    levels = list(filter(is_level, columns))
    if len(levels) > 1:
        return levels
    any_will_do = len(columns) == 2 or not any(column.has_names() for column in columns)
    with_numbers = []
    for column in columns:
        if column in levels or column.is_titled(LEVEL, _GROUP_ID) or (any_will_do and not column.is_unrelated()):
            with_numbers.append(column)
    return with_numbers or list(columns[:1])


def _only_renames(levels: Sequence[Column], rows: Sequence[Row]) -> bool:
    """Tell a list such as ``id,name``, in which hardly a cell repeats and no title speaks of groups."""
    if len(levels) == 1:
        return True
    if any(column.is_titled(LEVEL, NUMBERED) and not column.is_titled(CHILD) for column in levels):
        return False
    cells = [fold(cell) for row in rows for cell in row]
    return len(rows) > 2 and all(cells) and nearly_all_differ(cells)


def _level_links(rows: Sequence[Row], classes: Set[str]) -> list[Link]:
    """Read rows that are paths. In those that run from coarse to fine, blanks on the left repeat the row above."""
    upwards = bool(rows) and _runs_upwards(rows, classes)
    links: list[Link] = []
    coarse_to_fine: Row = []
    for row in rows:
        if upwards:
            coarse_to_fine = row[::-1]
        else:
            margin = _margin(row)
            coarse_to_fine = coarse_to_fine[:margin] + row[margin:]
        path = _filled(coarse_to_fine)
        links.append((None, path[0]))
        links += [(parent, child) for parent, child in pairwise(path) if parent != child]
    return links


def _runs_upwards(rows: Sequence[Row], classes: Set[str]) -> bool:
    """Tell whether the fine end is on the left: it has more classes, or else more names, than the right."""
    paths = [path for path in map(_filled, rows) if len(path) > 1]
    left = {fold(path[0]) for path in paths}
    right = {fold(path[-1]) for path in paths}
    left_size = (len(left & classes), len(left))
    right_size = (len(right & classes), len(right))
    if left_size == right_size:
        return all(len(row) == 2 and row[0] for row in rows)  # child, parent
    return left_size > right_size
