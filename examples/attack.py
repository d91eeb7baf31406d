"""Explain a PGD attack: draw the true concept and the attacker's on the clean and on the attacked images.

python examples/attack.py DATA/imagenet-sample/fit
"""

import torch
from pretrained import IMAGENET, load_images, load_model, make_parser, tiles
from torch import Tensor, nn

from hint_lightning import explain
from hint_lightning.core.folders import MEAN, STD
from hint_lightning.reporting.drawing import image_grid
from hint_lightning.reporting.report import Table


def pgd(model: nn.Module, images: Tensor, target: int, radius: float, steps: int) -> Tensor:
    """Push normalised images towards a class, changing no pixel by more than ``radius`` on a scale of 0 to 1."""
    mean, std = (images.new_tensor(values)[:, None, None] for values in (MEAN, STD))
    clean = attacked = images * std + mean
    for _ in range(steps):
        attacked = attacked.detach().requires_grad_()
        (gradient,) = torch.autograd.grad(model((attacked - mean) / std).log_softmax(1)[:, target].sum(), attacked)
        attacked = (attacked + 2.5 * radius / steps * gradient.sign()).clamp(clean - radius, clean + radius).clamp(0, 1)
    return (attacked.detach() - mean) / std


def main() -> None:
    parser = make_parser(__doc__, "attack.png")
    parser.add_argument("--source", default="bird", help="the concept whose images are attacked")
    parser.add_argument("--target", default="n02099601", help="the class that they should pass for: golden retriever")
    parser.add_argument("--concept", default="mammal", help="a concept above the target")
    parser.add_argument("--radius", type=float, default=8, help="in steps of 1/255")
    parser.add_argument("--steps", type=int, default=20)
    options = parser.parse_args()
    model, (loader, clean) = load_model(options), load_images(options, options.source, 8)
    concepts, target = [options.source, options.concept], IMAGENET.classes_of(options.target)[0]
    found = explain(
        model, loader, layers=options.layer, hierarchy=IMAGENET, concepts=concepts, max_images=options.images
    )
    attacked = pgd(model, clean, target, options.radius / 255, options.steps)

    pictures, rows = {}, []
    for name, images in {"clean": clean, "attacked": attacked}.items():
        maps = {concept: found.result.concept_maps(model, images, concept) for concept in concepts}
        pictures |= {name: tiles(images)} | {f"{name}: {concept}": tiles(images, maps[concept]) for concept in concepts}
        fooled = (model(images).argmax(1) == target).float().mean()
        rows.append([name, float(fooled), *(float((values > 0.5).float().mean()) for values in maps.values())])

    print(Table(["images", "share called the target", *(f"area of {c}" for c in concepts)], rows).to_text())
    title = f"An attack towards {IMAGENET.resolve(options.target)}, as {options.layer} sees it"
    image_grid(list(pictures.values()), title=title, row_labels=list(pictures)).save(options.output)
    print(f"Wrote {options.output}")


if __name__ == "__main__":
    main()
