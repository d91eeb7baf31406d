"""Graphs for tests, and inference on them by writing out the whole joint distribution."""

import itertools

import torch

from hint_lightning.causal import CausalGraph


def confounded():
    """The label drives A and B alike; only A reaches the prediction."""
    prior = torch.tensor([0.5, 0.5], dtype=torch.float64)
    concepts = torch.tensor([[0.1, 0.2], [0.9, 0.8]], dtype=torch.float64)
    outcome = torch.tensor([[0.95, 0.05], [0.95, 0.05], [0.05, 0.95], [0.05, 0.95]], dtype=torch.float64)
    return CausalGraph(prior, {"layer": concepts}, outcome)


def random_graph(seed, counts=(2, 3, 1), classes=3):
    generator = torch.Generator().manual_seed(seed)

    def draw(*shape):
        return torch.rand(*shape, generator=generator, dtype=torch.float64) * 0.98 + 0.01

    rows = [classes, *(2**count for count in counts)]
    tables = {f"layer{depth}": draw(rows[depth], count) for depth, count in enumerate(counts)}
    prior, outcome = draw(classes), draw(rows[-1], classes)
    return CausalGraph(prior / prior.sum(), tables, outcome / outcome.sum(1, keepdim=True))


def nodes_of(graph):
    """Every node with its number of values."""
    return {"label": len(graph.prior), **dict.fromkeys(graph.concepts, 2), "prediction": graph.outcome.shape[1]}


def enumerate_probability(graph, target, do=None, given=None):
    do, given, nodes = do or {}, given or {}, nodes_of(graph)
    totals = [0.0] * nodes[target]
    for values in itertools.product(*map(range, nodes.values())):
        world = dict(zip(nodes, values, strict=True))
        if any(world[node] != value for node, value in [*do.items(), *given.items()]):
            continue
        weight = 1.0
        for node, factor in _factors(graph, world):
            weight *= 1.0 if node in do else float(factor)
        totals[world[target]] += weight
    return torch.tensor(totals, dtype=torch.float64) / sum(totals)


def _factors(graph, world):
    row = world["label"]
    yield "label", graph.prior[row]
    for layer, table in graph.tables.items():
        levels = [world[layer, index] for index in range(table.shape[1])]
        for index, level in enumerate(levels):
            yield (layer, index), table[row, index] if level else 1 - table[row, index]
        row = int("".join(map(str, levels)), 2)
    yield "prediction", graph.outcome[row, world["prediction"]]
