"""Fine-tune a pretrained ResNet-18 on skin lesions' diagnoses, and follow twelve attributes that it is never taught.

    python examples/attributes.py DATA/ph2

The folder holds ``images``, and ``labels.csv`` with the columns image, diagnosis and one for each attribute.
"""

import argparse
from pathlib import Path

import pandas
import timm
import torch
from lightning.pytorch import Trainer, seed_everything
from lightning.pytorch.loggers import TensorBoardLogger
from torch.utils.data import DataLoader
from torchvision.io import decode_image
from torchvision.transforms.functional import normalize

from hint_lightning import HintCallback
from hint_lightning.synthetic.classifier import ImageClassifier

MEAN = (0.485, 0.456, 0.406)  # ImageNet's
STD = (0.229, 0.224, 0.225)


def lesions(folder: Path) -> tuple[list[tuple], list[str]]:
    """Give ``(image, diagnosis, {"attributes": row})`` for each lesion, and the attributes' names."""
    table = pandas.read_csv(folder / "labels.csv", index_col="image")
    diagnoses = table.pop("diagnosis").factorize(sort=True)[0]
    images = [normalize(decode_image(str(folder / "images" / name), "RGB") / 255, MEAN, STD) for name in table.index]
    rows = [{"attributes": row} for row in torch.tensor(table.to_numpy(float))]  # an empty cell is NaN: unknown
    return list(zip(images, diagnoses, rows, strict=True)), list(table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--epochs", type=int, default=4)
    options = parser.parse_args()

    seed_everything(0)
    data, names = lesions(options.data)
    hint = HintCallback(attributes=names, hierarchy={"dark colour": ["dark brown", "blue-gray", "black"]})
    module = ImageClassifier(3, 1e-3, timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=3))
    trainer = Trainer(max_epochs=options.epochs, callbacks=[hint], logger=TensorBoardLogger("logs", "attributes"))
    trainer.fit(module, DataLoader(data[::3], 16, shuffle=True), DataLoader(data[1::3] + data[2::3], 32))


if __name__ == "__main__":
    main()
