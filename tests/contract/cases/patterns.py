from hint_lightning.callbacks.patterns import PatternCallback
from tests import tiny

CALLBACK = PatternCallback


def module():
    return tiny.Module()


def datasets():
    return tiny.patches(48), tiny.patches(49, seed=1)


def callback(**options):
    return PatternCallback(**options)
