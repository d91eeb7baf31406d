"""Random graphs, with networkx as the oracle."""

import csv
import json
import random

import networkx as nx
import pytest
import yaml

from hint_lightning.concepts import ConceptHierarchy

pytestmark = pytest.mark.parametrize("seed", range(25))


def random_case(seed, most_parents=3):
    """A graph, its classes (the leaves and a few inner nodes, shuffled), and the hierarchy built from them."""
    rng = random.Random(seed)
    names = [f"node {number}" for number in rng.sample(range(1000), rng.randint(6, 90))]
    graph = nx.DiGraph()
    graph.add_nodes_from(names)
    for place, name in enumerate(names[1:], 1):
        count = min(place, rng.choice([0, *[1] * 6, most_parents]))
        graph.add_edges_from((parent, name) for parent in rng.sample(names[:place], count))
    classes = [name for name in names if not graph.out_degree(name) or rng.random() < 0.1]
    rng.shuffle(classes)
    return graph, classes, ConceptHierarchy.from_dict(nx.to_dict_of_lists(graph), classes)


def labels_under(graph, classes, name):
    below = nx.descendants(graph, name) | {name}
    return [label for label, other in enumerate(classes) if other in below]


def test_queries(seed):
    graph, classes, hierarchy = random_case(seed)
    assert sorted(hierarchy.concepts) == sorted(graph)
    depths = {name: depth for depth, level in enumerate(nx.topological_generations(graph)) for name in level}
    for name, column in zip(graph, hierarchy.membership(list(graph)).T, strict=True):
        assert hierarchy.classes_of(name) == column.nonzero()[:, 0].tolist() == labels_under(graph, classes, name)
        assert set(hierarchy.parents(name)) == set(graph.predecessors(name))
        assert set(hierarchy.children(name)) == set(graph.successors(name))
        assert hierarchy.depth(name) == depths[name]
        assert {other for other in graph if hierarchy.is_ancestor(other, name)} == nx.ancestors(graph, name)
    assert all(hierarchy.concepts.index(parent) < hierarchy.concepts.index(child) for parent, child in graph.edges)


def test_in_a_forest_descendants_follow_their_concept_directly(seed):
    graph, _, hierarchy = random_case(seed, most_parents=1)
    for place, name in enumerate(hierarchy.concepts, 1):
        below = nx.descendants(graph, name)
        assert set(hierarchy.concepts[place : place + len(below)]) == below


def test_selection(seed):
    graph, classes, hierarchy = random_case(seed)
    distinct = {tuple(labels_under(graph, classes, name)) for name in graph} - {tuple(range(len(classes)))}
    every, readable = hierarchy.select("all"), hierarchy.select(None)
    assert sorted(tuple(hierarchy.classes_of(name)) for name in every) == sorted(distinct)
    assert readable == [name for name in every if name in readable]
    assert len(readable) == min(32, len(every))


def test_restriction_and_json(seed):
    graph, classes, hierarchy = random_case(seed)
    names = random.Random(seed).sample(list(graph), len(graph) // 2)
    kept = ConceptHierarchy.from_json(json.loads(json.dumps(hierarchy.restricted_to(names).to_json())))
    reduced = nx.transitive_reduction(nx.transitive_closure_dag(graph).subgraph(names))
    assert kept == hierarchy.restricted_to(names)
    assert (kept.classes, kept.concepts) == (tuple(classes), tuple(names))
    assert {(parent, name) for name in names for parent in kept.parents(name)} == set(reduced.edges)
    kept_sets = [labels_under(graph, classes, name) for name in names]
    for name in graph:
        labels = labels_under(graph, classes, name)
        assert kept.classes_of(name) == labels if labels in kept_sets else name not in kept


def test_every_format_gives_the_same_hierarchy(seed, tmp_path):
    graph, classes, hierarchy = random_case(seed)
    roots = [name for name in graph if not graph.in_degree(name)]

    def nested(names):
        return {name: nested(graph[name]) for name in names}

    def paths(names):
        return [[name, *rest] for name in names for rest in paths(graph[name]) or [[]]]

    def outline(names, indent):
        return "".join(f"{indent}{name}\n{outline(graph[name], indent + '  ')}" for name in names)

    (tmp_path / "flat.json").write_text(json.dumps(nx.to_dict_of_lists(graph), sort_keys=True))
    (tmp_path / "nested.yaml").write_text(yaml.safe_dump(nested(roots)))
    (tmp_path / "outline.txt").write_text(outline(roots, ""))
    tables = {
        "pairs": [["child", "parent"], *(edge[::-1] for edge in graph.edges)],
        "bare_pairs": [edge[::-1] for edge in graph.edges],
        "levels": paths(roots),
        "upwards": [path[::-1] for path in paths(roots)],
    }
    for name, rows in tables.items():
        with (tmp_path / f"{name}.csv").open("w", newline="") as file:
            csv.writer(file).writerows(rows)
    for file in tmp_path.iterdir():
        assert ConceptHierarchy.from_file(file, classes) == hierarchy, file.name
