"""JSON and YAML in which a concept is a record: it holds or lists its children, or names its parent."""

import re
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any

from hint_lightning.concepts.formats.columns import CHILD, PARENT, Column, is_header, row_names, title_of
from hint_lightning.concepts.formats.tables import column_links
from hint_lightning.concepts.graph import MAX_DEPTH, MAX_ENTRIES, check_limit
from hint_lightning.concepts.links import Link
from hint_lightning.concepts.names import clean
from hint_lightning.core.errors import ConfigurationError, listing

Record = Mapping[str, Any]

_CHILDREN = re.compile(
    r"(child(ren)?|sub ?(categor|class|group|concept|type)\w*|members|hyponyms|narrower)( ?(ids|nodes))?"
)
_CLASS_LIST = re.compile(r"categories|classes|labels")
_WRAPPER = re.compile(r"concepts|nodes|records|data|tree|hierarchy|taxonomy|ontology")


def record_links(tree: object, classes: Set[str]) -> list[Link] | None:
    """Read records at the top of a file or one key below it. Give None if it is a plain mapping or list of names."""
    if not isinstance(tree, Mapping):
        return _links(tree, classes)
    for key, value in tree.items():
        nests = any(isinstance(record, Mapping) and key in record for record in _listed(value))
        if _CLASS_LIST.fullmatch(title_of(key)) and not nests and (links := _links(value, classes)):
            return links
    if links := _links(tree, classes):
        return links
    if all(isinstance(value, Mapping) for value in tree.values()) and any(map(_parent_field, tree.values())):
        return _flat_links([{"id": key, **record} for key, record in tree.items()], classes)
    return _keyed_links(tree, classes)


def _keyed_links(tree: Record, classes: Set[str]) -> list[Link] | None:
    """Read the records under one key such as ``data``, or else under every key, which is then their group."""
    parts = {}
    size = 0
    for key, value in tree.items():
        if links := _links(value, classes):
            parts[key] = links
            size += len(links)
            check_limit(size, MAX_ENTRIES, "entries")
    containers = [key for key, value in tree.items() if isinstance(value, list) or key in parts]
    if len(containers) == len(parts) == 1 and Column(title_of(containers[0]), ()).is_titled(_WRAPPER, _CHILDREN):
        return parts[containers[0]]
    if len(parts) < len(tree):
        return None
    return [(parent or clean(key), child) for key, links in parts.items() for parent, child in links]


def _links(tree: object, classes: Set[str]) -> list[Link] | None:
    """Read one record or a list of them; None if it is something else."""
    records = _listed(tree)
    if not records or not all(isinstance(record, Mapping) for record in records):
        return None
    check_limit(sum(map(len, records)), MAX_ENTRIES, "entries")
    if field := _children_field(records):
        return _node_links(records, field, classes)
    if isinstance(tree, list) and any(_parent_field(record) or is_header(_text_fields(record)) for record in records):
        return _flat_links(records, classes)
    return None


def _listed(value: object) -> list[Any]:
    if isinstance(value, list):
        return value
    return [value] if value else []


def _text_fields(record: Record) -> list[str]:
    return [field for field, value in record.items() if isinstance(value, str)]


def _columns(records: Sequence[Record], fields: Sequence[str]) -> list[Column]:
    check_limit(len(records) * len(fields), 4 * MAX_ENTRIES, "cells")
    columns = []
    for field in fields:
        values = [record.get(field) for record in records]
        cells = [clean(value) if isinstance(value, str) else "" for value in values]
        columns.append(Column(title_of(field), cells))
    return columns


def _parent_field(record: Record) -> str | None:
    """Find the field that names a record's parents. Alone, a key ``parent`` with a list is a concept of that name."""
    if not _text_fields(record):
        return None
    return next((field for field in record if PARENT.fullmatch(title_of(field))), None)


def _flat_links(records: Sequence[Record], classes: Set[str]) -> list[Link]:
    """Read records as a table of their text, with a row for each parent."""
    rows: list[Record] = []
    for record in records:
        if field := _parent_field(record):
            parents = _listed(record[field]) or [""]
            rows += [{**record, field: parent} for parent in parents]
        else:
            rows.append(record)
        check_limit(len(rows), MAX_ENTRIES, "entries")
    fields = dict.fromkeys(field for row in rows for field in _text_fields(row))
    return column_links(_columns(rows, list(fields)), classes)


def _children_field(records: Sequence[Record]) -> str | None:
    """Find the field that holds the children: by its name, or since it holds records like its own."""
    shared = set.intersection(*(set(_text_fields(record)) for record in records))
    named = any(CHILD.fullmatch(title) or title in ("title", "id") for title in map(title_of, shared))
    lists: dict[str, None] = {}  # the fields that hold lists, in the order written
    nested: dict[str, None] = {}  # those that hold records with a field of text in common with these
    for record in records:
        for field, value in record.items():
            if isinstance(value, list):
                lists[field] = None
            if any(isinstance(item, Mapping) and shared.intersection(_text_fields(item)) for item in _listed(value)):
                nested[field] = None
    usual = [field for field in nested | lists if _CHILDREN.fullmatch(title_of(field))]
    if shared and usual and (nested or named or len(records) > 1):
        found = usual
    elif any(map(_parent_field, records)):
        found = []
    elif nested or not shared or len(records) == 1 or is_header(list(shared)):
        found = list(nested)
    else:
        found = list(lists)
    if len(found) > 1:
        raise ConfigurationError(f"Cannot tell which of {listing(found)} holds the children. Call it 'children'.")
    return found[0] if found else None


def _node_links(tops: Sequence[Record], field: str, classes: Set[str]) -> list[Link]:
    """Read records whose children are records, names, or the ids of other records."""
    found = []
    for entry in _walk(tops, field, None, 1):
        found.append(entry)
        check_limit(len(found), MAX_ENTRIES, "entries")  # counted as it goes: YAML aliases can multiply without end
    nodes = [node for _, node in found if not isinstance(node, str)]
    fields = _text_fields(tops[0])
    full = [column for column in _columns(nodes, fields) if all(column.cells)]
    if not full:
        raise ConfigurationError(f"Cannot read the hierarchy: not every record has {listing(fields)}.")
    names = row_names(full, classes)
    by_id: dict[str, str] = {}
    for column in full:
        if str(column.title).endswith("id"):
            by_id.update(zip(column.cells, names, strict=True))
    by_node = dict(zip(map(id, nodes), names, strict=True))
    links = []
    for parent, node in found:
        if isinstance(node, str):
            child = by_id.get(node, clean(node))
        else:
            child = by_node[id(node)]
        links.append((by_node.get(id(parent)), child))
    return links


def _walk(nodes: Sequence[Any], field: str, parent: Record | None, level: int) -> Iterator[tuple[Record | None, Any]]:
    """Give each record or name with the record that holds it, in the order written."""
    for node in nodes:
        check_limit(level, MAX_DEPTH, "levels")
        if not isinstance(node, Mapping | str) or not node:
            raise ConfigurationError(f"A name in a hierarchy must be text or a number, and not empty; see {field!r}.")
        yield parent, node
        if isinstance(node, Mapping):
            yield from _walk(_listed(node.get(field)), field, node, level + 1)
