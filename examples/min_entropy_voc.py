"""Learn to find objects in PASCAL VOC from image labels alone.

    python examples/min_entropy_voc.py DATA --logdir logs

``DATA`` holds ``VOCdevkit/VOC2007``. The true boxes are used only to measure CorLoc and mAP. Needs timm.
"""

import argparse
from pathlib import Path

import pandas as pd
import timm
from lightning.pytorch import Trainer, seed_everything
from torch.utils.data import DataLoader
from torchvision.datasets import VOCDetection
from torchvision.transforms import v2

from hint_lightning import RegionEntropyCallback
from hint_lightning.min_entropy import (
    VOC_CLASSES,
    CachedProposals,
    GridProposals,
    MinEntropyClassifier,
    RegionDataset,
    SegmentProposals,
    SelectiveSearch,
    collate_regions,
)

PROPOSALS = {"grid": GridProposals, "segments": SegmentProposals, "selective-search": SelectiveSearch}


def loader(options: argparse.Namespace, image_set: str) -> DataLoader:
    """Proposals are found once, on the image as it is stored, and then resized and flipped with it."""
    training = image_set == "train"
    steps = [
        v2.Resize((options.size, options.size)),
        v2.RandomHorizontalFlip(0.5 if training else 0),
        v2.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    ]
    proposals = CachedProposals(PROPOSALS[options.proposals](), dirpath=options.logdir / "proposals")
    source = VOCDetection(options.data, options.year, image_set)
    dataset = RegionDataset(source, proposals=proposals, transform=v2.Compose(steps))
    return DataLoader(dataset, 8, shuffle=training, num_workers=options.workers, collate_fn=collate_regions)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--logdir", type=Path, default=Path("logs"))
    parser.add_argument("--year", default="2007")
    parser.add_argument("--proposals", choices=PROPOSALS, default="segments")
    parser.add_argument("--size", type=int, default=448)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args()

    seed_everything(0, workers=True)
    backbone = timm.create_model("resnet18.a1_in1k", pretrained=True, features_only=True)
    model = MinEntropyClassifier(backbone, VOC_CLASSES)
    regions = RegionEntropyCallback(max_images=None)
    trainer = Trainer(max_epochs=options.epochs, callbacks=[regions], default_root_dir=options.logdir)
    trainer.fit(model, loader(options, "train"), loader(options, "val"))
    if trainer.is_global_zero:
        result = regions.history[-1].result
        columns = {name: values.tolist() for name, values in result.per_class.items()}
        print(pd.DataFrame(columns, index=result.classes).to_string(float_format="{:.3f}".format))


if __name__ == "__main__":
    main()
