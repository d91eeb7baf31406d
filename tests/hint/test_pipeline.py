"""The accumulator and the analysis as two steps, short of memory and under the user's precision settings."""

import pickle

import numpy as np
import pytest
import torch
from sklearn import metrics
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn
from torch.utils.data import TensorDataset

from hint_lightning import ConceptHierarchy, explain
from hint_lightning.core.ranks import Ranks
from hint_lightning.data.selection import Selection
from hint_lightning.hint.measures.classifiers import RIDGE
from hint_lightning.hint.measures.moments import Moments
from hint_lightning.hint.pipeline.analysis import analyse
from hint_lightning.hint.pipeline.options import Options
from tests import tiny

DATA = tiny.patches(100, seed=1)
LOADER = tiny.loader(TensorDataset(*DATA.tensors, DATA.boxes), 40)
OPTIONS = {"layers": ["early", "late"], "hierarchy": tiny.HIERARCHY, "permutations": 4}


def explained(model, **options):
    return explain(model, LOADER, progress=False, **OPTIONS, **options).result


def test_evidence_holds_no_model_and_analysing_it_changes_nothing():
    options = Options(**OPTIONS, logits_fn=lambda model, images: model(images))  # the ranks cannot send a lambda
    accumulator = tiny.accumulator(tiny.network(), LOADER, options)
    for batch in LOADER:
        accumulator.add(batch)
    pickled = pickle.dumps(accumulator.evidence(Ranks()))
    assert b"torch.nn" not in pickled
    evidence, expected = pickle.loads(pickled), explained(tiny.network()).to_record().tensors
    for _ in range(2):
        found = analyse(evidence, Options(**OPTIONS), Ranks())[0]["late"].to_record().tensors
        torch.testing.assert_close(found, expected, atol=0, rtol=0, equal_nan=True)


def test_classifiers_and_cut_offs_come_from_the_fit_images_and_scores_from_the_others():
    """With one row for each image, scikit-learn can do the same. So many neurons make a fit flatter its own images."""
    labels, names = torch.arange(240) % 3, ["a", "b", "c"]
    rows = torch.randn(240, 40, generator=torch.Generator().manual_seed(0)) + torch.eye(40)[labels]
    model, held_out = nn.Sequential(nn.Identity(), nn.Linear(40, 3)), Selection(240, None).held_out(np.arange(240))
    options = {"layers": "0", "hierarchy": ConceptHierarchy.flat(names), "permutations": 1, "progress": False}
    result = explain(model, [(rows, labels)], **options).result
    for label, name in enumerate(names):
        x, y = rows.double().numpy(), labels.numpy() == label
        values = make_pipeline(StandardScaler(), Ridge(RIDGE * 180)).fit(x[~held_out], y[~held_out]).predict(x)
        precision, recall, cuts = metrics.precision_recall_curve(y[~held_out], values[~held_out])
        best = (precision * recall / (precision + recall + 1e-12)).argmax()
        truth, margins, score = y[held_out], values[held_out] - cuts[best - 1 : best + 1].mean(), result.score(name)
        assert score.selectivity == pytest.approx(metrics.roc_auc_score(truth, margins))
        assert score.average_precision == pytest.approx(metrics.average_precision_score(truth, margins))
        assert score.f1 == pytest.approx(metrics.f1_score(truth, margins > 0))


PLANNING_PASSES = 4  # that reach the head: for the call, the head, the layers, and the memory format


def cramped(room, error):
    model, spy = tiny.network(), tiny.Spy()

    def allocate(module, inputs):
        spy.seen.append(len(inputs[0]))
        if spy.seen[-1] > room and len(spy.seen) > PLANNING_PASSES:
            raise error

    model.head.register_forward_pre_hook(allocate)
    return model, spy.seen


@pytest.mark.parametrize("error", [torch.OutOfMemoryError("full"), RuntimeError("CUBLAS_STATUS_ALLOC_FAILED")])
def test_running_out_of_memory_halves_the_micro_batch_and_counts_no_image_twice(error):
    model, sizes = cramped(7, error)
    found, expected = (explained(own, ablation=2) for own in (model, tiny.network()))
    assert [size for size in sizes if size > 7] == [40, 20, 10]
    tiny.assert_same_result(found, expected, 1e-4)
    tiny.assert_same_ablations(found, expected)
    torch.testing.assert_close(found.scores["box_accuracy"], expected.scores["box_accuracy"], equal_nan=True)


@pytest.mark.parametrize(
    ("error", "tried"), [(torch.OutOfMemoryError("full"), [40, 20, 10, 5, 3, 2, 1]), (RuntimeError("other"), [40])]
)
def test_it_gives_up_at_one_image_and_on_other_errors(error, tried):
    model, sizes = cramped(0, error)
    with pytest.raises(type(error)):
        explained(model)
    assert sizes == [2] * PLANNING_PASSES + tried


def settings():
    backends = torch.backends.cuda, torch.backends.mkldnn
    return [getattr(getattr(backend, "matmul", None), "fp32_precision", None) for backend in backends]


@pytest.mark.parametrize("way", ["overall", "backend"])
def test_statistics_are_float32_whatever_the_users_setting_which_is_kept(way, monkeypatch):
    if way == "backend" and None in settings():
        pytest.skip("needs torch 2.9")
    seen, update, original = set(), Moments.update, settings()

    def watched(moments, rows, *others):
        seen.add((rows.dtype, torch.get_float32_matmul_precision()))
        update(moments, rows, *others)

    monkeypatch.setattr(Moments, "update", watched)
    try:
        if way == "overall":
            torch.set_float32_matmul_precision("medium")
        else:
            torch.backends.cuda.matmul.fp32_precision = "tf32"
        before = settings()
        explained(tiny.network())
        assert settings() == before
        assert way == "backend" or torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")
        if None not in original:
            torch.backends.cuda.matmul.fp32_precision, torch.backends.mkldnn.matmul.fp32_precision = original
    assert seen == {(torch.float32, "highest")}
