"""Fine-tune a pretrained ResNet-18 at two learning rates, and see which concepts each run gains or loses.

    python examples/fine_tuning.py DATA --logdir logs

DATA holds ``train`` and ``val``, each with one folder of images for each class. Folders named by ImageNet id get
WordNet's hierarchy; for others, pass --hierarchy FILE.
"""

import argparse
import subprocess
import sys
from pathlib import Path

import pandas as pd
import timm
from lightning.pytorch import Trainer, seed_everything
from lightning.pytorch.loggers import TensorBoardLogger
from torch.utils.data import DataLoader

from hint_lightning import HintCallback, History, image_folder
from hint_lightning.synthetic.classifier import ImageClassifier


def fine_tune(options: argparse.Namespace, rate: float) -> History:
    seed_everything(0)
    train = image_folder(options.data / "train", options.size, augment=True)
    validation = DataLoader(image_folder(options.data / "val", options.size, classes=train.classes), 64)
    net = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=len(train.classes))
    module = ImageClassifier(len(train.classes), rate, net)
    hint = HintCallback(hierarchy=options.hierarchy)
    logger = TensorBoardLogger(options.logdir, name=f"rate {rate:g}", default_hp_metric=False)
    trainer = Trainer(max_epochs=options.epochs, callbacks=[hint], logger=logger, devices=1, enable_checkpointing=False)
    trainer.validate(module, validation, verbose=False)  # so that the explorer has its masks and neurons too
    trainer.fit(module, DataLoader(train, 64, shuffle=True), validation)
    print(f"Accuracy at rate {rate:g}: {trainer.callback_metrics['val/accuracy']:.1%}")
    return hint.history


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--logdir", type=Path, default=Path("logs"))
    parser.add_argument("--hierarchy", help="a file, or a ready-made name")
    parser.add_argument("--rates", type=float, nargs=2, default=[1e-3, 3e-2])
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--size", type=int, default=64)
    options = parser.parse_args()

    first, second = (fine_tune(options, rate) for rate in options.rates)
    layer = first.layers[-1]
    rows = {found.concept: [*found.readability, found.timing, found.strength] for found in first.compare(second, layer)}
    table = pd.DataFrame.from_dict(rows, orient="index", columns=["A", "B", "B's timing", "B against A"])
    print(f"\nThe last readability of the concepts in {layer}. A: rate {options.rates[0]:g}. B: {options.rates[1]:g}.")
    print(table.to_string(float_format="{:.2f}".format), flush=True)
    report = ["report", options.logdir, "-o", options.logdir / "report.html"]
    subprocess.run([sys.executable, "-m", "hint_lightning", *report], check=True)


if __name__ == "__main__":
    main()
