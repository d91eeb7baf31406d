import html
import io
from unittest import mock

import markdown
import pytest
import torch
from lightning.pytorch.loggers import Logger, TensorBoardLogger
from PIL import Image, ImageChops
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from hint_lightning import ConceptHierarchy, load_history
from hint_lightning.reporting.drawing import heat_map
from hint_lightning.reporting.loggers import log_report
from hint_lightning.reporting.report import Picture, Report, Table
from tests import tiny

NAMES = ["<script>", "a/b", "__x__ | `y`", "$x^$", "naïve &amp;", "[a](b)"]


def logged(folder, hint, **options):
    logger = TensorBoardLogger(folder, default_hp_metric=False)
    tiny.fit(folder, [hint], logger=logger, **options)
    return EventAccumulator(logger.log_dir).Reload()


def test_tensorboard_gets_everything_on_the_users_own_steps(tmp_path):
    hint = tiny.hint(layers=["net.early", "net.late"], strict=True)
    events = logged(tmp_path, hint, accumulate_grad_batches=2, max_epochs=3)
    steps = [event.step for event in events.Scalars("val_loss")]
    for name in ("shapley", "shapley_sankey", "masks", "history"):
        assert [event.step for event in events.Images(f"hint/net.late/{name}")] == steps
    for tag in ("hint/seconds", "hint/selectivity", "hint/net.early/f1/pug"):
        assert [event.step for event in events.Scalars(tag)] == steps
    values = [event.value for event in events.Scalars("hint/net.late/selectivity/dog")]
    assert values == pytest.approx([snapshot.result.score("dog").selectivity for snapshot in hint.history])
    table = events.Tensors("hint/net.late/top_neurons/text_summary")[-1].tensor_proto.string_val[0].decode()
    assert len(table.splitlines()) == 4 + 10
    assert "hint/net.late/emergence/text_summary" in events.Tags()["tensors"]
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
    tags = [tag.split("/") for tag in events.Tags()["scalars"] if tag.startswith("hint/net.late/f1/")]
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


def test_each_logger_gets_what_it_takes(tmp_path):
    """The stand-ins offer what Lightning's W&B and MLflow loggers do."""
    plain, wandb, mlflow = loggers = [Scalars() for _ in range(3)]
    wandb.log_image, wandb.log_table = mock.Mock(), mock.Mock()
    mlflow.run_id, mlflow.experiment = "run", mock.Mock(["log_artifact", "log_image", "log_text"])
    tiny.fit(tmp_path, [tiny.hint(hierarchy=ConceptHierarchy.flat(NAMES), strict=True)], logger=loggers, max_epochs=1)
    assert plain.metrics == wandb.metrics
    assert "hint/net.late/selectivity/<script>" in plain.metrics
    assert len(mlflow.metrics) == len(plain.metrics)
    assert not set("<>$|`&[") & set("".join(mlflow.metrics))
    assert wandb.log_image.call_count == mlflow.experiment.log_image.call_count == 4
    assert wandb.log_table.call_count == mlflow.experiment.log_text.call_count == 2
    assert len(load_history(tmp_path / "remote" / "abc")) == 1
