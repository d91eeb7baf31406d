"""Train every stage of a generative concept bottleneck on cartoon lesions, and an ordinary bottleneck beside it."""

from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, seed_everything
from lightning.pytorch.loggers import TensorBoardLogger
from torch.utils.data import DataLoader

from hint_lightning.bottleneck import (
    BottleneckResult,
    ConceptBottleneck,
    Discriminator,
    EncoderTraining,
    GeneratorTraining,
    PyramidEncoder,
    StyleGenerator,
)
from hint_lightning.callbacks.bottleneck import ConceptGroundingCallback
from hint_lightning.demos.training import demo_trainer
from hint_lightning.reporting.bottleneck import report
from hint_lightning.synthetic.lesions import CLASSES, CONCEPTS, Lesions
from hint_lightning.synthetic.plain_bottleneck import PlainBottleneck

EPOCHS = {"generator": 10, "encoder": 32, "concepts": 4, "ordinary": 8}
TRAINING_IMAGES = 2048
VALIDATION_IMAGES = 256


def run(logdir: Path, *, epochs: int | None = None, seed: int = 0) -> None:
    """Train all stages, each for ``epochs`` if given, and print what was found."""
    folder = Path(TensorBoardLogger(logdir, name="bottleneck").log_dir)
    result = train(folder, epochs=epochs, seed=seed)
    validation = Lesions(VALIDATION_IMAGES, seed=2 * seed + 1)
    _, ordinary = load(folder)
    with torch.no_grad():
        predicted = ordinary.predict(validation.images).logits.argmax(1)
    ordinary_accuracy = (predicted == validation.labels).float().mean()
    print(f"\n{report(result).tables['concepts'].to_text()}\n")
    print(f"Concept AUC     {result.concept_auc:.3f}")
    print(f"Label accuracy  {result.label_accuracy:.3f} (ordinary CNN bottleneck: {ordinary_accuracy:.3f})")
    print(f"Grounding IoU   {result.grounding_iou:.3f}")
    print(f"Fidelity        {result.fidelity:.3f}")
    print(f"Checkpoints are in {folder}")


def train(folder: Path, *, epochs: int | None = None, seed: int = 0) -> BottleneckResult:
    """Train each stage into ``folder/<stage>``, and return the last validation's result."""
    seed_everything(seed, verbose=False)
    training = DataLoader(Lesions(TRAINING_IMAGES, seed=2 * seed), batch_size=16, shuffle=True)
    validation = DataLoader(Lesions(VALIDATION_IMAGES, seed=2 * seed + 1), batch_size=64)

    generator = StyleGenerator()
    discriminator = Discriminator()
    adversarial = GeneratorTraining(generator, discriminator, learning_rate=0.006, r1_weight=0.5)
    _fit(adversarial, [training], folder / "generator", epochs)

    encoder = PyramidEncoder(mean_latent=generator.mean_latent())
    inversion = EncoderTraining(encoder, generator, discriminator.trunk, learning_rate=0.03)
    _fit(inversion, [training, validation], folder / "encoder", epochs)

    model = ConceptBottleneck(encoder, generator, concepts=CONCEPTS, classes=CLASSES)
    grounding = ConceptGroundingCallback()
    _fit(model, [training, validation], folder / "concepts", epochs, grounding)

    _fit(PlainBottleneck(concepts=len(CONCEPTS), classes=len(CLASSES)), [training], folder / "ordinary", epochs)
    return grounding.history[-1].result


def load(folder: Path) -> tuple[ConceptBottleneck, PlainBottleneck]:
    """Load the two bottlenecks that `train` left in a folder, on the CPU."""
    networks: dict[str, Any] = {"encoder": PyramidEncoder(), "generator": StyleGenerator()}
    model = ConceptBottleneck.load_from_checkpoint(folder / "concepts" / "last.ckpt", map_location="cpu", **networks)
    ordinary = PlainBottleneck.load_from_checkpoint(folder / "ordinary" / "last.ckpt", map_location="cpu")
    return model.eval(), ordinary.eval()


def _fit(module: LightningModule, loaders: list[Any], folder: Path, epochs: int | None, *callbacks: Callback) -> None:
    """Train the stage that the folder is named for, and save its checkpoint there."""
    stage = folder.name
    if epochs is None:
        epochs = EPOCHS[stage]
    print(f"Stage {list(EPOCHS).index(stage) + 1} of {len(EPOCHS)}: {stage}, {epochs} epochs", flush=True)
    trainer = demo_trainer(folder.parent, "", epochs, callbacks, version=stage)
    trainer.fit(module, *loaders)
    trainer.save_checkpoint(folder / "last.ckpt", weights_only=False)
