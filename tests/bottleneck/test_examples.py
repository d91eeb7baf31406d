import json
import math
import re

import pytest
import torch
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


@pytest.fixture
def brief_demo(tmp_path, monkeypatch, capsys):
    """What the demo prints after one short epoch of each stage."""
    monkeypatch.setattr("hint_lightning.demos.bottleneck.TRAINING_IMAGES", 64)
    monkeypatch.setattr("hint_lightning.demos.bottleneck.VALIDATION_IMAGES", 32)
    assert main(["demo", "--method", "bottleneck", "--epochs", "1", "--logdir", str(tmp_path / "logs")]) == 0
    return capsys.readouterr().out


@pytest.mark.slow
def test_the_demo_runs_briefly(brief_demo, tmp_path):
    result = load_history(tmp_path, "bottleneck")[-1].result
    assert f"Concept AUC     {result.concept_auc:.3f}" in brief_demo


@pytest.mark.release
def test_the_grounding_benchmark_runs_briefly(brief_demo, run_documented):
    output = run_documented("benchmarks/bottleneck_grounding.py", "--images", 16)
    assert all(re.search(rf"^{row}  +\d\.\d+", output, re.M) for row in ("generative bottleneck", "random direction"))


@pytest.mark.release
def test_the_photographs_get_their_concepts_and_boxes(shared_data, tmp_path, run_example):
    root = shared_data / "tiny-imagenet-20"
    run_example("benchmarks/bottleneck_labels.py", root, tmp_path)
    data = ConceptImages(root, tmp_path / "labels.csv", size=64, masks=tmp_path / "masks")
    assert (len(data), len(data.classes)) == (6000, 20)
    goose = data[data.paths.index(root / "val/n01855672/val_1009.JPEG")]  # its box is 50 x 52
    assert goose["concepts"].tolist() == [concept == "bird" for concept in data.concepts]
    assert goose["masks"].sum((1, 2)).tolist() == [50 * 52 * (concept == "bird") for concept in data.concepts]


@pytest.mark.slow
def test_the_example_trains_on_a_folder_and_a_table(tmp_path, run_documented):
    small = ["--size", 32, "--channels", 8, "--latent-size", 8, "--epochs", 1, 1, 1, "--workers", 0]
    run_documented("train_bottleneck.py", *small)
    assert load_history(tmp_path / "logs" / "concepts", "bottleneck")[-1].result.concepts[-2:] == ["blue-gray", "black"]


def write_lesions(folder):
    (folder / "images").mkdir()
    lines = [",".join(["image", "label", *CONCEPTS])]
    for index, item in enumerate(Lesions(40)):
        save_image(item["image"] / 2 + 0.5, folder / "images" / f"{index}.png")
        lines.append(",".join(map(str, [index, int(item["label"]), *item["concepts"].tolist()])))
    (folder / "labels.csv").write_text("\n".join(lines))


@pytest.mark.slow
def test_the_photographs_example_never_learns_from_its_test_images_and_keeps_runs_apart(tmp_path, run_example):
    def weights(logdir, *more):
        run_example("bottleneck_photographs.py", tmp_path, "--logdir", logdir, "--size", 32, "--epochs", 1, 1, *more)
        return torch.load(tmp_path / logdir / "concepts" / "last.ckpt", map_location="cpu")["state_dict"]

    write_lesions(tmp_path)
    first, held_out = weights("first"), json.loads((tmp_path / "first" / "run.json").read_text())["test images"]
    assert len(held_out) == load_history(tmp_path / "first" / "test", "bottleneck")[-1].result.image_count == 12
    for name in held_out:
        save_image(torch.rand(3, 32, 32), tmp_path / "images" / name)
    torch.testing.assert_close(weights("second"), first, atol=0, rtol=0)
    with pytest.raises(AssertionError):  # the script fails
        weights("first", "--test-share", 0.5)


def ph2_figures(output):
    """Each method's figures without their intervals, from table after table."""
    figures = {}
    for name, row in re.findall(r"^(\S.*?)  +(-?\d\.\d\d \[.*)", output, re.M):
        figures.setdefault(name, []).extend(map(float, re.findall(r"(\S+) \[", row)))
    return figures


@pytest.mark.release
def test_the_ph2_benchmark_resumes_the_example_and_agrees_with_its_callback(tmp_path, run_documented):
    small = ["--size", 32, "--epochs", 1, 1, "--every", 4, "--concepts", "light brown", "dark brown"]
    run_documented("bottleneck_photographs.py", *small)
    result = load_history(tmp_path / "logs" / "ph2" / "test", "bottleneck")[-1].result
    baselines = ["--baseline-size", 64, "--baseline-epochs", 1, "--resamples", 5]
    figures = ph2_figures(run_documented("benchmarks/bottleneck_ph2.py", *small, *baselines))
    expected = [result.fidelity, result.concept_auc, result.label_accuracy]
    assert figures["generative bottleneck"][:3] == pytest.approx(expected, abs=0.006)
    assert not result.trusted  # after one epoch, so the callback withholds the masks that the benchmark scores
    assert math.isnan(result.grounding_iou)
    assert figures["the lesion's outline"][1:] == [0.5, 1, 1]


@pytest.mark.release
def test_the_recipe_keeps_up_with_its_baselines_on_ph2(run_documented):
    figures = ph2_figures(run_documented("benchmarks/bottleneck_ph2.py"))
    assert figures["generative bottleneck"][0] >= 0.8
    assert figures["lead over probe"][0] >= -0.05
    assert figures["lead over ordinary bottleneck"][1] >= -0.05
    assert min(figures["lead over random direction"]) > 0
    assert min(figures[f"lead over {name}"][0] for name in ("dark pixels", "Grad-CAM", "HINT")) > 0
