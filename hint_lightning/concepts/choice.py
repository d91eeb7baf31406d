"""Which concepts are analysed when the user names none."""

import math
from collections.abc import Sequence

from hint_lightning.concepts.graph import Graph

READABLE = 32
_SHORTLIST = 512
_FAMILIAR = 50  # uses beyond this many make a word no more familiar


def distinct_concepts(graph: Graph, class_count: int) -> list[str]:
    """Take one concept for each class set that leaves some class out: the class itself, or the most familiar name."""

    def preference(name: str) -> tuple[bool, int, int]:
        return not graph.children[name], graph.nodes[name].familiarity, graph.depths[name]

    best = {graph.members[name]: name for name in sorted(graph.nodes, key=preference)}
    chosen = {name for members, name in best.items() if len(members) < class_count or class_count == 1}
    return [name for name in graph.nodes if name in chosen]


def readable_concepts(graph: Graph, class_count: int) -> list[str]:
    """Take at most `READABLE` concepts: groups first, then single classes, evenly spread, while there is room."""
    candidates = distinct_concepts(graph, class_count)
    groups = _varied(graph, [name for name in candidates if len(graph.members[name]) > 1], class_count)
    singles = _spread([name for name in candidates if len(graph.members[name]) == 1], READABLE - len(groups))
    chosen = {*groups, *singles}
    return [name for name in candidates if name in chosen]


def _varied(graph: Graph, groups: Sequence[str], class_count: int) -> list[str]:
    """Pick large, familiar groups one by one, marking down those that nearly repeat an earlier pick or everything."""
    merit = {name: _merit(len(graph.members[name]), graph.nodes[name].familiarity) for name in groups}
    shortlist = sorted(groups, key=merit.__getitem__, reverse=True)[:_SHORTLIST]
    overlap = {name: len(graph.members[name]) / class_count for name in shortlist}
    picks: list[str] = []
    while overlap and len(picks) < READABLE:
        pick = max(overlap, key=lambda name: merit[name] * (1 - overlap[name] ** 4))
        picks.append(pick)
        del overlap[pick]
        for name in overlap:
            overlap[name] = max(overlap[name], _jaccard(graph.members[name], graph.members[pick]))
    return picks


def _merit(size: int, familiarity: int) -> float:
    return 0.0 if familiarity < 0 else math.log(size) + 0.5 * math.log1p(min(familiarity, _FAMILIAR))


def _jaccard(first: frozenset[int], second: frozenset[int]) -> float:
    shared = len(first & second)
    return shared / (len(first) + len(second) - shared)


def _spread(names: Sequence[str], count: int) -> list[str]:
    count = min(count, len(names))
    return [names[(2 * place + 1) * len(names) // (2 * count)] for place in range(count)]
