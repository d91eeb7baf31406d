"""Hold a data set's class names against a hierarchy whose labels are fixed."""

import re
from collections import defaultdict
from collections.abc import Sequence

from hint_lightning.concepts.finding import SAY_WHICH
from hint_lightning.concepts.hierarchy import ConceptHierarchy
from hint_lightning.concepts.names import fold, numbered, short_forms
from hint_lightning.concepts.ready_made import SYNONYMS
from hint_lightning.concepts.wordnet import is_wordnet_id
from hint_lightning.core.errors import ConfigurationError, listing

_MOST_LISTED = 100
_MANY_WORDINGS = 1000  # lists of ImageNet's classes differ in hundreds of words


def check_given(hierarchy: ConceptHierarchy, names: Sequence[str]) -> None:
    """Refuse a hierarchy that has one of the data set's names at another label."""
    index = _Index(hierarchy)
    meanings = [index.strictly(name) for name in names]
    if any(meanings[len(hierarchy.classes) + 1 :]):
        return  # it is of a few of the data set's classes, whose own labels would be refused as out of range
    if hierarchy.label_order == "standard":
        labels = standard_labels(hierarchy, names)
        moved = [label for label, own in enumerate(labels) if own != label]
        remedy = 'give the ready-made hierarchy by its name, as in hierarchy="imagenet"'
    else:
        moved = [label for label, name in enumerate(names) if index.contradicts(name, label)]
        remedy = "build the hierarchy with classes= listing the data set's names in this order"
    if moved:
        theirs = (f"{label}: {names[label]}" for label in moved)
        ours = (f"{label}: {hierarchy.classes[label]}" for label in moved if label < len(hierarchy.classes))
        raise ConfigurationError(
            f"The data set and the hierarchy order their classes differently. The data set has {listing(theirs)}, and "
            f"the hierarchy {listing(ours) or 'no such labels'}. If the data set is right, {remedy}. "
            f"If you renumber its labels yourself: {SAY_WHICH}"
        )


def standard_labels(hierarchy: ConceptHierarchy, names: Sequence[str]) -> list[int]:
    """Find a ready-made hierarchy's label for each of a data set's names, or refuse with all that have none."""
    count = len(hierarchy.classes)
    if all(name.isdecimal() for name in names) and sorted(map(int, names)) == list(range(count)):
        return [int(name) for name in names]
    index = _Index(hierarchy)
    meanings = [index.loosely(name) for name in names]
    named = [label for label, name in enumerate(names) if name != numbered(label)]
    in_place = [label for label in named if label in meanings[label]]
    if len(names) <= count and in_place == named:
        return list(range(len(names)))
    is_reworded = not any(meanings[label] or is_wordnet_id(names[label]) for label in set(named) - set(in_place))
    if len(names) == count >= _MANY_WORDINGS and 2 * len(in_place) > count and is_reworded:
        return list(range(count))
    if problems := _problems(hierarchy, names, meanings):
        raise ConfigurationError(
            f"The hierarchy does not fit the data set: it has {count} classes, such as "
            f"{listing(hierarchy.classes[:3])}, and the data set {len(names)}. {' '.join(problems)} "
            f"Write a mapping for your classes. If they are the hierarchy's in other words: {SAY_WHICH}"
        )
    return [min(labels) for labels in meanings]


def _problems(hierarchy: ConceptHierarchy, names: Sequence[str], meanings: Sequence[set[int]]) -> list[str]:
    problems = []
    if unknown := [name for name, labels in zip(names, meanings, strict=True) if not labels]:
        problems.append(f"It lacks {listing(unknown, _MOST_LISTED)}.")
    users = defaultdict(list)
    for name, labels in zip(names, meanings, strict=True):
        if len(labels) > 1:
            readings = " or ".join(repr(hierarchy.classes[label]) for label in sorted(labels))
            problems.append(f"{name!r} may be {readings}.")
        elif labels:
            users[min(labels)].append(name)
    for label, twins in users.items():
        if len(twins) > 1:
            problems.append(f"{listing(twins)} are all its {hierarchy.classes[label]!r}.")
    return problems


class _Index:
    """Looks up the labels that a name may stand for in a hierarchy."""

    def __init__(self, hierarchy: ConceptHierarchy) -> None:
        self._classes = hierarchy.classes
        self._ids: dict[int, str] = {}
        self._spellings: dict[str, set[int]] = defaultdict(set)
        self._words: dict[str, set[int]] = defaultdict(set)
        aliases = hierarchy.class_aliases()
        for label, name in enumerate(hierarchy.classes):
            for spelling in (name, *aliases[label]):
                self._spellings[fold(spelling)].add(label)
                if is_wordnet_id(spelling):
                    self._ids[label] = spelling
            word = name.partition(" (")[0]
            for wording in (name, word, *SYNONYMS.get(name, ())):
                self._words[_letters(wording)].add(label)

    def strictly(self, name: str) -> set[int]:
        """By the classes' names and ids."""
        return self._spellings.get(fold(name), set())

    def loosely(self, name: str) -> set[int]:
        """Also by the usual ways to write them. A word such as "crane" gives each class that it names."""
        for form in (name, *short_forms(name)):
            letters = _letters(form)
            for key in (letters, letters.removesuffix("s"), letters.removesuffix("es")):
                if key in self._words:
                    return self._words[key]
            if self.strictly(form) or is_wordnet_id(form):
                return self.strictly(form)
        return set()

    def contradicts(self, name: str, label: int) -> bool:
        """Tell whether a name is of another class than the label."""
        if labels := self.strictly(name):
            return label not in labels
        return is_wordnet_id(name) and label in self._ids


def _letters(name: str) -> str:
    """Reduce ``TV/monitor`` and ``tvmonitor`` to the same."""
    return re.sub(r"[\W_]", "", fold(name))
