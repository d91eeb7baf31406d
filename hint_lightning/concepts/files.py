"""Hierarchy files: which form each has, and the syntax of JSON and YAML."""

import json
import re
import textwrap
from collections.abc import Iterable, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import yaml

from hint_lightning.concepts.graph import Concept
from hint_lightning.concepts.limits import MAX_DEPTH, MAX_ENTRIES, MAX_FILE_BYTES, check_limit
from hint_lightning.concepts.links import Link, linked_concepts, nested_links
from hint_lightning.concepts.names import class_names, fold, repeated
from hint_lightning.concepts.outlines import marks_to_spaces, outline_links
from hint_lightning.concepts.records import record_links
from hint_lightning.concepts.tables import is_table, space_pairs, split_rows, table_links
from hint_lightning.core.errors import ConfigurationError, check_choice, listing
from hint_lightning.core.tables import read_text

_SUFFIXES = (".json", ".yaml", ".yml", ".csv", ".tsv", ".txt")


def read_concepts(path: str | PathLike[str], classes: Iterable[object] | None) -> tuple[Sequence[str], list[Concept]]:
    """Read a file's classes and concepts. Every error ends with the file's name."""
    file = Path(path).expanduser()
    names = None if classes is None else class_names(classes)
    try:
        suffix = file.suffix.lower()
        check_choice("The suffix of a hierarchy file", suffix, _SUFFIXES)
        text = _unfenced(read_text(file, "hierarchy", max_bytes=MAX_FILE_BYTES))
        links = _links(text, suffix, {fold(name) for name in names or ()})
        _check_groups(links, text)
        return linked_concepts(links, names, wider=True)
    except ConfigurationError as error:
        raise type(error)(f"{error} (in {file})") from error.__cause__


def _unfenced(text: str) -> str:
    """Of text copied from Markdown, keep what is inside the code fences. Every line keeps its number."""
    parts = re.split(r"^ *```.*$", text, flags=re.MULTILINE)
    if len(parts) == 1 or len(parts) % 2 == 0:  # no fence, or one that is not closed
        return "".join(parts)
    return "".join(part if place % 2 else "\n" * part.count("\n") for place, part in enumerate(parts))


def _links(text: str, suffix: str, classes: set[str]) -> list[Link]:
    check_limit(text.count("\n"), MAX_ENTRIES, "entries")
    if not text.strip():
        return []
    if suffix in (".json", ".yaml", ".yml"):
        tree = _json(text) if suffix == ".json" else _yaml(text)
        return record_links(tree, classes) or nested_links(tree)
    if suffix == ".txt":
        text = marks_to_spaces(text)
    if rows := space_pairs(textwrap.dedent(text), classes):
        return table_links(rows, classes)
    if suffix == ".txt" and not is_table(text, classes):
        return outline_links(text, classes)
    return table_links(split_rows(text), classes)


def _check_groups(links: Sequence[Link], text: str) -> None:
    """Refuse a list of names, or of labels and their names: most likely the file has a form that is not understood."""
    pairs = {(parent, child) for parent, child in links if parent is not None and parent != child}
    numbered = all(child.isdigit() for _, child in pairs) or all(parent.isdigit() for parent, _ in pairs)
    if links and numbered and len({name for pair in pairs for name in pair}) == 2 * len(pairs):
        top = [line.rstrip()[:60] for line in text.split("\n") if line.strip()][:4]
        raise ConfigurationError(
            f"The hierarchy has no groups: it reads as only one column of names. Its first lines are {listing(top)}. "
            "Indent the children, head two columns 'child' and 'parent', or pass classes=. "
            "To have no groups, use ConceptHierarchy.flat."
        )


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
