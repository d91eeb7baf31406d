"""Readable before used, in runs whose order of events is planted."""

import pytest
import torch

from hint_lightning import load_history
from hint_lightning.reporting import hint_tables
from hint_lightning.storage.snapshot import Snapshot, Stamp
from hint_lightning.storage.store import write_snapshot
from tests import tiny, wired

pytestmark = pytest.mark.filterwarnings("ignore::hint_lightning.HintWarning")


@pytest.fixture(scope="module")
def states():
    """The result of a layer that is blind or holds the concepts, under a head that reads it or not."""

    def result(is_readable, is_read, **options):
        model = wired.network()
        model.head.weight.data *= is_read
        model.mixed.weight.data *= is_readable
        return wired.explained(model, "mixed", **options)

    return {
        "blind": result(False, True),
        "unread": result(True, False),
        "used": result(True, True),
        "idle": result(True, True, neurons=[6]),  # it holds dogs, and the network knows them from other neurons
        "guided": result(True, True, saliency="guided_backprop"),
        "few": result(True, True, max_images=20),
    }


def history_of(states, names, folder):
    for epoch, name in enumerate(names.split()):
        stamp = Stamp(epoch=epoch, step=epoch, stage="fit")
        write_snapshot(folder / f"hint-{epoch:06d}.safetensors", Snapshot({"mixed": states[name]}, stamp))
    return load_history(folder)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("blind unread unread used used", ("readable first", 1, 3)),
        ("blind blind used", ("together", 2, 2)),
        ("unread used unread unread", ("only readable", 0, None)),
        ("idle idle", ("only readable", 0, None)),
        ("blind blind", ("neither", None, None)),
        ("used used", ("unknown", 0, 0)),
        ("guided guided", ("unknown", 0, None)),
    ],
)
def test_the_planted_order_is_found(states, names, expected, tmp_path):
    onset = history_of(states, names, tmp_path).onsets("mixed")["dog"]
    assert (onset.verdict, onset.readable, onset.used) == expected


def test_what_cannot_be_known_says_why(states, tmp_path):
    assert history_of(states, "few few", tmp_path).onsets("mixed")["dog"].reason == "its images are too few"
    (tmp_path / "guided").mkdir()
    assert history_of(states, "guided", tmp_path / "guided").onsets("mixed")["dog"].reason == "it has no reliance"


class Unplugged(tiny.Module):
    """Its head is plugged in for the third epoch, and nothing is learned."""

    def __init__(self):
        super().__init__(wired.network())
        self.weight = self.net.head.weight.detach().clone()
        self.net.head.weight.data.zero_()

    def on_train_epoch_start(self):
        self.net.head.weight.data.copy_(self.weight * (self.current_epoch >= 2))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0)


def test_a_training_run_is_judged_from_its_baseline(tmp_path):
    hint = tiny.hint(layers="net.colours", strict=True)
    tiny.fit(tmp_path, [hint], Unplugged(), tiny.loader(wired.DATA, 60), max_epochs=3)
    history = load_history(tmp_path)
    assert history.onsets("net.colours")["dog"].reason == "readable from the start, used from epoch 2"
    assert "readable before the network used them: 10." in hint_tables.emergence(history, "net.colours").caption
