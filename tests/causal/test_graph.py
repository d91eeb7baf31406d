import random

import pytest
import torch
from torch.testing import assert_close

from hint_lightning.causal import CausalGraph
from hint_lightning.causal.graph import check_size
from hint_lightning.core.errors import ConfigurationError
from tests.causal.graphs import confounded, enumerate_probability, nodes_of, random_graph

A, B = ("layer", 0), ("layer", 1)


def random_queries(graph, seed, count):
    rng, nodes = random.Random(seed), nodes_of(graph)
    for _ in range(count):
        target, *others = rng.sample(list(nodes), rng.randint(1, min(5, len(nodes))))
        values, cut = [(node, rng.randrange(nodes[node])) for node in others], rng.randint(0, len(others))
        yield target, dict(values[:cut]), dict(values[cut:])


def pgmpy_probability(graph, target, do, given):
    from pgmpy.factors.discrete import TabularCPD
    from pgmpy.inference import VariableElimination
    from pgmpy.models import DiscreteBayesianNetwork

    sizes = nodes_of(graph)
    families, parents = [("label", graph.prior[None], [])], ["label"]
    for layer, table in graph.tables.items():
        families += [((layer, k), torch.stack([1 - high, high], 1), parents) for k, high in enumerate(table.T)]
        parents = [(layer, k) for k in range(table.shape[1])]
    families.append(("prediction", graph.outcome, parents))
    model = DiscreteBayesianNetwork([(str(parent), str(node)) for node, _, above in families for parent in above])
    for node, table, above in families:
        evidence = [[str(parent) for parent in above], [sizes[parent] for parent in above]] if above else []
        model.add_cpds(TabularCPD(str(node), sizes[node], table.T.numpy(), *evidence))
    evidence = {str(node): value for node, value in {**do, **given}.items()}
    cut = model.do([str(node) for node in do]) if do else model
    return torch.from_numpy(VariableElimination(cut).query([str(target)], evidence, show_progress=False).values)


def test_seeing_differs_from_doing():
    graph = confounded()
    # P(A | B) = 0.8 * 0.9 + 0.2 * 0.1 = 0.74, and the prediction follows A 95 times in 100.
    assert graph.probability("prediction", given={B: 1})[1] == pytest.approx(0.74 * 0.95 + 0.26 * 0.05)
    assert graph.probability("prediction", do={B: 1})[1] == pytest.approx(0.5)
    assert graph.probability("prediction", do={A: 1})[1] == pytest.approx(0.95)
    assert graph.probability("label", given={A: 1})[1] == pytest.approx(0.9)
    assert graph.probability("label", do={A: 1})[1] == pytest.approx(0.5)


@pytest.mark.parametrize("oracle", [enumerate_probability, pgmpy_probability])
@pytest.mark.parametrize("graph", [confounded(), random_graph(0), random_graph(1, (3, 2), 2)], ids=repr)
def test_inference_equals_an_oracle(graph, oracle):
    nodes = len(nodes_of(graph))
    queries = [("prediction", {graph.concepts[1]: 1}, {}), ("prediction", {}, {graph.concepts[1]: 1})]
    for target, do, given in [*queries, *random_queries(graph, nodes, 25)]:
        expected = oracle(graph, target, do, given)
        assert_close(graph.probability(target, do=do, given=given), expected, rtol=0, atol=1e-12)


def test_a_node_may_be_its_own_evidence():
    assert confounded().probability(A, given={A: 1}).tolist() == [0, 1]
    assert confounded().probability(A, do={A: 0}).tolist() == [1, 0]


def test_the_widest_layer_is_exact():
    high = torch.linspace(0.1, 0.9, 16, dtype=torch.float64)
    last = (torch.arange(2**16) % 2).double()
    graph = CausalGraph(torch.ones(1), {"wide": high[None]}, torch.stack([1 - last, last], 1))
    assert graph.probability("prediction")[1] == pytest.approx(0.9)
    assert graph.probability(("wide", 3), given={"prediction": 1})[1] == pytest.approx(float(high[3]))


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ({"node": ("layr", 0)}, "Nearest names: 'layer'"),
        ({"node": ("layer", 2)}, "from 0 to 1; got 2"),
        ({"node": "output"}, "A node is"),
        ({"node": "prediction", "do": {A: 2}}, "from 0 to 1; got 2"),
        ({"node": "prediction", "given": {"label": -1}}, "from 0 to 1; got -1"),
        ({"node": "prediction", "do": {A: 1}, "given": {A: 0}}, "probability 0"),
    ],
)
def test_bad_queries_are_refused(query, message):
    with pytest.raises(ConfigurationError, match=message):
        confounded().probability(**query)


def test_tables_must_fit_their_parents():
    graph = confounded()
    with pytest.raises(ConfigurationError, match=r"\[2, 4\]; got \[2, 3\]"):
        CausalGraph(graph.prior, graph.tables, graph.outcome[:3])


def test_the_limit_on_concepts_falls_with_many_classes():
    check_size({"a": 16, "b": 14}, classes=1000)
    with pytest.raises(ConfigurationError, match="15 at layer 'b', where the limit before 1000 classes is 14"):
        check_size({"a": 16, "b": 15}, classes=1000)
