"""Attributes: overlapping, partly unknown, with or without class labels, on models with no classifier."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_predict
from sklearn.preprocessing import scale
from sklearn.tree import DecisionTreeClassifier
from torch import nn

from hint_lightning import ConceptHierarchy, ConfigurationError, HintCallback, LayerResult, ablate, explain
from hint_lightning.hint.stats import ridge
from tests import tiny

NAMES = ["striped", "wet", "old", "noise"]
PLAIN = nn.Sequential(nn.Identity(), nn.Conv2d(8, 1, 1))


def planted(count=400, seed=0):
    """Channel i carries attribute i, except for the last attribute, which nothing carries."""
    generator = torch.Generator().manual_seed(seed)
    attributes = (torch.rand(count, 4, generator=generator) < torch.tensor([0.5, 0.3, 0.7, 0.5])).float()
    images = torch.randn(count, 8, 3, 3, generator=generator)
    images[:, :3] += attributes[:, :3, None, None] * torch.tensor([2.0, 0.7, 0.4])[:, None, None]
    return images, attributes


def found(batch, model=PLAIN, **options):
    options = {"layers": "0", "attributes": NAMES, "permutations": 8, "progress": False, **options}
    return explain(model, [batch], **options).result


def test_each_attribute_is_read_as_scikit_learn_reads_it_and_from_its_own_neuron():
    images, attributes = planted()
    result, rows = found({"image": images, "attributes": attributes}), scale(images.mean((2, 3)))
    assert (result.concepts, result.regions) == (NAMES, "image")
    for name, truth in zip(NAMES[:3], attributes.T, strict=False):
        scores = cross_val_predict(LogisticRegression(), rows, truth, method="decision_function")
        assert result.score(name).readability == pytest.approx(roc_auc_score(truth, scores), abs=0.015)
    assert [result.top_neurons(name, 1) for name in NAMES[:3]] == [[0], [1], [2]]
    assert result.score("noise").readability_low < 0.5 < result.score("noise").readability_high
    assert result.reliance.isnan().all()
    assert result.gallery is not None


@pytest.mark.parametrize(
    "form",
    [
        lambda images, table, labels: (images, table.bool()),
        lambda images, table, labels: (images, labels, table.long()),
        lambda images, table, labels: (images, {"attributes": table, "age": labels}),
        lambda images, table, labels: {"pixel_values": images, "label": labels / 7, "attributes": table},
        lambda images, table, labels: (list(images), [{"attributes": row} for row in table]),
    ],
)
def test_the_forms_of_a_batch_agree(form):
    images, table = planted(80)
    tiny.assert_same_result(found(form(images, table, torch.arange(80) % 3)), found((images, table)))


@pytest.mark.parametrize("mark", [-1, torch.nan])
@pytest.mark.parametrize("classifier", ["least_squares", "logistic", DecisionTreeClassifier(max_depth=2)], ids=str)
def test_an_unknown_label_is_left_out_for_its_concept_alone(mark, classifier):
    images, table = planted(1200)
    hidden = table.clone()
    hidden[torch.arange(1200) % 7 < 4, 0] = mark  # taken for "no", they would cap the area at 0.8
    whole, result = (found((images, own), classifier=classifier) for own in (table, hidden))
    score = result.score("striped")
    assert score.readability_images + score.readability_other_images == (hidden[:, 0] >= 0).sum()
    assert score.readability > 0.99
    assert (score.selectivity, score.f1) == pytest.approx(
        (whole.score("striped").selectivity, whole.score("striped").f1), abs=0.04
    )
    assert result.top_neurons("striped", 1) == [0]
    torch.testing.assert_close(result.shapley[:, 1:], whole.shapley[:, 1:])
    torch.testing.assert_close(result.scores["readability"][1:3], whole.scores["readability"][1:3], atol=2e-3, rtol=0)
    stored = LayerResult.from_record(result.to_record())
    maps = stored.concept_maps(PLAIN, images, "striped", top=2).mean((1, 2))
    assert roc_auc_score(table[:, 0], maps) > 0.99


@pytest.mark.parametrize(("neurons", "share"), [(7, 0.3), (150, 0.3), (7, 0.8), (150, 0.8)])
def test_probes_equal_refitting_on_the_known_rows(neurons, share, monkeypatch):
    monkeypatch.setattr(ridge, "RIDGES", [0.5])
    generator, folds = torch.Generator().manual_seed(0), np.arange(60) % 5
    features, targets = (torch.randn(60, width, generator=generator) for width in (neurons, 3))
    known, rows = torch.rand(60, 3, generator=generator).numpy() > share, scale(features.double().numpy())
    scores = ridge.out_of_fold_scores(features, targets + 99 * ~torch.tensor(known), folds, judged=3, known=known)
    for fold, column in np.ndindex(5, 3):
        used = (folds != fold) & known[:, column]
        fitted = Ridge(0.5 * 60).fit(rows[used], targets[used, column])
        np.testing.assert_allclose(scores[folds == fold, column], rows[folds == fold] @ fitted.coef_, atol=1e-3)


def test_a_group_of_attributes_holds_where_any_does():
    images, table = planted()
    table[:100, 1] = -1
    result = found((images, table), hierarchy={"surface": ["striped", "wet"]})
    either = (table[:, :2] == 1).any(1)
    score = result.score("surface")
    assert (score.readability_images, score.readability_other_images) == (either.sum(), (~either)[100:].sum())
    assert result.top_neurons("surface", 2) == [0, 1]
    assert set(result.concepts) == {"surface", *NAMES}


def coloured():
    data = tiny.patches(180)
    images, labels = data.tensors
    return {"image": images, "label": labels, "attributes": torch.stack([labels < 2, labels % 2 == 1], dim=1)}


@pytest.mark.parametrize("regions", [None, "saliency"])
@pytest.mark.parametrize(
    "hierarchy", [tiny.HIERARCHY, ConceptHierarchy.from_dict(tiny.GROUPS, [*tiny.CLASSES, "odd", "red"])], ids=str
)
def test_named_classes_are_followed_beside_the_attributes(hierarchy, regions):
    options = {"layers": "late", "hierarchy": hierarchy, "attributes": ["red", "odd"], "regions": regions}
    result = found(coloured(), tiny.network(), **options)
    assert set(result.concepts) == {*tiny.HIERARCHY.concepts, "red", "odd"}
    assert result.regions == (regions or "image")
    torch.testing.assert_close(*(result.shapley[:, result.column(name)] for name in ("red", "dog")))  # the same images
    plain = {"attributes": None, "hierarchy": tiny.HIERARCHY, "regions": result.regions}
    alone = found(coloured(), tiny.network(), **options | plain)
    for concept in alone.concepts:
        assert result.score(concept).selectivity == pytest.approx(alone.score(concept).selectivity, abs=1e-3)
        torch.testing.assert_close(*(r.shapley[:, r.column(concept)] for r in (result, alone)), atol=1e-4, rtol=0)


def test_multi_hot_labels_in_whole_images_do_not_compete():
    images, table = planted()
    result = found((images, table), attributes=None, regions="image", hierarchy=ConceptHierarchy.flat(NAMES))
    tiny.assert_same_result(result, found((images, table)))


def test_a_bad_value_in_a_late_batch_is_not_passed_over():
    images, table = planted(80)
    table[70, 2] = 2
    with pytest.raises(ConfigurationError, match="attributes are out of range"):
        explain(PLAIN, list(zip(images.split(20), table.split(20), strict=True)), attributes=NAMES, progress=False)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"attributes": "striped"}, "attributes must list distinct names"),
        ({"attributes": []}, "attributes must list distinct names"),
        ({"segments": ["sky", "sky"]}, "segments must list distinct names"),
        ({"attributes": NAMES, "segments": NAMES}, "its own callback"),
        ({"regions": "segments", "ablation": 2}, "does not go with ablation"),
        ({"regions": "box"}, "regions must be one of"),
        ({"segments": NAMES, "regions": "saliency"}, "does not go with segments"),
        ({"regions": "image", "ablation": 3}, "model's own classes"),
        ({"every_n_steps": 5}, "needs probe_data"),
        ({"probe_data": iter([])}, "must be a data set"),
        ({"probe_data": "photos/"}, "must be a data set"),
    ],
)
def test_options_that_cannot_work_are_refused(options, message):
    with pytest.raises(ConfigurationError, match=message):
        HintCallback(**options)


def test_the_gallery_knows_every_attribute_of_its_images_and_ablation_is_refused():
    batch = coloured()
    result = found(batch, tiny.network(), layers="late", attributes=["red", "odd"])
    red, odd = result.gallery.holds
    assert 4 <= red.sum() <= 6
    assert 4 <= odd.sum() <= 6
    assert ((result.gallery.images[:, 0] > 150).float().mean((1, 2)) > 0.15).equal(red)
    with pytest.raises(ConfigurationError, match="model's own classes"):
        ablate(tiny.network(), [(batch["image"], batch["attributes"])], result, progress=False)
