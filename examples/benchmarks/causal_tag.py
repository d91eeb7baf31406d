"""Plant a tag in one class's photographs, train a CNN on them, and see whether that class's top cause is the tag.

    python examples/benchmarks/causal_tag.py DATA

DATA holds tiny-imagenet-20. The tag covers a sixteenth of the image, at a random place. Concepts are discovered on the
training images, and every figure is measured on the validation images. The control is the same CNN trained without
tags, and analysed on the same tagged images.
"""

import argparse
import tempfile
import time
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from captum.attr import LayerGradCam
from shortcut_models import EPOCHS, Photos, objects, trained
from torch import Tensor, nn
from torchvision.transforms.functional import normalize

from hint_lightning.causal import CausalResult, explain_causes
from hint_lightning.data.colours import resize
from hint_lightning.data.folders import MEAN, STD
from hint_lightning.synthetic.marks import plant

CLASSES = 20


@dataclass(frozen=True)
class Trial:
    """Normalised validation images with and without the tags, and where the tags are."""

    label: int
    images: Tensor
    untagged: Tensor
    tags: Tensor


def tagged(photos: Photos, label: int, seed: int) -> Photos:
    """Tag every image of one class. The masks are the tags'."""
    rows, images, grey = photos.labels == label, photos.images.clone(), torch.full_like(photos.images, 0.5)
    for pictures in (images, grey):
        pictures[rows] = plant(pictures[rows], "moving tag", seed=seed)
    return Photos(images, photos.labels, (grey != 0.5).any(1))


def share_on_tags(maps: Tensor, tags: Tensor) -> float:
    """The share of the masks' pixels that lie on a tag; NaN if the masks are empty."""
    return float(((maps >= 0.5) & tags).sum() / (maps >= 0.5).sum())


def grad_cam(model: nn.Module, layer: str, images: Tensor, label: int) -> Tensor:
    maps = LayerGradCam(model, model.get_submodule(layer)).attribute(images, target=label, relu_attributions=True)
    maps = resize(maps.detach(), images.shape[-2:])[:, 0]
    return maps / maps.amax((1, 2), keepdim=True)


@torch.no_grad()
def judge(result: CausalResult, model: nn.Module, trial: Trial) -> dict[str, Any]:
    """Score the concept that raises the class's probability most. Effects are shares of the class's predictions."""
    ((layer, found),), label, has_tag = result.layers.items(), trial.label, trial.tags.any(2).any(1)
    top = int(found.effects.diff(dim=1)[:, 0, label].argmax())
    images, tags = trial.images[has_tag], trial.tags[has_tag]
    clipped, maps = (result.concept_maps(model, images, (layer, top), clip=clip) for clip in (True, False))

    def lost(before: Tensor, after: Tensor) -> float:
        return float(1 - (after.argmax(1) == label).sum() / (before.argmax(1) == label).sum())

    original, autoencoded = model(trial.images), result.intervene(model, trial.images)
    covering = result.covering((layer, top), label)
    return {
        "agreement": float((original.argmax(1) == autoencoded.argmax(1)).float().mean()),
        "on tag": share_on_tags(maps, tags),
        "on tag, clipped": share_on_tags(clipped, tags),
        "tag covered": float((maps[tags] >= 0.5).float().mean()),
        "Grad-CAM on tag": share_on_tags(grad_cam(model, layer, images, label), tags),
        "predicted": -float(found.predicted[top, label] / result.graph.probability("prediction")[label]),
        "measured": lost(autoencoded, result.intervene(model, trial.images, [(layer, top)])),
        "tag removed": lost(original, model(trial.untagged)),
        "pixel check": covering.verdict,
        "images": covering.images,
        "zeroed": covering.zeroed,
        "covered": covering.covered,
        "elsewhere": covering.elsewhere,
    }


def run_seed(options: argparse.Namespace, seed: int, folder: Path) -> dict[tuple[str, str, int], dict[str, Any]]:
    """The figures of the tagged model and of the control, by model, layer and seed."""
    label = int(torch.randint(CLASSES, (), generator=torch.Generator().manual_seed(seed)))
    clean, validation = objects(options.data, seed)
    training, shown = tagged(clean, label, 2 * seed), tagged(validation, label, 2 * seed + 1)
    trial = Trial(label, normalize(shown.images, MEAN, STD), normalize(validation.images, MEAN, STD), shown.masks)
    settings = {"n_concepts": options.concepts, "steps": options.steps, "trials": options.trials, "seed": seed}
    loader, rows = Photos(training.images, training.labels).batches(), {}
    for name in options.models:
        model = trained("scratch", training if name == "tagged" else clean, seed, folder / f"{name}-{seed}")
        for layer in options.layers:
            result = explain_causes(model, loader, layers=layer, progress=False, **settings)
            rows[name, layer, seed] = {"class": label, **judge(result, model, trial)}
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--models", nargs="+", choices=("tagged", "control"), default=("tagged", "control"))
    parser.add_argument("--layers", nargs="+", default=("2", "4"), help="blocks from 0 to 4, each analysed alone")
    parser.add_argument("--epochs", type=int, default=EPOCHS["scratch"], help="for the CNN")
    parser.add_argument("--concepts", type=int, default=16)
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--trials", type=int, default=16384)
    options = parser.parse_args()
    EPOCHS["scratch"] = options.epochs
    warnings.simplefilter("ignore")  # the table shows the agreement and the gaps that the warnings are about

    rows = {}
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(options.first_seed, options.first_seed + options.seeds):
            rows |= run_seed(options, seed, Path(folder))
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis(["model", "layer", "seed"]).sort_index()
    print(table.round(2).to_string())
    print(f"{time.process_time():.0f} CPU s")


if __name__ == "__main__":
    main()
