"""Reproduce the HINT paper's tables with a pretrained ResNet-50 at layer3.5.

    python examples/benchmarks/paper.py DATA/imagenet-sample
    python examples/benchmarks/paper.py DATA/imagenet --boxes DATA/ILSVRC2012_bbox_val_v3/val
    python examples/benchmarks/paper.py DATA/CUB_200_2011

The first layout has fit/ or train/, val/ and boxes.csv. ImageNet has train/ and val/, each with a folder per WordNet
id. CUB's birds have no ImageNet labels, so they get the model's own predictions, and only the table of boxes.
"""

import argparse
from pathlib import Path

import authors
import photographs
import torch
from photographs import DEVICE, IMAGENET, LAYER, SIDE, Photo, Split, is_concept, region_classes, tail
from scipy.stats import sem
from sklearn.metrics import average_precision_score
from torch import Tensor

from hint_lightning import LayerResult, ablate, explain
from hint_lightning.data.boxes import area, best_box_iou, largest_component_boxes
from hint_lightning.data.colours import resize
from hint_lightning.hint.measures.boxes import boxes_from_maps, concept_boxes
from hint_lightning.model.layout.geometry import Geometry
from hint_lightning.reporting.hint_tables import ablations
from hint_lightning.reporting.report import Table

PAPER = {"whole": (59.7, 66.6, 69.4, 70.7), "animal": (60.2, 67.1, 77.3, 80.2)}
SHARES = (0.1, 0.2, 0.4, 0.8)
CONCEPTS = {
    "animal": "n00015388",
    "mammal": "n01861778",
    "dog": "n02084071",
    "bird": "n01503061",
    "reptile": "n01661091",
    "invertebrate": "n01905661",
    "vehicle": "n04524313",
    "clothing": "n03051540",
}
WHOLE, SIZE = "n00003553", (SIDE, SIDE)


def box_table(result: LayerResult, test: Split, photos: list[Photo], name: str) -> Table:
    """Box accuracy on the odd images, which nothing was tuned on, on the even ones, on both, and on small objects."""
    concept = CONCEPTS.get(name, WHOLE)
    geometry = photographs.layouts(photos[0])[LAYER].geometry
    batches = list(zip(test.batches(), photographs.scenes(photos, test, concept), strict=True))
    is_small = area(test.boxes).amax(1) < SIDE**2 / 4

    def hits(boxes: Tensor) -> list[Tensor]:
        right = 100.0 * (best_box_iou(boxes.cpu(), test.boxes) > 0.5)
        return [right[1::2], right[::2], right, right[is_small]]

    def accuracy(halves: list[Tensor]) -> list[float]:
        return [float(half.mean()) for half in halves]

    rows = []
    for share, theirs in zip(SHARES, PAPER[name], strict=True):
        classifier = result.refit(concept, share)
        ours = hits(torch.cat([concept_boxes(classifier, own[0].to(DEVICE), geometry, s) for own, s in batches]))
        rows.append([f"HINT, {share:.0%} of the neurons", *accuracy(ours), theirs])
    cams = class_activation_maps(test)
    by_cut = [hits(largest_component_boxes(cams > cut)) for cut in torch.arange(0.05, 0.55, 0.05)]
    best = [max(half, key=torch.mean) for half in zip(*by_cut, strict=True)]
    rows.append(["CAM, best threshold for each column", *accuracy(best), None])
    rows.append(["CAM, boxed at our cuts", *accuracy(hits(boxes_from_maps(cams, Geometry(), SIZE))), None])
    rows.append(["whole image", *accuracy(hits(torch.tensor([0, 0, SIDE, SIDE]).expand(len(cams), 4))), None])
    leads = [hint - cam for hint, cam in zip(ours, best, strict=True)]
    rows.append([f"lead of {SHARES[-1]:.0%} over the best CAM", *accuracy(leads), None])
    rows.append(["its standard error, paired by image", *map(sem, leads), None])
    cells = [[name, *(None if value is None else f"{value:.1f}" for value in values)] for name, *values in rows]
    caption = f"Box accuracy (%) of {name}, on {len(cams)} images, {int(is_small.sum())} with only small objects."
    return Table(["method", "test half", "tuning half", "both", "small", "paper"], cells, caption)


@torch.no_grad()
def class_activation_maps(split: Split) -> Tensor:
    """The true class's map on the last layer, scaled to [0, 1]."""
    net = tail()
    maps = [
        torch.einsum("ichw,ic->ihw", net.layer4(z.to(DEVICE).float()), net.fc.weight[y]) for z, y in split.batches()
    ]
    maps = resize(torch.cat(maps)[:, None].cpu(), SIZE)[:, 0]
    maps -= maps.amin((1, 2), keepdim=True)
    return maps / maps.amax((1, 2), keepdim=True)


def neuron_table(result: LayerResult, fit: Split, test: Split, rows: int) -> Table:
    """Choose 20 neurons in four ways, refit least squares on them, and score every position of the test images."""
    fit_classes, test_classes = region_classes(fit), region_classes(test)
    generator, table = torch.Generator().manual_seed(0), {}
    for name, concept in CONCEPTS.items():
        if result.score(concept).reason or not (targets := is_concept(test_classes, concept).flatten()).any():
            continue

        def precision(scores: Tensor, concept: str = concept, targets: Tensor = targets) -> float:
            margins = result.refit(concept, scores.topk(20).indices.tolist())(test.features)
            return average_precision_score(targets, margins.flatten())

        column = result.column(concept)
        table[name] = [
            precision(result.shapley[:, column]),
            precision(result.fit.weights[:, column].abs()),
            precision(authors.neuron_scores(*authors.sample_rows(fit.features, fit_classes, concept, rows))),
            sum(precision(torch.rand(len(result.neurons), generator=generator)) for _ in range(5)) / 5,
        ]
    table["mean"] = torch.tensor(list(table.values())).mean(0).tolist()
    columns = ["concept", "Shapley", "coefficient", "XGBoost + TreeSHAP", "random"]
    return Table(columns, [[name, *row] for name, row in table.items()], "Average precision with 20 neurons.")


def ablation_table(result: LayerResult, test: Split, top: int) -> Table:
    concepts = [CONCEPTS["bird"], CONCEPTS["dog"]]
    return ablations(ablate(tail(), test.batches(), result, concepts, top=top, progress=False), LAYER)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--boxes", type=Path, help="the folder of XML files for ImageNet's validation images")
    parser.add_argument("--test-on", type=Path, help="take the test images from another data set")
    parser.add_argument("--images", type=int, default=2000, help="the most to fit on, and to test on; 0.4 MB each")
    parser.add_argument("--rows", type=int, default=20_000, help="for XGBoost")
    parser.add_argument("--tables", nargs="+", choices=["boxes", "neurons", "ablation", "ablation-100"])
    parser.add_argument("--cache", type=Path, help="a folder in which to keep the feature maps")
    options = parser.parse_args()

    parts = photographs.find_photos(options.data, options.boxes)
    if options.test_on:
        parts = parts[0], photographs.find_photos(options.test_on, options.boxes)[1]
    parts = [photographs.spread(part, options.images) for part in parts]
    fit, test = (photographs.encode(part, options.cache) for part in parts)
    birds = photographs.is_cub(options.test_on or options.data)
    concepts = [CONCEPTS["animal"]] if birds else [WHOLE, *CONCEPTS.values()]
    result = explain(tail(), fit.batches(), layers=LAYER, hierarchy=IMAGENET, concepts=concepts).result
    tables = {
        "boxes": lambda: box_table(result, test, parts[1], "animal" if birds else "whole"),
        "neurons": lambda: neuron_table(result, fit, test, options.rows),
        "ablation": lambda: ablation_table(result, test, 20),
        "ablation-100": lambda: ablation_table(result, test, 100),
    }
    for name in ["boxes"] if birds else options.tables or tables:
        print(f"\n{tables[name]().to_text()}", flush=True)


if __name__ == "__main__":
    main()
