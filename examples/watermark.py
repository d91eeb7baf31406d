"""Show what a pretrained ResNet-18 recognises a carton by. One of the patterns is ImageNet's watermarks.

python examples/watermark.py DATA/imagenet-sample
"""

import argparse
from pathlib import Path

import timm
from torch.utils.data import ConcatDataset, DataLoader

from hint_lightning import draw_patterns, find_patterns, image_folder

CARTON = 478


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="holds fit/ and val/, with a folder for each class")
    parser.add_argument("--max-images", type=int, default=2048)
    options = parser.parse_args()

    folders = [image_folder(options.data / part, 224) for part in ("fit", "val")]
    files = [Path(path).name for folder in folders for path, _ in folder.samples]
    loader = DataLoader(ConcatDataset(folders), 32)
    model = timm.create_model("resnet18.a1_in1k", pretrained=True)

    patterns = find_patterns(model, loader, count=256, max_images=options.max_images, batch_fn=lambda batch: batch[0])
    strongest = patterns.for_class(CARTON, k=6)
    draw_patterns(patterns, strongest).save("carton.png")
    for pattern in strongest:
        print(f"pattern {pattern.index}:", *(files[example.image] for example in pattern.examples[:4]))


if __name__ == "__main__":
    main()
