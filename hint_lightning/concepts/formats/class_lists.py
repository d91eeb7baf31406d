"""Know the files that only list classes. They are no hierarchies, though they can be read as nested names."""

import re
from collections.abc import Mapping, Sequence, Set

from hint_lightning.concepts.formats.columns import nearly_all_differ, title_of
from hint_lightning.concepts.links import Link
from hint_lightning.concepts.names import fold
from hint_lightning.concepts.wordnet import is_wordnet_id

_LABEL_TABLE = re.compile(r"id2label|label2id|(class|label) to (idx|index|id)|(idx|index|id) to (class|label)")
_CLASS_COUNT = re.compile(r"nc|(n|num) ?(classes|labels)")
_NAMES = re.compile(r"((class|label|category) )?names|classes|labels|categories")


def is_class_list(tree: object, classes: Set[str]) -> bool:
    """Tell whether JSON or YAML is an index of labels, or settings that hold the class names."""
    if not isinstance(tree, Mapping):
        return False
    return _is_index(tree, classes) or _is_settings({title_of(key): value for key, value in tree.items()})


def only_numbers_names(links: Sequence[Link]) -> bool:
    """Tell whether links join nothing, or only each name with its number."""
    pairs = {(parent, child) for parent, child in links if parent is not None and parent != child}
    is_numbered = all(child.isdigit() for _, child in pairs) or all(parent.isdigit() for parent, _ in pairs)
    return is_numbered and nearly_all_differ([name for pair in pairs for name in pair])


def _is_index(tree: Mapping[str, object], classes: Set[str]) -> bool:
    """Tell whether each key is a label, with several names for that one class, such as its id and its word."""
    rows = [row for row in tree.values() if isinstance(row, list) and _is_flat(row)]
    if len(rows) < len(tree) or not all(key.isdecimal() for key in tree) or not any(len(row) > 1 for row in rows):
        return False
    if all(sum(map(is_wordnet_id, row)) == 1 for row in rows):
        return True
    return len(rows) == len(classes) and all(len(classes & set(map(fold, row))) <= 1 for row in rows)


def _is_settings(fields: Mapping[str, object]) -> bool:
    if any(_LABEL_TABLE.fullmatch(key) and isinstance(value, Mapping) for key, value in fields.items()):
        return True
    lists = [value for key, value in fields.items() if _NAMES.fullmatch(key) and _is_flat(value)]
    if not lists:
        return False
    containers = [value for value in fields.values() if isinstance(value, list | Mapping)]
    has_labels = any(isinstance(value, Mapping) for value in lists)
    return has_labels or len(containers) == len(lists) or any(map(_CLASS_COUNT.fullmatch, fields))


def _is_flat(value: object) -> bool:
    """Tell whether a value lists names, or pairs each with a label."""
    if isinstance(value, list):
        return all(isinstance(name, str) for name in value)
    if not isinstance(value, Mapping) or not all(isinstance(name, str) for name in value.values()):
        return False
    return all(key.isdecimal() for key in value) or all(name.isdecimal() for name in value.values())
