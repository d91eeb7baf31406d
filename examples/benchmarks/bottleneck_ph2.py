"""Score the generative bottleneck on PH2's test images, beside its baselines.

    python examples/benchmarks/bottleneck_ph2.py DATA/ph2 --logdir logs/ph2

It takes the options of bottleneck_photographs.py, and first trains whatever the log folder lacks. The data folder also
holds the lesions' outlines in ``lesions``. A baseline gets its best layer, threshold or strength for each column,
chosen on the test images. Brackets hold 95% intervals, from resampling the test images.
"""

import argparse
import sys
import time
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from bottleneck_baselines import Batch, OrdinaryBottleneck, grad_cam_maps, hint_maps, probes
from lightning.pytorch import seed_everything
from scipy.stats import rankdata
from torch import Tensor
from torch.utils.data import DataLoader, default_collate

from hint_lightning.bottleneck import ConceptBottleneck, GroundingOptions, Prediction, ground
from hint_lightning.bottleneck.folders import read_masks
from hint_lightning.bottleneck.grounding import above_threshold
from hint_lightning.bottleneck.tallies import mask_iou
from hint_lightning.data.colours import resize
from hint_lightning.data.otsu import otsu_thresholds
from hint_lightning.reporting.report import Table

sys.path.insert(0, str(Path(__file__).parents[1]))
from bottleneck_photographs import parser, read, split, train
from train_bottleneck import fit

# A figure as a function of which test images are counted, so that it can be resampled.
Figure = Callable[[np.ndarray], float]
# Maps that rank the pixels, and the masks that a method may choose from; all ``(images, concepts, H, W)``.
Maps = tuple[Tensor, list[Tensor]]


@dataclass(frozen=True)
class Truth:
    """The test images' concepts, their colour masks, and the lesions' outlines as ``(images, 1, H, W)``."""

    present: Tensor
    masks: Tensor
    outlines: Tensor


def interval(figure: Figure, samples: np.ndarray) -> str:
    """The figure on all images, and its percentile interval over ``(resamples, images)`` rows."""
    low, high = np.nanpercentile([figure(rows) for rows in samples], [2.5, 97.5])
    return f"{figure(np.arange(samples.shape[1])):.2f} [{low:.2f}, {high:.2f}]"


def best(figures: Iterable[Figure], count: int) -> Figure:
    return max(figures, key=lambda figure: figure(np.arange(count)))


def difference(first: Figure, second: Figure) -> Figure:
    return lambda rows: first(rows) - second(rows)


def mean_of(values: Tensor, where: Tensor | None = None) -> Figure:
    """The mean of ``(images, ...)`` values, without NaN and without those outside ``where``."""
    kept = values.double().numpy() if where is None else np.where(where, values, np.nan)
    return lambda rows: np.nanmean(kept[rows])


def roc_area(scores: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """For each column, by ranks, which is fast enough to resample; NaN where it has only one answer."""
    positives = truth.sum(0)
    wins = (rankdata(scores, axis=0) * truth).sum(0) - positives * (positives + 1) / 2
    return wins / (positives * (len(truth) - positives))


def fidelity(images: Tensor, drawn: Tensor) -> Figure:
    pixels, errors = images.flatten(1).numpy(), (drawn.clamp(-1, 1) - images).square().flatten(1).sum(1).numpy()
    return lambda rows: 1 - errors[rows].mean() / pixels[rows].var(0).sum()


def prediction_figures(choices: Iterable[Prediction], test: Batch) -> list[Figure]:
    """The mean concept AUC and the accuracy, each of the choice that is best at it."""
    truth, choices = test["concepts"].numpy(), list(choices)
    areas = [lambda rows, p=p: np.nanmean(roc_area(p.concepts.numpy()[rows], truth[rows])) for p in choices]
    accuracies = [mean_of(p.logits.argmax(1) == test["label"]) for p in choices]
    return [best(areas, len(truth)), best(accuracies, len(truth))]


def mask_figures(choices: Iterable[Maps], truth: Truth) -> list[Figure]:
    """The four columns of the table of masks, each of the choice that is best at it."""
    columns: list[list[Figure]] = [[], [], [], []]
    annotated = truth.masks.flatten(2).any(2)
    for maps, masks in choices:
        inside = torch.full(annotated.shape, torch.nan)
        for image, concept in annotated.nonzero().tolist():
            lesion = truth.outlines[image, 0]
            inside[image, concept] = roc_area(*(part[image, concept, lesion].numpy() for part in (maps, truth.masks)))
        top = above_threshold(maps, percentile=95, floor=1e-12)
        columns[0] += [mean_of(mask_iou(mask, truth.masks), annotated) for mask in masks]
        columns[1].append(mean_of(inside))
        columns[2] += [mean_of(mask_iou(mask, truth.outlines), truth.present) for mask in masks]
        columns[3].append(mean_of((top & truth.outlines).sum((2, 3)) / top.sum((2, 3)).clamp_min(1), truth.present))
    return [best(figures, len(annotated)) for figures in columns]


def thresholded(maps: Tensor, size: int) -> Maps:
    """A baseline's maps in [0, 1], cut at every tenth at percentiles, and by the bottleneck's own rule."""
    maps = resize(maps, (size, size))
    by_rank = [above_threshold(maps, percentile=percentile, floor=1e-12) for percentile in range(50, 100, 5)]
    in_two = maps > otsu_thresholds(maps.flatten(2))[..., None, None]
    return maps, [in_two, *by_rank, *(maps > tenth / 10 for tenth in range(10))]


def counterfactual_maps(
    model: ConceptBottleneck, latents: Tensor, directions: Tensor, wanted: Tensor, options: GroundingOptions
) -> Maps:
    """Ground ``(images, concepts, ...)`` directions where wanted, whether or not the concept passes its check."""
    maps = torch.zeros(*wanted.shape, model.generator.size, model.generator.size)
    masks = maps.bool()
    for image, concepts in enumerate(wanted):
        if concepts.any():
            own = directions[image, concepts]
            found = ground(model.generator, latents[image].expand_as(own), own, options)
            maps[image, concepts], masks[image, concepts] = found.differences.mean(1), found.masks
    return maps, [masks]


def random_directions(model: ConceptBottleneck, training: Tensor, shape: torch.Size) -> Tensor:
    """Random mixtures of the training images' styles. White noise would be a weaker control: it changes no pixel."""
    centred = training - training.mean(0)
    centred[:, : model.generator.sketch_layers] = 0
    weights = torch.randn(shape.numel(), len(training), generator=torch.Generator().manual_seed(0))
    return model.head.scaled_to_spread(torch.tensordot(weights, centred, 1)).unflatten(0, shape)


def show(
    title: str, columns: list[str], figures: dict[str, list[Figure]], samples: np.ndarray, rivals: list[str]
) -> None:
    """Print each method's figures, and by how much the first method leads each rival."""
    ours = next(iter(figures.values()))
    leads = {f"lead over {name}": list(map(difference, ours, figures[name])) for name in rivals}
    rows = [(name, *(interval(figure, samples) for figure in row)) for name, row in (figures | leads).items()]
    print(f"\n{Table(('method', *columns), rows, title).to_text()}", flush=True)


def parts(options: argparse.Namespace, size: int) -> tuple[Batch, Batch]:
    """The training images and the test images, with their outlines."""
    _, items, paths = read(options, size)
    for item, path in zip(items, paths, strict=True):
        item["outline"] = read_masks([options.data / "lesions" / f"{path.stem}.png"], size, path)
    training, test = (default_collate([items[row] for row in rows]) for rows in split(items, options.test_share))
    return training, test


def ordinary_bottleneck(options: argparse.Namespace, model: ConceptBottleneck, training: Batch) -> OrdinaryBottleneck:
    seed_everything(options.seed)
    ordinary = OrdinaryBottleneck(concepts=len(model.concepts), classes=len(model.classes))
    items = [{key: values[row] for key, values in training.items()} for row in range(len(training["label"]))]
    folder = options.logdir / f"ordinary-{options.baseline_size}px-{options.baseline_epochs}"
    fit(ordinary, [DataLoader(items, 16, shuffle=True)], folder, options.baseline_epochs)
    return ordinary.eval()


@torch.no_grad()
def compare(options: argparse.Namespace, model: ConceptBottleneck, ordinary: OrdinaryBottleneck) -> None:
    (training, test), (large_training, large_test) = parts(options, options.size), parts(options, options.baseline_size)
    seen, latents, count = model.encode(training["image"]), model.encode(test["image"]), len(test["label"])
    samples = np.random.default_rng(0).integers(count, size=(options.resamples, count))

    unstyled, styles = latents.clone(), slice(model.generator.sketch_layers, None)
    unstyled[:, styles] = seen[:, styles].mean(0)
    drawn = {"generative bottleneck": latents, "the sketch with mean styles": unstyled}
    figures = {name: [fidelity(test["image"], model.generator(part))] for name, part in drawn.items()}
    show(f"Reconstructions of {count} test images", ["fidelity"], figures, samples, [])

    predictions = {
        "generative bottleneck": [model(test["image"])],
        "probe": [*probes(training, test), *probes(large_training, large_test)],
        "ordinary bottleneck": [ordinary.predict(large_test["image"])],
    }
    figures = {name: prediction_figures(choices, test) for name, choices in predictions.items()}
    show("Predictions", ["concept AUC", "accuracy"], figures, samples, ["probe", "ordinary bottleneck"])

    truth = Truth(test["concepts"] > 0.5, test["masks"], test["outline"])
    annotated, grounding = truth.masks.flatten(2).any(2), GroundingOptions(percentile=options.percentile)
    signs = torch.where(model.head(latents) >= 0, 1, -1)[..., None, None]  # as in ConceptBottleneck.ground
    grounded = partial(counterfactual_maps, model, latents, wanted=truth.present | annotated)
    directions = signs * model.head.directions()
    outlines, images = truth.outlines.expand_as(truth.masks), large_test["image"]
    darkness = (1 - test["image"].mean(1, keepdim=True)) / 2
    methods = {
        "generative bottleneck": [grounded(directions, options=grounding)],
        "the same, by the paper's rule": [grounded(directions, options=GroundingOptions(percentile=95))],
        "random direction": [grounded(random_directions(model, seen, annotated.shape), options=grounding)],
        "Grad-CAM": (thresholded(maps, options.size) for maps in grad_cam_maps(ordinary, images)),
        "HINT": (thresholded(m, options.size) for m in hint_maps(ordinary, large_training, images, model.concepts)),
        "dark pixels": [thresholded(darkness.expand_as(truth.masks), options.size)],
        "the lesion's outline": [(outlines.float(), [outlines])],
    }
    figures = {name: mask_figures(choices, truth) for name, choices in methods.items()}
    title = f"Masks: {int(annotated.sum())} of colours, and outlines for {int(truth.present.sum())} present concepts"
    columns = ["colour IoU", "colour AUC in lesion", "outline IoU", "top 5% in lesion"]
    show(title, columns, figures, samples, list(methods)[2:])


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--baseline-size", type=int, default=128, choices=(64, 128, 256), help="in pixels")
    arguments.add_argument("--baseline-epochs", type=int, default=20, help="for the ordinary bottleneck")
    arguments.add_argument("--resamples", type=int, default=1000, help="for the intervals")
    options = arguments.parse_args()
    warnings.filterwarnings("ignore", category=RuntimeWarning)  # a resample may lack a rare concept
    model, result = train(options)
    ordinary = ordinary_bottleneck(options, model, parts(options, options.baseline_size)[0])
    compare(options, model.cpu(), ordinary.cpu())
    print(f"\n{result}\nNot grounded: {result.not_grounded}\n{time.process_time():.0f} CPU s")


if __name__ == "__main__":
    main()
