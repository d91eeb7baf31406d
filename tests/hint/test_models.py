"""Stock models, and the many ways in which people write their own."""

import copy
from collections import OrderedDict
from types import SimpleNamespace

import pytest
import timm
import torch
import transformers as hf
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import TensorDataset
from torchvision import models

from hint_lightning import ConceptHierarchy, ConfigurationError, HintWarning, explain
from tests import tiny


def run(model, batches=None, **options):
    options = {"hierarchy": tiny.HIERARCHY, "permutations": 1, "progress": False, **options}
    return explain(model, tiny.loader() if batches is None else batches, **options)


def stock(name):
    small = {"num_labels": 6, "hidden_sizes": [8, 16, 24, 32], "depths": [1, 1, 2, 1]}
    vit = {"hidden_size": 16, "num_hidden_layers": 4, "num_attention_heads": 2, "intermediate_size": 16}
    timm_vit = {"img_size": 64, "embed_dim": 24, "depth": 4, "num_classes": 6}
    return {
        "vgg": lambda: models.VGG(models.vgg.make_layers([8, "M", 16, "M", 24, 24, "M", 512, "M"]), 6, False),
        "resnet": lambda: models.resnet18(num_classes=6),
        "inception": lambda: models.inception_v3(num_classes=6, init_weights=False),
        "efficientnet": lambda: models.efficientnet_b0(num_classes=6),
        "convnext": lambda: models.convnext_tiny(num_classes=6),
        "vit": lambda: models.VisionTransformer(64, 16, 4, 2, 16, 16, num_classes=6),
        "swin": lambda: models.SwinTransformer([4, 4], 12, [1, 1, 2, 1], [1, 1, 1, 1], [2, 2], num_classes=6),
        "timm vgg": lambda: timm.create_model("vgg11_bn", num_classes=6, mlp_ratio=0.01),
        "timm resnet": lambda: timm.create_model("resnet10t", num_classes=6),
        "timm inception": lambda: timm.create_model("inception_v3", num_classes=6),
        "timm efficientnet": lambda: timm.create_model("efficientnet_lite0", num_classes=6),
        "timm convnext": lambda: timm.create_model("convnext_atto", num_classes=6),
        "timm vit": lambda: timm.create_model("vit_tiny_patch16_224", reg_tokens=4, **timm_vit),
        "timm swin": lambda: timm.create_model(
            "swin_tiny_patch4_window7_224", img_size=64, embed_dim=24, num_classes=6
        ),
        "hf resnet": lambda: hf.ResNetForImageClassification(hf.ResNetConfig(**small)),
        "hf convnext": lambda: hf.ConvNextForImageClassification(hf.ConvNextConfig(**small)),
        "hf vit": lambda: hf.ViTForImageClassification(hf.ViTConfig(num_labels=6, image_size=64, **vit)),
        "hf swin": lambda: hf.SwinForImageClassification(hf.SwinConfig(num_labels=6, embed_dim=24, window_size=2)),
    }[name]()


# The default layers' endings, the middle one's (neurons, h, w), and another layer with its layout.
STOCK = {
    "vgg": (["features.4", "features.9", "features.12"], (24, 16, 16), "features.6", "channels_first"),
    "resnet": (["layer2", "layer3", "layer4"], (256, 4, 4), "layer2.0.bn1", "channels_first"),
    "inception": (["Mixed_5d", "Mixed_6e", "Mixed_7c"], (768, 5, 5), "Mixed_6b", "channels_first"),
    "efficientnet": (["features.3", "features.5", "features.8"], (112, 4, 4), "features.4.1", "channels_first"),
    "convnext": (["features.3", "features.5", "features.7"], (384, 4, 4), "features.5.0.block.2", "channels_last"),
    "vit": (["layer_0", "layer_1", "layer_2"], (16, 4, 4), "encoder.layers.encoder_layer_1.self_attention", "tokens:1"),
    "swin": (["features.3", "features.5", "features.7"], (48, 4, 4), "features.5.0", "channels_last"),
    "timm resnet": (["layer2", "layer3", "layer4"], (256, 4, 4), "layer1.0", "channels_first"),
    "timm efficientnet": (["blocks.2", "blocks.4", "bn2"], (112, 4, 4), "blocks.3.1", "channels_first"),
    "timm convnext": (["stages.1", "stages.2", "stages.3"], (160, 4, 4), "stages.2.blocks.0", "channels_first"),
    "timm vit": (["blocks.0", "blocks.1", "blocks.2"], (24, 4, 4), "blocks.3.norm1", "tokens:5"),
    "timm swin": (["layers.1", "layers.2", "layers.3"], (96, 4, 4), "layers.1.blocks.0", "channels_last"),
    "hf resnet": (["stages.1", "stages.2", "stages.3"], (24, 4, 4), "resnet.embedder", "channels_first"),
    "hf convnext": (["stages.1", "stages.2", "stages.3"], (24, 4, 4), "convnext.embeddings", "channels_first"),
    "hf vit": ([".0", ".1", ".2"], (16, 4, 4), "vit.embeddings", "tokens:1"),
    "hf swin": (["layers.0", "layers.1", "layers.3"], (96, 4, 4), "swin.encoder.layers.1.blocks.0", "tokens:0"),
}


@pytest.mark.filterwarnings("ignore::hint_lightning.HintWarning")
@pytest.mark.parametrize("name", STOCK)
def test_stock_models_work_unedited(name):
    torch.manual_seed(0)
    model, (defaults, middle, other, layout) = stock(name), STOCK[name]
    if name == "vit":
        nn.init.normal_(model.heads.head.weight)  # it starts at zero, which leaves no saliency
    data = tiny.patches(12, size=(107, 107) if name == "inception" else (64, 64))
    images, before = data.tensors[0][:2], copy.deepcopy(model)
    found = run(model, tiny.loader(data), concepts=["animal"])
    assert len(found) == 3
    assert not [note for note in found.stamp.notes if not note.startswith("These concepts")]
    assert all(layer.endswith(ending) for layer, ending in zip(found, defaults, strict=True)), list(found)
    result = list(found.values())[1]
    assert (len(result.neurons), *result.grid) == middle
    assert result.shapley.sum() > 0
    assert result.concept_maps(model, images, "animal", top=5).shape == (2, *images.shape[2:])
    assert str(run(model, tiny.loader(data), layers=other, concepts=["animal"])[other].layout) == layout
    tiny.assert_same_weights(model, before)
    assert tiny.hooks_on(model) == tiny.hooks_on(before)


def test_the_last_vit_block_names_a_layer_that_works():
    model, batches = stock("timm vit"), tiny.loader(tiny.patches(8, size=(64, 64)))
    with pytest.raises(ConfigurationError, match=r"no gradient.*Layers that work: 'blocks.2'"):
        run(model, batches, layers="blocks.3")


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, value):
        return self.function(value)


def detour(there, back):
    """`tiny.network`, with the output of ``late`` put in another form at ``odd``, and back again."""
    net = tiny.network()
    return nn.Sequential(OrderedDict(early=net.early, late=net.late, odd=Apply(there), back=Apply(back), head=net.head))


@pytest.fixture(scope="module")
def expected():
    return run(tiny.network(), layers="late").result


def with_class_token(maps):
    return torch.cat([maps.mean((2, 3))[:, None], maps.flatten(2).mT], dim=1)


FORMS = {
    "tuple": (lambda z: (z, None), lambda out: out[0]),
    "dict": (lambda z: {"count": 1, "features": z}, lambda out: out["features"]),
    "view": (lambda z: z.view(len(z), -1).view(z.shape), lambda z: z),  # fails on channels-last memory
    "channels last": (lambda z: z.permute(0, 2, 3, 1), lambda z: z.permute(0, 3, 1, 2)),
    "tokens": (with_class_token, lambda t: t[:, 1:].mT.unflatten(2, (6, 6))),
    "tokens first": (lambda z: z.flatten(2).permute(2, 0, 1), lambda t: t.permute(1, 2, 0).unflatten(2, (6, 6))),
}


@pytest.mark.parametrize("form", FORMS)
def test_any_form_of_a_layers_output_gives_the_same_result(form, expected):
    tiny.assert_same_result(run(detour(*FORMS[form]), layers="odd").result, expected)


def test_an_ambiguous_layout_is_never_guessed():
    """Each value of this cube depends on the whole image, so no change to the input can tell its axes apart."""
    cube = detour(lambda z: z.mean((2, 3)).repeat(1, 18).view(-1, 6, 6, 6), lambda z: z.repeat_interleave(2, dim=1))
    with pytest.raises(ConfigurationError, match=r"'channels_first', 'channels_last'.*layouts="):
        run(cube, layers="odd")
    assert str(run(cube, layers="odd", layouts={"odd": "channels_last"}).result.layout) == "channels_last"


@pytest.mark.parametrize(
    "wrap", [lambda y: (y, None), lambda y: {"logits": y, "loss": 0}, lambda y: SimpleNamespace(logits=y)]
)
def test_any_form_of_the_models_output_gives_the_same_result(wrap, expected):
    tiny.assert_same_result(run(nn.Sequential(tiny.network(), Apply(wrap)), layers="0.late").result, expected)


def test_other_outputs_and_batches_name_the_option_that_helps(expected):
    model = nn.Sequential(tiny.network(), Apply(lambda y: {"a": y, "b": y}))
    batches = [{"photo": images, "kind": labels} for images, labels in tiny.loader()]
    options = {"layers": "0.late", "batch_fn": lambda batch: (batch["photo"], batch["kind"])}
    with pytest.raises(ConfigurationError, match="batch_fn"):
        run(model, batches, layers="0.late")
    with pytest.raises(ConfigurationError, match="logits_fn"):
        run(model, batches, regions="saliency", **options)
    with pytest.warns(UserWarning, match="whole images.*logits_fn"):
        run(model, batches, **options)
    tiny.assert_same_result(run(model, batches, logits_fn=lambda m, x: m(x)["b"], **options).result, expected)


def test_dict_batches_work_unaided(expected):
    batches = [{"pixel_values": images, "labels": labels} for images, labels in tiny.loader()]
    tiny.assert_same_result(run(tiny.network(), batches, layers="late").result, expected)


def test_an_in_place_relu_after_the_layer_changes_nothing():
    twin = tiny.network()
    twin.late[2].inplace = False
    tiny.assert_same_result(*(run(model, layers="late.1").result for model in (tiny.network(), twin)), tolerance=0)


def test_a_module_that_runs_twice_needs_a_call_picked(expected):
    model = tiny.network()
    model.late[2] = model.early[2]
    with pytest.raises(ConfigurationError, match=r"runs 2 times.*'early.2#0' to 'early.2#1'"):
        run(model, layers="early.2")
    found, images = run(model, layers="early.2#1").result, tiny.patches(2).tensors[0]
    tiny.assert_same_result(found, expected)
    torch.testing.assert_close(found.locate(model, images, "dog"), expected.locate(model, images, "dog"))


class Wrapped(nn.Module):
    def __init__(self, way):
        super().__init__()
        self.net, self.way = tiny.network(), way

    def forward(self, images):
        if self.way == "no_grad":
            with torch.no_grad():
                features = self.net[:2](images)
        else:
            features = checkpoint(self.net[:2], images, use_reentrant=self.way == "reentrant")
        return self.net.head(features)


@pytest.mark.parametrize("way", ["no_grad", "reentrant", "checkpointed"])
def test_checkpointed_and_no_grad_backbones_give_the_same_result(way):
    found, plain = run(Wrapped(way), layers=["net.early", "net.late"]), run(tiny.network(), layers=["early", "late"])
    for one, other in zip(found.values(), plain.values(), strict=True):
        tiny.assert_same_result(one, other)


def test_grey_images_of_varying_size():
    model = nn.Sequential(Apply(lambda grey: grey.expand(-1, 3, -1, -1)), tiny.network())
    parts = [tiny.patches(24, seed=side, size=(side, 2 * side)).tensors for side in (8, 12, 10)]
    found = run(model, [(images.amax(1, keepdim=True), labels) for images, labels in parts], layers="1.late").result
    assert found.counts["probed"] == 72
    assert found.gallery.images.shape[1] == 3
    assert found.concept_maps(model, torch.rand(2, 1, 9, 14), "dog").shape == (2, 9, 14)


def test_a_layer_without_spatial_axes_has_scores_but_no_masks():
    model = tiny.network()
    found = run(model, layers="head.1").result
    assert found.score("vehicle").selectivity > 0.9
    assert found.gallery is None
    with pytest.raises(ConfigurationError, match="no spatial axes"):
        found.concept_maps(model, torch.rand(2, 3, 12, 12), "dog")


def test_one_hot_labels_equal_indices_and_each_label_of_an_image_gets_its_own_map(expected):
    images, labels = tiny.patches(seed=1).tensors
    tiny.assert_same_result(run(tiny.network(), [(images, torch.eye(6)[labels])], layers="late").result, expected)

    reader = nn.Sequential(nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())  # red is class 0, and blue class 2
    red, blue = (tiny.patches(labels=torch.full((40,), label), seed=label).tensors[0] for label in (0, 4))
    both = TensorDataset(torch.cat([red, blue], dim=3), torch.tensor([1, 0, 1]).expand(40, 3))
    hierarchy = ConceptHierarchy.flat(["red", "green", "blue"])
    found = run(reader, tiny.loader(both), layers="0", hierarchy=hierarchy, concepts=["red", "blue"]).result
    assert (found.top_neurons("red", 1), found.top_neurons("blue", 1)) == ([0], [2])
    assert found.score("red").f1 > 0.95


def test_a_single_logit_is_two_classes():
    images, labels = tiny.patches(seed=1).tensors
    batches, one = [(images, (labels > 3).float()[:, None])], tiny.network(outputs=1)
    two = nn.Sequential(one, Apply(lambda y: torch.cat([-y, y], dim=1)))
    found = run(one, batches, layers="late", hierarchy=None).result
    tiny.assert_same_result(found, run(two, [(images, (labels > 3).long())], layers="0.late", hierarchy=None).result)
    assert found.score("class 1").selectivity > 0.8


def test_nan_images_and_flat_saliency_are_counted_and_left_out():
    images, labels = tiny.patches(seed=1).tensors
    images[:5] = torch.nan
    with pytest.warns(HintWarning, match="5 of 73 images have NaN"):
        found = run(tiny.network(), [(images, labels)], layers="late").result
    assert found.shapley.isfinite().all()
    with pytest.warns(HintWarning) as caught:
        flat = run(tiny.network(), layers="late", saliency="gradient").result
    assert "73 of 73 images have the same saliency" in str(caught[0].message)
    assert flat.shapley.isnan().all()
    assert flat.scores["selectivity"].isnan().all()
