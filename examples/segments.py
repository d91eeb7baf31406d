"""Train a small U-Net on street scenes, and watch road, sky and car grow in its layers.

    python examples/segments.py DATA/camvid

The folder holds ``classes.txt``, and ``train`` and ``test`` with ``images`` and ``labels`` each.
"""

import argparse
from pathlib import Path

from lightning.pytorch import Trainer, seed_everything
from lightning.pytorch.loggers import TensorBoardLogger
from torch.utils.data import DataLoader
from torchvision.io import decode_image
from torchvision.transforms.functional import normalize

from hint_lightning import HintCallback
from hint_lightning.synthetic.unet import UNet

MEAN = (0.485, 0.456, 0.406)  # ImageNet's
STD = (0.229, 0.224, 0.225)


def scenes(folder: Path) -> list[tuple]:
    """Give ``(image, mask, {"group": number})``. Neighbouring frames are near-copies, so five in a row form a group."""
    return [
        (
            normalize(decode_image(str(path), "RGB") / 255, MEAN, STD),
            decode_image(str(folder / "labels" / f"{path.stem}.png"))[0],
            {"group": frame // 5},
        )
        for frame, path in enumerate(sorted((folder / "images").iterdir()))
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--every", type=int, default=1, help="use only every n-th image")
    options = parser.parse_args()

    seed_everything(0)
    names = (options.data / "classes.txt").read_text().split()
    train, test = (scenes(options.data / part)[:: options.every] for part in ("train", "test"))
    hint = HintCallback(segments=names, hierarchy={"ground": ["road", "pavement"]})
    trainer = Trainer(max_epochs=options.epochs, callbacks=[hint], logger=TensorBoardLogger("logs", "segments"))
    trainer.fit(UNet(len(names), width=12), DataLoader(train, 8, shuffle=True), DataLoader(test, 16))


if __name__ == "__main__":
    main()
