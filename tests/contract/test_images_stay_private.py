"""No input pixel reaches a hosted logger by default, or any file with ``show_images="nowhere"``."""

import base64
import io
import re
import zlib

import pytest
import torch
from lightning.pytorch.loggers import TensorBoardLogger
from PIL import Image
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from hint_lightning import ConfigurationError, explain, load_history, save_circuit, trace_circuit
from hint_lightning.cli import main
from hint_lightning.hint.stats.image_scores import have_same_images
from tests import tiny
from tests.contract.conftest import NAMES, Case
from tests.reporting.test_loggers import Scalars

pytestmark = pytest.mark.filterwarnings("ignore")


class Hosted(Scalars):
    """Takes pictures as W&B's logger does."""

    def __init__(self):
        super().__init__()
        self.pictures = {}

    def log_image(self, key, images, step):
        (self.pictures[key],) = images


class Watched:
    """One short run of a callback, with TensorBoard and a hosted logger."""

    def __init__(self, name, folder, **options):
        self.case = Case(name, folder)
        self.hosted = Hosted()
        self.callback = self.case.callback(strict=True, **options)
        board = TensorBoardLogger(folder)
        self.case.fit(self.callback, logger=[board, self.hosted], max_epochs=1, enable_checkpointing=True)
        events = EventAccumulator(board.log_dir).Reload()
        self.on_board = {tag: events.Images(tag)[-1].encoded_image_string for tag in events.Tags()["images"]}
        self.history = load_history(folder, self.case.method)

    def pixels_in_files(self):
        """The names of the stored tensors that hold pictures, encoded pictures, or any one pixel of every image."""
        images = [item["image"] if isinstance(item, dict) else item[0] for item in self.case.source.datasets()[1]]
        pixels = torch.stack(images).flatten(1).float()
        found = set()
        for path in self.case.folder.rglob("*.safetensors"):
            for name, tensor in load_file(path).items():
                if is_picture(tensor) or is_encoded_picture(tensor) or follows_a_pixel(tensor, pixels):
                    found.add(name)
        return found


def is_picture(tensor):
    return tensor.ndim >= 3 and tensor.numel() > 0 and tensor.shape[-3] == 3 and min(tensor.shape[-2:]) >= 8


def is_encoded_picture(tensor):
    return tensor.dtype == torch.uint8 and re.search(b"JFIF|PNG\r\n", tensor.numpy().tobytes()) is not None


def follows_a_pixel(tensor, pixels):
    if tensor.ndim < 2 or len(tensor) != len(pixels) or not tensor.is_floating_point():
        return False
    correlations = standardised(tensor.flatten(1).float()).T @ standardised(pixels)
    return bool((correlations.abs() > 0.9995).any())


def standardised(columns):
    return torch.nn.functional.normalize(columns - columns.mean(0), dim=0)


@pytest.fixture(scope="module", params=NAMES)
def runs(request, tmp_path_factory):
    default = Watched(request.param, tmp_path_factory.mktemp("default"))
    nowhere = Watched(request.param, tmp_path_factory.mktemp("nowhere"), show_images="nowhere")
    return default, nowhere


def test_with_nowhere_no_file_holds_a_pixel_and_no_number_changes(runs):
    default, nowhere = runs
    assert default.pixels_in_files()
    assert not nowhere.pixels_in_files()
    expected, found = (run.callback.report(run.history[-1]) for run in runs)
    assert repr((found.scalars, found.tables)) == repr((expected.scalars, expected.tables))
    assert nowhere.callback.state_key == default.callback.state_key
    (checkpoint,) = nowhere.case.folder.rglob("*.ckpt")
    assert len(repr(torch.load(checkpoint)["callbacks"][nowhere.callback.state_key])) < 600


def test_a_hosted_logger_gets_only_what_can_be_drawn_without_the_images(runs):
    """So does TensorBoard, with "nowhere"."""
    default, nowhere = runs
    pictures = nowhere.callback.report(nowhere.history[-1]).pictures
    harmless = {f"{nowhere.callback.prefix}/{tag}": picture.draw() for tag, picture in pictures.items()}
    assert default.hosted.pictures == nowhere.hosted.pictures == harmless
    assert set(nowhere.on_board) == set(harmless)
    assert set(default.on_board) > set(harmless)
    assert all(nowhere.on_board[tag] == default.on_board[tag] for tag in harmless)


def test_with_everywhere_it_gets_all_that_tensorboard_does(runs, tmp_path, request):
    default, _ = runs
    everywhere = Watched(request.node.callspec.params["runs"], tmp_path, show_images="everywhere")
    assert set(everywhere.hosted.pictures) == set(everywhere.on_board) == set(default.on_board)


def pictures_in_report(path):
    blocks = re.findall(r'data-request="[^"]*"[^>]*>([^<]*)<', path.read_text(encoding="utf-8"))
    text = b"".join(zlib.decompress(base64.b64decode(block)) for block in blocks)
    return {base64.b64decode(found) for found in re.findall(rb"data:image/\w+;base64,([\w+/=]*)", text)}


def test_the_report_says_that_it_holds_images_and_can_leave_them_out(runs, tmp_path, capsys):
    default, nowhere = runs
    found = []
    for run, flags, words in (
        (default, [], "holds validation images"),
        (default, ["--no-images"], "none of your images"),
        (nowhere, [], "none of your images"),
    ):
        main(["report", str(run.case.folder), "-o", str(tmp_path / "report.html"), *flags])
        assert words in capsys.readouterr().out
        found.append(pictures_in_report(tmp_path / "report.html"))
    assert found[0] > found[1] == found[2]
    assert all(Image.open(io.BytesIO(picture)).format == "PNG" for picture in found[1])


def test_a_run_that_is_resumed_with_nowhere_brings_no_image_along_and_keeps_its_verdicts(tmp_path):
    val = tiny.loader(tiny.patches(120, seed=1), 60)
    tiny.fit(tmp_path / "old", [tiny.hint()], val=val, max_epochs=1).save_checkpoint(tmp_path / "last.ckpt")
    for choice in ("local", "nowhere"):
        tiny.fit(
            tmp_path / choice, [tiny.hint(show_images=choice, strict=True)], val=val, ckpt_path=tmp_path / "last.ckpt"
        )
    local, nowhere = load_history(tmp_path / "local"), load_history(tmp_path / "nowhere")
    circuit = trace_circuit(tiny.network(), val, "pug", ["early", "late"], progress=False)
    assert any(map(is_picture, load_file(save_circuit(circuit, local)).values()))
    save_circuit(circuit, nowhere)
    assert not any(any(map(is_picture, load_file(path).values())) for path in (tmp_path / "nowhere/hint").iterdir())
    assert nowhere.to_dataframe(baseline=True).equals(local.to_dataframe(baseline=True))
    expected = local.changes("net.late")
    assert expected["dog"].verdict != "unknown"
    assert repr(nowhere.changes("net.late")) == repr(expected)
    assert repr(nowhere[-1].result.changes_since(local.baseline.result)) == repr(expected)
    other_images = explain(tiny.Module(), tiny.loader(tiny.patches(120, seed=2), 60), layers="net.late").result
    assert not have_same_images(other_images.without_images().image_scores, nowhere[-1].result.image_scores)


def test_another_choice_is_refused(case):
    with pytest.raises(ConfigurationError, match="show_images must be one of 'local', 'everywhere', 'nowhere'"):
        case.callback(show_images=False)
