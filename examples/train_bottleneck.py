"""Train a generative concept bottleneck on a folder of images and a CSV file of their labels.

    python examples/train_bottleneck.py images/ labels.csv --size 128 --logdir logs

Run the same command again to resume. This is the paper's recipe, for which photographs need a GPU. For a few hundred
of them, use bottleneck_photographs.py.
"""

import argparse
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer, seed_everything
from lightning.pytorch.callbacks import ModelCheckpoint, TQDMProgressBar
from lightning.pytorch.loggers import TensorBoardLogger
from torch import nn
from torch.utils.data import DataLoader, random_split
from torchvision.models import VGG16_Weights, vgg16
from torchvision.models.feature_extraction import create_feature_extractor
from torchvision.transforms import Normalize

from hint_lightning import ConceptGroundingCallback
from hint_lightning.bottleneck import (
    ConceptBottleneck,
    ConceptImages,
    Discriminator,
    EncoderTraining,
    GeneratorTraining,
    PyramidEncoder,
    RandomViews,
    StyleGenerator,
    differentiable_augment,
)


def vgg_features() -> nn.Module:
    """Three of VGG16's stages, for images in [-1, 1]. This downloads its weights."""
    weights = VGG16_Weights.IMAGENET1K_V1
    mean, deviation = torch.tensor(weights.transforms().mean), torch.tensor(weights.transforms().std)
    features = create_feature_extractor(vgg16(weights=weights).features, ["3", "8", "15"])
    return nn.Sequential(Normalize(2 * mean - 1, 2 * deviation), features)


def fit(module: LightningModule, loaders: list[Any], folder: Path, epochs: int, *callbacks: Callback) -> None:
    """Train one stage, from its last checkpoint if there is one."""
    checkpoint = folder / "last.ckpt"
    saver = ModelCheckpoint(folder, "last", enable_version_counter=False, save_on_train_epoch_end=True)
    logger = TensorBoardLogger(folder.parent, name="", version=folder.name)
    trainer = Trainer(
        max_epochs=epochs,
        devices=1,
        logger=logger,
        callbacks=[saver, TQDMProgressBar(), *callbacks],
        log_every_n_steps=min(50, len(loaders[0])),
    )
    trainer.fit(module, *loaders, ckpt_path=checkpoint if checkpoint.exists() else None)


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("images", type=Path)
    parser.add_argument("table", type=Path)
    parser.add_argument("--masks", type=Path, help="a folder of true masks, as <concept>/<image>.png")
    parser.add_argument("--logdir", type=Path, default=Path("logs"))
    parser.add_argument("--size", type=int, default=128, choices=(32, 64, 128, 256))
    parser.add_argument("--channels", type=int, default=128)
    parser.add_argument("--latent-size", type=int, default=128)
    parser.add_argument("--epochs", type=int, nargs=3, default=(200, 100, 20), metavar=("GAN", "ENCODER", "CONCEPTS"))
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--workers", type=int, default=4)
    parser.add_argument("--vgg", action="store_true", help="use VGG16's features in place of the discriminator's")
    parser.add_argument("--augment", action="store_true", help="mirror and crop, and augment for the discriminator")
    return parser.parse_args()


def main() -> None:
    args = arguments()
    seed_everything(0)
    data = ConceptImages(args.images, args.table, size=args.size, masks=args.masks)
    training, validation = (
        DataLoader(part, args.batch_size, shuffle=shuffle, num_workers=args.workers)
        for part, shuffle in zip(random_split(data, [0.9, 0.1]), (True, False), strict=True)
    )
    shape = {"size": args.size, "channels": args.channels}
    views = RandomViews(upright=True) if args.augment else None

    generator, discriminator = StyleGenerator(**shape, latent_size=args.latent_size), Discriminator(**shape)
    adversarial = GeneratorTraining(
        generator,
        discriminator,
        r1_weight=max(0.5, 10 * (args.size / 256) ** 2),
        augment=views,
        discriminator_augment=differentiable_augment if args.augment else None,
    )
    fit(adversarial, [training], args.logdir / "generator", args.epochs[0])

    encoder = PyramidEncoder(**shape, latent_size=args.latent_size, mean_latent=generator.mean_latent())
    inversion = EncoderTraining(encoder, generator, vgg_features() if args.vgg else discriminator.trunk, augment=views)
    fit(inversion, [training, validation], args.logdir / "encoder", args.epochs[1], ConceptGroundingCallback())

    model = ConceptBottleneck(encoder, generator, concepts=data.concepts, classes=data.classes, augment=views)
    grounding = ConceptGroundingCallback()
    fit(model, [training, validation], args.logdir / "concepts", args.epochs[2], grounding)
    print(grounding.history[-1].result)


if __name__ == "__main__":
    main()
