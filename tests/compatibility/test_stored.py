"""Files that a release wrote. They are never written again: a new format version adds a folder beside them."""

import json
import math
import shutil
from pathlib import Path

import pytest
import torch
from safetensors import safe_open

import hint_lightning
from hint_lightning import LayerResult, load_history
from hint_lightning.reporting import bottleneck, causal, hint, hint_tables, min_entropy
from tests import tiny
from tests.compatibility import seeded

STORED = Path(__file__).with_name("v1")
REPORTS = {
    "hint": hint.report,
    "causal": lambda snapshot: causal.report(snapshot.result),
    "bottleneck": lambda snapshot: bottleneck.report(snapshot.result),
    "min_entropy": lambda snapshot: min_entropy.report(snapshot.result),
}


def assert_holds(found, stored):
    """Tables may have gained entries since."""
    if isinstance(stored, dict):
        for key, value in stored.items():
            assert_holds(found[key], value)
    elif isinstance(stored, list):
        for pair in zip(found, stored, strict=True):
            assert_holds(*pair)
    else:
        assert json.dumps(found) == json.dumps(stored)


def assert_whole(result, path):
    """Reading has dropped nothing that the file holds."""
    record = result.to_record()
    with safe_open(path, "pt") as file:
        (meta,) = json.loads(file.metadata()["results"]).values()
        tensors = {key.removeprefix("0/"): file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
    for concept, details in meta.pop("ablation_details", {}).items():
        meta["ablations"][concept] |= details
    assert_holds(json.loads(json.dumps(record.meta)), meta)
    torch.testing.assert_close({key: record.tensors[key] for key in tensors}, tensors, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("method", REPORTS)
def test_a_stored_result_loads_whole_and_can_be_drawn(method):
    (snapshot,), (path,) = load_history(STORED / method, method), (STORED / method).iterdir()
    assert_whole(snapshot.result, path)
    assert min(picture.draw().width for picture in REPORTS[method](snapshot).pictures.values()) > 200


def test_a_stored_hint_result_still_finds_its_concept():
    result, data = load_history(STORED / "hint")[0]["0"], tiny.patches(6, seed=5)
    assert (result.top_neurons("vehicle", 1), result.ablations["vehicle"].lost) == ([2], 1)
    maps = result.concept_maps(torch.nn.Sequential(torch.nn.ReLU()), data.tensors[0], "vehicle", top=2)
    assert (maps > 0.5).flatten(1).sum(1).gt(20).tolist() == [False] * 4 + [True] * 2


@pytest.mark.parametrize("name", seeded.OPTIONS)
def test_a_fixed_seed_gives_the_released_values(name):
    released, found = load_history(STORED / "seeded")[0][name], seeded.analysed(name)
    measured = [score for score, values in released.scores.items() if not values.isnan().all()]
    assert len(measured) == 17
    for score in ("box_accuracy", "mask_iou", "pointing_game"):  # maps now lie where the layer looks
        measured.remove(score)
        assert found.scores[score].mean() > released.scores[score].mean()
    now, then = ([r.shapley, r.shapley_error, *(r.scores[score] for score in measured)] for r in (found, released))
    torch.testing.assert_close(now, then, atol=1e-4, rtol=1e-4, equal_nan=True)
    tiny.assert_same_ablations(found, released, margins=False)  # the release stored none


def test_a_score_that_a_file_lacks_reads_as_nan():
    record = load_history(STORED / "hint")[0].result.to_record()
    assert record.meta["scores"][1] == "f1"
    record.meta["scores"][1] = "a score of a later release"
    score = LayerResult.from_record(record).score("vehicle")
    assert math.isnan(score.f1)
    assert score.selectivity == load_history(STORED / "hint")[0].result.score("vehicle").selectivity


def test_checkpoints_find_their_callbacks_by_the_released_keys():
    names = "HintCallback", "CausalConceptCallback", "ConceptGroundingCallback", "RegionEntropyCallback"
    callbacks = [*(getattr(hint_lightning, name)() for name in names), tiny.hint()]
    assert [callback.state_key for callback in callbacks] == [
        "HintCallback[81f48cb4056e]",
        "CausalConceptCallback[cd308a354ef3]",
        "ConceptGroundingCallback[7c80f0660b23]",
        "RegionEntropyCallback[8480c5601e05]",
        "HintCallback[1275f9a2ed8d]",
    ]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("changed", [{}, {"permutations": 8}])
def test_a_released_checkpoint_is_evaluated_and_resumed_with_its_history(tmp_path, changed):
    """Its logs have moved since: the folder that it names does not exist."""
    shutil.copytree(STORED / "resumable", tmp_path, dirs_exist_ok=True)
    released, options = load_history(tmp_path).stamps, {"max_images": 24, "concepts": ["dog", "vehicle"], **changed}
    hints, path = [tiny.hint(neurons=[0, 1, 2], **options) for _ in range(3)], tmp_path / "last.ckpt"
    tiny.trainer(tmp_path, hints[:1]).validate(tiny.Module(), tiny.loader(), ckpt_path=path, verbose=False)
    tiny.fit(tmp_path, hints[1:2], ckpt_path=path, max_epochs=3).save_checkpoint(tmp_path / "new.ckpt")
    tiny.fit(tmp_path, [tiny.hint()], max_epochs=1)  # another run sets them all aside
    tiny.fit(tmp_path, hints[2:], ckpt_path=tmp_path / "new.ckpt", max_epochs=4)
    history = load_history(tmp_path)
    assert history.stamps[:2] == released
    assert [(s.stamp.stage, s.step) for s in history[2:]] == [("validate", 6), ("fit", 9), ("fit", 12)]


@pytest.mark.filterwarnings("ignore")
def test_a_released_run_that_was_resumed_opens_as_one_and_goes_on(tmp_path):
    """Its second folder holds copies of the first one's files."""
    shutil.copytree(STORED / "resumed", tmp_path, dirs_exist_ok=True)
    released = load_history(tmp_path)
    assert [stamp.epoch for stamp in released.stamps] == [0, 1]
    paths = sorted((tmp_path / "version_1" / "hint").iterdir())
    for snapshot, path in zip([*released, released.baseline], paths, strict=True):
        assert_whole(snapshot.result, path)
    hint = tiny.hint(neurons=[0, 1], max_images=24, concepts=["dog", "vehicle"], strict=True)
    tiny.fit(tmp_path / "version_1", [hint], ckpt_path=tmp_path / "last.ckpt", max_epochs=3)
    history = load_history(tmp_path)
    assert (history.stamps[:2], history.baseline.stamp) == (released.stamps, released.baseline.stamp)
    assert (history[2].epoch, history[2].stamp.notes) == (2, released[1].stamp.notes)
    assert history.lineage.run == released.lineage.run


def test_a_run_without_readability_has_its_scores_and_no_verdicts():
    history, reason = load_history(STORED / "resumable"), "stored without readability"
    (layer,) = history.layers
    assert math.isnan(history[0].result.score("vehicle").readability)
    assert history.curves(layer).scores["selectivity"].min() > 0.5
    with pytest.warns(hint_lightning.HintWarning, match=reason):
        events, epochs = history.events(layer), history.emergence(layer)
    assert (events, set(epochs.values())) == ([], {None})
    with pytest.warns(hint_lightning.HintWarning, match=reason):
        judged = [history.order(layer), *history.onsets(layer).values(), *history.changes(layer).values()]
    assert all(found.verdict == "unknown" and reason in found.reason for found in judged)
    with pytest.warns(hint_lightning.HintWarning, match=reason):
        compared = history.compare(history, layer)
    assert [(found.timing, found.strength, reason in found.reason) for found in compared] == [
        ("unknown", "unknown", True)
    ] * 2
    table = hint_tables.emergence(history, layer)
    assert reason in table.caption
    assert {(row[1], row[2]) for row in table.rows} == {("unknown", "unknown")}
