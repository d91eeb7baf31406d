import subprocess
import sys

import pytest
import torch
from torch.utils.data import BatchSampler, DataLoader, RandomSampler, SequentialSampler

from hint_lightning import History, load_history
from hint_lightning.core.ranks import Ranks
from hint_lightning.data.feed import Feed
from tests import scripts, tiny
from tests.callbacks import ranks
from tests.callbacks.test_trainers import explained
from tests.contract.conftest import NAMES

pytestmark = pytest.mark.filterwarnings("ignore::hint_lightning.HintWarning")


def assert_as_one(folder, situation):
    (two,), one = load_history(folder / situation), ranks.validate(folder / "one", situation).history[0]
    tiny.assert_same_result(two.result, one.result, 1e-3)
    tiny.assert_same_ablations(two.result, one.result)
    for name in ("box_accuracy", "p_value"):
        torch.testing.assert_close(two.result.scores[name], one.result.scores[name], equal_nan=True)
    with_itself = History().layer_changes(since=one, until=one)  # a single image has no similarity
    for layer, change in History().layer_changes(since=one, until=two).items():
        expected = (change.before, with_itself[layer].similarity)
        assert (change.after, change.similarity) == pytest.approx(expected, abs=1e-3, nan_ok=True)
    assert two.stamp.notes == one.stamp.notes
    assert not any("shuffles" in note for note in two.stamp.notes)


def test_two_processes_give_the_result_of_one(tmp_path):
    scripts.run_ranks(ranks.__name__, "ddp", tmp_path)
    for situation in ranks.SITUATIONS:
        assert_as_one(tmp_path, situation)
    for words in ranks.DOUBTFUL:
        assert any(words in note for note in load_history(tmp_path / words)[0].stamp.notes)
    for name in NAMES:
        one = ranks.validate_unsharded(tmp_path / "one", name).history
        found, expected = (h[0].result.to_record() for h in (load_history(tmp_path / name, one.method), one))
        torch.testing.assert_close(found.tensors, expected.tensors, atol=1e-3, rtol=1e-3, equal_nan=True)

    probed = load_history(tmp_path / "steps")
    assert [(snapshot.step, snapshot.result.counts["probed"]) for snapshot in probed] == [(3, len(ranks.DATA))]
    tiny.assert_same_result(probed.baseline.result, explained(tiny.Module(), tiny.loader(ranks.DATA)), 1e-3)

    refused, second = load_history(tmp_path / "sized stream")
    assert "see the same images" in refused.failure
    tiny.assert_same_result(second.result, explained(tiny.Module(), tiny.loader(ranks.DATA), max_images=100))

    failed, recovered = history = load_history(tmp_path / "failure")
    assert "rank 1 failed with OutOfMemoryError" in failed.failure
    assert recovered.result.counts["probed"] == 73
    tiny.assert_same_result(history.baseline.result, explained(tiny.Module()), 1e-3)  # put off until a run worked
    assert [(tmp_path / f"run-{rank}").read_text() for rank in (0, 1)] == [history.lineage.run] * 2


@pytest.mark.release
def test_spawned_processes_do_too(tmp_path, request):
    command = [sys.executable, "-m", ranks.__name__, "ddp_spawn", str(tmp_path)]
    subprocess.run(command, check=True, timeout=600, cwd=request.config.rootpath)
    assert_as_one(tmp_path, "padded")


def batched(sampler):
    return BatchSampler(sampler, 16, False)


@pytest.mark.parametrize("order", [SequentialSampler, RandomSampler])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda sampler: {"sampler": ranks.wrapped(sampler)},
        lambda sampler: {"batch_sampler": batched(sampler)},
        lambda sampler: {"batch_sampler": batched(ranks.wrapped(sampler))},
        lambda sampler: {"batch_sampler": ranks.wrapped(batched(sampler))},
        lambda sampler: {"sampler": batched(sampler), "batch_size": None},
    ],
)
def test_a_wrapped_sampler_is_warned_of_only_if_it_shuffles(order, wrap):
    feed = Feed(DataLoader(ranks.DATA, **wrap(order(range(100)))), Ranks())
    assert (len(feed.notes), feed.total) == (order is RandomSampler, 100)
