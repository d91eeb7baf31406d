"""The runs that the browser tests look at. Two are trained, and the others are put together from their results."""

import math
import shutil
from dataclasses import replace

import torch

from hint_lightning import ConceptHierarchy, History, Snapshot, explain, load_history, save_circuit, trace_circuit
from hint_lightning.language.naming.neuron_name import NeuronName, NeuronNames
from hint_lightning.shortcuts.result import Exhibit, ShortcutHistory, ShortcutResult, Suspect
from hint_lightning.storage.snapshot import Stamp
from hint_lightning.storage.store import Series
from tests import kinds, tiny
from tests.compatibility.test_stored import STORED

LAYER = "net.late"
LONG = "sweeps/resnet50_imagenet_cosine_warmup5_batch256_lr{}_weight_decay_0.05_mixup_label_smoothing/version_0"
WIDE = {
    f"group {n}": list(pair)
    for n, pair in enumerate(zip(tiny.CLASSES, tiny.CLASSES[1:] + tiny.CLASSES[:1], strict=True))
}
WIDE |= {"trio": tiny.CLASSES[:3], "rest": tiny.CLASSES[3:]}


def stamp(epoch, stage="fit", **more):
    return Stamp(epoch, 10 * epoch + 10, stage, **more)


def store(folder, results, baseline=None, kind=History):
    """Each of the results is a snapshot, or a layer's result for the next epoch."""
    history = kind()
    history.move_to(Series(folder / kind.method, kind.method))
    history.baseline = baseline and Snapshot({LAYER: baseline}, Stamp(0, 0, "fit"))
    for epoch, result in enumerate(results):
        history.append(result if isinstance(result, Snapshot) else Snapshot({LAYER: result}, stamp(epoch)))
    return history


def analysed(data=None, *, blind=False, **options):
    """One layer of an untrained network. A blind one sees next to nothing but the noise."""
    data = tiny.patches(240, seed=1) if data is None else data
    module, options = tiny.Module(), {"hierarchy": tiny.HIERARCHY, "permutations": 4, **options}
    if blind:
        module.net.early.register_forward_pre_hook(lambda _, inputs: (1e3 * inputs[0]).sin())
    return explain(module, tiny.loader(data, 80), layers=LAYER, progress=False, **options).result


def with_scores(result, **values):
    return replace(result, scores={**result.scores, **{n: v + 0 * result.scores[n] for n, v in values.items()}})


def named(result):
    """Neuron 0 has no clear name, neuron 1 is dead, and neuron 3 is the only one with whiskers."""
    names = {n: NeuronName((f"term {n}", "fur"), (0.5, 0.2), 0.4, n > 0) for n in result.neurons}
    names[1] = NeuronName((), (), math.nan, False)
    names[3] = NeuronName(("<b>tabby</b>", "whisker"), (0.6, 0.1), 0.61, True)
    return replace(result, names=NeuronNames.from_names(names))


def search_with_an_alarm(flipped=0.8):
    pixels = torch.zeros(2, 3, 8, 8, dtype=torch.uint8)
    seen = {name: ["owl", "bus"] for name in ("own", "removed", "before", "after")}
    exhibit = Exhibit(pixels, pixels[:, 0].bool(), pixels, pixels, pixels, seen)
    owl = Suspect(3, "owl", True, 0.8, "patch", flipped, 40, 0.0, 0.7, 0.0, 0.9, pixels, LAYER, [1], exhibit=exhibit)
    return ShortcutResult([owl, replace(owl, label=5, name="bus", alarm=False, exhibit=None)], ["pug"])


def search_without_an_alarm():
    return ShortcutResult(search_with_an_alarm().suspects[1:], [])


def write_runs(site, logs, good, blind):
    """Copy the trained runs into ``site``, and add one run for each situation."""
    shutil.copytree(logs, site, dirs_exist_ok=True)
    shutil.copytree(STORED / "hint", site / "released")
    notes = ("These concepts have fewer than 10 images: 'robin'.",)
    troubled = [good, Snapshot({LAYER: blind}, stamp(1, notes=notes)), Snapshot({}, stamp(2, failure="out of memory"))]
    store(site / "troubled", troubled, good)
    store(site / "troubled", [Snapshot({"result": search_with_an_alarm()}, stamp(1))], kind=ShortcutHistory)
    store(site / "tested", [blind, good, Snapshot({LAYER: blind}, Stamp(2, 20, "test"))], blind)
    store(site / "steps", [Snapshot({LAYER: good}, Stamp(0, step, "fit")) for step in (5, 10)], blind)
    store(site / "narrow", [analysed(concepts=["dog"])])
    store(site / "wide", [analysed(hierarchy=ConceptHierarchy.from_dict(WIDE, tiny.CLASSES), concepts="all")])
    for kind in ("attributes", "segments"):
        store(site / kind, [analysed(kinds.Labelled(120), **kinds.OPTIONS[kind])])
    store(site / "phrases", [replace(load_history(site / "attributes")[0].result, phrases=("marked", "red"))])

    history = store(site / "named", [named(good), named(good)], good)
    traced = tiny.Module().eval(), tiny.loader(tiny.patches(240, seed=1), 80), "dog", ["net.early", LAYER]
    save_circuit(circuit := trace_circuit(*traced, tiny.HIERARCHY, top=12, progress=False), history)

    store(site / "no baseline", [good, good, good, good])
    unmeasured = torch.tensor([math.nan if concept == "dog" else 0 for concept in good.concepts])
    store(site / "unmeasured", [with_scores(good, readability=good.scores["readability"] + unmeasured)] * 2, good)
    for group, level in (("adam", 0.9), ("sgd", 0.7)):
        for seed in range(3):
            store(site / group / f"version_{seed}", [with_scores(good, readability=level + 0.01 * seed)])
    for rate in ("0.001", "0.003"):
        store(site / LONG.format(rate), [good])
    return circuit
