"""Validate with one process and then with two, into the folders 1 and 2."""

from hint_lightning import HintCallback
from hint_lightning.synthetic.colour_words import WORDS, ColourWords
from tests import tiny
from tests.language.planted import colour_copier, tinted_loader

tiny.validate_as_under_nccl()
for devices in (1, 2):
    language = {"names": True, "vocabulary": WORDS, "phrases": ["red"], "language_model": ColourWords()}
    hint = HintCallback("net.copy", permutations=4, strict=True, **language)
    strategy = "auto" if devices == 1 else "ddp_fork"
    trainer = tiny.trainer(str(devices), [hint], accelerator="cpu", devices=devices, strategy=strategy)
    trainer.validate(tiny.Module(colour_copier()), tinted_loader(321), verbose=False)
