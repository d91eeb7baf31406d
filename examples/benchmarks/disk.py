"""Print the disk space of a long run: one snapshot of ResNet-50, with the defaults, is stored as every epoch's."""

import argparse
import tempfile
from pathlib import Path

import timm
from torch.utils.data import ConcatDataset, DataLoader

from hint_lightning import History, explain, image_folder
from hint_lightning.storage.snapshot import Snapshot, Stamp
from hint_lightning.storage.store import Series


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="imagenet-sample")
    parser.add_argument("--model", default="resnet50.a1_in1k", help="a timm name")
    parser.add_argument("--images", type=int, default=2048)
    parser.add_argument("--epochs", type=int, default=300)
    options = parser.parse_args()

    # The sample is too small for the default of 2,048 images, so each comes in three views.
    views = [image_folder(options.data / "fit", 64) for _ in range(3)]
    views[1].transform = lambda image: views[0].transform(image).flip(-1)
    views[2].transform = lambda image: views[0].transform(image).flip(-2)
    images = ConcatDataset(views)
    model = timm.create_model(options.model, pretrained=True).eval()
    found = explain(model, DataLoader(images, 50), hierarchy="imagenet", max_images=options.images, progress=False)

    with tempfile.TemporaryDirectory() as folder:
        history = History()
        history.move_to(Series(Path(folder), History.method))
        history.baseline = found
        for epoch in range(options.epochs):
            history.append(Snapshot(found, Stamp(epoch=epoch, step=epoch + 1, stage="fit")))
        history.store_last_in_full()
        sizes = [path.stat().st_size / 1e6 for path in Path(folder).iterdir()]
    print(f"full: {max(sizes):.1f} MB; light: {min(sizes):.2f} MB; {options.epochs} epochs: {sum(sizes):.0f} MB")


if __name__ == "__main__":
    main()
