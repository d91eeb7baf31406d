"""Train a small CNN on an image folder, then find the concepts that cause its predictions.

    python examples/causal_concepts.py DATA --logdir logs

DATA holds ``train`` and ``val``, each with one folder of images for each class.
"""

import argparse
from collections import OrderedDict
from pathlib import Path

import pandas as pd
import torch
from lightning.pytorch import LightningModule, Trainer, seed_everything
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader

from hint_lightning import CausalConceptCallback, HintCallback, image_folder


class Classifier(LightningModule):
    """Five convolutions, ``net.block1`` to ``net.block5``, and a linear head."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        shapes = [(3, 16, 2), (16, 32, 2), (32, 64, 2), (64, 64, 1), (64, 64, 1)]
        blocks = {
            f"block{number}": nn.Sequential(nn.Conv2d(a, b, 3, stride, 1, bias=False), nn.BatchNorm2d(b), nn.ReLU())
            for number, (a, b, stride) in enumerate(shapes, start=1)
        }
        self.net = nn.Sequential(OrderedDict(blocks))
        self.head = nn.Linear(64, classes)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.net(images).mean(dim=(2, 3)))

    def training_step(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        images = batch[0].flip(3) if torch.rand(()) < 0.5 else batch[0]
        return functional.cross_entropy(self(images), batch[1])

    def validation_step(self, batch: tuple[Tensor, Tensor]) -> None:
        self.log("accuracy", (self(batch[0]).argmax(dim=1) == batch[1]).float().mean(), prog_bar=True)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        optimizer = torch.optim.AdamW(self.parameters(), weight_decay=0.05)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.006, int(self.trainer.estimated_stepping_batches))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--logdir", type=Path, default=Path("logs"))
    parser.add_argument("--layers", nargs="+", default=["net.block5"])
    parser.add_argument("--concepts", type=int, default=16, help="at each layer")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--steps", type=int, default=600, help="for each autoencoder")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    seed_everything(args.seed)
    images = image_folder(args.data / "train", 64)
    training = DataLoader(images, batch_size=64, shuffle=True)
    validation = DataLoader(image_folder(args.data / "val", 64, classes=images.classes), batch_size=64)
    model = Classifier(len(images.classes))
    hint = HintCallback(layers=args.layers, every_n_epochs=args.epochs)  # names the discovered concepts
    causal = CausalConceptCallback(layers=args.layers, n_concepts=args.concepts, steps=args.steps, seed=args.seed)
    logger = TensorBoardLogger(args.logdir, name="causal_concepts")
    trainer = Trainer(max_epochs=args.epochs, devices=1, logger=logger, callbacks=[hint, causal])
    trainer.fit(model, training, validation)

    result = causal.history[-1].result
    print(f"\nValidation accuracy: {trainer.callback_metrics['accuracy']:.1%}")
    print(f"The autoencoded network agrees with the original on {result.agreement:.1%} of held-out images.")
    for note in result.notes:
        print(note)
    columns = ["concept", "effect", "predicted", "measured", "flips", "favours", "name", "overlap"]
    print(pd.DataFrame(result.ranking)[columns].to_string(index=False, float_format="{:.3f}".format))
    gaps = [entry.gap for entry in result.ranking]
    print(f"Gap between predicted and measured zeroing: mean {sum(gaps) / len(gaps):.2f}, largest {max(gaps):.2f}")
    pairs = torch.tensor([[entry.predicted, entry.measured] for entry in result.ranking])
    print(f"Their correlation over the concepts: {torch.corrcoef(pairs.T)[0, 1]:.2f}")

    # The autoencoders learned from validation images, so the training images are a larger test that is new to them.
    with torch.no_grad():
        same = torch.cat([result.intervene(model, x).argmax(1) == model.eval()(x).argmax(1) for x, _ in training])
    print(f"Agreement on the {len(same)} training images: {same.float().mean():.1%}")


if __name__ == "__main__":
    main()
