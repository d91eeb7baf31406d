"""How names are cleaned, compared and looked up."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any

from hint_lightning.concepts.graph import MAX_CONCEPTS, check_limit
from hint_lightning.core.errors import ConfigurationError, UnknownNameError, listing

_SEPARATORS = re.compile(r"[\s_-]+")
_NUMBERED = re.compile(r"class (\d{1,6})")
_PREFIXED = re.compile(r"(n\d{8}|\d+)[-._ ]+(\D.*)")
_MOST_ERRORS = 100


def fold(name: str) -> str:
    """Reduce a name to what counts when comparing it: ``Sea_Lion`` and ``sea lion`` are the same."""
    lower = unicodedata.normalize("NFKC", name).casefold()
    folded = _SEPARATORS.sub(" ", lower).lstrip().rstrip(". ")
    return folded or name


def clean(name: object) -> str:
    """Give a name as text on one line. Of a tuple of synonyms, as in torchvision's ImageNet, take the first."""
    if isinstance(name, tuple | list) and name:
        name = name[0]
    return " ".join(str(name).split())


def numbered(label: int) -> str:
    """Name a label that has no name of its own."""
    return f"class {label}"


def label_named(name: str) -> int | None:
    """Give the label that a name such as ``class 2`` stands for."""
    found = _NUMBERED.fullmatch(fold(name))
    return int(found[1]) if found else None


def as_label(value: object) -> int | None:
    """Read a whole number, also from text, as JSON's keys are."""
    if isinstance(value, str):
        return int(value) if re.fullmatch(r"-?\d{1,9}", value) else None
    if isinstance(value, Real) and float(value).is_integer():
        return int(float(value))
    return None


def short_forms(name: str) -> list[str]:
    """List what else a class may be called: without its number or zeros, by its id, or by its first synonym."""
    if name.isdecimal():
        return [name.lstrip("0") or "0"]
    forms = []
    if found := _PREFIXED.fullmatch(name):
        prefix, name = found.groups()
        if not prefix.isdecimal():
            forms.append(prefix)
        forms.append(name)
    if ", " in name:
        forms.append(name.partition(", ")[0])
    return forms


def by_folded(spellings: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    """Index ``(spelling, name)`` pairs, giving the names that each folded spelling may mean."""
    index: dict[str, dict[str, None]] = defaultdict(dict)
    for spelling, name in spellings:
        index[fold(spelling)][name] = None
    return {key: list(names) for key, names in index.items()}


def label_pairs(table: Mapping[Any, Any]) -> list[tuple[int, object]] | None:
    """Read a mapping between labels and names, which may run either way. None if neither side holds labels."""
    readings = [list(table.items()), [(label, name) for name, label in table.items()]]
    if any(isinstance(key, str) for key in table):  # folders may be called "0" and "1", so true numbers go first
        readings.sort(key=lambda pairs: any(isinstance(label, str) for label, _ in pairs))
    for pairs in readings:
        found = [(label, name) for key, name in pairs if (label := as_label(key)) is not None]
        if len(found) == len(table):
            return sorted(found, key=lambda pair: pair[0])
    return None


def in_label_order(classes: Iterable[object]) -> list[object]:
    """List the classes, refusing what has no order or no classes. A mapping such as ``id2label`` goes by its labels."""
    if isinstance(classes, Mapping):
        pairs = label_pairs(classes)
        if pairs is not None and [label for label, _ in pairs] == list(range(len(classes))):
            classes = [name for _, name in pairs]
    if isinstance(classes, str | bytes | Mapping | set | frozenset) or not isinstance(classes, Iterable):
        raise ConfigurationError(f"classes must list the class names in label order; got {classes!r:.80}.")
    listed = list(classes.tolist() if hasattr(classes, "tolist") else classes)
    if not listed:
        raise ConfigurationError("classes must list the class names in label order; got none.")
    check_limit(len(listed), MAX_CONCEPTS, "concepts")
    return listed


def class_names(classes: Iterable[object]) -> tuple[str, ...]:
    """Clean the class names, and check that each label has a name of its own."""
    names = tuple(map(clean, in_label_order(classes)))
    if "" in names:
        raise ConfigurationError(f"classes must list the class names in label order; {names.index('')} has no name.")
    errors = []
    for twin in repeated(names)[:_MOST_ERRORS]:
        labels = [label for label, name in enumerate(names) if name == twin]
        errors.append(ConfigurationError(f"Duplicate class {twin!r}: it names the labels {listing(labels)}."))
    raise_together(errors)
    return names


def repeated(names: Iterable[str]) -> list[str]:
    """List the names that occur more than once."""
    return [name for name, count in Counter(names).items() if count > 1]


def ambiguous_name(name: str, senses: Iterable[str]) -> ConfigurationError:
    """Build the error for a name with several meanings."""
    return ConfigurationError(f"Ambiguous name {name!r}. Use one of:" + "".join(f"\n  {sense}" for sense in senses))


def raise_together(errors: Sequence[ConfigurationError]) -> None:
    """Raise one error that holds all, if there are any, so that the user can mend every name at once."""
    if not errors:
        return
    lines = [str(error) for error in errors[:_MOST_ERRORS]]
    if len(errors) > _MOST_ERRORS:
        lines.append(f"There are {len(errors) - _MOST_ERRORS} more.")
    if all(isinstance(error, UnknownNameError) for error in errors):
        raise UnknownNameError("\n".join(lines))
    raise ConfigurationError("\n".join(lines))
