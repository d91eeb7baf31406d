"""From names as users write them to concepts: nested mappings, spelling, and the match with the classes."""

import difflib
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from numbers import Real

from hint_lightning.concepts.graph import MAX_CONCEPTS, MAX_DEPTH, MAX_ENTRIES, Concept, Graph, check_limit
from hint_lightning.concepts.names import (
    ambiguous_name,
    by_folded,
    class_names,
    clean,
    fold,
    label_named,
    numbered,
    raise_together,
    repeated,
    short_forms,
)
from hint_lightning.core.errors import ConfigurationError, UnknownNameError, listing, unknown_name, warn

Link = tuple[str | None, str]
"""A parent and its child; with no parent, it only says that the child exists."""

_MOST_EXPLAINED = 12
_MOST_LISTED = 100


def nested_links(tree: object) -> list[Link]:
    """Read the links of nested mappings and lists. A mapping with only single names as values is child: parent."""
    if isinstance(tree, Mapping) and _is_child_to_parent(tree):
        return [(_name(parent) if parent else None, _name(child)) for child, parent in tree.items()]
    links = []
    for count, link in enumerate(_walk(tree, None, 0), 1):
        check_limit(count, MAX_ENTRIES, "entries")  # counted as it goes: YAML aliases can multiply without end
        if link is not None:
            links.append(link)
    return links


def _is_child_to_parent(mapping: Mapping[object, object]) -> bool:
    return all(parent is None or isinstance(parent, str) for parent in mapping.values())


def _walk(tree: object, parent: str | None, nesting: int) -> Iterator[Link | None]:
    """Yield every link, and None for every container, so that empty ones count towards the limit too."""
    check_limit(nesting // 2, MAX_DEPTH, "levels")  # a level may take a list and a mapping
    yield None
    if isinstance(tree, Mapping):
        for key, below in _branches(tree):
            yield parent, _name(key)
            yield from _walk(below, _name(key), nesting + 1)
    elif isinstance(tree, Iterable) and not isinstance(tree, str | bytes):
        items = tree.tolist() if hasattr(tree, "tolist") else list(tree)
        if twins := repeated(_name(item) for item in items if isinstance(item, str | Real)):
            raise ConfigurationError(f"Duplicate name {twins[0]!r}: it is listed twice under {parent or 'the top'!r}.")
        for item in items:
            yield from _walk(item, parent, nesting + 1)
    elif tree is not None:
        yield parent, _name(tree)


def _branches(mapping: Mapping[object, object]) -> Iterable[tuple[object, object]]:
    """Give the names in a mapping with what is below them, also for the form ``{"name": ..., "children": ...}``."""
    fields = {fold(str(key)): value for key, value in mapping.items()}
    others = [value for key, value in fields.items() if key != "children"]
    if isinstance(fields.get("name"), str) and not any(isinstance(value, list | Mapping) for value in others):
        return [(fields["name"], fields.get("children"))]
    return mapping.items()


def _name(value: object) -> str:
    if not isinstance(value, str | Real) or not clean(value):
        raise ConfigurationError(f"A name in a hierarchy must be text or a number, and not empty; got {value!r:.80}.")
    return clean(value)


def linked_concepts(
    links: Sequence[Link], classes: Iterable[object] | None, *, allow_strays: bool = False
) -> tuple[Sequence[str], list[Concept]]:
    """Match links with the classes.

    Args:
        links: As written; letter case, spaces, hyphens and underscores need not agree.
        classes: The class names in label order, or None to take the leaves as written.
        allow_strays: Only warn of leaves that are no classes, if every class is linked and so none is misspelt.

    Returns:
        The classes and the concepts. A class that no link mentions stands alone.
    """
    if not links:
        raise ConfigurationError("The hierarchy is empty.")
    known = () if classes is None else class_names(classes)
    parents = _parents(_respelled(links, known))
    if known and not _any_in(_leaves(parents), known):
        parents = _parents(_respelled(_reinterpreted(links, parents, known), known))
    elif known:
        _check_numbers(links, known)
    Graph([Concept(name, tuple(above)) for name, above in parents.items()])  # a cycle hides leaves: report it first
    leaves = _leaves(parents)
    known = known or _own_classes(leaves)
    labels = {name: (label,) for label, name in enumerate(known)}
    strays = [leaf for leaf in leaves if leaf not in labels]
    if strays and allow_strays and labels.keys() <= parents.keys():
        _check_misspelt_groups(strays, parents)
        warn(f"These names in the hierarchy are no classes and have none under them; left out: {listing(strays, 5)}.")
    elif strays:
        raise _unknown_classes(strays, known)
    concepts = [Concept(name, tuple(parents.get(name, ())), labels.get(name, ())) for name in parents | labels]
    return known, concepts


def are_labels(classes: Sequence[str]) -> bool:
    """Tell whether names are just the labels in order, as ``0`` or as ``class 0``."""
    return all(name == str(label) or label_named(name) == label for label, name in enumerate(classes))


def _unknown_classes(strays: Sequence[str], classes: Sequence[str]) -> UnknownNameError:
    message = str(unknown_name("class", strays[0], classes))
    for name in strays[1:_MOST_EXPLAINED]:
        nearest = difflib.get_close_matches(name, classes, n=1)
        message += f" Also unknown: {name!r}"
        message += f" (nearest: {nearest[0]!r})." if nearest else "."
    if rest := strays[_MOST_EXPLAINED:]:
        message += f" So are {listing(rest, _MOST_LISTED)}."
    return UnknownNameError(
        f"{message} A name with nothing under it must be a class: spell it as the data set does, or remove it. If the "
        "data set calls all its classes otherwise, pass yours in label order, as classes= for "
        "ConceptHierarchy.from_dict or from_file."
    )


def _check_misspelt_groups(strays: Sequence[str], parents: Mapping[str, Collection[str]]) -> None:
    """Refuse a stray that is spelt nearly as a group without a parent: that group's classes would be missed above."""
    inner = {parent for above in parents.values() for parent in above}
    roots = [name for name, above in parents.items() if not above and name in inner]
    words = [name for name in strays if parents[name] and not re.search(r"\d", name)]
    errors = []
    for root in roots[:_MOST_LISTED]:
        for stray in difflib.get_close_matches(root, words, cutoff=0.8):
            if root not in _ancestors(stray, parents):
                errors.append(
                    ConfigurationError(
                        f"Ambiguous name {stray!r}: it may be a class that the data set lacks, or the group {root!r}. "
                        "Remove it, or spell it as the group."
                    )
                )
    raise_together(errors)


def _ancestors(name: str, parents: Mapping[str, Collection[str]]) -> set[str]:
    found: set[str] = set()
    level = set(parents[name])
    while level:
        found |= level
        level = {parent for other in level for parent in parents[other]} - found
    return found


def _check_numbers(links: Sequence[Link], classes: Sequence[str]) -> None:
    """Refuse numbers that are labels as well as the numbers in other classes' names, as 1 is beside ``001``."""
    leaves = _leaves(_parents(links))
    labels = {str(label): name for label, name in enumerate(classes)}
    if _any_in(leaves, classes) or not labels.keys() >= set(leaves):
        return
    padded = {short_forms(name)[0]: name for name in classes if name.isdecimal()}
    senses = {leaf: (labels[leaf], padded[leaf]) for leaf in leaves if padded.get(leaf, labels[leaf]) != labels[leaf]}
    raise_together([ambiguous_name(leaf, names) for leaf, names in senses.items()])


def _respelled(links: Sequence[Link], classes: Sequence[str]) -> list[Link]:
    """Spell each name one way: as its class does, else as where it first appears."""
    written = dict.fromkeys(name for link in links for name in link if name is not None)
    check_limit(len(written), MAX_CONCEPTS, "concepts")
    inner = {parent for parent, _ in links}
    exact = set(classes)
    similar = by_folded((name, name) for name in classes)
    spelled_out = set(map(fold, written))
    others = [name for name in classes if fold(name) not in spelled_out]
    shortened = by_folded((form, name) for name in others for form in short_forms(name))
    by_number = _by_number(classes)
    first: dict[str, str] = {}
    errors = []

    def respell(name: str) -> str:
        if name in exact:
            return name
        # Beside a class "dog" that is spelled out, a parent "Dog" is a concept of its own.
        matches = [match for match in similar.get(fold(name), ()) if name not in inner or match not in written]
        matches = matches or shortened.get(fold(name), [])
        if len(matches) > 1:
            errors.append(ambiguous_name(name, matches))
        if matches:
            return matches[0]
        if name not in inner and fold(name) in by_number:
            return by_number[fold(name)]
        return first.setdefault(fold(name), name)

    spelling = {name: respell(name) for name in written}
    raise_together(errors)
    return [(parent and spelling[parent], spelling[child]) for parent, child in links]


def _by_number(classes: Sequence[str]) -> dict[str, str]:
    """Give each class under ``class 2`` and so on, unless the data set counts its own such names otherwise."""
    if any(label_named(name) not in (None, label) for label, name in enumerate(classes)):
        return {}
    return {numbered(label): name for label, name in enumerate(classes)}


def _parents(links: Sequence[Link]) -> dict[str, dict[str, None]]:
    """Collect each name's parents. A group that holds only its namesake, like COCO's "person", is that class."""
    groups = {parent for parent, child in links if parent != child}
    parents: dict[str, dict[str, None]] = {name: {} for link in links for name in link if name is not None}
    for parent, child in links:
        if parent is not None and (parent != child or parent in groups):
            parents[child][parent] = None
    return parents


def _leaves(parents: Mapping[str, Collection[str]]) -> list[str]:
    inner = {parent for above in parents.values() for parent in above}
    return [name for name in parents if name not in inner]


def _any_in(names: Iterable[str], classes: Iterable[str]) -> bool:
    return not set(names).isdisjoint(classes)


def _reinterpreted(
    links: Sequence[Link], parents: Mapping[str, Collection[str]], classes: Sequence[str]
) -> Sequence[Link]:
    """Make sense of links in which no leaf is a class: they may point upwards, or give labels in place of names."""
    roots = [name for name, above in parents.items() if not above]
    if _any_in(roots, classes):
        return [_reversed(link) for link in links]
    by_label = {str(label): name for label, name in enumerate(classes)}
    if by_label.keys() >= set(_leaves(parents)):
        return [(parent, by_label.get(child, child)) for parent, child in links]
    return links


def _reversed(link: Link) -> Link:
    parent, child = link
    if parent is None:
        return link
    return child, parent


def _own_classes(leaves: Sequence[str]) -> tuple[str, ...]:
    """Take the leaves as the classes, in the order written, unless they are labels, as ``2`` or ``class 2``."""
    by_label = {label: name for name in leaves if (label := label_named(name)) is not None}
    if len(by_label) == len(leaves) and max(by_label) < MAX_CONCEPTS:
        return tuple(by_label.get(label, numbered(label)) for label in range(max(by_label) + 1))
    labels = tuple(map(str, range(len(leaves))))
    if set(labels) == set(leaves):
        return labels
    return tuple(leaves)
