"""Explain a PGD attack: draw the true concept and the attacker's on the clean and on the attacked images.

python examples/attack.py DATA/imagenet-sample/fit
"""

import pandas as pd
import torch
from PIL import Image
from pretrained import IMAGENET, MEAN, STD, load_images, load_model, make_parser
from torch import Tensor, nn

from hint_lightning import draw_concept_maps, explain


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
    model = load_model(options)
    loader, clean = load_images(options, options.source, 8)
    concepts = [options.source, options.concept]
    target = IMAGENET.classes_of(options.target)[0]
    found = explain(
        model, loader, layers=options.layer, hierarchy=IMAGENET, concepts=concepts, max_images=options.images
    )
    attacked = pgd(model, clean, target, options.radius / 255, options.steps)

    titles = {
        "clean": f"The clean images, as {options.layer} sees them",
        "attacked": f"After an attack towards {IMAGENET.resolve(options.target)}",
    }
    pictures = []
    rows = {}
    for name, images in {"clean": clean, "attacked": attacked}.items():
        maps = {concept: found.result.concept_maps(model, images, concept) for concept in concepts}
        pictures.append(draw_concept_maps(images, maps, title=titles[name]))
        rows[name] = {"share called the target": float((model(images).argmax(1) == target).float().mean())}
        for concept in concepts:
            rows[name][f"area of {concept}"] = float((maps[concept] > 0.5).float().mean())
    print(pd.DataFrame(rows).T.to_string(float_format="{:.3f}".format))

    top, bottom = pictures
    page = Image.new("RGB", (top.width, top.height + bottom.height), "white")
    page.paste(top)
    page.paste(bottom, (0, top.height))
    page.save(options.output)
    print(f"Wrote {options.output}")


if __name__ == "__main__":
    main()
