"""Saliency against captum, and regions against NumPy."""

import copy

import numpy as np
import pytest
import torch
from captum import attr
from torch import nn

from hint_lightning import ConfigurationError, HintWarning, explain
from hint_lightning.hint import saliency
from hint_lightning.hint.regions import AGGREGATIONS, responsible_regions, scale_maps
from hint_lightning.hint.saliency import LayerReader, LayerSaliency
from hint_lightning.model.layout.layouts import Layout
from hint_lightning.model.network import Network
from tests import tiny

IMAGES, LABELS = tiny.patches(6).tensors
LAYERS = ["early.1", "late.0"]  # an in-place ReLU follows the first


@pytest.fixture
def model():
    return tiny.network().eval()


@pytest.fixture
def twin(model):
    """The same network without in-place operations, which captum cannot handle."""
    twin = copy.deepcopy(model)
    twin.early[2].inplace = twin.late[2].inplace = False
    return twin


def probe(model, method, images=IMAGES, places=None):
    places = np.arange(len(images)) if places is None else places
    with (network := Network(model)).observing():
        layouts = dict.fromkeys(LAYERS, Layout("channels_first"))
        return LayerReader(network, layouts, method)(images, LABELS[places, None], places)


def gradient(twin, layer, images):
    method = attr.LayerGradientXActivation(twin, twin.get_submodule(layer), multiply_by_inputs=False)
    return method.attribute(images, target=LABELS)


@pytest.mark.parametrize("layer", LAYERS)
def test_features_gradient_and_gradient_x_input(model, twin, layer):
    module = twin.get_submodule(layer)
    found = probe(model, "gradient_x_input")[layer]
    torch.testing.assert_close(found.features, attr.LayerActivation(twin, module).attribute(IMAGES))
    torch.testing.assert_close(found.saliency[0], attr.LayerGradientXActivation(twin, module).attribute(IMAGES, LABELS))
    torch.testing.assert_close(probe(model, "gradient")[layer].saliency[0], gradient(twin, layer, IMAGES))
    assert found.features.min() < 0


@pytest.mark.filterwarnings("ignore:Setting backward hooks")
def test_guided_backprop(model, twin):
    found, rest = probe(model, "guided_backprop")["early.1"], nn.Sequential(twin.early[2], twin.late, twin.head)
    expected = attr.GuidedBackprop(rest).attribute(found.features.clone().requires_grad_(), target=LABELS)
    torch.testing.assert_close(found.saliency[0], expected)
    assert not torch.allclose(expected, gradient(twin, "early.1", IMAGES))


def test_integrated_gradients(model, twin):
    method = attr.InternalInfluence(twin, twin.late[0])
    mean_gradient = method.attribute(IMAGES, target=LABELS, n_steps=saliency.STEPS, method="riemann_middle")
    found = probe(model, "integrated_gradients")["late.0"]
    torch.testing.assert_close(found.saliency[0], mean_gradient * found.features)


def test_smoothgrad_is_the_mean_gradient_under_noise_whatever_the_batch(model, twin):
    noisy = list(saliency._noisy(IMAGES, np.arange(6), 0))
    ranges = IMAGES.flatten(1).amax(1) - IMAGES.flatten(1).amin(1)
    torch.testing.assert_close((torch.stack(noisy) - IMAGES).std((0, 2, 3, 4)), 0.15 * ranges, rtol=0.03, atol=0)
    found = probe(model, "smoothgrad")["late.0"].saliency[0]
    torch.testing.assert_close(found, torch.stack([gradient(twin, "late.0", images) for images in noisy]).mean(0))
    torch.testing.assert_close(
        probe(model, "smoothgrad", IMAGES[4:], np.array([4, 5]))["late.0"].saliency[0], found[4:]
    )


def test_a_users_function_gives_what_the_built_in_one_does(twin):
    def with_captum(model, images, labels, layer):
        return attr.LayerGradientXActivation(model, layer).attribute(images, target=labels)

    own, built_in = (explain(twin, tiny.loader(), layers="late", saliency=s) for s in (with_captum, "gradient_x_input"))
    tiny.assert_same_result(own.result, built_in.result)
    with pytest.raises(ConfigurationError, match="must return a tensor of shape"):
        explain(twin, tiny.loader(), layers="late", saliency=lambda model, images, labels, layer: images)


def test_guided_backprop_warns_without_a_relu(model):
    model.late[2] = nn.GELU()
    with pytest.warns(HintWarning, match="No ReLU"):
        explain(model, tiny.loader(), layers="early", saliency="guided_backprop")


REFERENCES = {
    "norm": lambda s: np.linalg.norm(s, axis=0),
    "filter_norm": lambda s: np.linalg.norm(np.where(s > 0, s, 0), axis=0),
    "max": lambda s: s.max(0),
    "abs_max": lambda s: np.abs(s).max(0),
    "abs_sum": lambda s: np.abs(s).sum(0),
    "sum": lambda s: s.sum(0),
}


@pytest.mark.parametrize("aggregation", AGGREGATIONS)
@pytest.mark.parametrize("threshold", [0.5, 0.8])
def test_regions_follow_the_paper(aggregation, threshold):
    values = torch.randn(3, 5, 14, 14, generator=torch.Generator().manual_seed(0))
    labels = torch.tensor([[2], [0], [1]])
    found = responsible_regions(LayerSaliency(values, [values]), labels, aggregation=aggregation, threshold=threshold)
    for one, label, classes in zip(values.numpy(), labels, found.classes, strict=True):
        merged = REFERENCES[aggregation](one).ravel()
        scaled = (merged - merged.min()) / (np.percentile(merged, 99) - merged.min())
        np.testing.assert_array_equal(classes, np.where(scaled >= threshold, label, -1))


def test_a_single_peak_is_scaled_and_a_flat_map_is_undefined():
    maps = torch.zeros(2, 400)
    maps[0, 7] = 3
    scaled = scale_maps(maps)
    assert scaled[0].nonzero().tolist() == [[7]]
    assert scaled[1].isnan().all()


def test_a_position_belongs_to_the_label_most_salient_there():
    first, second = (torch.tensor(values).view(1, 1, 1, 4) for values in ([1, 0.7, 0, 0], [0, 0.9, 1, 0]))
    found = responsible_regions(
        LayerSaliency(first, [first, second]), torch.tensor([[3, 5]]), aggregation="norm", threshold=0.5
    )
    assert found.classes.tolist() == [[3, 5, 5, -1]]
