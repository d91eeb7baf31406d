"""Judge saliency methods by cascading randomisation.

    python examples/randomisation.py DATA/imagenet-sample/fit

The layers after the explained one get random weights, from the output down. The features stay the same, so a concept's
mask can change only through the saliency. A method whose masks stay put does not depend on what those layers learned.
"""

import pandas as pd
import torch
from pretrained import IMAGENET, load_images, load_model, make_parser
from torch import nn

from hint_lightning import draw_concept_maps, explain
from hint_lightning.metrics import MaskIoU


def randomise(module: nn.Module) -> None:
    """Shuffle each layer's weights, which keeps their scale."""
    for part in module.modules():
        if isinstance(part, nn.Conv2d | nn.Linear):
            part.weight.data = part.weight.flatten()[torch.randperm(part.weight.numel())].view_as(part.weight)


def main() -> None:
    parser = make_parser(__doc__, "randomisation.png")
    parser.add_argument("--concept", default="mammal")
    parser.add_argument("--cascade", nargs="+", default=["fc", "layer4.1", "layer4.0"], help="from the output down")
    parser.add_argument("--saliency", nargs="+", default=["gradient", "gradient_x_input", "guided_backprop"])
    options = parser.parse_args()
    loader, images = load_images(options, options.concept, 8)
    settings = {
        "layers": options.layer,
        "hierarchy": IMAGENET,
        "concepts": options.concept,
        "max_images": options.images,
    }

    all_maps = {}
    overlaps = {}
    for saliency in options.saliency:
        torch.manual_seed(0)
        model = load_model(options)
        found = []
        for layer in (None, *options.cascade):
            if layer:
                randomise(model.get_submodule(layer))
            result = explain(model, loader, saliency=saliency, progress=False, **settings).result
            found.append(result.concept_maps(model, images, options.concept).cpu())
            all_maps[f"{saliency}, {layer or 'trained'}"] = found[-1]
        overlaps[saliency] = [float(MaskIoU()(maps, found[0] > 0.5)) for maps in found[1:]]

    print(f"IoU of the {options.concept} masks with the trained network's, after randomising down to each layer.")
    print(pd.DataFrame(overlaps, index=options.cascade).T.to_string(float_format="{:.3f}".format))
    title = f"{options.concept} in {options.layer}, as later layers are randomised"
    draw_concept_maps(images, all_maps, title=title).save(options.output)
    print(f"Wrote {options.output}")


if __name__ == "__main__":
    main()
