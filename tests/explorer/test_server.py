"""The plugin's routes and the offline file, without a browser."""

import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest
from tensorboard.plugins.base_plugin import TBContext
from werkzeug.test import Client

from hint_lightning import Snapshot, load_history
from hint_lightning.cli import main
from hint_lightning.reporting.explorer import STATIC
from hint_lightning.reporting.explorer.offline import write_report
from hint_lightning.reporting.explorer.plugin import ConceptsPlugin
from hint_lightning.storage.snapshot import Stamp
from tests.explorer.runs import LAYER, store
from tests.storage.test_store import make_newer


def connect(logdir):
    plugin = ConceptsPlugin(TBContext(logdir=str(logdir), flags=SimpleNamespace(logdir_spec="")))

    def get(part, **query):
        routes = plugin.get_plugin_apps()
        return Client(routes.get(f"/data/{part}", routes["/data/*"])).get(f"/data/{part}", query_string=query).json

    return plugin, get


def test_a_frame_holds_the_stored_scores_and_neurons(logs):
    _, get = connect(logs)
    runs = {run["name"]: run["id"] for run in get("runs")["runs"] if run["method"] == "hint"}
    frame, result = (
        get("frame", run=runs["first"], layer="net.late", snapshot=1),
        load_history(logs / "first")[1].result,
    )
    assert [[link[0] for link in top] for top in frame["top"]] == [result.top_neurons(c) for c in result.concepts]
    assert [s["selectivity"] for s in frame["scores"]] == pytest.approx(result.scores["selectivity"].tolist(), abs=1e-3)


def test_bad_files_get_a_message_and_the_rest_shows(logs, tmp_path):
    shutil.copytree(logs / "other", tmp_path / "run")
    make_newer(tmp_path / "run" / "hint" / "hint-000002.safetensors")
    _, get = connect(tmp_path)
    overview = get("overview", run=get("runs")["runs"][0]["id"])
    assert [stamp["epoch"] for stamp in overview["stamps"]] == [0, 1, 2, 3]
    assert [stamp["is_damaged"] for stamp in overview["stamps"]] == [False, True, True, False]
    assert overview["layers"][0]["snapshots"] == [0, 3]
    assert ["damaged" in text for text in overview["problems"]] == [True, False]
    assert "Upgrade" in overview["problems"][1]


@pytest.mark.parametrize(
    ("stamps", "damaged", "moments"),
    [
        ([(0, 10), (1, 20), (2, 30)], 0, ["before epoch 1", "epoch 1", "epoch 2"]),
        ([(0, 10), (1, 20), (2, 30)], 2, ["epoch 0", "epoch 1", "after epoch 1"]),
        ([(0, 0), (0, 10), (1, 20)], 1, ["start", "epoch 0", "epoch 1"]),
        ([(1, 20), (3, 40), (5, 60)], 1, ["epoch 1", "between epoch 1 and epoch 5", "epoch 5"]),
        ([(0, 5), (0, 10), (0, 15)], 1, ["step 5", "between step 5 and step 15", "step 15"]),
    ],
)
def test_a_damaged_snapshot_gets_an_epoch_only_where_its_neighbours_prove_it(logs, tmp_path, stamps, damaged, moments):
    result = load_history(logs / "first")[-1].result
    store(tmp_path, [Snapshot({LAYER: result}, Stamp(epoch, step, "fit")) for epoch, step in stamps])
    (tmp_path / "hint" / f"hint-00000{damaged}.safetensors").write_bytes(b"cut off")
    _, get = connect(tmp_path)
    run = get("runs")["runs"][0]["id"]
    overview = get("overview", run=run)
    assert [stamp["moment"] for stamp in overview["stamps"]] == moments
    assert f"{moments[damaged]} is missing from the results" in overview["problems"][0]
    has_problem = ["problem" in get("frame", run=run, layer=LAYER, snapshot=place) for place in range(3)]
    assert has_problem == [place == damaged for place in range(3)]


def test_only_results_under_the_log_directory_are_served(logs, tmp_path):
    plugin, get = connect(tmp_path)
    assert not plugin.is_active()
    (tmp_path / "linked folder").symlink_to(logs / "first")
    (tmp_path / "hint-000000.safetensors").symlink_to(logs / "first" / "hint" / "hint-000000.safetensors")
    (run,) = get("runs")["runs"]
    overview = get("overview", run=run["id"])
    assert (overview["stamps"], "outside the log directory" in overview["problems"][0]) == ([], True)
    assert "Unknown run" in get("overview", run=str(logs / "first"))["problem"]
    assert "part must be one of" in get("refresh", run=run["id"])["problem"]


@pytest.mark.parametrize(("module", "slow"), [("plugin", {"torch"}), ("hint_run", {"lightning", "torchmetrics"})])
def test_tensorboard_does_not_wait_for_imports_that_it_can_do_without(module, slow):
    code = f"import sys, hint_lightning.reporting.explorer.{module}; sys.exit(bool({slow} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_report_keeps_to_its_size(logs, tmp_path):
    whole = write_report([logs], tmp_path / "whole.html")
    assert (whole.runs, whole.left_out, len(whole.problems)) == (5, {}, 1)
    limit = whole.size - 100_000
    cut = write_report([logs], tmp_path / "cut.html", max_mb=limit / 1e6)
    assert (tmp_path / "cut.html").stat().st_size <= limit
    assert set(cut.left_out) == {"pictures"}


@pytest.mark.parametrize(
    ("arguments", "message"), [(["."], "Found no results"), (["gone"], "not a folder"), ([".", "-o", "a.py"], ".html")]
)
def test_the_command_names_a_mistake(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    assert main(["report", *arguments]) == 2
    assert message in capsys.readouterr().err


def test_a_run_behind_a_link_is_told_of_and_followed_on_request(logs, tmp_path, monkeypatch, capsys):
    (root := tmp_path / "logs").mkdir()
    (tmp_path / "data").mkdir()
    (root / "no results").symlink_to(tmp_path / "data")
    (root / "circle").symlink_to(tmp_path)
    plugin, get = connect(root)
    assert not plugin.is_active()

    (root / "linked").symlink_to(logs / "first")
    found = get("runs")
    assert (plugin.is_active(), found["runs"], len(found["skipped"])) == (True, [], 1)
    assert main(["report", str(root), "-o", str(tmp_path / "report.html")]) == 2
    assert "linked is a link to results outside" in capsys.readouterr().err

    monkeypatch.setenv("HINT_LIGHTNING_FOLLOW_LINKS", "1")
    found = get("runs")
    assert ([run["name"] for run in found["runs"]], found["skipped"]) == (["linked"], [])
    assert len(get("overview", run=found["runs"][0]["id"])["stamps"]) == 4


def test_runs_are_grouped_by_what_their_names_share(tmp_path):
    groups = {"adam/version_0": "adam", "adam_seed12/version_3": "adam", "seed=1/sgd": "sgd", "version_7": "seeds"}
    groups |= {name: name for name in ("resnet18", "lr_0.1", "conversion_2")}
    for name in groups:
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "hint-000000.safetensors").touch()
    assert {run["name"]: run["group"] for run in connect(tmp_path)[1]("runs")["runs"]} == groups


def test_every_script_and_style_is_served_and_nothing_else(tmp_path):
    routes = connect(tmp_path)[0].get_plugin_apps()
    files = [path for path in STATIC.rglob("*") if path.suffix in (".js", ".css")]
    assert len(routes) == len(files) + 2
    for path in files:
        route = f"/static/{path.relative_to(STATIC).as_posix()}"
        assert Client(routes[route]).get(route).data == path.read_bytes()
