"""Which concepts are analysed when the user names none."""

import math
from collections.abc import Sequence

from hint_lightning.concepts.graph import Graph

_MOST_CONCEPTS = 32
_SHORTLIST = 512
_FAMILIAR = 50  # uses beyond this many make a word no more familiar


def distinct_concepts(graph: Graph, class_count: int) -> list[str]:
    """Take one concept for each class set that leaves some class out: the class itself, or the most familiar name."""

    def preference(name: str) -> tuple[bool, int, int]:
        return not graph.children[name], graph.nodes[name].familiarity, graph.depths[name]

    best = {graph.members[name]: name for name in sorted(graph.nodes, key=preference)}
    chosen = {name for members, name in best.items() if len(members) < class_count or class_count == 1}
    return [name for name in graph.nodes if name in chosen]


def default_concepts(graph: Graph, class_count: int) -> list[str]:
    """Take at most 32 concepts: groups first, and then single classes, evenly spread."""
    candidates = distinct_concepts(graph, class_count)
    all_groups = [name for name in candidates if len(graph.members[name]) > 1]
    all_singles = [name for name in candidates if len(graph.members[name]) == 1]
    groups = _varied(graph, all_groups, class_count)
    singles = _evenly_spread(all_singles, _MOST_CONCEPTS - len(groups))
    chosen = {*groups, *singles}
    return [name for name in candidates if name in chosen]


def _varied(graph: Graph, groups: Sequence[str], class_count: int) -> list[str]:
    """Pick large, familiar groups one by one. Those that nearly repeat an earlier pick, or everything, lose merit."""
    merit = {name: _merit(len(graph.members[name]), graph.nodes[name].familiarity) for name in groups}
    shortlist = sorted(groups, key=merit.__getitem__, reverse=True)[:_SHORTLIST]
    overlap = {name: len(graph.members[name]) / class_count for name in shortlist}
    picks: list[str] = []
    while overlap and len(picks) < _MOST_CONCEPTS:
        pick = max(overlap, key=lambda name: merit[name] * (1 - overlap[name] ** 4))
        picks.append(pick)
        del overlap[pick]
        for name in overlap:
            overlap[name] = max(overlap[name], _jaccard(graph.members[name], graph.members[pick]))
    return picks


def _merit(size: int, familiarity: int) -> float:
    if familiarity < 0:  # a vague word, such as "entity"
        return 0.0
    return math.log(size) + 0.5 * math.log1p(min(familiarity, _FAMILIAR))


def _jaccard(first: frozenset[int], second: frozenset[int]) -> float:
    shared = len(first & second)
    return shared / (len(first) + len(second) - shared)


def _evenly_spread(names: Sequence[str], count: int) -> list[str]:
    count = min(count, len(names))
    return [names[(2 * place + 1) * len(names) // (2 * count)] for place in range(count)]
