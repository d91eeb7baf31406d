"""The method finds planted objects, and the programs that show it run."""

import re

import pytest
import torch
from torch.utils.data import DataLoader

from hint_lightning.callbacks.min_entropy import RegionEntropyCallback
from hint_lightning.demos import min_entropy as demo
from hint_lightning.min_entropy import MinEntropyClassifier, RegionHistory, collate_regions
from hint_lightning.synthetic.scenes import PatternScenes, scene_backbone


@pytest.mark.release
def test_the_demo_classifies_and_localizes(tmp_path, capsys):
    demo.run(tmp_path)
    metrics = RegionHistory.load(tmp_path)[-1].result.metrics
    assert metrics["accuracy"] >= 0.95
    assert metrics["corloc"] >= 0.6
    assert metrics["corloc_random_proposal"] < 0.1
    assert f"{metrics['corloc']:.1%}" in capsys.readouterr().out


@pytest.mark.slow
def test_the_demo_runs_briefly(tmp_path, capsys):
    demo.run(tmp_path, epochs=1)
    metrics = RegionHistory.load(tmp_path)[-1].result.metrics
    assert metrics["corloc"] > metrics["corloc_random_proposal"]
    assert f"{metrics['corloc']:.1%}" in capsys.readouterr().out


@pytest.mark.release
def test_several_objects_or_none(trainer):
    torch.manual_seed(0)
    model = MinEntropyClassifier(scene_backbone(), 4, extent=0.5, learning_rate=1e-2, backbone_learning_rate=1e-2)
    train, validation = (
        DataLoader(PatternScenes(count, multilabel=True, seed=count), 8, collate_fn=collate_regions)
        for count in (600, 150)
    )
    callback = RegionEntropyCallback(strict=True)
    trainer(callback, max_epochs=5, check_val_every_n_epoch=5).fit(model, train, validation)
    metrics = callback.history[-1].result.metrics
    assert metrics["accuracy"] >= 0.9
    assert metrics["corloc"] >= 0.6
    assert metrics["map_50"] >= 0.5


@pytest.mark.slow
def test_the_voc_example(voc_folder, run_example):
    tiny = ["--size", 64, "--epochs", 1, "--workers", 0]
    assert "aeroplane" in run_example("min_entropy_voc.py", voc_folder, "--logdir", voc_folder / "logs", *tiny)
    assert len(list((voc_folder / "logs" / "proposals").iterdir())) == 10
    assert RegionHistory.load(voc_folder / "logs")[-1].result.per_class["images"].sum() == 12


@pytest.mark.release
@pytest.mark.parametrize("place", [0, 1, 2], ids=["pets", "tiny-imagenet-20", "pets on scenes"])
def test_the_benchmark(run_documented, place):
    tiny = ["--size", 96, "--every", 25, "--epochs", 1, "--seeds", 1]
    lines = run_documented("benchmarks/min_entropy.py", *tiny, place=place).splitlines()
    assert [line.partition(":")[0] for line in lines[3:6]] == ["plain head, CAM", "min-entropy", "no local loss"]
    assert "nan" not in "".join(lines)


@pytest.mark.release
def test_the_localisation_holds_through_a_long_training(run_documented):
    outputs = [
        run_documented("benchmarks/min_entropy.py", "--variants", "min-entropy", "--epochs", epochs, "--seeds", 1)
        for epochs in (4, 63)
    ]
    short, long = (float(re.search(r"^min-entropy: .*?corloc (\d+\.\d)", output, re.M)[1]) for output in outputs)
    assert long >= short - 2


@pytest.mark.release
def test_the_unchanged_defaults_beat_the_baselines_on_pets(run_documented):
    output = run_documented("benchmarks/min_entropy.py", "--variants", "min-entropy")
    corloc = {name: float(value) for name, value in re.findall(r"^(.+?): .*?corloc (\d+\.\d)", output, re.M)}
    assert corloc.pop("min-entropy") > max(corloc.values())
    assert len(corloc) == 3
