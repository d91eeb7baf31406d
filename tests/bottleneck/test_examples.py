import re

import pytest
from torchvision.utils import save_image

from hint_lightning import load_history
from hint_lightning.bottleneck import ConceptImages
from hint_lightning.cli import main
from hint_lightning.synthetic.lesions import CONCEPTS, Lesions


@pytest.mark.release
def test_the_demo_reaches_its_figures_and_beats_the_baselines(tmp_path, run_example):
    assert main(["demo", "--method", "bottleneck", "--logdir", str(tmp_path)]) == 0
    result = load_history(tmp_path, "bottleneck")[-1].result
    assert result.concept_auc >= 0.95
    assert result.grounding_iou >= 0.4
    output = run_example("benchmarks/bottleneck_grounding.py", tmp_path / "bottleneck" / "version_0", "--images", 200)
    overlaps = {name: float(iou) for name, iou in re.findall(r"^(\S.*?)  +(\d\.\d+)", output, re.MULTILINE)}
    assert overlaps["generative bottleneck"] > max(overlaps["random direction"], overlaps["Grad-CAM, block 4 of 4"])
    ours, ordinary = map(float, re.findall(r"Label accuracy, \w+: ([\d.]+)", output))
    assert ours >= ordinary - 0.02


@pytest.mark.slow
def test_the_demo_and_its_benchmark_run_briefly(tmp_path, run_example, monkeypatch, capsys):
    monkeypatch.setattr("hint_lightning.demos.bottleneck.TRAINING_IMAGES", 64)
    monkeypatch.setattr("hint_lightning.demos.bottleneck.VALIDATION_IMAGES", 32)
    assert main(["demo", "--method", "bottleneck", "--epochs", "1", "--logdir", str(tmp_path)]) == 0
    result = load_history(tmp_path, "bottleneck")[-1].result
    assert f"Concept AUC     {result.concept_auc:.3f}" in capsys.readouterr().out
    output = run_example("benchmarks/bottleneck_grounding.py", tmp_path / "bottleneck" / "version_0", "--images", 16)
    assert all(re.search(rf"^{row}  +\d\.\d+", output, re.M) for row in ("generative bottleneck", "random direction"))


@pytest.mark.slow
def test_the_photographs_get_their_concepts_and_boxes(shared_data, tmp_path, run_example):
    root = shared_data / "tiny-imagenet-20"
    run_example("benchmarks/bottleneck_labels.py", root, tmp_path)
    data = ConceptImages(root, tmp_path / "labels.csv", size=64, masks=tmp_path / "masks")
    assert (len(data), len(data.classes)) == (6000, 20)
    goose = data[data.paths.index(root / "val/n01855672/val_1009.JPEG")]  # its box is 50 x 52
    assert goose["concepts"].tolist() == [concept == "bird" for concept in data.concepts]
    assert goose["masks"].sum((1, 2)).tolist() == [50 * 52 * (concept == "bird") for concept in data.concepts]


@pytest.mark.slow
def test_the_example_trains_on_a_folder_and_a_table(tmp_path, run_example):
    lines = [",".join(["image", "label", *CONCEPTS])]
    for index, item in enumerate(Lesions(40)):
        save_image(item["image"] / 2 + 0.5, tmp_path / f"{index}.png")
        lines.append(",".join(map(str, [index, int(item["label"]), *item["concepts"].tolist()])))
    (tmp_path / "labels.csv").write_text("\n".join(lines))
    small = ["--size", 32, "--channels", 8, "--latent-size", 8, "--epochs", 1, 1, 1, "--workers", 0]
    run_example("train_bottleneck.py", tmp_path, tmp_path / "labels.csv", "--logdir", tmp_path / "logs", *small)
    assert load_history(tmp_path / "logs" / "concepts", "bottleneck")[-1].result.concepts == list(CONCEPTS)
