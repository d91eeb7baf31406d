"""Tables with one row a class, whose other columns come in any order and need not be levels."""

import re
from collections import defaultdict
from collections.abc import Sequence, Set

from hint_lightning.concepts.formats.columns import CHILD, LEVEL, NUMBERED, Column
from hint_lightning.concepts.links import Link
from hint_lightning.concepts.names import fold
from hint_lightning.core.errors import ConfigurationError, listing

_NAME = re.compile(r"(class |category )?name")
_FINEST = re.compile(rf"{_NAME.pattern}|species|leaf|fine.*|sub.*")


def class_table_links(columns: Sequence[Column], classes: Set[str]) -> list[Link] | None:
    """Give each group the classes of its rows, and put it under the groups that hold them all.

    Returns:
        None for another kind of table, such as one of pairs, of merged cells or of numbered levels.
    """
    if len(columns[0].cells) < 3 or any(column.is_titled(NUMBERED) for column in columns):
        return None
    own = _class_column(columns, classes) if all(columns[0].cells) else None
    if own is None:
        _check_paths(columns)
        return None
    levels = [columns[own], *_group_columns(columns, own)]
    rows = [[cell for cell in row if cell] for row in zip(*(column.cells for column in levels), strict=True)]
    links = _nested_by_rows(rows)
    if not classes:  # only leaves will be classes, so one that shares its group's name would shift the labels
        groups = {fold(parent) for parent, _ in links if parent}
        if shared := [row[0] for row in rows if fold(row[0]) in groups]:
            raise ConfigurationError(f"Duplicate name {shared[0]!r}: it is a class and a group. Pass classes=.")
    return links


def _class_column(columns: Sequence[Column], classes: Set[str]) -> int | None:
    """Find the column that has a class of its own in every row."""
    names = [column.names() for column in columns]
    if found := classes & set().union(*names):
        places = [place for place in range(len(columns)) if found <= names[place]]
    elif all(columns[-1].cells):
        places = [place for place, column in enumerate(columns) if column.is_titled(CHILD, LEVEL)]
    else:  # paths that end early have classes further up
        places = [place for place, column in enumerate(columns) if column.is_titled(_NAME)]
    places = [place for place in places if len(names[place]) == len(columns[place].cells)]
    if not places:
        return None
    own = max(places, key=lambda place: (columns[place].is_titled(_FINEST), columns[place].is_titled(CHILD)))
    others = [column for place, column in enumerate(columns) if place != own]
    pairs: set[tuple[str, str]] = set()
    for column in others:
        pairs.update(zip(map(fold, columns[own].cells), map(fold, column.cells), strict=True))
    rows_are_links = any(group in names[own] and (group, group) not in pairs for _, group in pairs)
    return None if rows_are_links else own


def _check_paths(columns: Sequence[Column]) -> None:
    """Refuse a table that was meant to have a row per class, before its rows are misread as paths."""
    gaps = [column for column in columns if not all(column.cells)]
    if len(gaps) == 1 and gaps[0].is_titled(_NAME):
        rows = list(zip(*(column.cells for column in columns if column is not gaps[0]), strict=True))
        named = {row for row, name in zip(rows, gaps[0].cells, strict=True) if name}
        nameless = [row for row, name in zip(rows, gaps[0].cells, strict=True) if not name and row in named]
        if nameless and set(nameless) != named:  # else each group has such a row, as its heading
            raise ConfigurationError(f"Cannot read the hierarchy: a row has {listing(nameless[0])} but no name.")
    sizes = [len(column.names()) for column in columns if all(column.cells)]
    only_names_lack = all(column.is_titled(_NAME) for column in gaps)
    has_name_column = any(column.is_titled(_NAME) for column in columns)
    is_in_order = sorted(sizes) in (sizes, sizes[::-1])
    if only_names_lack and has_name_column and not is_in_order:
        raise ConfigurationError(
            f"Cannot tell the order of the columns {listing(column.title for column in columns)}. Give each class "
            "one row and a name of its own, or head the columns 'level 1', 'level 2' and so on."
        )


def _group_columns(columns: Sequence[Column], own: int) -> list[Column]:
    """Keep the columns of groups, finest first.

    One with an unusual title is left out if it cuts across a usual one or only translates it, or if it only names each
    class again and lies outside the levels.
    """
    sizes = {place: len(column.names()) for place, column in enumerate(columns) if place != own}
    shared = [place for place, size in sizes.items() if size < sum(map(bool, columns[place].cells))]
    usual = [columns[place] for place in shared if columns[place].is_titled(LEVEL)]

    renamed = [place for place in shared if any(_renames(columns[place], other) for other in usual)]
    shared = [place for place in shared if place not in renamed]

    def is_group(place: int) -> bool:
        if columns[place].is_titled(LEVEL):
            return True
        if place in renamed:
            return False
        is_among_levels = min([own, *shared]) <= place <= max([own, *shared])
        return is_among_levels and all(_nest(columns[place], other) for other in usual)

    finest_first = sorted(filter(is_group, sizes), key=lambda place: (-sizes[place], abs(place - own)))
    return [columns[place] for place in finest_first]


def _renames(column: Column, usual: Column) -> bool:
    """Tell whether a column with an unusual title has the groups of a usual one, under other names."""
    return not column.is_titled(LEVEL) and len(column.names()) == len(usual.names()) and _nest(column, usual)


def _nest(first: Column, second: Column) -> bool:
    """Tell whether one column's cell determines the other's."""
    pairs = {(fold(one), fold(other)) for one, other in zip(first.cells, second.cells, strict=True) if one and other}
    return any(len({pair[side] for pair in pairs}) == len(pairs) for side in (0, 1))


def _nested_by_rows(rows: Sequence[Sequence[str]]) -> list[Link]:
    """Link each name to the smallest groups that have all its rows. Of two with the same rows, the first is below."""
    members: dict[str, set[int]] = defaultdict(set)
    for number, row in enumerate(rows):
        for name in row:
            members[fold(name)].add(number)
    links: list[Link] = []
    done = set()
    for row in rows:
        spelling = {fold(name): name for name in reversed(row)}
        keys = sorted(dict.fromkeys(map(fold, row)), key=lambda key: len(members[key]))
        for place, key in enumerate(keys):
            if key in done:
                continue
            done.add(key)
            above = [other for other in keys[place + 1 :] if members[key] <= members[other]]
            if not above:
                links.append((None, spelling[key]))
            for rank, group in enumerate(above):
                holds_a_smaller_one = any(members[smaller] <= members[group] for smaller in above[:rank])
                if not holds_a_smaller_one:
                    links.append((spelling[group], spelling[key]))
    return links
