"""Train a small CNN from scratch and watch its concepts emerge."""

from pathlib import Path
from typing import Any

from lightning.pytorch import Trainer, seed_everything
from lightning.pytorch.loggers import TensorBoardLogger
from torch.utils.data import DataLoader

from hint_lightning.callbacks.hint import HintCallback
from hint_lightning.core.folders import image_folder
from hint_lightning.synthetic.classifier import ImageClassifier
from hint_lightning.synthetic.shapes import Shapes


def run(logdir: Path, *, epochs: int | None = None, seed: int = 0, data: Path | None = None) -> None:
    """Train on generated shapes, or on the ``train`` and ``val`` folders in ``data``."""
    seed_everything(seed, verbose=False)
    train: Any
    if data is None:
        train, val = Shapes(2400, seed=2 * seed), Shapes(960, seed=2 * seed + 1)
        hint = HintCallback(hierarchy=val.hierarchy)
    else:
        train = image_folder(data / "train", 64, augment=True)
        val = image_folder(data / "val", 64, classes=train.classes)
        hint = HintCallback()
    module = ImageClassifier(len(train.classes))
    trainer = Trainer(
        max_epochs=epochs or 10,
        callbacks=[hint],
        logger=TensorBoardLogger(logdir, name="hint", default_hp_metric=False),
        devices=1,
        log_every_n_steps=10,
        enable_model_summary=False,
    )
    val_loader = DataLoader(val, batch_size=64)
    trainer.validate(module, val_loader, verbose=False)  # the untrained network is the baseline
    trainer.fit(module, DataLoader(train, batch_size=32, shuffle=True), val_loader)

    layer = hint.history.layers[-1]
    learned = [concept for concept, epoch in hint.history.emergence(layer).items() if epoch is not None]
    print(f"\nValidation accuracy: {trainer.callback_metrics['val/accuracy']:.0%}")
    print(f"Learned in {layer}:" if learned else f"No concept has emerged in {layer} yet.")
    for concept in learned:
        result = hint.history[-1][layer]
        neurons = ", ".join(map(str, result.top_neurons(concept, 5)))
        print(f"  {concept}: selectivity {result.score(concept).selectivity:.2f}, neurons {neurons}")
