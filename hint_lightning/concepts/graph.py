"""The directed acyclic graph under a hierarchy: depths, class sets, order and restriction, and how large it may be."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from hint_lightning.core.errors import ConfigurationError

# ImageNet-21k stays well below each of these.
MAX_CONCEPTS = 200_000
MAX_ENTRIES = 500_000  # lines, rows or links, as they are written
MAX_DEPTH = 64
MAX_MEMBERSHIPS = 5_000_000


def check_limit(amount: int, limit: int, what: str) -> None:
    """Refuse a hierarchy that has more than ``limit`` of something."""
    if amount > limit:
        raise ConfigurationError(f"The hierarchy is too large: it has more than {limit:,} {what}.")


class Concept(NamedTuple):
    """One node.

    Attributes:
        name: Unique in its hierarchy.
        parents: The names of the concepts directly above.
        labels: The classes that it holds itself, beside those of its descendants.
        aliases: Other names that it answers to, such as its WordNet id.
        familiarity: How often the name is used in this sense in everyday text; 0 if unknown, -1 if vague.
    """

    name: str
    parents: tuple[str, ...] = ()
    labels: tuple[int, ...] = ()
    aliases: tuple[str, ...] = ()
    familiarity: int = 0


class Graph:
    """Concepts in a given order, with what follows from their links.

    Attributes:
        nodes: The concepts by name.
        children: The names directly below each concept.
        depths: The longest way up to a root, so that a parent is always shallower than its child.
        members: All labels at or below each concept.
    """

    def __init__(self, concepts: Sequence[Concept]) -> None:
        check_limit(len(concepts), MAX_CONCEPTS, "concepts")
        self.nodes = {concept.name: concept for concept in concepts}
        self.children: dict[str, list[str]] = {name: [] for name in self.nodes}
        for concept in concepts:
            for parent in concept.parents:
                self.children[parent].append(concept.name)
        self.depths = self._depths()
        self.members = self._members()

    def _depths(self) -> dict[str, int]:
        depths: dict[str, int] = {}
        parents_first = TopologicalSorter({name: node.parents for name, node in self.nodes.items()})
        try:
            for name in parents_first.static_order():
                depths[name] = 1 + max((depths[parent] for parent in self.nodes[name].parents), default=-1)
                check_limit(depths[name] + 1, MAX_DEPTH, "levels")
        except CycleError as error:
            raise ConfigurationError(f"The hierarchy has a cycle: {' > '.join(error.args[1]):.500}.") from None
        return depths

    def _members(self) -> dict[str, frozenset[int]]:
        members: dict[str, frozenset[int]] = {}
        total = 0
        for name in reversed(self.depths):
            below = [members[child] for child in self.children[name]]
            total += sum(map(len, below))
            check_limit(total, MAX_MEMBERSHIPS, "pairs of a class and a link above it")
            members[name] = frozenset(self.nodes[name].labels).union(*below)
        return members

    def ancestors(self, name: str) -> set[str]:
        """Collect every concept above one."""
        found: set[str] = set()
        level = set(self.nodes[name].parents)
        while level:
            found |= level
            level = {parent for other in level for parent in self.nodes[other].parents} - found
        return found

    def depth_first(self) -> list[Concept]:
        """Order the concepts depth first, and siblings by their labels, leaving out those with no class.

        A concept with several parents goes under its deepest, and pulls the others in just before itself.
        """
        key = {name: (sorted(members), name) for name, members in self.members.items() if members}
        placed: dict[str, Concept] = {}
        walked: set[str] = set()

        def place(name: str) -> None:
            if name not in placed:
                parents = tuple(sorted(self.nodes[name].parents, key=key.__getitem__))
                for parent in parents:
                    place(parent)
                placed[name] = self.nodes[name]._replace(parents=parents)

        def walk(names: Iterable[str], depth: int) -> None:
            level = [name for name in names if name in key and self.depths[name] == depth]
            for name in sorted(level, key=key.__getitem__):
                if name not in walked:
                    walked.add(name)
                    place(name)
                    walk(self.children[name], depth + 1)

        walk(self.nodes, 0)
        return list(placed.values())

    def restricted(self, names: Sequence[str]) -> list[Concept]:
        """Keep some concepts, with their class sets, linked to their nearest kept ancestors."""
        places = {name: place for place, name in enumerate(names)}
        above = {name: self.ancestors(name) & places.keys() for name in names}
        parents = {}
        for name in names:
            further_up = [above[ancestor] for ancestor in above[name]]
            parents[name] = above[name].difference(*further_up)
        own = {name: set(self.members[name]) for name in names}
        for name in names:
            for parent in parents[name]:
                own[parent] -= self.members[name]
        inherited = self._aliases_of_dropped(places)
        return [
            self.nodes[name]._replace(
                parents=tuple(sorted(parents[name], key=places.__getitem__)),
                labels=tuple(sorted(own[name])),
                aliases=tuple(dict.fromkeys([*self.nodes[name].aliases, *inherited[name]])),
            )
            for name in names
        ]

    def _aliases_of_dropped(self, kept: Collection[str]) -> dict[str, list[str]]:
        """For each kept concept, the names of the dropped ones that have exactly its classes."""
        heirs = {self.members[name]: name for name in kept}
        aliases: dict[str, list[str]] = defaultdict(list)
        for name, node in self.nodes.items():
            if name not in kept and self.members[name] in heirs:
                aliases[heirs[self.members[name]]] += [name, *node.aliases]
        return aliases
