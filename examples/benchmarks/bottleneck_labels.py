"""Write concept labels and masks for tiny-imagenet-20, so that train_bottleneck.py can train on photographs.

    python examples/benchmarks/bottleneck_labels.py DATA/tiny-imagenet-20 labels

The concepts are WordNet's groups of the classes. A mask is the object's box, for the images that have one.
"""

import argparse
from pathlib import Path

import pandas as pd
from PIL import Image

from hint_lightning import ConceptHierarchy

CONCEPTS = ("dog", "cat", "bird", "insect", "vehicle", "fruit")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("output", type=Path, help="gets labels.csv and masks/")
    options = parser.parse_args()

    paths = sorted(path.relative_to(options.data) for path in options.data.glob("*/n*/*.JPEG"))
    classes = sorted({path.parent.name for path in paths})
    members = ConceptHierarchy.from_wordnet(classes).membership(CONCEPTS).int().numpy()
    table = pd.DataFrame({"label": [path.parent.name for path in paths]}, [path.as_posix() for path in paths])
    table = table.join(pd.DataFrame(members, classes, CONCEPTS), on="label")
    options.output.mkdir(parents=True, exist_ok=True)
    table.to_csv(options.output / "labels.csv", index_label="image")

    for box in pd.read_csv(options.data / "boxes.csv").itertuples():
        with Image.open(options.data / box.image) as image:
            mask = Image.new("L", image.size)
        mask.paste(255, (box.x_min, box.y_min, box.x_max, box.y_max))
        for concept in (name for name in CONCEPTS if table.at[box.image, name]):
            path = (options.output / "masks" / concept / box.image).with_suffix(".png")
            path.parent.mkdir(parents=True, exist_ok=True)
            mask.save(path)


if __name__ == "__main__":
    main()
