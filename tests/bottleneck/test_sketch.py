import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader
from torchvision.transforms.functional import normalize

from hint_lightning import ConceptGroundingCallback, ConfigurationError
from hint_lightning.bottleneck import (
    ConceptBottleneck,
    EncoderTraining,
    PretrainedFeatures,
    RandomViews,
    SketchEncoder,
    SketchGenerator,
    differentiable_augment,
)
from hint_lightning.data.folders import MEAN, STD
from tests import tiny

NAMES = {"concepts": ["red", "chance"], "classes": ["blue", "red"]}


def squares(count, seed):
    """A red or a blue square somewhere on grey. The label of the second concept is a coin's."""
    source, items = torch.Generator().manual_seed(seed), []
    for labels in torch.randint(2, (count, 2), generator=source):
        top, left = (4 * torch.randint(7, (2,), generator=source)).tolist()
        image, masks = torch.full((3, 32, 32), 0.4), torch.zeros(2, 32, 32, dtype=torch.bool)
        masks[0, top : top + 8, left : left + 8] = True
        image[:, masks[0]] = torch.tensor([0.6, -0.8, -0.8] if labels[0] else [-0.8, -0.8, 0.6])[:, None]
        items.append({"image": image, "concepts": labels.float(), "label": labels[0], "masks": masks})
    return items


def images_of(items):
    return torch.stack([item["image"] for item in items])


def networks():
    trunk = PretrainedFeatures(nn.Sequential(nn.Conv2d(3, 16, 1), nn.BatchNorm2d(16), nn.ReLU()))
    return {"encoder": SketchEncoder(trunk, size=32), "generator": SketchGenerator(size=32, channels=16)}


def train_both_stages(folder, epochs, callbacks=list, **options):
    torch.manual_seed(0)
    parts, items = networks(), squares(64, seed=0)
    parts["encoder"].calibrate(images_of(items))
    trunk = {key: value.clone() for key, value in parts["encoder"].trunk.state_dict().items()}
    views = RandomViews(zoom=0)
    model = EncoderTraining(**parts, perceptual=nn.Identity(), learning_rate=0.05, augment=views)
    tiny.trainer(folder, callbacks(), max_epochs=epochs, **options).fit(model, DataLoader(items, 8))
    model = ConceptBottleneck(**parts, **NAMES, augment=views)
    trainer = tiny.trainer(folder, callbacks(), max_epochs=-(-epochs // 4), **options)
    trainer.fit(model, DataLoader(items, 8))
    trainer.save_checkpoint(folder / "last.ckpt")
    torch.testing.assert_close(parts["encoder"].trunk.state_dict(), trunk)
    return model


def test_a_concept_is_learned_and_grounded_and_a_coin_is_not(tmp_path):
    model, test, callback = train_both_stages(tmp_path, 16), squares(96, seed=1), ConceptGroundingCallback(strict=True)
    tiny.trainer(tmp_path, [callback]).validate(model, DataLoader(test, 32), verbose=False)
    result = callback.history[-1].result
    assert result.fidelity > 0.8
    assert result.score("red").auc == 1
    assert result.score("red").iou > 0.5  # a mask anywhere else scores about 0.03
    assert abs(result.score("chance").auc - 0.5) < 0.15
    assert not model.head.directions()[:, : model.generator.sketch_layers].any()

    loaded = ConceptBottleneck.load_from_checkpoint(tmp_path / "last.ckpt", map_location="cpu", **networks())
    assert loaded.ground(images_of(test[:2]), "red").masks.equal(model.ground(images_of(test[:2]), "red").masks)


def test_both_stages_train_in_half_precision_under_weight_averaging(tmp_path):
    model = train_both_stages(tmp_path, 1, lambda: [tiny.weight_averaging()], precision="bf16-mixed")
    torch.testing.assert_close(model.layer_shares().sum(1), torch.ones(2))
    assert differentiable_augment(torch.zeros(2, 3, 8, 8).bfloat16()).dtype == torch.bfloat16


@pytest.mark.parametrize("size", [32, 64, 128, 256])
def test_the_sketch_holds_the_layout_but_neither_tint_nor_contrast(size):
    images, generator = torch.rand(2, 3, size, size), SketchGenerator(size=size, channels=4)
    images[1] = images[0] / 2 - torch.tensor([0.1, 0.5, 0.9])[:, None, None]
    latents = SketchEncoder(nn.Identity(), size=size).calibrate(images)(images)
    sketches, styles = latents.split([generator.sketch_layers, 6], 1)
    grey = images[0].mean(0).unflatten(1, (-1, 4)).unflatten(0, (-1, 4)).mean((1, 3)).flatten()
    torch.testing.assert_close(
        sketches.flatten(1), ((grey - grey.mean()) / grey.std()).expand(2, -1), atol=0.05, rtol=0.02
    )
    assert not torch.allclose(*styles)
    assert generator(latents).shape == images.shape


def test_pretrained_features_undo_our_range_and_apply_imagenets():
    pixels = torch.rand(2, 3, 4, 4)
    torch.testing.assert_close(PretrainedFeatures(nn.Identity())(2 * pixels - 1), [normalize(pixels, MEAN, STD)])


def test_misuse_is_named():
    encoder = SketchEncoder(nn.Identity(), size=32)
    for call, message in [
        (lambda: encoder(torch.zeros(2, 3, 32, 32)), "calibrate"),
        (lambda: encoder.calibrate(torch.ones(2, 3, 32, 32)), "images that differ"),
        (lambda: encoder.calibrate(255 * torch.rand(2, 3, 32, 32)), r"floats in \[-1, 1\]"),
        (lambda: encoder.calibrate(torch.rand(2, 3, 64, 64)), r"\(3, 32, 32\); got \(3, 64, 64\)"),
        (lambda: SketchEncoder(nn.Flatten()), "features_only=True"),
        (lambda: SketchEncoder(nn.Identity(), size=100), "size must be one of"),
    ]:
        with pytest.raises(ConfigurationError, match=message):
            call()
