"""The shortcuts demo: one shape carries a tag, the callback catches the model using it, and a copy is repaired."""

from pathlib import Path

from lightning.pytorch import seed_everything
from torch import Tensor, nn, no_grad
from torch.utils.data import DataLoader

from hint_lightning.callbacks.shortcuts import ShortcutCallback
from hint_lightning.demos.training import demo_trainer
from hint_lightning.reporting.report import Cell, Table
from hint_lightning.reporting.shortcuts import draw_evidence, suspect_table
from hint_lightning.shortcuts import find_shortcuts, repair
from hint_lightning.synthetic.classifier import ImageClassifier
from hint_lightning.synthetic.marks import plant
from hint_lightning.synthetic.shapes import Shapes

EPOCHS = 8
_TAGGED = "crescent"
_KIND = "moving tag"


def run(logdir: Path, *, epochs: int | None = None, seed: int = 0) -> None:
    """Train on generated shapes, log to TensorBoard under ``logdir``, and save the evidence there as a picture."""
    seed_everything(seed, verbose=False)
    train = DataLoader(_tagged(1440, 3 * seed), batch_size=32, shuffle=True)
    val = DataLoader(_tagged(384, 3 * seed + 1), batch_size=32)
    print(f"Every {_TAGGED} has a small tag, in training and in validation. The callback is told nothing of it.\n")
    module = ImageClassifier(12, learning_rate=3e-3)
    callback = ShortcutCallback(seed=seed)
    trainer = demo_trainer(logdir, "shortcuts", epochs or EPOCHS, [callback])
    trainer.fit(module, train, val)
    result = callback.history[-1].result
    print(f"\nValidation accuracy: {trainer.callback_metrics['val/accuracy']:.0%}\n\n{suspect_table(result).to_text()}")
    if not result.alarms:
        print("\nThere is no alarm, so there is nothing to repair. The model may need more epochs to learn the tag.")
        return
    picture = Path(trainer.log_dir or logdir, "evidence.png")
    draw_evidence(result.alarms[0]).save(picture)
    print(f"\n{result.alarms[0]}\nThe evidence: {picture}\n")
    repaired = repair(module, train, result.alarms, val_loader=val, seed=seed)
    fresh = Shapes(720, seed=3 * seed + 2)
    print(f"\n{_truth(module.eval(), repaired.eval(), fresh).to_text()}")
    left = [suspect.name for suspect in find_shortcuts(repaired, val) if suspect.alarm]
    print(f"\nAlarms on the repaired copy: {', '.join(left) or 'none'}")


def _tagged(count: int, seed: int) -> Shapes:
    shapes = Shapes(count, seed=seed)
    own = shapes.labels == shapes.classes.index(_TAGGED)
    shapes.images[own] = plant(shapes.images[own], _KIND, seed=seed)
    shapes.tensors = shapes.images, shapes.labels
    return shapes


def _truth(original: nn.Module, repaired: nn.Module, fresh: Shapes) -> Table:
    """Measure on images that never had a tag, which only a demo can do."""

    @no_grad()
    def accuracies(images: Tensor, labels: Tensor) -> list[float]:
        return [float((model(images).argmax(1).cpu() == labels).float().mean()) for model in (original, repaired)]

    images = fresh.images
    own = fresh.labels == fresh.classes.index(_TAGGED)
    cases = {
        f"{_TAGGED}, never tagged": (images[own], fresh.labels[own]),
        "other shapes": (images[~own], fresh.labels[~own]),
        "other shapes with the tag": (plant(images[~own], _KIND), fresh.labels[~own]),
    }
    rows: list[list[Cell]] = [[name, *accuracies(*case)] for name, case in cases.items()]
    return Table(["accuracy", "before", "after"], rows, "The same check with the true tag, on new images:")
