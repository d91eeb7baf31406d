"""Set the generative bottleneck's masks beside a random direction, Grad-CAM and a fixed mask.

    hint-lightning demo --method bottleneck --logdir logs
    python examples/benchmarks/bottleneck_grounding.py logs/bottleneck/version_0

A folder without checkpoints is trained into first. Scores are on fresh images; each baseline's free choices are made
in its favour on the same images.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from captum.attr import LayerGradCam
from torch import Tensor

from hint_lightning.bottleneck import ConceptBottleneck, GroundingOptions, ground
from hint_lightning.bottleneck.grounding import above_threshold
from hint_lightning.bottleneck.tallies import mask_iou
from hint_lightning.data.colours import resize
from hint_lightning.demos import bottleneck as demo
from hint_lightning.reporting.report import Table
from hint_lightning.synthetic.lesions import CONCEPTS, Lesions
from hint_lightning.synthetic.plain_bottleneck import PlainBottleneck

# Takes images and a concept's column; gives one set of masks for each threshold that it may choose from.
Method = Callable[[Tensor, int], list[Tensor]]

SYMMETRIC = GroundingOptions(magnitudes=(-3.0, -2.4, -1.8, -1.2, -0.6, 0.6, 1.2, 1.8, 2.4, 3.0))
TEST_SEED = 1_000_001


def counterfactual(model: ConceptBottleneck, options: GroundingOptions, images: Tensor, concept: int) -> list[Tensor]:
    return [torch.cat([model.ground(chunk, CONCEPTS[concept], options).masks for chunk in images.split(32)])]


def random_direction(model: ConceptBottleneck, images: Tensor, concept: int) -> list[Tensor]:
    """A new direction for each image, scaled to the latents' spread like a concept's."""
    latents = model.encode(images)
    noise = torch.randn(latents.shape, generator=torch.Generator().manual_seed(concept))
    return [ground(model.generator, latents, model.head.scaled_to_spread(noise)).masks]


def grad_cam(model: PlainBottleneck, block: int, images: Tensor, concept: int) -> list[Tensor]:
    maps = LayerGradCam(model, model.blocks[block]).attribute(images, target=concept, relu_attributions=True)
    maps = resize(maps.detach(), images.shape[-2:])[:, 0]
    peaks = maps.amax((1, 2), keepdim=True)
    return [above_threshold(maps, percentile=95, floor=1e-12), *(maps > tenth / 10 * peaks for tenth in range(1, 10))]


def fixed_mask(data: Lesions, images: Tensor, concept: int) -> list[Tensor]:
    """Where the concept usually is, whatever the image."""
    usual = data.masks[:, concept].sum(0) / data.present[:, concept].sum()
    return [(usual > tenth / 10).expand(len(images), -1, -1) for tenth in range(1, 10)]


def score(method: Method, data: Lesions) -> list[float]:
    """The mean IoU, each concept's IoU, and the CPU milliseconds per mask."""
    start, overlaps = time.process_time(), []
    for concept, present in enumerate(data.present.bool().T):
        choices = method(data.images[present], concept)
        overlaps.append(torch.stack([mask_iou(masks, data.masks[present, concept]).mean() for masks in choices]))
    best = max(torch.stack(overlaps, 1), key=torch.mean)
    return [float(best.mean()), *best.tolist(), 1000 * (time.process_time() - start) / float(data.present.sum())]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="a run of the demo")
    parser.add_argument("--images", type=int, default=1000)
    parser.add_argument("--epochs", type=int, help="for each stage, if it has to train")
    args = parser.parse_args()
    if not (args.folder / "ordinary" / "last.ckpt").exists():
        demo.train(args.folder, epochs=args.epochs)
    (model, ordinary), data = demo.load(args.folder), Lesions(args.images, seed=TEST_SEED)
    methods: dict[str, Method] = {
        "generative bottleneck": partial(counterfactual, model, GroundingOptions()),
        "the same, magnitudes -3 to 3": partial(counterfactual, model, SYMMETRIC),
        "random direction": partial(random_direction, model),
        **{f"Grad-CAM, block {block + 1} of 4": partial(grad_cam, ordinary, block) for block in (3, 2, 1, 0)},
        "fixed mask": partial(fixed_mask, data),
    }
    rows = [(name, *score(method, data)) for name, method in methods.items()]
    print(Table(("method", "IoU", *CONCEPTS, "CPU ms"), rows, f"Grounding on {len(data)} fresh images").to_text())
    with torch.no_grad():
        for name, predict in {"generative": model, "ordinary": ordinary.predict}.items():
            print(
                f"Label accuracy, {name}: {(predict(data.images).logits.argmax(1) == data.labels).float().mean():.3f}"
            )


if __name__ == "__main__":
    main()
