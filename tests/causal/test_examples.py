"""The demo and the example, run as users run them."""

import re
from functools import partial

import pytest
from torchvision.utils import save_image

from hint_lightning import load_history
from hint_lightning.cli import main
from hint_lightning.demos import causal as demo
from hint_lightning.synthetic.patches import Patches


@pytest.mark.slow
def test_the_demo_runs_briefly(capsys, tmp_path, monkeypatch):
    monkeypatch.setattr(demo, "IMAGES", 256)
    monkeypatch.setattr(demo, "CausalConceptCallback", partial(demo.CausalConceptCallback, steps=10, trials=256))
    assert main(["demo", "--method", "causal", "--epochs", "1", "--logdir", str(tmp_path)]) == 0
    output = capsys.readouterr().out
    effects = dict(re.findall(r"^([AB]) +\S+ +(\S+)", output, re.M))
    assert float(effects["A"]) > 0.4
    assert float(effects["B"]) < 0.05
    assert f"{load_history(tmp_path, 'causal')[-1].result.agreement:.1%}" in output


@pytest.mark.release
def test_the_demo_tells_the_cause_from_its_correlate(capsys, tmp_path):
    assert main(["demo", "--method", "causal", "--logdir", str(tmp_path)]) == 0
    output = capsys.readouterr().out
    found = re.findall(r"lies (\d+)% on A and (\d+)% on B. Its effect is (\d\.\d+)", output)
    on_a = [float(effect) for a, _, effect in found if int(a) > 90]
    on_b = [float(effect) for _, b, effect in found if int(b) > 50]
    assert on_a == pytest.approx([0.5, 0.5], abs=0.05)
    assert max(on_b) < 0.05
    assert load_history(tmp_path, "causal")[-1].result.agreement >= 0.95


@pytest.mark.slow
def test_the_example_runs_on_any_image_folder(run_example, tmp_path):
    for seed, part in enumerate(["train", "val"]):
        for index, (image, label) in enumerate(Patches.generate(32, seed=seed)):
            folder = tmp_path / part / Patches.classes[label]
            folder.mkdir(parents=True, exist_ok=True)
            save_image(image, folder / f"{index}.png")
    small = ["--epochs", 1, "--steps", 3, "--concepts", 2, "--logdir", tmp_path / "logs"]
    assert "Agreement on the 32 training images" in run_example("causal_concepts.py", tmp_path, *small)
    assert len(load_history(tmp_path / "logs", "causal")[-1].result.ranking) == 2


@pytest.mark.release
def test_the_example_reaches_its_agreement_on_real_images(run_documented, tmp_path):
    output = run_documented("causal_concepts.py", "--logdir", tmp_path)
    # 5,000 unseen images; the 250 held-out ones alone have a standard error of 1.5 points.
    assert float(re.search(r"Agreement on the 5000 training images: ([\d.]+)%", output)[1]) >= 90
    assert any(entry.name for entry in load_history(tmp_path, "causal")[-1].result.ranking)


def tag_figures(output):
    """Agreement, on tag, the same clipped, tag covered, Grad-CAM, predicted, measured and tag removed, by row."""
    rows = [re.findall(r"-?\d\.\d+|NaN", line) for line in output.splitlines()]
    return [list(map(float, row[:8])) for row in rows if len(row) >= 8]


@pytest.mark.release
def test_the_top_cause_of_a_tagged_class_covers_the_tag(run_documented):
    small = ["--seeds", 1, "--models", "tagged", "--layers", 4, "--epochs", 2, "--concepts", 8, "--steps", 50]
    (row,) = tag_figures(run_documented("benchmarks/causal_tag.py", *small, "--trials", 1024))
    assert row[1] > 2 / 16  # twice the tag's share of the image
    assert row[3] > 0.8


@pytest.mark.release
def test_the_tag_is_the_top_cause_only_in_the_model_that_learned_it(run_documented):
    rows = tag_figures(run_documented("benchmarks/causal_tag.py", "--layers", 4))
    assert [row[3] > 0.9 for row in rows] == [False] * 3 + [True] * 3
    assert max(row[1] for row in rows[:3]) < 1 / 16
    for predicted, measured, tag_removed in (row[5:] for row in rows[3:]):
        assert min(measured, tag_removed) > 0.9
        assert predicted == pytest.approx(measured, abs=0.1)
