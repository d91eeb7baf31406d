"""From names as users write them to concepts: nested mappings, spelling, and the match with the classes."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from numbers import Real

from hint_lightning.concepts.graph import Concept, Graph
from hint_lightning.concepts.limits import MAX_CONCEPTS, MAX_DEPTH, MAX_ENTRIES, check_limit
from hint_lightning.concepts.names import ambiguous_name, by_folded, class_names, clean, fold, repeated
from hint_lightning.core.errors import ConfigurationError, UnknownNameError, listing, unknown_name, warn

Link = tuple[str | None, str]
"""A parent and its child; with no parent, it only says that the child exists."""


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
    links: Sequence[Link], classes: Iterable[object] | None, *, wider: bool = False
) -> tuple[Sequence[str], list[Concept]]:
    """Match links with the classes.

    Args:
        links: As written; letter case, spaces, hyphens and underscores need not agree.
        classes: The class names in label order, or None to take the leaves as written.
        wider: Allow leaves beyond the classes, with a warning, if every class is linked and so none is misspelt.

    Returns:
        The classes and the concepts. A class that no link mentions stands alone.
    """
    if not links:
        raise ConfigurationError("The hierarchy is empty.")
    known = () if classes is None else class_names(classes)
    parents = _parents(_respelled(links, known))
    if known and not _any_in(_leaves(parents), known):
        parents = _parents(_respelled(_reinterpreted(links, parents, known), known))
    Graph([Concept(name, tuple(above)) for name, above in parents.items()])  # a cycle hides leaves: report it first
    leaves = _leaves(parents)
    known = known or _own_classes(leaves)
    labels = {name: (label,) for label, name in enumerate(known)}
    strays = [leaf for leaf in leaves if leaf not in labels]
    if strays and wider and labels.keys() <= parents.keys():
        warn(f"These names in the hierarchy are no classes and have none under them; left out: {listing(strays, 5)}.")
    elif strays:
        others = f" Also unknown: {listing(strays[1:])}." if strays[1:] else ""
        message = f"{unknown_name('class', strays[0], known)} A name with nothing under it must be a class.{others}"
        raise UnknownNameError(message)
    return known, [Concept(name, tuple(parents.get(name, ())), labels.get(name, ())) for name in parents | labels]


def _respelled(links: Sequence[Link], classes: Sequence[str]) -> list[Link]:
    """Spell each name one way: as its class does, else as where it first appears."""
    written = dict.fromkeys(name for link in links for name in link if name is not None)
    check_limit(len(written), MAX_CONCEPTS, "concepts")
    inner = {parent for parent, _ in links}
    exact, similar = set(classes), by_folded((name, name) for name in classes)
    first: dict[str, str] = {}

    def respell(name: str) -> str:
        if name in exact:
            return name
        # Beside a class "dog" that is spelled out, a parent "Dog" is a concept of its own.
        matches = [match for match in similar.get(fold(name), ()) if name not in inner or match not in written]
        if len(matches) > 1:
            raise ambiguous_name(name, matches)
        return matches[0] if matches else first.setdefault(fold(name), name)

    spelling = {name: respell(name) for name in written}
    return [(parent and spelling[parent], spelling[child]) for parent, child in links]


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
    if _any_in((name for name, above in parents.items() if not above), classes):
        return [(parent, child) if parent is None else (child, parent) for parent, child in links]
    by_label = {str(label): name for label, name in enumerate(classes)}
    if by_label.keys() >= set(_leaves(parents)):
        return [(parent, by_label.get(child, child)) for parent, child in links]
    return links


def _own_classes(leaves: Sequence[str]) -> tuple[str, ...]:
    """Take the leaves as the classes, in the order written, unless they are the labels 0, 1, 2 and so on."""
    labels = tuple(map(str, range(len(leaves))))
    return labels if set(labels) == set(leaves) else tuple(leaves)
