"""When a concept came in two runs, counted as their chart counts it."""

import pytest

from hint_lightning import History, Snapshot
from hint_lightning.storage.snapshot import Stamp
from hint_lightning.storage.store import Series
from tests.hint.test_changes import analysed


@pytest.fixture(scope="module")
def results():
    """Of one set of images: without the concept, and with it."""
    return analysed(0, 0), analysed(2, 0)


@pytest.fixture
def run(results, tmp_path_factory):
    def make(steps, *, arrives, epoch_length, leaves=1000):
        history = History()
        history.move_to(Series(tmp_path_factory.mktemp("run"), "hint"))
        history.baseline = Snapshot(results[0], Stamp(0, 0, "fit"))
        for step in steps:
            stamp = Stamp((step - 1) // epoch_length, step, "fit")
            history.append(Snapshot(results[arrives <= step < leaves], stamp))
        return history

    return make


def timings(one, other):
    return one.compare(other, "0")[0].timing, other.compare(one, "0")[0].timing


def test_snapshots_of_one_epoch_are_told_apart_by_their_steps(run):
    early, late, twin = (run(range(20, 121, 20), arrives=step, epoch_length=200) for step in (40, 100, 40))
    assert timings(early, late) == ("later", "earlier")
    assert timings(early, twin) == ("same", "same")


def test_steps_count_where_epochs_would_say_the_opposite(run):
    short_epochs = run(range(20, 121, 20), arrives=60, epoch_length=20)  # in epoch 2
    long_epochs = run(range(20, 121, 20), arrives=100, epoch_length=120)  # in epoch 0
    assert timings(short_epochs, long_epochs) == ("later", "earlier")
    assert "this run: epoch 2 (first there at step 60)" in short_epochs.compare(long_epochs, "0")[0].reason


def test_with_one_snapshot_an_epoch_the_batch_size_does_not_count(run):
    small_batches = run([100, 200, 300], arrives=200, epoch_length=100)
    large_batches = run([10, 20, 30], arrives=20, epoch_length=10)
    assert timings(small_batches, large_batches) == ("same", "same")


@pytest.mark.parametrize(
    ("steps", "arrives", "expected"),
    [
        ([100, 120], 40, ("unknown", "unknown")),  # it did not look while the other had the concept
        ([40, 120], 40, ("unknown", "unknown")),  # it may have had it at step 20
        ([50, 100, 120], 100, ("later", "earlier")),  # they share no step of the lead
    ],
)
def test_a_run_that_looks_less_often_is_not_later_for_that(run, steps, arrives, expected):
    often = run(range(20, 121, 20), arrives=40, epoch_length=200)
    assert timings(often, run(steps, arrives=arrives, epoch_length=200)) == expected


def test_what_a_run_never_had_is_told_from_what_it_lost(run):
    steps = range(20, 101, 20)
    kept, never = (run(steps, arrives=step, epoch_length=20) for step in (20, 999))
    lost = run(steps, arrives=20, leaves=80, epoch_length=20)
    pairs = (kept, never), (never, kept), (kept, lost), (lost, kept)
    words = [one.compare(other, "0")[0].timing_in_words for one, other in pairs]
    assert words == ["only in A", "only in B", "lost in B", "lost in A"]
