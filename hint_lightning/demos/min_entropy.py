"""The min-entropy demo: find patterned objects in clutter, from image labels alone."""

from pathlib import Path

from lightning.pytorch import seed_everything
from torch.utils.data import DataLoader

from hint_lightning.callbacks.min_entropy import RegionEntropyCallback
from hint_lightning.demos.training import demo_trainer
from hint_lightning.min_entropy import GridProposals, MinEntropyClassifier, RegionHistory
from hint_lightning.reporting.report import Cell, Table
from hint_lightning.synthetic.scenes import PatternScenes, scene_backbone

EPOCHS = 6
_COLUMNS = {
    "accuracy": "accuracy",
    "corloc": "CorLoc",
    "map_50": "mAP",
    "global_entropy": "global entropy",
    "local_entropy": "local entropy",
    "movement": "movement",
}


def run(logdir: Path, *, epochs: int | None = None, seed: int = 0) -> None:
    """Train on generated scenes, log to TensorBoard under ``logdir``, and print what the model found."""
    seed_everything(seed, verbose=False)
    train = DataLoader(PatternScenes(800, seed=2 * seed), batch_size=16, shuffle=True)
    validation = DataLoader(PatternScenes(300, seed=2 * seed + 1), batch_size=50)
    model = MinEntropyClassifier(
        scene_backbone(),
        PatternScenes.classes,
        proposals=GridProposals(step=0.25),
        extent=0.5,  # these objects show their pattern right up to the edge; photographs need the default
        learning_rate=1e-2,
        backbone_learning_rate=1e-2,
    )
    callback = RegionEntropyCallback(seed=seed)
    trainer = demo_trainer(logdir, "min_entropy", epochs or EPOCHS, [callback])
    trainer.validate(model, validation, verbose=False)
    trainer.fit(model, train, validation)
    print(_findings(callback.history))


def _findings(history: RegionHistory) -> str:
    rows: list[list[Cell]] = [
        [snapshot.stamp.label, *(snapshot.result.metrics[key] for key in _COLUMNS)] for snapshot in history
    ]
    table = Table(["epoch", *_COLUMNS.values()], rows)
    last = history[-1].result.metrics
    return (
        f"\n{table.to_text()}\n\n"
        f"Accuracy is {last['accuracy']:.1%} on scenes that the model has not trained on. It was never shown a box,\n"
        f"yet the region that gives most to the true class fits the object in {last['corloc']:.1%} of them (CorLoc).\n"
        f"A random proposal scores {last['corloc_random_proposal']:.1%}, "
        f"and the whole image {last['corloc_whole_image']:.1%}."
    )
