from hint_lightning.callbacks.shortcuts import ShortcutCallback
from tests import tiny

CALLBACK = ShortcutCallback


def module():
    return tiny.Module()


def datasets():
    return tiny.patches(48), tiny.patches(49, seed=1)


def callback(**options):
    return ShortcutCallback(**options)
