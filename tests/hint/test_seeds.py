"""Results for a paper: the table of a run, groups of seeds, and their figure."""

import io
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats

from hint_lightning import ConfigurationError, History, Snapshot, compare_runs, load_history, plot_history
from hint_lightning.hint.result.score import ScoreColumns
from hint_lightning.storage.snapshot import Stamp
from tests import tiny

CONCEPTS = list(tiny.HIERARCHY.concepts)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    tiny.fit(folder := tmp_path_factory.mktemp("run"), [tiny.hint(layers=["net.early", "net.late"])])
    return load_history(folder)


@pytest.fixture
def run(trained):
    def with_curve(*values, **scores):
        history, result = History(), trained[-1].result
        for epoch, value in enumerate(values):
            own = result.scores | {"readability": torch.as_tensor(value).float().expand(10)} | scores
            history.append(
                Snapshot({"late": replace(result, scores=ScoreColumns(own))}, Stamp(epoch, epoch + 1, "fit"))
            )
        return history

    return with_curve


def test_the_table_holds_every_score(trained):
    frame = trained.to_dataframe()
    assert len(frame) == 2 * 2 * 10
    for row in frame.itertuples():
        snapshot = trained[row.snapshot]
        score = snapshot[row.layer].score(row.concept)
        assert (row.epoch, row.step, row.readability, row.f1) == (
            snapshot.epoch,
            snapshot.step,
            score.readability,
            score.f1,
        )
    first = trained.to_dataframe(baseline=True).query("snapshot == -1 and layer == 'net.late'")
    assert first.readability.tolist() == trained.baseline.result.scores["readability"].tolist()
    assert list(History().to_dataframe()) == list(frame)


@pytest.mark.parametrize("sizes", [(3, 3), (2, 4, 3)])
def test_groups_are_compared_as_scipy_does(run, sizes):
    rng = np.random.default_rng(0)
    values = [(0.8 + 0.005 * rng.normal(size=(size, 10))).astype(np.float32) for size in sizes]
    values[1][:, 0] += 0.1
    frame = compare_runs({f"g{n}": [run(0.5, seed) for seed in group] for n, group in enumerate(values)}, "late")
    assert list(frame.index) == CONCEPTS
    np.testing.assert_allclose(frame.p_value, stats.f_oneway(*(group.astype(float) for group in values)).pvalue)
    np.testing.assert_allclose(frame["g1 mean"], values[1].mean(0), rtol=1e-6)
    assert frame.verdict.tolist() == ["different", *["alike"] * 9]
    assert frame.best["animal"] == "g1"


def test_groups_are_alike_only_if_students_interval_rules_out_a_tenth(run):
    first = 0.7 + np.outer([-1, 0, 1], np.linspace(0.03, 0.048, 10))
    frame = compare_runs({"a": list(map(run, first)), "b": list(map(run, first + 0.01))}, "late")
    is_ruled_out = stats.ttest_ind(first + 0.01, first).confidence_interval().high < 0.1
    assert is_ruled_out.sum() == 5
    assert frame.verdict.tolist() == np.where(is_ruled_out, "alike", "unknown").tolist()


def test_seeds_alone_rarely_give_a_difference(run):
    rng = np.random.default_rng(0)
    frames = [
        compare_runs({name: [run(0.7 + 0.05 * rng.normal(size=10)) for _ in range(3)] for name in "ab"}, "late")
        for _ in range(100)
    ]
    assert sum((frame.verdict == "different").any() for frame in frames) <= stats.binom.ppf(0.95, 100, 0.05)


def test_what_cannot_be_told_is_unknown(run):
    assert set(compare_runs({"a": run(0.6), "b": [run(0.9), run(0.91)]}, "late").verdict) == {"unknown"}
    assert set(compare_runs({"a": [run(0.6), run(0.9)], "b": [run(0.7), run(0.95)]}, "late").verdict) == {"unknown"}
    frame = compare_runs({"a": [run(torch.nan)] * 2, "b": [run(0.9), run(0.91)]}, "late")
    assert set(frame.reason) == {"a group did not measure it"}
    old = run(torch.nan, readability_images=torch.full((10,), torch.nan))
    frame = compare_runs({"a": [old, old], "b": [run(0.9), run(0.91)]}, "late")
    assert set(frame.verdict) == {"unknown"}
    assert frame.reason.str.contains("stored without readability").all()


@pytest.mark.parametrize(
    ("groups", "message"), [([], "must map names"), ({"a": []}, "must list HINT"), ({"a": "logs/a"}, "must list HINT")]
)
def test_wrong_groups_are_refused(groups, message):
    for function in (compare_runs, plot_history):
        with pytest.raises(ConfigurationError, match=message):
            function(groups, "late")


def test_one_run_is_drawn_from_its_baseline_with_its_intervals(trained):
    figure = plot_history(trained, "net.late")
    assert [panel.get_title() for panel in figure.axes] == CONCEPTS
    scores = [snapshot["net.late"].score("bus") for snapshot in (trained.baseline, *trained)]
    assert figure.axes[-1].lines[0].get_xydata().tolist() == [[n, s.readability] for n, s in enumerate(scores)]
    band = figure.axes[-1].collections[0].get_paths()[0].vertices
    assert band[band[:, 0] == 0, 1].min() == scores[0].readability_low
    with pytest.raises(ConfigurationError, match="Nearest names: 'bird'"):
        plot_history(trained, "net.late", ["brid"])


def test_groups_are_drawn_as_bands_and_their_names_stay_text(run):
    figure = plot_history({r"_$\frac$": [run(0.6, 0.7, 0.8), run(0.7, 0.9)], "b": run(0.5)}, "late", "dog")
    (panel,) = figure.axes
    np.testing.assert_allclose(panel.lines[0].get_xydata(), [[1, 0.65], [2, 0.8]], rtol=1e-6)
    assert np.unique(panel.collections[0].get_paths()[0].vertices[:, 1].round(3)).tolist() == [0.6, 0.7, 0.9]
    assert [text.get_text() for text in figure.legends[0].get_texts()] == [r"_$\frac$ (2 seeds)", "b (1 seed)"]
    figure.savefig(io.BytesIO(), format="pdf")


def test_snapshots_within_epochs_are_drawn_at_their_steps(trained):
    history = History()
    for epoch, step in ((2, 100), (4, 200)):
        history.append(Snapshot({"late": trained[-1].result}, Stamp(epoch, step, "fit")))
    figure = plot_history(history, "late", "dog")
    assert (figure.axes[0].lines[0].get_xdata().tolist(), figure.get_supxlabel()) == ([100, 200], "steps trained")
