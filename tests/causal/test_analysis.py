"""`explain_causes` on the models and data that users have."""

import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset
from torchvision.models import VisionTransformer
from torchvision.models.resnet import BasicBlock

from hint_lightning.causal import LossWeights, explain_causes, network
from hint_lightning.core.errors import ConfigurationError, HintWarning
from hint_lightning.reporting.causal import report
from hint_lightning.synthetic.patches import Patches, PatchNet, WiredPatchNet
from tests import tiny

pytestmark = pytest.mark.filterwarnings("ignore::hint_lightning.core.errors.HintWarning")

DATA = Patches.generate(48)
IMAGES, LABELS = DATA.images, DATA.present[:, 0].long()


def run(model, images=IMAGES, labels=LABELS, batch_size=16, **options):
    loader = DataLoader(TensorDataset(images, labels), batch_size)
    return explain_causes(model, loader, **{"n_concepts": 3, "steps": 6, "trials": 64, **options})


def assert_same(first, second, tolerance=0.0):
    tensors = [{k: v for k, v in r.to_record().tensors.items() if v.is_floating_point()} for r in (first, second)]
    assert_close(*tensors, rtol=0, atol=tolerance, equal_nan=True)


def seeded(build):
    torch.manual_seed(0)
    return build()


def resnet():
    stem = nn.Conv2d(3, 4, 4, 4)
    return nn.Sequential(stem, BasicBlock(4, 4), nn.Dropout(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 2))


def transformer():
    model = VisionTransformer(32, 8, num_layers=3, num_heads=1, hidden_dim=8, mlp_dim=8, num_classes=2)
    nn.init.normal_(model.heads.head.weight)
    return model


class Frozen(PatchNet):
    def forward(self, images):
        with torch.no_grad():
            features = self.stage2(self.stage1(images))
        return self.head(features.mean(dim=(2, 3)))


class CountsImages(PatchNet):
    def forward(self, images):
        return self.head(self.stage2(self.stage1(images)).view(len(images), 16, 64).mean(dim=2))


def test_the_model_and_the_random_state_are_untouched_and_the_result_repeats():
    model = seeded(resnet)
    before, state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    first = run(model)
    assert torch.equal(torch.get_rng_state(), state)
    assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert all(p.requires_grad and p.grad is None for p in model.parameters())
    assert all(module.training and not module._forward_hooks for module in model.modules())
    with torch.inference_mode():
        assert_same(run(model, batch_size=7), first)
    assert not torch.equal(run(model, seed=1).graph.outcome, first.graph.outcome)


def test_the_deep_loss_keeps_a_faint_neuron_that_decides_over_a_loud_one_that_does_not():
    inputs = torch.rand(256, 2, generator=torch.Generator().manual_seed(0)).lt(0.4) * torch.tensor([3.0, 1.0])
    model = nn.Sequential(nn.Identity(), nn.Linear(2, 2))
    model[1].load_state_dict({"weight": torch.tensor([[0.0, 0.0], [0.0, 8.0]]), "bias": torch.tensor([4.0, 0.0])})
    options = {"layers": "0", "n_concepts": 1, "steps": 200}
    assert run(model, inputs, inputs[:, 1], **options).agreement == 1
    assert run(model, inputs, inputs[:, 1], loss_weights=LossWeights(deep=0), **options).agreement < 0.8


@pytest.mark.parametrize("variant", [Frozen, CountsImages])
def test_the_way_forward_is_written_makes_no_difference(variant):
    layers = ["stage1", "stage2"]
    assert_same(run(seeded(variant), layers=layers), run(seeded(PatchNet), layers=layers), 1e-4)


def test_an_in_place_relu_after_the_layer_makes_no_difference():
    model = seeded(PatchNet)
    expected = run(model, layers="stage1.0")
    model.stage1[1].inplace = True
    assert_same(run(model, layers="stage1.0"), expected)


def test_kept_activations_spare_the_early_layers_and_change_nothing(monkeypatch):
    model, spy = seeded(PatchNet), tiny.Spy()
    seen = spy.seen
    model.stage1.register_forward_hook(lambda module, inputs, output: spy.seen.append(len(output)))
    quick, quick_images = run(model, trials=1000), sum(seen)
    monkeypatch.setattr(network, "_CACHE_BYTES", 0)
    seen.clear()
    assert_same(run(model, trials=1000), quick, 1e-4)
    assert quick_images < sum(seen) / 3


def test_nothing_passes_a_transformers_concepts_in_the_class_token():
    model = seeded(transformer)
    result = run(model)
    assert list(result.layers) == ["encoder.layers.encoder_layer_1"]
    logits = result.intervene(model, IMAGES, result.graph.concepts)
    assert_close(logits, logits[:1].expand_as(logits))
    assert result.layers["encoder.layers.encoder_layer_1"].shown_maps.shape[2:] == (4, 4)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64])
def test_other_precisions(dtype):
    result = run(WiredPatchNet().to(dtype), layers="parts", trials=2000)
    assert (result.agreement, result.ranking[0].effect) == (1, pytest.approx(0.5, abs=0.1))


def test_a_single_logit_and_dict_batches():
    batches = [{"pixel_values": IMAGES, "labels": LABELS.float()}]
    options = {"layers": "parts", "n_concepts": None, "trials": 500}
    result = explain_causes(WiredPatchNet(), batches, logits_fn=lambda model, x: model(x)[:, 1], **options)
    assert (result.ranking[0].concept, result.ranking[0].favours) == (("parts", 0), "1")
    probabilities = result.intervene(WiredPatchNet(), IMAGES).softmax(dim=1)[:, 1]
    assert_close(probabilities, WiredPatchNet()(IMAGES)[:, 1].sigmoid())


def test_a_list_of_batches_is_sampled_like_a_loader():
    batches, options = list(zip(IMAGES.split(16), LABELS.split(16), strict=True)), {"max_images": 16, "trials": 64}
    listed = explain_causes(WiredPatchNet(), batches, n_concepts=None, **options)
    assert_same(listed, run(WiredPatchNet(), n_concepts=None, **options), 1e-6)


def test_imagenet_ids_become_words():
    data = TensorDataset(IMAGES, LABELS)
    data.classes = ["n01443537", "n07747607"]
    result = explain_causes(WiredPatchNet(), DataLoader(data, 16), n_concepts=None, trials=64)
    assert result.classes == ("goldfish", "orange")


def test_unlabelled_images_take_the_networks_prediction_as_their_label():
    assert_same(run(WiredPatchNet(), labels=torch.full_like(LABELS, -1)), run(WiredPatchNet()))


def test_inputs_that_are_not_pictures():
    model = seeded(lambda: nn.Sequential(nn.Linear(2, 5), nn.ReLU(), nn.Linear(5, 2)))
    result = run(model, DATA.present.float(), n_concepts={"1": 2})
    assert result.layers["1"].effects.shape == (2, 2, 2)
    assert list(report(result).pictures) == ["ranking", "graph"]


def test_tensors_are_made_on_the_inputs_device():
    model, loader = seeded(PatchNet), [(IMAGES, LABELS)]
    options = {"n_concepts": 2, "steps": 2, "trials": 32}
    expected = explain_causes(model, loader, **options)
    with torch.device("meta"):
        result = explain_causes(model, loader, **options)
        effects = result.image_effects(model, IMAGES[0])
    assert_same(result, expected)
    assert effects == expected.image_effects(model, IMAGES[0])


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_finds_the_same_cause():
    model = WiredPatchNet().cuda()
    result = run(model, layers=["colours", "parts"], trials=2000)
    assert (result.agreement, result.ranking[0].effect) == (1, pytest.approx(0.5, abs=0.1))
    assert result.concept_maps(model, IMAGES.cuda(), result.ranking[0].concept).is_cuda


def test_low_agreement_warns():
    model = nn.Sequential(nn.Linear(6, 6, bias=False), nn.Identity())
    nn.init.eye_(model[0].weight)
    labels = torch.arange(96) % 6
    with pytest.warns(HintWarning, match="agrees with the original on only"):
        result = run(model, torch.eye(6)[labels], labels, layers="0", n_concepts=1)
    assert result.agreement < 0.8


def test_a_constant_network_and_several_labels_warn():
    model = WiredPatchNet()
    nn.init.zeros_(model.head.weight)
    result = run(model, labels=DATA.present.float(), layers="parts")
    assert [note.split(",")[0].split(".")[0] for note in result.notes] == [
        "19 of 48 images have no label (a negative one",
        "The network predicts one class for every image",
        "Some images have several labels",
    ]
    assert result.ranking[0].effect == pytest.approx(0, abs=1e-5)


def test_a_graph_that_misjudges_zeroing_warns():
    # The prediction needs a little of the neuron, which both of its natural levels exceed.
    model = nn.Sequential(nn.Identity(), nn.Linear(1, 2))
    model[1].load_state_dict({"weight": torch.tensor([[0.0], [1.0]]), "bias": torch.tensor([0.5, 0.0])})
    labels = torch.arange(64) % 2
    with pytest.warns(HintWarning, match="misjudges the effect of zeroing"):
        result = run(model, 1.0 + labels[:, None], labels, layers="0", n_concepts=None, trials=2000)
    assert (result.ranking[0].measured, result.ranking[0].predicted < 0.2) == (1, True)


def test_a_diverged_model_gives_no_figures():
    model = WiredPatchNet()
    model.head.bias.data[0] = torch.nan
    with pytest.raises(FloatingPointError, match="NaN or infinite for 48 of 48 images"):
        run(model)


@pytest.mark.parametrize(
    ("build", "options", "message"),
    [
        (resnet, {"layers": "1.conv2"}, r"'1.conv2' is not a full cut.*layers that work: '1'"),
        (resnet, {"layers": "1.conv3"}, "Nearest names: .*'1.conv2'"),
        (resnet, {"layers": "1.relu"}, "Pick a call"),
        (resnet, {"layers": ["1", "1"]}, "same layer twice"),
        (transformer, {"layers": "encoder.layers.encoder_layer_2"}, "do not depend on the positions.*encoder_layer_1"),
        (PatchNet, {"n_concepts": 17}, "Too many concepts for exact inference: 17 .* limit is 16"),
        (lambda: PatchNet(20), {"n_concepts": None}, "Too many concepts for exact inference: 20 at layer 'stage2'"),
        (PatchNet, {"n_concepts": 0}, "n_concepts must be a whole number"),
        (PatchNet, {"n_concepts": {"stage1": 2}, "layers": "stage2"}, "one entry for each layer"),
        (PatchNet, {"n_concept": 2}, "Unknown option 'n_concept'. Nearest names: 'n_concepts'"),
        (PatchNet, {"names_from": {"stage1": None}}, r"none of the analysed layers \('stage2'\); it has 'stage1'"),
        (PatchNet, {"names_from": ["stage2"]}, "names_from must map layers"),
        (PatchNet, {"layers": []}, "layers must be"),
        (PatchNet, {"layers": [3]}, "layers must be"),
        (PatchNet, {"min_agreement": 90}, "between 0 and 1"),
        (PatchNet, {"loss_weights": {"deep": 1}}, "must be a LossWeights"),
        (PatchNet, {"max_images": 2}, "at least 8"),
        (PatchNet, {"images": IMAGES[:5], "labels": LABELS[:5]}, "at least 8 images; got 5"),
        (PatchNet, {"labels": LABELS + 1}, "Label 2 is out of range"),
    ],
)
def test_what_cannot_work_is_refused(build, options, message):
    with pytest.raises(ConfigurationError, match=message):
        run(build(), **options)


def test_one_call_of_a_reused_module_can_be_a_layer():
    assert_same(run(seeded(resnet), layers="1.relu#1"), run(seeded(resnet), layers="1"))


def test_images_of_several_sizes_are_refused():
    with pytest.raises(ConfigurationError, match="images of one size"):
        explain_causes(PatchNet(), [(IMAGES, LABELS), (IMAGES[..., :16], LABELS)])
