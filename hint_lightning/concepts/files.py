"""Hierarchy files: JSON and YAML here, tables and indented text beside."""

import json
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import yaml

from hint_lightning.concepts.graph import Concept
from hint_lightning.concepts.limits import MAX_DEPTH, MAX_ENTRIES, MAX_FILE_BYTES, check_limit
from hint_lightning.concepts.links import Link, linked_concepts, nested_links
from hint_lightning.concepts.names import class_names, fold, repeated
from hint_lightning.concepts.outlines import outline_links
from hint_lightning.concepts.tables import is_header, is_table, split_rows, table_links
from hint_lightning.core.errors import ConfigurationError, check_choice
from hint_lightning.core.tables import read_text

_SUFFIXES = (".json", ".yaml", ".yml", ".csv", ".tsv", ".txt")


def read_concepts(path: str | PathLike[str], classes: Iterable[object] | None) -> tuple[Sequence[str], list[Concept]]:
    """Read a file's classes and concepts. Every error ends with the file's name."""
    file = Path(path).expanduser()
    names = None if classes is None else class_names(classes)
    try:
        suffix = file.suffix.lower()
        check_choice("The suffix of a hierarchy file", suffix, _SUFFIXES)
        text = read_text(file, "hierarchy", max_bytes=MAX_FILE_BYTES)
        return linked_concepts(_links(text, suffix, {fold(name) for name in names or ()}), names)
    except ConfigurationError as error:
        raise type(error)(f"{error} (in {file})") from error.__cause__


def _links(text: str, suffix: str, classes: set[str]) -> list[Link]:
    check_limit(text.count("\n"), MAX_ENTRIES, "entries")
    if not text.strip():
        return []
    if suffix in (".json", ".yaml", ".yml"):
        tree = _json(text) if suffix == ".json" else _yaml(text)
        rows = _records(tree)
        return table_links(rows, classes) if rows else nested_links(tree)
    if suffix == ".txt" and not is_table(text, classes):
        return outline_links(text, classes)
    return table_links(split_rows(text), classes)


def _json(text: str) -> object:
    try:
        return json.loads(text, object_pairs_hook=_mapping, parse_int=str, parse_float=str)
    except json.JSONDecodeError as error:
        raise ConfigurationError(f"Cannot read the hierarchy: it is not valid JSON. {error}.") from error
    except RecursionError:
        raise ConfigurationError(f"The hierarchy is too large: it has more than {MAX_DEPTH} levels.") from None


def _mapping(pairs: Sequence[tuple[Any, object]]) -> dict[str, object]:
    """Build a mapping. Left to themselves, JSON and YAML drop all but the last of equal keys."""
    if not all(isinstance(key, str) for key, _ in pairs):
        raise ConfigurationError("A name in a hierarchy must be text or a number, and not empty; got a list as a key.")
    if twins := repeated(key for key, _ in pairs):
        raise ConfigurationError(f"Duplicate name {twins[0]!r}: it is a key twice. List its children in one place.")
    return dict(pairs)


class _TextLoader(getattr(yaml, "CBaseLoader", yaml.BaseLoader)):  # type: ignore[misc]
    """Reads every scalar as text, so that ``no`` and ``007`` stay names; only an empty value is None."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[str, object]:
        pairs = self.construct_pairs(node, deep=True)
        mapping = _mapping([(key, None if value in ("", "~", "null") else value) for key, value in pairs])
        merged = mapping.pop("<<", [])
        for other in merged if isinstance(merged, list) else [merged]:
            mapping = other | mapping if isinstance(other, dict) else mapping
        return mapping


def _yaml(text: str) -> object:
    try:
        nesting = 0
        for count, event in enumerate(yaml.parse(text, _TextLoader)):  # loading recurses, so measure first
            nesting += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            check_limit(nesting // 2, MAX_DEPTH, "levels")
            check_limit(count, MAX_ENTRIES, "entries")
        return yaml.load(text, _TextLoader)
    except yaml.YAMLError as error:
        problem = " ".join(str(error).replace('in "<unicode string>",', "at").split())
        raise ConfigurationError(f"Cannot read the hierarchy: it is not valid YAML: {problem}.") from error


def _records(tree: object) -> list[list[str]]:
    """Lay out a list such as ``[{"child": "pug", "parent": "dog"}, ...]`` as a table; give no rows for other forms."""
    if not isinstance(tree, list) or not all(isinstance(record, Mapping) for record in tree):
        return []
    check_limit(sum(map(len, tree)), MAX_ENTRIES, "entries")
    fields = list({field: None for record in tree for field in record})
    values = (value for record in tree for value in record.values())
    if not is_header(fields) or not all(value is None or isinstance(value, str) for value in values):
        return []
    check_limit(len(tree) * len(fields), MAX_ENTRIES, "entries")
    return [fields, *([record.get(field) or "" for field in fields] for record in tree)]
