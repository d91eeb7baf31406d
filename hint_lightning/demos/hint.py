"""Train a small CNN from scratch and watch its concepts emerge."""

from pathlib import Path
from typing import Any

from lightning.pytorch import seed_everything
from torch.utils.data import DataLoader

from hint_lightning.callbacks.hint import HintCallback
from hint_lightning.data.folders import image_folder
from hint_lightning.demos.training import demo_trainer
from hint_lightning.hint import trace_circuit
from hint_lightning.hint.circuits.files import save_circuit
from hint_lightning.synthetic.classifier import ImageClassifier
from hint_lightning.synthetic.shapes import Shapes

EPOCHS = 12


def run(logdir: Path, *, epochs: int | None = None, seed: int = 0, data: Path | None = None) -> None:
    """Train on generated shapes, or on the ``train`` and ``val`` folders in ``data``."""
    seed_everything(seed, verbose=False)
    train: Any
    if data is None:
        train = Shapes(960, seed=2 * seed)
        val = Shapes(960, seed=1)  # the same for every seed, so that two runs can be compared
        hint = HintCallback(hierarchy=val.hierarchy)
        learning_rate = 1e-3
    else:
        train = image_folder(data / "train", 64, augment=True)
        val = image_folder(data / "val", 64, classes=train.classes)
        hint = HintCallback()
        learning_rate = 3e-3
    module = ImageClassifier(len(train.classes), learning_rate)
    trainer = demo_trainer(logdir, "hint", epochs or EPOCHS, [hint], enable_checkpointing=True)
    val_loader = DataLoader(val, batch_size=64)
    trainer.validate(module, val_loader, verbose=False)  # so that the untrained network's masks are logged too
    trainer.fit(module, DataLoader(train, batch_size=32, shuffle=True), val_loader)

    concept = hint.history[-1].result.concepts[0]
    circuit = trace_circuit(module, val_loader, concept, hierarchy=hint.options.hierarchy, top=6, progress=False)
    save_circuit(circuit, hint.history)

    print(f"\nValidation accuracy: {trainer.callback_metrics['val/accuracy']:.0%}")
