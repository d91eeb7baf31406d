import json
import re
import shutil
import subprocess
import sys

import pytest
from lightning.pytorch.callbacks import ModelCheckpoint
from torchvision.utils import save_image

from hint_lightning import explain, load_history
from hint_lightning.cli import main
from hint_lightning.synthetic.shapes import Shapes
from tests import kinds, tiny


def run(*arguments):
    return main(list(map(str, arguments)))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    saver = ModelCheckpoint(folder / "checkpoints", save_top_k=-1, save_last=True)
    tiny.fit(folder, [saver, tiny.hint(hierarchy=tiny.GROUPS)], enable_checkpointing=True, max_epochs=3)
    return folder


def analyze(checkpoints, folder, *more, options="permutations: 4"):
    (folder / "options.yaml").write_text(f"hierarchy: {tiny.GROUPS}\n{options}")
    flags = ["--model", "tests.tiny:Module", "--data", "tests.tiny:loader", "--layers", "net.late"]
    return run("analyze", checkpoints, *flags, "--options", folder / "options.yaml", "--logdir", folder / "logs", *more)


def test_checkpoints_give_the_history_of_the_callback(trained, tmp_path, capsys):
    assert analyze(trained / "checkpoints", tmp_path) == 0
    found, expected = load_history(tmp_path), load_history(trained)
    assert [(s.epoch, s.step) for s in found] == [(s.epoch, s.step) for s in expected]
    for one, other in zip(found, expected, strict=True):
        tiny.assert_same_result(one.result, other.result, 1e-5)
    assert "3/3" in capsys.readouterr().err


@pytest.mark.parametrize("kind", ["attributes", "segments"])
def test_checkpoints_are_analysed_for_other_kinds_of_target(trained, tmp_path, kind):
    options = json.dumps(kinds.OPTIONS[kind] | {"permutations": 4})
    (tmp_path / "options.yaml").write_text(options)
    flags = ["--model", "tests.tiny:Module", "--data", "tests.kinds:Labelled", "--options", tmp_path / "options.yaml"]
    assert run("analyze", trained / "checkpoints" / "last.ckpt", *flags, "--logdir", tmp_path) == 0
    module = tiny.Module.load_from_checkpoint(trained / "checkpoints" / "last.ckpt")
    expected = explain(module, tiny.loader(kinds.Labelled()), progress=False, **json.loads(options))
    tiny.assert_same_result(load_history(tmp_path)[-1].result, expected.result)


def test_layers_lists_a_model_without_logits(capsys):
    assert run("layers", "--model", "tests.kinds:unet", "--image-size", 16) == 0
    assert re.findall(r"^(\S+) .*<- default", capsys.readouterr().out, re.M) == ["down2", "down3", "up3"]


def test_a_damaged_checkpoint_is_named_and_left_out(trained, tmp_path):
    shutil.copytree(trained / "checkpoints", tmp_path / "copies")
    (tmp_path / "copies" / "epoch=1-step=6.ckpt").write_bytes(b"cut off")
    with pytest.warns(match="epoch=1-step=6.ckpt"):
        assert analyze(tmp_path / "copies", tmp_path) == 0
    assert [snapshot.epoch for snapshot in load_history(tmp_path)] == [0, 2]


@pytest.mark.parametrize(
    ("more", "options", "message"),
    [
        (["--layers", "late"], "", "Nearest names: 'net.late'"),
        (["--model", "tests.tiny:Modul"], "", "Could not import"),
        (["--model", "tests.tiny:network"], "", "does not fit the model"),
        (["--data", "nowhere"], "", "one folder of images per class"),
        ([], "max_image: 8", "Nearest names: 'max_images'"),
        ([], "seed: [", "not valid YAML"),
    ],
)
def test_mistakes_get_one_line(trained, tmp_path, capsys, more, options, message):
    assert analyze(trained / "checkpoints", tmp_path, *more, options=options) == 2
    assert message in capsys.readouterr().err


def test_layers_lists_shapes_and_defaults(capsys):
    assert run("layers", "--model", "torchvision.models:resnet18", "--image-size", 64) == 0
    rows = {line.split()[0]: line.split()[2:] for line in capsys.readouterr().out.splitlines()}
    assert rows["layer3"] == ["256x4x4", "channels_first", "<-", "default"]
    assert "layer3.0.conv1" not in rows


def test_the_demo_takes_image_folders(tmp_path, capsys):
    for part, seed in (("train", 0), ("val", 1)):
        for index, (image, label) in enumerate(tiny.patches(48, seed=seed)):
            (folder := tmp_path / part / tiny.CLASSES[label]).mkdir(parents=True, exist_ok=True)
            save_image(image / 3, folder / f"{index}.png")
    (tmp_path / "val" / "pug" / "._0.png").write_text("left by macOS")
    assert run("demo", "--data", tmp_path, "--epochs", 1, "--logdir", tmp_path / "logs") == 0
    assert load_history(tmp_path / "logs")[-1].result.concepts == sorted(tiny.CLASSES)
    printed = capsys.readouterr().out
    assert "tensorboard --logdir" in printed
    assert "--samples_per_plugin images=1000,text=1000" in printed
    assert run("demo", "--data", tmp_path / "train", "--logdir", tmp_path / "logs") == 2


@pytest.mark.release
def test_the_demo_learns_its_hierarchy(tmp_path):
    output = subprocess.check_output([sys.executable, "-m", "hint_lightning", "demo", "--logdir", tmp_path], text=True)
    history = load_history(tmp_path)
    changes, emergence = (ask(history.layers[-1]) for ask in (history.changes, history.emergence))
    assert [changes[concept].verdict for concept in ("round", "angular", "boxy", "pointed")] == ["stronger"] * 4
    assert None not in [emergence[concept] for concept in ("round", "angular", "boxy", "pointed")]
    untrained, trained = (history[index].result.scores["pointing_game"].nanmean() for index in (0, -1))
    assert trained > untrained + 0.2
    assert history[-1].result.score("round").pointing_game > 4 * Shapes(960, seed=1).masks.float().mean()  # 4 x chance
    assert " ".join(map(str, history[-1].result.top_neurons("round", 5))) in output
