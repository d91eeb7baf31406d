"""Hierarchies as tables: a child and its parent in each row, or one column per level."""

import re
from collections import Counter
from collections.abc import Sequence, Set
from itertools import pairwise

from hint_lightning.concepts.limits import MAX_ENTRIES, check_limit
from hint_lightning.concepts.links import Link
from hint_lightning.concepts.names import fold
from hint_lightning.core.errors import ConfigurationError, listing
from hint_lightning.core.tables import TOP_ROWS, read_rows, separators

Row = list[str]

_BLANKS = {"-", "na", "n/a", "nan", "none", "null"}
_PARENT = re.compile(r"(parent|hypernym|broader)( ?(name|id|class|concept|category|label))?")
_CHILD = re.compile(r"(child|hyponym|narrower|name|concept|node|class|category|label|wnid)( ?(name|id|class|concept))?")
_NUMBERED = re.compile(r"(level|lvl|l|tier|depth) ?\d+")
_LEVEL = re.compile(
    r"(super|sub)? ?(class|category|group|family|type|concept)( ?name)?"
    r"|(coarse|fine)( ?(label|class))?|kingdom|phylum|order|genus|species|root|leaf|grand ?parent"
)
_OTHER = re.compile(r"|#|unnamed: \d+|(\w+ )?(id|idx|index)|notes?|comments?|remarks?|description|count")


def split_rows(text: str) -> list[Row]:
    """Split text at the separator that divides the most rows."""
    separator = next(iter(separators(text)))
    check_limit(text.count(separator), 4 * MAX_ENTRIES, "cells")
    return [row for _, row in read_rows(text, separator, "hierarchy", check_quotes=True)]


def is_table(text: str, classes: Set[str]) -> bool:
    """Tell a table that was saved as ``.txt`` from indented text."""
    lines = [line for line in text.split("\n") if line.strip()][:TOP_ROWS]
    if any(fold(line) in classes and re.search("[;|,]", line) for line in lines):
        return False
    divided = separators(text)
    return 2 * (divided["\t"] if any(line[0].isspace() for line in lines) else max(divided.values())) > len(lines)


def _filled(row: Row) -> Row:
    return [cell for cell in row if cell]


def is_header(row: Row) -> bool:
    """Tell whether at least two cells are usual names of columns."""
    kinds = _PARENT, _CHILD, _NUMBERED, _LEVEL, _OTHER
    return sum(any(kind.fullmatch(fold(cell)) for kind in kinds) for cell in _filled(row)) > 1


def table_links(rows: Sequence[Row], classes: Set[str]) -> list[Link]:
    """Read the links of a table.

    Args:
        rows: Its cells, with any title and header.
        classes: The folded class names, if known; they tell the header from data and the fine end from the coarse.
    """
    if not any(len(_filled(row)) > 1 or (row and not row[0]) for row in rows):
        raise ConfigurationError(
            "Cannot read the hierarchy: it has only one column. Separate the columns by commas, semicolons, tabs or |."
        )
    width = max(map(len, rows))
    check_limit(width * len(rows), 4 * MAX_ENTRIES, "cells")
    header, body = _header_and_body([row + [""] * (width - len(row)) for row in rows], classes)
    if any(map(_PARENT.fullmatch, header)) and not any(title.startswith("grand") for title in header):
        return _parent_links(header, body, classes)
    body = [[_unless_blank(cell, classes) for cell in row] for row in body]
    return _level_links(_level_columns(header, body, classes), classes)


def _header_and_body(rows: list[Row], classes: Set[str]) -> tuple[Row, list[Row]]:
    """Find the header, folded, or none; and the rows below it and below any title."""
    for place, row in enumerate(rows[:TOP_ROWS]):
        header = [fold(cell) for cell in row]
        if not classes.isdisjoint(header) and not any(map(_PARENT.fullmatch, header)):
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
            return [fold(cell) for cell in first], rows
    return [], rows


def _stands_apart(rows: Sequence[Row], uses: Counter[str], classes: Set[str]) -> bool:
    """Tell whether the first row has no class, shares no name with other rows, and has nothing indented under it."""
    names = [fold(cell) for cell in _filled(rows[0])]
    margins = [row.index(_filled(row)[0]) for row in rows[:2]]
    return margins[1] <= margins[0] and all(uses[name] == 1 and name not in classes for name in names)


def _unless_blank(cell: str, classes: Set[str]) -> str:
    return "" if fold(cell) in _BLANKS and fold(cell) not in classes else cell


def _parent_links(header: Row, body: Sequence[Row], classes: Set[str]) -> list[Link]:
    """Read a table with a parent column, whose cells may be names or refer to a column of ids."""
    parents = [place for place, title in enumerate(header) if _PARENT.fullmatch(title)]
    others = [place for place in range(len(header)) if place not in parents and any(row[place] for row in body)]
    named = [place for place in others if _CHILD.fullmatch(header[place])]
    named = named or [place for place in others if not _OTHER.fullmatch(header[place])] or others
    if not named:
        return []
    child = min(named, key=lambda place: (not header[place].startswith("child"), _is_numeric(body, place)))
    parent = min(parents, key=lambda place: _is_numeric(body, place))
    ids = [place for place in others if place != child and header[place].endswith("id")]
    names = {row[ids[0]]: row[child] for row in body if row[ids[0]]} if ids else {}
    if orphans := [row[parent] for row in body if row[parent] and not row[child]]:
        raise ConfigurationError(f"Cannot read the hierarchy: a row has the parent {orphans[0]!r} but no child.")
    pairs = [(names.get(row[parent], _unless_blank(row[parent], classes)), row[child]) for row in body if row[child]]
    return [(above if above and above != name else None, name) for above, name in pairs]


def _is_numeric(body: Sequence[Row], place: int) -> bool:
    return all(row[place].isdigit() for row in body if row[place])


def _level_columns(header: Row, body: Sequence[Row], classes: Set[str]) -> list[Row]:
    """Drop columns that are empty, or hold notes or numbers beside at least two of names."""
    places = [place for place in range(len(body[0]) if body else 0) if any(row[place] for row in body)]
    numbered = any(map(_NUMBERED.fullmatch, header))

    def is_level(place: int) -> bool:
        title = header[place] if header else "unknown"
        if any(fold(row[place]) in classes for row in body) or _NUMBERED.fullmatch(title):
            return True
        named = _CHILD.fullmatch(title) or _LEVEL.fullmatch(title) if numbered else not _OTHER.fullmatch(title)
        return bool(named) and not _is_numeric(body, place)

    levels = list(filter(is_level, places))
    rows = [[row[place] for place in (levels if len(levels) > 1 else places)] for row in body]
    return [row for row in rows if any(row)]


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
