"""Circuits against known wiring, and against really replacing neurons."""

import copy

import pytest
import torch
from torch import nn
from torch.utils.data import TensorDataset
from torchvision.models import VisionTransformer

from hint_lightning import ConfigurationError, HintWarning
from hint_lightning.hint import trace_circuit
from tests import tiny, wired

IMAGES, LABELS = wired.DATA.tensors


def traced(model, layers, concept="dog", data=wired.DATA, loader=None, **options):
    options = {"layers": layers, "hierarchy": tiny.HIERARCHY, "progress": False, **options}
    return trace_circuit(model, tiny.loader(data, 50) if loader is None else loader, concept, **options)


@torch.no_grad()
def real_weight(model, edge, share=1.0):
    """Move the lower neuron towards its mean, and let only the upper neuron feel it."""
    seen, upper = [], model.get_submodule(edge.upper_layer)
    images, axis = IMAGES.to(next(model.parameters()).dtype), -1 if isinstance(model, wired.Tokens) else 1
    with upper.register_forward_hook(lambda _, __, output: seen.append(output.clone())):
        whole = wired.replaced(model, edge.lower_layer, [], images)
        wired.replaced(model, edge.lower_layer, [edge.lower], images, share)
    seen[0].select(axis, edge.upper).copy_(seen[1].select(axis, edge.upper))
    with upper.register_forward_hook(lambda *_: seen[0]):
        lost = (whole - model(images))[torch.arange(len(LABELS)), LABELS]
    return float(wired.contrast(lost, LABELS, "dog")) / share


def test_the_circuit_equals_the_wiring():
    model = wired.network()
    circuit = traced(model, ["mixed", "colours"])
    assert list(circuit.nodes.items()) == [("colours", [0, 1]), ("mixed", [0, 1])]
    assert {(edge.lower, edge.upper) for edge in circuit.edges} == {pair for pair in wired.WIRING if pair[1] < 2}
    assert [edge.weight for edge in circuit.edges] == pytest.approx(
        [real_weight(model, e) for e in circuit.edges], 1e-3
    )
    result = wired.explained(model, "colours")
    sums = circuit.to_dataframe().groupby("lower").weight.sum().tolist()
    assert sums == pytest.approx(list(circuit.reliance["colours"].values()), 1e-4)
    assert sums == pytest.approx(result.reliance[:2, result.column("dog")].tolist(), 1e-4)
    assert (circuit.images, circuit.other_images) == (40, 80)
    assert (circuit.crops["colours"].of(0).int() - result.crops.of(0)).abs().max() <= 2  # rounded to bytes twice


def test_a_head_that_reads_nothing_has_no_circuit():
    model = wired.network()
    model.head.weight.data.zero_()
    circuit = traced(model, ["colours", "mixed"])
    assert (circuit.nodes, circuit.edges) == ({"colours": [], "mixed": []}, [])


@pytest.mark.parametrize(
    ("model", "layers", "layout"),
    [
        (tiny.network(), ["early.0", "early", "late"], None),
        (wired.Tokens(), ["first", "second"], "tokens:1"),
        (wired.Tokens(batch_first=False), ["first", "second"], "tokens_first:1"),
    ],
)
def test_an_edge_is_the_slope_of_the_real_effect(model, layers, layout):
    model = model.double()
    circuit = traced(model, layers, top=3, layouts=layout and dict.fromkeys(layers, layout))
    assert {edge.lower_layer for edge in circuit.edges} == set(layers[:-1])
    expected = [real_weight(model, edge, share=1e-6) for edge in circuit.edges]
    assert [edge.weight for edge in circuit.edges] == pytest.approx(expected, rel=2e-3, abs=1e-7)


def test_a_transformers_last_block_counts_through_its_class_token():
    torch.manual_seed(0)
    model = VisionTransformer(12, 4, num_layers=2, num_heads=2, hidden_dim=8, mlp_dim=16, num_classes=6)
    nn.init.normal_(model.heads.head.weight)
    circuit = traced(model, [f"encoder.layers.encoder_layer_{block}" for block in (0, 1)], top=2)
    assert len(circuit.edges) == 4
    assert all(len(circuit.crops[layer].of(n)) == 4 for layer, own in circuit.nodes.items() for n in own)


def test_the_model_and_the_generators_are_left_alone_and_a_stream_is_read_once():
    model = tiny.network().train()
    before, batches = copy.deepcopy(model), list(tiny.loader(wired.DATA, 7))
    state = torch.get_rng_state()
    with torch.inference_mode():
        found = traced(model, None, loader=iter(batches))
    tiny.assert_same_weights(model, before)
    assert (model.training, tiny.hooks_on(model), torch.get_rng_state().equal(state)) == (True, 0, True)
    assert all(parameter.requires_grad and parameter.grad is None for parameter in model.parameters())
    expected = traced(model, ["early", "late"])
    assert found.nodes == expected.nodes
    assert [e.weight for e in found.edges] == pytest.approx([e.weight for e in expected.edges], abs=1e-7)


def test_left_out_images_are_counted_and_change_nothing():
    layers, labels = ["colours", "mixed"], torch.cat([LABELS, torch.tensor([0, 3, -1])])
    data = TensorDataset(torch.cat([IMAGES, IMAGES[:2] * torch.nan, IMAGES[:1]]), labels)
    with pytest.warns(HintWarning) as caught:
        found = traced(wired.network(), layers, data=data)
    assert [str(warning.message)[:24] for warning in caught] == ["1 of 123 images have no ", "2 images have NaN or inf"]
    expected = traced(wired.network(), layers)
    assert [e.weight for e in found.edges] == pytest.approx([e.weight for e in expected.edges], rel=1e-4)
    with pytest.warns(HintWarning, match="rests on only"):
        few = traced(wired.network(), layers, max_images=15)
    assert few.images + few.other_images == 15


def test_an_outsized_channel_of_a_transformer_is_left_out(recwarn):
    model, layouts = wired.Tokens(), {"first": "tokens:1", "second": "tokens:1"}
    best = traced(model, list(layouts), layouts=layouts).nodes["first"][0]
    assert not [warning for warning in recwarn if "as large as most" in str(warning.message)]
    model.embed.weight.data[best] *= 100
    with pytest.warns(HintWarning, match=f"In first, neurons {best} are over 20 times"):
        assert best not in traced(model, list(layouts), layouts=layouts).nodes["first"]


class Forked(nn.Module):
    def __init__(self):
        super().__init__()
        self.left, self.right, self.unread = (nn.Conv2d(3, 6, 1) for _ in range(3))

    def forward(self, images):
        return ((self.left(images) + self.right(images)).mean((2, 3)), self.unread(images))[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layers": "late"}, "two or more layers; got 'late'"),
        ({"layers": ["late", "late"]}, "two or more layers"),
        ({"layers": ["erly", "late"]}, "Nearest names: 'early'"),
        ({"concept": "dogg"}, "Nearest names: 'dog'"),
        ({"concept": ["dog"]}, "one concept's name"),
        ({"top": 0}, "top must be"),
        ({"loader": []}, "gave no images"),
        ({"data": TensorDataset(IMAGES, LABELS % 2)}, "120 usable images of 'dog' and 0 of other classes"),
        ({"data": TensorDataset(IMAGES, torch.arange(120) // 18)}, "Label 6 is out of range"),
        ({"model": Forked(), "layers": ["left", "right"]}, "from layer 'right' back to layer 'left'"),
        ({"model": Forked(), "layers": ["left", "unread"]}, "from the logits back to layer 'unread'"),
    ],
)
def test_wrong_input_names_its_cause(options, message):
    with pytest.raises(ConfigurationError, match=message):
        traced(**{"model": tiny.network(), "layers": ["early", "late"], **options})
