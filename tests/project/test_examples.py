"""HINT's examples and benchmarks at a small size. Each companion's are among its own tests."""

import re
import shutil

import pandas
import pytest
from PIL import Image
from torchvision.utils import save_image

from hint_lightning import load_history
from tests import tiny


@pytest.mark.slow
def test_fine_tuning_takes_any_folder(tmp_path, run_example):
    for part, seed in (("train", 0), ("val", 1)):
        for index, (image, label) in enumerate(tiny.patches(66, seed=seed)):
            (folder := tmp_path / part / tiny.CLASSES[label]).mkdir(parents=True, exist_ok=True)
            save_image(image / 3, folder / f"{index}.png")
    (tmp_path / "groups.yaml").write_text(str(tiny.GROUPS))
    output = run_example("fine_tuning.py", tmp_path, "--hierarchy", "groups.yaml", "--epochs", 1, "--size", 40)
    assert re.search(r"^animal .*(stronger|weaker|alike|unknown)$", output, re.M)
    assert len(load_history(tmp_path / "logs" / "rate 0.03")) == 2
    assert (tmp_path / "logs" / "report.html").exists()


@pytest.mark.release
def test_randomisation_moves_the_masks(shared_data, tmp_path, run_example):
    small = ["--size", 96, "--images", 128, "--cascade", "fc", "layer4", "--saliency", "gradient"]
    output = run_example("randomisation.py", shared_data / "tiny-imagenet-20" / "val", *small)
    assert all(0 < float(value) < 0.95 for value in re.search(r"gradient +(\S+) +(\S+)", output).groups())
    assert Image.open(tmp_path / "randomisation.png").width > 1000


@pytest.mark.release
def test_an_attack_brings_in_the_target_concept(shared_data, run_example):
    output = run_example("attack.py", shared_data / "imagenet-sample" / "fit", "--images", 160, "--steps", 10)
    clean, attacked = (
        list(map(float, line.split()[1:])) for line in re.findall(r"^(?:clean|attacked) .*", output, re.M)
    )
    assert (clean[0], attacked[0]) == (0, 1)
    assert attacked[2] > clean[2]


@pytest.mark.release
@pytest.mark.parametrize(
    "tables", [["boxes", "neurons"], ["boxes", "neurons", "ablation", "ablation-100"]], ids=["brief", "full"]
)
def test_the_papers_tables(run_documented, tables):
    output = run_documented("benchmarks/paper.py", "--images", 96, "--rows", 300, "--tables", *tables)
    ours, cam, lead, error = (
        float(re.search(rf"^{row}.*?  (-?[\d.]+)", output, re.M)[1])
        for row in ("HINT, 80%", "CAM, best", "lead", "its standard error")
    )
    assert ours > 40
    assert lead == pytest.approx(ours - cam, abs=0.11)
    assert 0 < error <= 100 / 47**0.5
    shapley, _, _, random = map(float, re.search(r"^mean (.*)", output, re.M)[1].split())
    assert shapley > random
    assert ("top 20 neurons" in output) == ("ablation" in tables)


@pytest.fixture
def photographs(shared_data):
    root = shared_data / "imagenet-sample"
    table = pandas.read_csv(root / "boxes.csv").drop_duplicates("image")[:80:2]
    return [(root / row.image, row.x_min, row.y_min, row.x_max, row.y_max) for row in table.itertuples()]


def whole_image_row(photographs):
    hits = [100 * ((right - left) * (bottom - top) > 224**2 / 2) for _, left, top, right, bottom in photographs]
    return rf"whole image +{sum(hits[1::2]) / len(hits[1::2]):.1f} +{sum(hits[::2]) / len(hits[::2]):.1f}"


@pytest.mark.release
def test_the_papers_boxes_on_imagenets_layout(photographs, tmp_path, run_example):
    for path, left, top, right, bottom in photographs:
        for part in ("train", "val"):
            (folder := tmp_path / part / path.parent.name).mkdir(parents=True)
            Image.open(path).resize((448, 224)).save(folder / f"{path.stem}.JPEG")
        box = f"<xmin>{2 * left}</xmin><ymin>{top}</ymin><xmax>{2 * right}</xmax><ymax>{bottom}</ymax>"
        (tmp_path / f"{path.stem}.xml").write_text(f"<annotation><object><bndbox>{box}</bndbox></object></annotation>")
    output = run_example("benchmarks/paper.py", tmp_path, "--boxes", tmp_path, "--tables", "boxes")
    assert re.search(whole_image_row(photographs), output)


@pytest.mark.release
def test_the_papers_boxes_on_another_data_set(shared_data, run_example):
    other = shared_data / "tiny-imagenet-20"
    small = ["--test-on", other, "--images", 50, "--tables", "boxes"]
    output = run_example("benchmarks/paper.py", shared_data / "imagenet-sample", *small)
    rows = pandas.read_csv(other / "boxes.csv").sort_values("image")[::20].itertuples()
    boxes = [(row.image, *(3.5 * side for side in (row.x_min, row.y_min, row.x_max, row.y_max))) for row in rows]
    assert re.search(whole_image_row(boxes), output)


@pytest.mark.release
def test_the_papers_boxes_on_cubs_layout(photographs, tmp_path, run_example):
    (tmp_path / "images" / "001.Bird").mkdir(parents=True)
    files = {"images": "", "bounding_boxes": "", "train_test_split": ""}
    for number, (path, left, top, right, bottom) in enumerate(photographs, start=1):
        shutil.copy(path, tmp_path / "images" / "001.Bird")
        for name, cells in zip(
            files, (f"001.Bird/{path.name}", f"{left} {top} {right - left} {bottom - top}", number % 2), strict=True
        ):
            files[name] += f"{number} {cells}\n"
    for name, text in files.items():
        (tmp_path / f"{name}.txt").write_text(text)
    assert re.search(whole_image_row(photographs[1::2]), run_example("benchmarks/paper.py", tmp_path))


@pytest.mark.release
def test_the_speed_benchmark(shared_data, run_example):
    small = ["--images", 24, "--rounds", 1, "--rows", 200, "--train-images", 256]
    output = run_example("benchmarks/performance.py", shared_data / "imagenet-sample", *small)
    assert all(words in output for words in ("captum", "the authors' recipe", "handing them over", "the callback adds"))
    assert output.count("MiB") == 4


@pytest.mark.release
def test_a_long_run_of_resnet50_stays_under_a_gigabyte(run_documented):
    assert float(re.search(r"300 epochs: (\d+) MB", run_documented("benchmarks/disk.py"))[1]) < 1000


@pytest.mark.release
def test_the_accelerators_benchmark(run_example):
    small = [
        "--models",
        "resnet18",
        "--concepts",
        "default",
        "--side",
        "32",
        "--batch",
        "8",
        "--steps",
        "2",
        "--images",
        "64",
    ]
    assert "the callback adds" in run_example("benchmarks/accelerator.py", *small)


@pytest.mark.release
def test_the_explorers_benchmark(run_example):
    assert run_example("benchmarks/explorer.py", "--snapshots", 2, "--repeats", 1).count("first view") == 3


@pytest.mark.release
def test_the_overhead_benchmark_runs_briefly(run_documented):
    output = run_documented("benchmarks/overhead.py", "--images", 32, "--rounds", 1, "--parts", "short", "segments")
    assert output.count("in all") == 3


@pytest.mark.release
def test_the_speed_benchmark_runs_briefly(run_documented):
    small = ["--images", 4, "--rounds", 1, "--parts", "collecting", "pictures"]
    output = run_documented("benchmarks/performance.py", *small)
    assert all(words in output for words in ("captum", "HINT, three layers", "handing them over"))


@pytest.mark.release
def test_the_readability_benchmark_runs_briefly(run_documented):
    small = ["--every", 5, "--runs", 2, "--parts", "frozen", "shuffled", "intervals", "peers", "cost"]
    output = run_documented("benchmarks/readability.py", *small)
    assert re.search(r"mean (\S+) to \1; .* events {'start': \d+};", output)
    assert float(re.search(r"midranks: within (\S+)", output)[1]) < 1e-9
    assert re.search(r"[1-9]\d* bytes an image", output)


@pytest.mark.release
def test_the_reliance_benchmark_runs_briefly(run_documented):
    small = ["--images", 12, "--concepts", 1, "--rounds", 1, "--steps", 2, "--circuit-images", 4, "--top", 2]
    parts = ["--parts", "neurons", "edges", "--models", "resnet50"]
    output = run_documented("benchmarks/reliance.py", *small, *parts)
    assert re.search(r"^mean( +-?[\d.]+){8}$", output, re.M)
    assert float(re.search(r"layer4, 4 edges: Pearson (\S+),", output)[1]) >= 0.8


@pytest.mark.release
def test_the_reliance_benchmark(shared_data, run_example):
    parts = ["--parts", "neurons", "edges", "--models", "resnet50"]
    output = run_example("benchmarks/reliance.py", shared_data / "imagenet-sample", *parts)
    against_shapley, against_others = map(float, re.search(r"([\d.]+)x Shapley's loss, and ([\d.]+)x", output).groups())
    assert against_shapley >= 2
    assert against_others == pytest.approx(1.59, abs=0.05)  # as documented
    assert [float(value) >= 0.8 for value in re.findall(r"Pearson (\S+),", output)] == [True] * 2


@pytest.mark.release
def test_the_freezing_benchmark(run_documented):
    output = run_documented("benchmarks/freezing.py", "--recipes", "all", "upto3", "--nulls", 40)
    assert re.findall(r"^all layer[34]: (\w+)", output, re.M) == ["weaker"] * 6
    assert re.findall(r"^upto3 layer3: (\w+)", output, re.M) == ["alike"] * 3
    for ours, theirs in re.findall(r"ours (\S+), scikit-learn ([\d.]+)", output):
        assert float(ours) == pytest.approx(float(theirs), abs=0.03)
    own = list(map(float, re.findall(r"own accuracy on these images is ([\d.]+)%", output)))
    assert min(own[1::2]) > max(own[::2])
    assert [int(count) <= 2 for count in re.findall(r"(\d+) of 40 runs", output)] == [True] * 2


@pytest.mark.release
def test_the_readability_benchmark(shared_data, run_example):
    output = run_example("benchmarks/readability.py", shared_data / "tiny-imagenet-20")
    assert int(re.search(r"hard: .*'weaker': (\d+).*stronger: \[\]", output)[1]) >= 16
    rises = re.findall(r"ed; scikit-learn's probe goes from (\S+) to (\S+)", output)
    assert len(rises) == sum(map(int, re.findall(r"'(?:emerged|returned)': (\d+)", output)))
    assert all(float(after) > float(before) + 0.05 for before, after in rises)
    assert len(re.findall(r"gentle(?!.*weaker)", output)) == 3
    assert len(re.findall(r"planted (.*): found \1;", output)) == 3
    *usual, near_one = map(float, re.findall(r"([\d.]+)% of \d+ cover", output))
    assert 93 <= min(*usual, near_one) <= max(usual) <= 97


@pytest.mark.slow
def test_the_examples_beyond_class_labels_run_briefly(shared_data, tmp_path, run_example, run_documented):
    attributes = run_example("attributes.py", shared_data / "ph2", "--epochs", 1)
    segments = run_documented("segments.py", "--epochs", 1, "--every", 12)
    assert all("mean average precision" in " ".join(output.split()) for output in (attributes, segments))
    runs = {folder.name: load_history(folder)[-1].result for folder in (tmp_path / "logs").iterdir()}
    assert runs["attributes"].score("blue-gray").readability >= 0.8
    assert runs["segments"].score("sky").readability >= 0.9
    assert "From the start to epoch 0, " in run_documented("self_supervised.py", "--steps", 1)


@pytest.mark.release
def test_the_names_benchmark_runs_briefly(run_documented):
    output = run_documented("benchmarks/names.py", "--stand-in", "--every", 90)
    assert re.search(r"^shuffled images .* 0 +0$", output, re.M)
    assert all(words in output for words in ("as first term", "CLIP-Dissect", "a vehicle", "Names add"))


@pytest.mark.release
def test_the_names_benchmark(run_documented):
    output = run_documented("benchmarks/names.py", "--only", "outputs", "hidden", "phrases")
    assert float(re.search(r"as first term: (\S+)%", output)[1]) >= 82
    sums, word, dissect = map(float, re.search(r"^trained +(\S+) +(\S+) +(\S+)", output, re.M).groups())
    assert sums > max(word, dissect)
    assert re.search(r"^shuffled images .* 0 +0$", output, re.M)
    assert [abs(float(a) - float(b)) <= 0.05 for a, b in re.findall(r"(0\.\d+) / (0\.\d+)", output)] == [True] * 18


@pytest.mark.release
@pytest.mark.parametrize("every", [8, 1], ids=["brief", "full"])
def test_the_benchmark_beyond_class_labels(run_documented, every):
    parts = ["attributes", "maps"] + ["no_head", "cost"] * (every == 1)
    output = run_documented("benchmarks/beyond_classes.py", "--every", every, "--parts", *parts)
    ours, shuffled, *theirs = map(float, re.findall(r"(?:folds|labels|C=\S+): (\S+)", output))
    assert (ours, shuffled) == pytest.approx((max(theirs), 0.5), abs=0.03)
    assert [float(area) >= 0.85 for area in re.findall(r"ROC area is (\S+),", output)] == [True] * 3
    assert every > 1 or float(re.search(r"layer.11, regions='image': (\S+)", output)[1]) >= 0.96


@pytest.mark.release
def test_segments_grow_and_concepts_emerge_without_labels(shared_data, tmp_path, run_example):
    run_example("segments.py", shared_data / "camvid")
    changes = load_history(tmp_path / "logs" / "segments").changes("up3")
    assert [changes[name].verdict for name in ("road", "sky", "car")] == ["stronger"] * 3
    run_example("self_supervised.py", shared_data / "tiny-imagenet-20")
    assert "emerged" in [
        event.kind for event in load_history(tmp_path / "logs" / "self-supervised").events("net.stage3")
    ]


@pytest.mark.release
def test_the_watermark_is_among_the_cartons_patterns(run_documented):
    assert "n04033901.jpg" in run_documented("watermark.py")  # a feather with a watermark


@pytest.mark.release
def test_the_benchmark_of_patterns_finds_the_watermark(run_documented):
    ranks = re.findall(r"^ +[0-5] +(\d+) ", run_documented("benchmarks/patterns.py", "--parts", "watermark"), re.M)
    assert sum(int(rank) <= 6 for rank in ranks) >= 5
