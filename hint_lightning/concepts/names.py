"""How names are cleaned, compared and looked up."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from hint_lightning.concepts.limits import MAX_CONCEPTS, check_limit
from hint_lightning.core.errors import ConfigurationError, listing

_SEPARATORS = re.compile(r"[\s_-]+")


def fold(name: str) -> str:
    """Reduce a name to what counts when comparing it: ``Sea_Lion`` and ``sea lion`` are the same."""
    return _SEPARATORS.sub(" ", unicodedata.normalize("NFKC", name).casefold()).lstrip().rstrip(". ") or name


def clean(name: object) -> str:
    """Give a name as text on one line. Of a tuple of synonyms, as in torchvision's ImageNet, take the first."""
    if isinstance(name, tuple | list) and name:
        name = name[0]
    return " ".join(str(name).split())


def by_folded(spellings: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    """Index ``(spelling, name)`` pairs, giving the names that each folded spelling may mean."""
    index: dict[str, dict[str, None]] = defaultdict(dict)
    for spelling, name in spellings:
        index[fold(spelling)][name] = None
    return {key: list(names) for key, names in index.items()}


def in_label_order(classes: Iterable[object]) -> list[object]:
    """List the classes, refusing what has no order or no classes. A ``class_to_idx`` mapping is sorted by label."""
    if isinstance(classes, Mapping):
        if set(classes) == set(range(len(classes))):
            classes = [classes[label] for label in range(len(classes))]
        elif set(map(str, classes.values())) == set(map(str, range(len(classes)))):
            classes = [name for name, _ in sorted(classes.items(), key=lambda item: int(item[1]))]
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
    if twins := repeated(names):
        labels = [label for label, name in enumerate(names) if name == twins[0]]
        raise ConfigurationError(f"Duplicate class {twins[0]!r}: it names the labels {listing(labels)}.")
    return names


def repeated(names: Iterable[str]) -> list[str]:
    """List the names that occur more than once."""
    return [name for name, count in Counter(names).items() if count > 1]


def ambiguous_name(name: str, senses: Iterable[str]) -> ConfigurationError:
    """Build the error for a name with several meanings."""
    return ConfigurationError(f"Ambiguous name {name!r}. Use one of:" + "".join(f"\n  {sense}" for sense in senses))
