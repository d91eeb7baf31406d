from hint_lightning import HintCallback
from tests import tiny

CALLBACK = HintCallback


def module():
    return tiny.Module()


def datasets():
    return tiny.patches(48), tiny.patches(49, seed=1)


def callback(**options):
    return tiny.hint(**options)
