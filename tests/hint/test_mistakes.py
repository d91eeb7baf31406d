import io

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.metrics import roc_auc_score

from hint_lightning import LayerResult, explain
from hint_lightning.hint.pictures.mistakes import confusions
from tests import tiny


def analysed(data):
    options = {"layers": "late", "hierarchy": tiny.HIERARCHY, "permutations": 4, "progress": False}
    return LayerResult.from_record(explain(tiny.network(), tiny.loader(data, 60), **options).result.to_record())


@pytest.fixture(scope="module")
def spoilt():
    """One red husky is labelled as a car, and every other owl looks like a robin."""
    data = tiny.patches(180, seed=1)
    images, labels = data.tensors
    images[3::12] = tiny.patches(labels=torch.full((15,), 2), seed=2).tensors[0]
    labels[0] = 4
    return analysed(data)


def test_a_wrong_label_is_the_worst_image_of_both_its_concepts(spoilt):
    (missed, _), (_, mistaken) = (spoilt.mistakes.of(spoilt.column(name)) for name in ("vehicle", "animal"))
    assert missed[0].jpeg == mistaken[0].jpeg
    assert missed[0].label == 4
    scores, labels = spoilt.image_scores.scores[:, spoilt.column("vehicle")], spoilt.image_scores.labels[:, 0]
    assert missed[0].share == pytest.approx(float((scores[labels < 4] > scores[0]).float().mean()), abs=0.01)
    red, _, blue = np.asarray(Image.open(io.BytesIO(missed[0].jpeg))).mean((0, 1))
    assert red > blue + 10


def test_a_perfect_probe_has_no_wrong_image():
    result = analysed(tiny.patches(120, seed=1))
    assert result.score("vehicle").readability == 1
    assert result.mistakes.of(result.column("vehicle")) == [[], []]


def test_confusion_is_one_less_the_roc_area_between_two_concepts(spoilt):
    scores, column = spoilt.image_scores, spoilt.column("robin")
    found = dict(zip(spoilt.concepts, confusions(scores, spoilt.hierarchy, [column])[0].tolist(), strict=True))
    for other in ("owl", "dog", "bus"):
        labels = scores.labels[:, 0].numpy()
        rows = np.isin(labels, [2, *spoilt.hierarchy.classes_of(other)])
        assert found[other] == pytest.approx(1 - roc_auc_score(labels[rows] == 2, scores.scores[rows, column].float()))
    assert [name for name, value in found.items() if value != value] == ["animal", "bird", "robin"]
    assert found["owl"] > 0.15 > found["bus"]
