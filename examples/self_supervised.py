"""Train a small CNN without labels (SimCLR) and without validation, and watch concepts emerge in labelled probe data.

python examples/self_supervised.py DATA/tiny-imagenet-20
"""

import argparse
from pathlib import Path

import torch
from lightning.pytorch import Trainer, seed_everything
from lightning.pytorch.loggers import TensorBoardLogger
from torch.nn import functional
from torch.utils.data import DataLoader
from torchvision import transforms as steps

from hint_lightning import HintCallback, image_folder
from hint_lightning.synthetic.classifier import ImageClassifier

MEAN = (0.485, 0.456, 0.406)  # ImageNet's
STD = (0.229, 0.224, 0.225)
SIZE = 32
MOVED = [steps.RandomResizedCrop(SIZE, scale=(0.3, 1)), steps.RandomHorizontalFlip()]
VIEW = steps.Compose([*MOVED, steps.ColorJitter(0.4, 0.4, 0.2), steps.ToTensor(), steps.Normalize(MEAN, STD)])


class Contrastive(ImageClassifier):
    """Its outputs are an embedding, in which each view of an image must find the other."""

    validation_step = None

    def training_step(self, batch: list, batch_idx: int) -> torch.Tensor:
        views = functional.normalize(self(torch.cat(batch[0])))
        likeness = (views @ views.T / 0.2).fill_diagonal_(-torch.inf)
        return functional.cross_entropy(likeness, torch.arange(len(views), device=self.device).roll(len(views) // 2))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds train and val, each with a folder of images for each class")
    parser.add_argument("--steps", type=int, default=600)
    options = parser.parse_args()

    seed_everything(0)
    train = image_folder(options.data / "train", SIZE)
    train.transform = lambda image: [VIEW(image.convert("RGB")) for _ in range(2)]
    hint = HintCallback(
        regions="image", probe_data=image_folder(options.data / "val", SIZE), every_n_steps=max(1, options.steps // 6)
    )
    trainer = Trainer(max_steps=options.steps, callbacks=[hint], logger=TensorBoardLogger("logs", "self-supervised"))
    trainer.fit(Contrastive(classes=64), DataLoader(train, 128, shuffle=True))


if __name__ == "__main__":
    main()
