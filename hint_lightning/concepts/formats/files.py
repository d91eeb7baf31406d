"""Hierarchy files: which form each has, and the syntax of JSON and YAML."""

import json
import re
import textwrap
from collections.abc import Iterable, Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any

import yaml

from hint_lightning.concepts.formats.class_lists import is_class_list, only_numbers_names
from hint_lightning.concepts.formats.columns import NoGroupsError
from hint_lightning.concepts.formats.outlines import bullets_to_spaces, outline_links
from hint_lightning.concepts.formats.records import record_links
from hint_lightning.concepts.formats.tables import is_table, space_pairs, split_rows, table_links
from hint_lightning.concepts.graph import MAX_DEPTH, MAX_ENTRIES, Concept, check_limit
from hint_lightning.concepts.links import Link, linked_concepts, nested_links
from hint_lightning.concepts.names import class_names, fold, repeated, short_forms
from hint_lightning.core.errors import ConfigurationError, check_choice, listing
from hint_lightning.data.tables import read_text

MAX_FILE_BYTES = 16 * 2**20
_SUFFIXES = (".json", ".yaml", ".yml", ".csv", ".tsv", ".txt")


def read_concepts(path: str | PathLike[str], classes: Iterable[object] | None) -> tuple[Sequence[str], list[Concept]]:
    """Read a file's classes and concepts. Every error ends with the file's name."""
    file = Path(path).expanduser()
    names = None if classes is None else class_names(classes)
    try:
        suffix = file.suffix.lower()
        check_choice("The suffix of a hierarchy file", suffix, _SUFFIXES)
        text = _unfenced(read_text(file, "hierarchy", max_bytes=MAX_FILE_BYTES))
        links = _grouping_links(text, suffix, _as_written(names or (), text))
        return linked_concepts(links, names, allow_strays=True)
    except ConfigurationError as error:
        raise type(error)(f"{error} (in {file})") from error.__cause__


def _unfenced(text: str) -> str:
    """Of text copied from Markdown, keep what is inside the code fences. Every line keeps its number."""
    parts = re.split(r"^ *```.*$", text, flags=re.MULTILINE)
    if len(parts) == 1 or len(parts) % 2 == 0:  # no fence, or one that is not closed
        return "".join(parts)
    for outside in range(0, len(parts), 2):
        parts[outside] = "\n" * parts[outside].count("\n")
    return "".join(parts)


def _links(text: str, suffix: str, classes: set[str]) -> list[Link]:
    """Tell which form the text has, and read it. ``classes`` holds the folded class names, if they are known."""
    check_limit(text.count("\n"), MAX_ENTRIES, "entries")
    if not text.strip():
        return []
    if suffix in (".json", ".yaml", ".yml"):
        tree = _json(text) if suffix == ".json" else _yaml(text)
        if links := record_links(tree, classes):
            return links
        if is_class_list(tree, classes):
            raise NoGroupsError
        return nested_links(tree)
    if suffix == ".txt":
        text = bullets_to_spaces(text)
    if rows := space_pairs(textwrap.dedent(text), classes):
        return table_links(rows, classes)
    if suffix == ".txt" and not is_table(text, classes):
        return outline_links(text, classes)
    return table_links(split_rows(text), classes)


def _as_written(classes: Sequence[str], text: str) -> set[str]:
    """Fold the class names. One such as ``001.Grey_Tern`` takes the shorter form that the text has, if any."""
    folded_text = fold(text)
    found = set()
    for name in classes:
        forms = [fold(form) for form in (name, *short_forms(name))]
        written = (form for form in forms if len(forms) > 1 and form in folded_text)
        found.add(next(written, forms[0]))
    return found


def _grouping_links(text: str, suffix: str, classes: set[str]) -> list[Link]:
    """Read the links, and refuse a file that only lists names, or has a form that is not understood."""
    with suppress(NoGroupsError):
        links = _links(text, suffix, classes)
        if not links or not only_numbers_names(links):
            return links
    top = [line.rstrip()[:60] for line in text.split("\n") if line.strip()][:4]
    raise ConfigurationError(
        f"The hierarchy has no groups: it reads as a list of classes. Its first lines are {listing(top)}. If it is "
        "one, put its names into a Python list, in label order, and pass ConceptHierarchy.flat(names). If it has "
        "groups, indent their children, or write two columns, with a comma, headed 'child' and 'parent'."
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
        if not isinstance(merged, list):
            merged = [merged]
        for other in merged:
            if isinstance(other, dict):
                mapping = other | mapping
        return mapping


def _yaml(text: str) -> object:
    try:
        nesting = 0
        for count, event in enumerate(yaml.parse(text, _TextLoader)):  # loading recurses, so measure first
            if isinstance(event, yaml.CollectionStartEvent):
                nesting += 1
            elif isinstance(event, yaml.CollectionEndEvent):
                nesting -= 1
            check_limit(nesting // 2, MAX_DEPTH, "levels")
            check_limit(count, MAX_ENTRIES, "entries")
        return yaml.load(text, _TextLoader)
    except yaml.YAMLError as error:
        problem = " ".join(str(error).replace('in "<unicode string>",', "at").split())
        raise ConfigurationError(f"Cannot read the hierarchy: it is not valid YAML: {problem}.") from error
