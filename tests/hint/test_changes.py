"""Changes, events, order and comparisons, on layers whose contents are planted snapshot by snapshot."""

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from hint_lightning import ConfigurationError, HintCallback, HintWarning, History, Snapshot, explain
from hint_lightning.reporting import hint_tables
from hint_lightning.storage.snapshot import Stamp
from hint_lightning.storage.store import Series
from tests import tiny
from tests.hint.test_emergence import GROUPS, NESTED


class Mixer(nn.Module):
    """Passes on a set strength of an image's group and of its place in the group, over the image's own noise."""

    def __init__(self, coarse, fine):
        super().__init__()
        self.strengths = torch.tensor([coarse] * 3 + [fine] * 3)

    def forward(self, inputs):
        return inputs[:, :6] * self.strengths + inputs[:, 6:]


def analysed(coarse, fine, images=900, seed=0):
    labels, noise = torch.arange(images) % 9, torch.randn(images, 6, generator=torch.Generator().manual_seed(seed))
    inputs = torch.cat([torch.eye(3)[labels // 3], torch.eye(3)[labels % 3], noise], dim=1)
    model = nn.Sequential(Mixer(coarse, fine), nn.Linear(6, 9))
    return explain(model, [(inputs, labels)], layers="0", hierarchy=NESTED, progress=False)


def run(folder, coarse, fine=None, *, baseline=True, **options):
    first, *later = (analysed(*pair, **options) for pair in zip(coarse, fine or [0] * len(coarse), strict=True))
    history = History()
    history.move_to(Series(folder, "hint"))
    history.baseline = Snapshot(first, Stamp(0, 0, "fit")) if baseline else None
    for epoch, snapshot in enumerate(later):
        history.append(Snapshot(snapshot, Stamp(epoch, epoch + 1, "fit")))
    return history


def verdicts(changes):
    return {change.verdict for change in changes.values()}


@pytest.mark.parametrize(
    ("strengths", "events", "verdict"),
    [
        ([0, 0, 2, 2], [("emerged", 1)], "stronger"),
        ([2, 2, 2], [("start", 0)], "alike"),
        ([2, 0, 0], [("start", 0), ("lost", 0)], "weaker"),
        ([3, 1.2, 1.2], [("start", 0)], "weaker"),
        ([0, 2, 0, 0], [], "alike"),  # a blip
        ([0, 2, 2, 0, 0, 2], [("emerged", 0), ("lost", 2), ("returned", 4)], "stronger"),
        ([0, 0.4, 0.4], [], "stronger"),  # but below the threshold
    ],
)
def test_the_rule(tmp_path, strengths, events, verdict):
    history = run(tmp_path, strengths)
    own = [event for event in history.events("0") if event.concept == "group 0"]
    assert [(event.kind, event.epoch) for event in own] == events
    assert [history.curves("0").stamps[event.row].epoch for event in own] == [epoch for _, epoch in events]
    assert all("readability" in event.reason for event in own)
    assert history.changes("0")["group 0"].verdict == verdict


def test_crossing_the_threshold_by_a_hair_is_no_event(tmp_path):
    history = run(tmp_path, [0.9, 0.93, 0.93])
    change = history.changes("0")["group 0"]
    assert change.before < change.after < change.before + 0.02
    assert history.emergence("0", threshold=(change.before + change.after) / 2)["group 0"] is None


def test_from_the_start_needs_a_baseline(tmp_path):
    history = run(tmp_path, [2, 2, 2], baseline=False)
    assert (history.events("0"), history.emergence("0")["group 0"]) == ([], 0)
    assert "what was there from the start is unknown" in hint_tables.emergence(history, "0").caption


RISE, LATE = [0, 1.5, 2, 2, 2, 2], [0, 0, 0, 0.5, 1.5, 2]


@pytest.mark.parametrize(
    ("coarse", "fine", "counts", "verdict"),
    [
        (RISE, LATE, (9, 0, 0), "coarse first"),
        (LATE, RISE, (0, 9, 0), "fine first"),
        ([0, 0.4, 0.8, 1.2, 1.6, 2], [0, 0.4, 0.8, 1.2, 1.6, 2], (0, 0, 9), "together"),
        ([0, 0.8, 1.6, 2.4, 3.2], [0, 0.4, 0.8, 1.2, 1.6], (0, 0, 9), "together"),  # stronger is not sooner
        ([2, 2, 2], [2, 2, 2], (0, 0, 0), "unknown"),
    ],
)
@pytest.mark.parametrize("seed", [0, 1])
def test_order_has_no_favourite(tmp_path, coarse, fine, counts, verdict, seed):
    order = run(tmp_path, coarse, fine, seed=seed).order("0")
    assert ((order.coarse_first, order.fine_first, order.together), order.verdict) == (counts, verdict)


def test_runs_are_compared_on_the_same_images_or_others(tmp_path):
    early, late, never = (run(tmp_path / str(n), own) for n, own in enumerate([[0, 2, 2, 2], [0, 0, 2, 2], [0] * 4]))
    other_images = run(tmp_path / "other", [0] * 4, seed=1)
    pairs = (early, early), (early, late), (late, early), (early, never), (never, late), (early, other_images)
    found = [mine.compare(theirs, "0")[0] for mine, theirs in pairs]
    expected = "same alike, later alike, earlier alike, lost weaker, gained stronger, lost weaker"
    assert [f"{own.timing} {own.strength}" for own in found] == expected.split(", ")


@pytest.mark.filterwarnings("ignore::hint_lightning.HintWarning")
@pytest.mark.parametrize(
    ("before", "after", "verdict", "reason"),
    [
        ({}, {"seed": 1}, "weaker", "more than chance"),
        ({}, {"images": 450}, "weaker", "other images"),
        ({"images": 27}, {"images": 27}, "unknown", "too few"),
    ],
)
def test_the_reason_names_other_images_or_too_few(before, after, verdict, reason):
    changes = analysed(0, 0, **after).result.changes_since(analysed(3, 3, **before).result)
    assert verdicts(changes) == {verdict}
    assert all(reason in change.reason for change in changes.values())
    assert changes["group 0"].before > 0.9


def test_a_fall_that_fails_only_the_correction_is_not_blamed_on_the_images():
    changes = analysed(1, 0, images=90).result.changes_since(analysed(2, 0, images=90).result)
    doubtful = [change for change in changes.values() if change.verdict == "unknown" and change.p_value < 0.05]
    assert doubtful
    assert all("one of 12 concepts" in change.reason and "too few" not in change.reason for change in doubtful)


def test_one_snapshot_is_unknown_and_two_may_be_chosen(tmp_path):
    alone = run(tmp_path / "alone", [0, 2], baseline=False)
    assert {change.reason for change in alone.changes("0").values()} == {"there is only one snapshot to judge by"}
    history = run(tmp_path / "run", [0, 2, 0, 2])
    choices = {"until": 1}, {"since": 0, "until": 1}, {"since": history[1]}, {"since": -1}
    assert [history.changes("0", **own)["group 0"].verdict for own in choices] == [
        "alike",
        "weaker",
        "stronger",
        "unknown",
    ]
    with pytest.raises(ConfigurationError, match="index below 3"):
        history.changes("0", since=3)


def test_what_was_not_measured_is_not_lost(tmp_path):
    history = run(tmp_path, [2, 2])
    with pytest.warns(HintWarning):
        history.append(Snapshot(analysed(torch.nan, 0), Stamp(1, 2, "fit")))
    history.append(Snapshot({}, Stamp(2, 3, "fit", failure="no memory")))
    assert {event.kind for event in history.events("0")} == {"start"}
    assert verdicts(history.changes("0")) == verdicts(history.changes("0", until=2)) == {"unknown"}
    assert {found.timing for found in run(tmp_path / "sound", [2, 2]).compare(history, "0")} == {"unknown"}


def test_the_closing_table_answers_first(tmp_path):
    first, second, *_ = hint_tables.emergence(run(tmp_path, [3, 0], [0, 3]), "0").to_text().splitlines()
    assert first.startswith("In 0, from the start to epoch 0, none of 12 concepts got stronger and 3 got weaker (group")
    assert second == f"3 were there from the start ({', '.join(GROUPS)})."


@pytest.mark.parametrize(("classes", "each", "is_sorted"), [(1000, 25, True), (1000, 25, False), (5000, 4, True)])
def test_among_many_classes_each_default_concept_gets_its_images(tmp_path, classes, each, is_sorted):
    generator = torch.Generator().manual_seed(0)
    labels = torch.arange(classes * each) // each
    labels = labels if is_sorted else labels[torch.randperm(len(labels), generator=generator)]
    data = TensorDataset(torch.randn(classes, 8, generator=generator)[labels] + torch.randn(len(labels), 8) / 3, labels)
    hint, module = HintCallback("net.0", strict=True), tiny.Module(nn.Sequential(nn.ReLU(), nn.Linear(8, classes)))
    with pytest.warns(HintWarning, match=f'leave out {classes - 32} of the {classes} classes.*concepts="all"'):
        tiny.trainer(tmp_path, [hint]).validate(module, DataLoader(data, 2500), verbose=False)
    result = hint.history[-1].result
    assert result.counts["probed"] <= 2048
    assert result.scores["readability_images"].tolist() == [each] * 32
    assert result.scores["selectivity"].isfinite().all()
    assert result.scores["readability"].mean() > 0.8


def test_few_classes_get_no_such_warning():
    assert analysed(1, 1).stamp.notes == ()
