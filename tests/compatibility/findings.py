"""The runs on synthetic data that wrote v1/findings, and what is read back from them.

``python -m tests.compatibility.findings`` stores and records those that are missing, and leaves the others alone.
"""

import json
import shutil
import tempfile
from pathlib import Path

import torch

from hint_lightning import HintCallback, ShortcutCallback, load_history
from hint_lightning.synthetic.colour_words import WORDS, ColourWords
from tests import kinds, tiny, wired
from tests.hint.test_onset import Unplugged
from tests.language.planted import colour_copier, tinted_loader
from tests.shortcuts import planted

FOLDER = Path(__file__).with_name("v1") / "findings"
KINDS = ["readability", *kinds.OPTIONS, "language", "shortcuts"]
SCORES = ["readability", "readability_low", "readability_high", "readability_images", "selectivity", "f1"]


class Waking(Unplugged):
    """Its layer is blind in the baseline and holds the concepts from the first epoch on. Its head reads them later."""

    def __init__(self):
        super().__init__()
        self.wiring = self.net.mixed.weight.detach().clone()
        self.net.mixed.weight.data.zero_()

    def on_train_epoch_start(self):
        self.net.mixed.weight.data.copy_(self.wiring)
        self.net.head.weight.data.copy_(self.weight * (self.current_epoch >= 1))


def run(kind, folder):
    if kind == "readability":
        hint = tiny.hint(layers="net.mixed", concepts=["animal", "dog", "pug", "car"], neurons=[0, 1, 4], strict=True)
        tiny.fit(folder, [hint], Waking(), tiny.loader(wired.DATA, 60))
        return
    if kind == "language":
        words = {"names": True, "vocabulary": WORDS, "phrases": ["green"], "language_model": ColourWords()}
        callback = HintCallback("net.copy", permutations=4, strict=True, **words)
        module, loader = tiny.Module(colour_copier()), tinted_loader()
    elif kind == "shortcuts":
        callback = ShortcutCallback(classes=[planted.TAGGED], strict=True)
        module, loader = tiny.Module(planted.trained("moving tag")), planted.loader(kind="moving tag")
    else:
        callback = kinds.hint(kind, layers="net.colours", neurons=[0, 2, 4, wired.UNUSED])
        module, loader = kinds.Module(wired.network()), tiny.loader(kinds.Labelled(60, groups=True))
    tiny.trainer(folder, [callback]).validate(module, loader, verbose=False)


def opened(kind, folder=None):
    return load_history(folder or FOLDER / kind, "shortcuts" if kind == "shortcuts" else "hint")


def values(result):
    """What a user would read from a result, as numbers by name."""
    if hasattr(result, "suspects"):
        fields = "label", "alarm", "strength", "flipped", "control", "lost", "lost_control", "share"
        return {name: [float(getattr(suspect, name)) for suspect in result.suspects] for name in fields}
    found = {name: [float(getattr(result.score(concept), name)) for concept in result.concepts] for name in SCORES}
    found |= {"shapley": result.shapley.flatten().tolist()}
    found |= {"reliance": result.reliance.flatten().tolist()} if result.has_reliance else {}
    return found | ({"correlation": [name.correlation for name in result.names.values()]} if result.names else {})


def store(kind):
    with tempfile.TemporaryDirectory() as folder:
        run(kind, folder)
        shutil.copytree(opened(kind, folder).series.directory, FOLDER / kind)
    rounded = {
        name: torch.tensor(own).double().round(decimals=5) for name, own in values(opened(kind)[-1].result).items()
    }
    lines = (f"{json.dumps(name)}: {json.dumps(own.tolist())}" for name, own in rounded.items())
    (FOLDER / kind / "values.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    for missing in (kind for kind in KINDS if not (FOLDER / kind).exists()):
        store(missing)
