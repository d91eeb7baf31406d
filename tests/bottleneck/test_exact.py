"""With a hand-made generator, the right directions, layers and masks are known."""

import copy
import math
from dataclasses import replace

import pytest
import torch
from sklearn.metrics import roc_auc_score
from torch import nn
from torch.utils.data import DataLoader

from hint_lightning import ConceptGroundingCallback, ConfigurationError, HintWarning
from hint_lightning.bottleneck import BottleneckResult, ConceptBottleneck, MaskCheck
from hint_lightning.bottleneck.tallies import mask_iou
from hint_lightning.reporting.bottleneck import report
from hint_lightning.synthetic.exact_generator import CONCEPTS, PATCH_LAYERS, ExactGenerator, exact_samples
from tests import tiny
from tests.bottleneck.conftest import fit_exact


def test_concepts_are_read_from_the_right_direction_layer_and_place(exact, batch):
    model, result = exact
    assert result.concept_auc > 0.99
    assert result.grounding_iou > 0.8
    assert result.label_accuracy == 1
    assert result.fidelity > 0.99
    assert roc_auc_score(batch["concepts"], model(batch["image"]).concepts.detach()) > 0.99
    cosines = nn.functional.cosine_similarity(
        model.head.directions()[:3].flatten(1), ExactGenerator().directions.flatten(1)
    )
    assert cosines.min() > 0.95
    assert model.layer_shares().argmax(1).tolist() == [*PATCH_LAYERS, 1]
    for concept, region in zip(CONCEPTS, ExactGenerator().regions, strict=False):
        assert mask_iou(model.ground(batch["image"], concept).masks, region).mean() > 0.8


def test_a_direction_that_the_generator_ignores_has_an_empty_mask(exact, batch):
    model, result = exact
    assert result.score("watermark").auc > 0.99
    assert not model.ground(batch["image"], "watermark").masks.any()
    assert result.not_grounded == ["watermark"]
    assert "Not grounded, and so without masks: 'watermark'" in report(result).findings[0].text


class Smudging(ExactGenerator):
    """Green's direction draws the blue patch, twice as strongly as its own."""

    def __init__(self):
        super().__init__()
        self.patches[1] += 2 * self.patches[2]


def test_a_concept_whose_edit_changes_another_is_not_grounded(exact, batch):
    model = copy.deepcopy(exact[0])
    model.generator = Smudging()
    assert model.ground_latents(model.encode(batch["image"]), "green").masks.any()
    green, red = (model.ground(batch["image"], concept) for concept in ("green", "red"))
    assert (green.is_withheld, green.masks.any(), red.is_withheld, red.masks.any()) == (True, False, False, True)


def test_a_result_withholds_the_masks_that_fail(exact):
    scores = exact[1].scores | {"red": replace(exact[1].score("red"), check=MaskCheck(0.2, 0.1, chance=0.3))}
    result = BottleneckResult.from_record(replace(exact[1], scores=scores).with_masks_withheld().to_record())
    assert result.not_grounded == ["red", "watermark"]
    assert math.isnan(result.score("red").iou)
    assert [bool(result.evidence[name].masks.any()) for name in ("red", "green")] == [False, True]
    assert result.score("green").iou == exact[1].score("green").iou


class Scaling(ConceptBottleneck):
    def validation_step(self, batch, batch_idx):
        return super().validation_step(batch | {"image": batch["image"] / 4}, batch_idx)


def test_the_callback_sees_the_images_that_the_step_encodes(exact, tmp_path):
    model, found = copy.deepcopy(exact[0]), []
    for kind, factor in ((ConceptBottleneck, 1), (Scaling, 4)):
        model.__class__, callback = kind, ConceptGroundingCallback(strict=True)
        items = [item | {"image": factor * item["image"]} for item in exact_samples(32, seed=3)]
        tiny.trainer(tmp_path / str(factor), [callback]).validate(model, DataLoader(items, 8), verbose=False)
        found.append(callback.history[-1].result.to_record())
    assert found[0].meta["fidelity"] == found[1].meta["fidelity"] > 0.99
    torch.testing.assert_close(found[0].tensors, found[1].tensors)


def test_a_shortcut_is_exposed_by_its_mask(tmp_path, batch):
    def blue_by_green(item):
        return item | {"concepts": item["concepts"][[0, 1, 1, 3]]}

    model, result = fit_exact(tmp_path, blue_by_green)
    masks, (_, green, blue) = model.ground(batch["image"], "blue").masks, ExactGenerator().regions
    assert result.score("blue").auc > 0.99
    assert mask_iou(masks, green).mean() > 0.8
    assert result.score("blue").iou < 0.05 > mask_iou(masks, blue).mean()


def test_correcting_concepts_changes_the_class(exact, batch):
    model, _ = exact
    assert model(batch["image"], {"red": 1, "green": 1}).logits.argmax(1).all()
    assert not model(batch["image"], {"red": 0}).logits.argmax(1).any()
    first_only = torch.tensor([0.25, *[torch.nan] * 63])
    plain, corrected = model(batch["image"]).concepts, model(batch["image"], {"blue": first_only}).concepts
    assert (plain != corrected).nonzero().tolist() == [[0, 2]]
    with pytest.raises(ConfigurationError, match="Nearest names: 'green'"):
        model(batch["image"], {"gren": 1})


def test_missing_labels_are_skipped(tmp_path):
    def forget(item):
        unknown = torch.rand(5) < 0.5
        label = torch.where(unknown[4], -1, item["label"])
        return item | {"concepts": item["concepts"].masked_fill(unknown[:4], torch.nan), "label": label}

    _, result = fit_exact(tmp_path, forget)
    assert result.concept_auc > 0.99
    assert result.score("red").positives + result.score("red").negatives < 50


def test_poor_reconstructions_get_a_warning(tmp_path):
    faint = ExactGenerator()
    faint.patches *= 0.2
    with pytest.warns(HintWarning, match="too poor"):
        _, result = fit_exact(tmp_path, generator=faint)
    assert not result.trusted
    assert math.isnan(result.grounding_iou)
    assert not any(evidence.masks.any() for evidence in result.evidence.values())
    assert "masks" not in report(result).pictures


def test_the_report_has_every_picture(exact):
    found = report(exact[1])
    assert list(found.pictures) == ["reconstructions", "counterfactuals", "masks", "layer_shares"]
    assert all(picture.draw().width > 300 for picture in found.pictures.values())
    assert found.scalars["grounding_iou"] == exact[1].grounding_iou
