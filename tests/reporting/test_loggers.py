import csv
import html
import io
import locale
import os
import sys
import threading

import markdown
import pytest
import torch
from lightning.pytorch.loggers import CSVLogger, Logger, MLFlowLogger, TensorBoardLogger, WandbLogger
from PIL import Image, ImageChops
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from hint_lightning import ConceptHierarchy, ShortcutCallback, load_history
from hint_lightning.reporting.drawing import heat_map
from hint_lightning.reporting.loggers import log_report
from hint_lightning.reporting.report import Picture, Report, Table
from tests import tiny
from tests.contract.test_contract import random_states

NAMES = ["<script>", "a/b", "__x__ | `y`", "$x^$", "naïve &amp;", "[a](b)"]
ODD_NAMES = [os.fsdecode(b"caf\xe9"), "猫", "a/b", "é", "..", "long" * 70]


def logged(folder, hint, **options):
    logger = TensorBoardLogger(folder, default_hp_metric=False)
    tiny.fit(folder, [hint], logger=logger, **options)
    return EventAccumulator(logger.log_dir).Reload()


def test_tensorboard_gets_everything_on_the_users_own_steps(tmp_path):
    hint = tiny.hint(layers=["net.early", "net.late"], strict=True)
    events = logged(tmp_path, hint, accumulate_grad_batches=2, max_epochs=3)
    steps = [event.step for event in events.Scalars("val_loss")]
    for name in ("shapley", "shapley_sankey", "masks", "history", "reliance", "reliance_history"):
        assert [event.step for event in events.Images(f"hint/net.late/{name}")] == steps
    for tag in ("hint/seconds", "hint/selectivity", "hint/net.early/f1"):
        assert [event.step for event in events.Scalars(tag)] == steps
    values = [event.value for event in events.Scalars("hint/net.late/readability/dog")]
    snapshots = [hint.history.baseline, *hint.history]
    assert values == pytest.approx([snapshot.result.score("dog").readability for snapshot in snapshots])
    by_concept = [tag for tag in events.Tags()["scalars"] if tag.endswith("/dog")]
    assert sorted(by_concept) == ["hint/net.early/readability/dog", "hint/net.late/readability/dog"]
    assert min(tag for tag in events.Tags()["scalars"] if tag.startswith("hint/")).startswith("hint/_headline/")
    tags = "hint/_headline/readability/net.early", "hint/net.early/readability"
    headline, original = ([(event.step, event.value) for event in events.Scalars(tag)] for tag in tags)
    assert headline == original
    table = events.Tensors("hint/net.late/top_neurons/text_summary")[-1].tensor_proto.string_val[0].decode()
    assert len(table.splitlines()) == 4 + 10
    tables = [e.tensor_proto.string_val[0].decode() for e in events.Tensors("hint/net.late/emergence/text_summary")]
    assert [text.partition(",")[0] for text in tables] == ["Epoch 0", "Epoch 1", "Epoch 2", "End of training"]
    assert all(f"from the start to epoch {epoch}," in text for epoch, text in enumerate(tables[:3]))
    widths = [Image.open(io.BytesIO(e.encoded_image_string)).width for e in events.Images("hint/net.late/history")]
    assert min(widths) > 300


def test_a_chart_keeps_its_colours_and_outlives_a_later_picture_that_fails(tmp_path):
    labels = {"row_labels": list("abcdefgh"), "column_labels": list("abcdefgh")}
    chart = heat_map(torch.linspace(0, 1, 64).view(8, 8), title="chart", limits=(0, 1), legend="value", **labels)
    logger, pictures = TensorBoardLogger(tmp_path), {"chart": Picture(lambda: chart), "broken": Picture(lambda: 1 / 0)}
    with pytest.raises(ZeroDivisionError):
        log_report([logger], Report(pictures=pictures), prefix="hint", step=0)
    logger.finalize("success")
    (event,) = EventAccumulator(logger.log_dir).Reload().Images("hint/chart")
    stored = Image.open(io.BytesIO(event.encoded_image_string)).convert("RGB")
    assert max(high for _, high in ImageChops.difference(stored, chart).getextrema()) <= 4


def test_names_stay_text_in_tags_and_pictures(tmp_path):
    events = logged(tmp_path, tiny.hint(hierarchy=ConceptHierarchy.flat(NAMES), strict=True), max_epochs=1)
    tags = [tag.split("/") for tag in events.Tags()["scalars"] if tag.startswith("hint/net.late/readability/")]
    assert [tag[3:] for tag in tags] == [[name.replace("/", "\N{DIVISION SLASH}")] for name in NAMES]


@pytest.mark.parametrize("name", NAMES)
def test_names_stay_text_in_markdown(name):
    page = markdown.markdown(Table(["name", "value"], [[name, 1]]).to_markdown(), extensions=["tables"])
    cell = page.partition("<td>")[2].partition("</td>")[0]
    assert "<" not in cell
    assert html.unescape(cell) == name


class Scalars(Logger):
    name, version = "remote", "abc"

    def __init__(self):
        super().__init__()
        self.metrics = {}

    def log_metrics(self, metrics, step=None):
        self.metrics |= metrics

    def log_hyperparams(self, params):
        pass


def test_a_logger_without_a_folder_gets_the_scalars(tmp_path):
    logger = Scalars()
    tiny.fit(tmp_path, [tiny.hint(hierarchy=ConceptHierarchy.flat(NAMES), strict=True)], logger=logger, max_epochs=1)
    assert "hint/net.late/readability/<script>" in logger.metrics
    assert len(load_history(tmp_path / "remote" / "abc")) == 1


@pytest.mark.parametrize(
    ("encoding", "expected"),
    [
        ("utf-8", [r"caf\udce9", "猫", "a\N{DIVISION SLASH}b", "é"]),
        ("cp1252", [r"caf\udce9", r"\u732b", r"a\u2215b", "é"]),
        ("ascii", [r"caf\udce9", r"\u732b", r"a\u2215b", r"\xe9"]),
    ],
)
def test_names_that_cannot_be_encoded_are_escaped(tmp_path, monkeypatch, encoding, expected):
    monkeypatch.setattr(locale, "getpreferredencoding", lambda do_setlocale=True: encoding)
    monkeypatch.setattr(sys, "stdout", terminal := io.TextIOWrapper(io.BytesIO(), encoding, write_through=True))
    hint, loggers = tiny.hint(hierarchy=ConceptHierarchy.flat(ODD_NAMES), strict=True), [CSVLogger(tmp_path, "csv")]
    loggers += [TensorBoardLogger(tmp_path)] * (encoding == "cp1252")
    tiny.fit(tmp_path, [hint], logger=loggers, max_epochs=1)
    header = next(csv.reader((tmp_path / "csv/version_0/metrics.csv").read_text().splitlines()))
    assert {f"hint/net.late/readability/{name}" for name in expected} <= set(header)
    assert all(name in terminal.buffer.getvalue().decode(encoding) for name in expected[:2])
    assert load_history(tmp_path)[0].result.concepts == ODD_NAMES
    for logger in loggers[1:]:
        tags = EventAccumulator(logger.log_dir).Reload().Tags()["scalars"]
        assert {"hint/net.late/readability/猫", "hint/net.late/readability/a\N{DIVISION SLASH}b"} <= set(tags)


def logged_to(logger, folder):
    """Train with odd names. Then log a report with nothing to put the random generators back, as the worker does."""
    hint = tiny.hint(hierarchy=ConceptHierarchy.flat(ODD_NAMES), strict=True)
    tiny.fit(folder, [hint], logger=logger, max_epochs=1)
    report, before = hint.report(hint.history[-1]), random_states()
    log_report([logger], report, prefix="hint", step=9)
    assert random_states() == before
    return report


def test_mlflows_file_store_gets_every_value_chart_and_table(tmp_path, monkeypatch):
    for name in ("MLFLOW_DISABLE_TELEMETRY", "DO_NOT_TRACK", "MLFLOW_ALLOW_FILE_STORE"):
        monkeypatch.setenv(name, "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", store := f"file:{tmp_path}/mlruns")  # MLflow sets it for good otherwise
    report = logged_to(logger := MLFlowLogger(tracking_uri=store), tmp_path)
    stored = logger.experiment.get_run(logger.run_id).data.metrics
    assert stored["hint/net.late/readability"] == report.scalars["net.late/readability"]
    assert stored["hint/net.late/readability - _732b"] == report.scalars["net.late/readability/猫"]
    found = [value for key, value in stored.items() if key.startswith("hint/") and key != "hint/seconds"]
    assert sorted(found) == sorted(value for value in report.scalars.values() if value == value)
    assert [len(list(tmp_path.rglob(f"00000002.{suffix}"))) for suffix in ("png", "md")] == [5, 2]
    assert not list(tmp_path.rglob("masks"))


def test_offline_wandb_gets_every_value_chart_and_table(tmp_path, monkeypatch):
    settings = {
        "MODE": "offline",
        "ERROR_REPORTING": "false",
        "SILENT": "true",
        "CONSOLE": "off",
        "DISABLE_GIT": "true",
    }
    settings |= dict.fromkeys(("DIR", "CACHE_DIR", "CONFIG_DIR", "DATA_DIR", "ARTIFACT_DIR"), str(tmp_path))
    for name, value in settings.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    import wandb

    logger = WandbLogger(
        save_dir=tmp_path, offline=True, settings=wandb.Settings(x_disable_stats=True, x_disable_meta=True)
    )
    try:
        report = logged_to(logger, tmp_path)
    finally:
        wandb.teardown()
    records = next(tmp_path.rglob("*.wandb")).read_bytes()
    missing = [tag for tag, value in report.scalars.items() if value == value and f"hint/{tag}".encode() not in records]
    assert len(missing) <= len(records) // 2**15  # a record may be cut in two at the end of a block
    assert len({path.name.rsplit("_", 2)[0] for path in tmp_path.rglob("media/images/**/*.png")}) == 5
    assert not list(tmp_path.rglob("masks*"))
    assert len({path.name.rsplit("_", 2)[0] for path in tmp_path.rglob("media/table/**/*.json")}) == 3


def test_tables_name_their_epoch_and_a_test_run_is_none(tmp_path):
    logger = TensorBoardLogger(tmp_path, default_hp_metric=False)
    trainer = tiny.fit(tmp_path, [tiny.hint(strict=True, baseline=False, regions="image")], logger=logger)
    trainer.test(trainer.lightning_module, tiny.loader(), verbose=False)
    events = EventAccumulator(logger.log_dir, purge_orphaned_data=False).Reload()
    texts = [e.tensor_proto.string_val[0].decode() for e in events.Tensors("hint/net.late/top_neurons/text_summary")]
    assert [text.partition(".")[0] for text in texts] == ["Epoch 0, step 3", "Epoch 1, step 6", "Test run, step 6"]


def test_evaluations_after_training_stay_out_of_its_curves(tmp_path):
    logger = TensorBoardLogger(tmp_path, default_hp_metric=False)
    callbacks = [tiny.hint(strict=True, baseline=False, regions="image"), ShortcutCallback(strict=True)]
    trainer = tiny.fit(tmp_path, callbacks, logger=logger)
    trainer.test(trainer.lightning_module, tiny.loader(), verbose=False)
    trainer.validate(trainer.lightning_module, tiny.loader(), verbose=False)
    events = EventAccumulator(logger.log_dir, purge_orphaned_data=False).Reload()
    for method, name in (("hint", "readability"), ("shortcuts", "seconds")):
        counts = [len(events.Scalars(f"{method}/{group}{name}")) for group in ("", "test/", "after_training/")]
        assert counts == [2, 1, 1]


def test_a_test_run_without_training_keeps_the_usual_tags(tmp_path):
    logger = Scalars()
    tiny.trainer(tmp_path, [tiny.hint(strict=True)], logger=logger).test(tiny.Module(), tiny.loader(), verbose=False)
    assert "hint/readability" in logger.metrics


class CometExperiment:
    """The first parameters of these methods of comet_ml 3.59. The real one would look for its servers."""

    def __init__(self):
        self.received = []

    def log_image(self, image_data, name=None, *, step=None):
        self.received.append((name, image_data.size, step))

    def log_text(self, text, step=None, metadata=None):
        self.received.append((metadata["tag"], text.split(), step))

    def log_asset(self, file_data):
        raise AssertionError("nothing is logged as an asset")


def test_comet_gets_pictures_and_tables():
    comet, other = Scalars(), Scalars()
    comet.experiment, other.experiment = CometExperiment(), object()
    report = Report({}, {"masks": Picture(lambda: Image.new("RGB", (3, 2)))}, {"top": Table(["name"], [["dog"]])})
    log_report([other, comet], report, prefix="hint", step=9, show_images="everywhere")
    assert comet.experiment.received == [("hint/top", ["name", "dog"], 9), ("hint/masks", (3, 2), 9)]


class WandbRun:
    """W&B plots what has no step against the last step that it was given."""

    def define_metric(self, name, step_metric=None, step_sync=None):
        pass


@pytest.mark.parametrize("experiment", [CometExperiment, WandbRun])
def test_a_logger_with_one_current_step_never_has_it_set_back(tmp_path, experiment):
    logger, calls = Scalars(), []

    def note(*args, step, **kwargs):
        calls.append((step, threading.current_thread()))

    logger.experiment = experiment()
    if experiment is CometExperiment:
        logger.experiment.log_image = logger.experiment.log_text = note
    else:
        logger.log_image = logger.log_table = note
    logger.log_metrics = lambda metrics, step: note(step=step) if "loss" in metrics else None
    tiny.fit(tmp_path, [tiny.hint(strict=True)], logger=logger)
    steps = [step for step, _ in calls]
    assert steps == sorted(steps)
    assert steps.count(2) > 5
    assert {thread for _, thread in calls} == {threading.current_thread()}
