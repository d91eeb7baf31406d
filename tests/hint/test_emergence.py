"""The rule on hand-written curves, then on networks that really learn and forget."""

import math
from dataclasses import replace

import pytest
import torch
from torch import nn
from torch.utils.data import BatchSampler, DataLoader, RandomSampler, SequentialSampler, TensorDataset

from hint_lightning import ConceptHierarchy, HintCallback, explain, load_history
from hint_lightning.hint import Change, Curves, Order
from hint_lightning.hint.history.comparison import compare_curves
from hint_lightning.hint.history.emergence import find_events
from hint_lightning.hint.history.order import emergence_order
from hint_lightning.hint.stats.roc import wilson_interval
from hint_lightning.storage.snapshot import Stamp
from tests import tiny

NAN = math.nan


class Written(Curves):
    """It has no images to test on, so any move of more than 0.1 counts as a change."""

    def changes_to(self, row, other, other_row, among_siblings=False):
        score = "readability_among_siblings" if among_siblings else "readability"
        earlier = self.by_concept(score, row)
        changes = {}
        for name, after in other.by_concept(score, other_row).items():
            moved = after - earlier.get(name, NAN)
            verdict = {1: "stronger", -1: "weaker", 0: "alike"}[(moved > 0.1) - (moved < -0.1)]
            changes[name] = Change("unknown" if math.isnan(moved) else verdict, after - moved, after, 0, "")
        return changes


def curves(trials=200.0, siblings=None, **readability):
    """The first row is of the untrained model."""
    values = torch.tensor(list(readability.values())).T
    among_siblings = torch.full_like(values, NAN) if siblings is None else torch.tensor(siblings)[:, None]
    scores = {"readability": values, "selectivity": values, "readability_among_siblings": among_siblings}
    scores["readability_trials"] = scores["readability_images"] = torch.full_like(values, trials)
    for start in ("readability", "readability_among_siblings"):
        scores[f"{start}_low"], scores[f"{start}_high"] = wilson_interval(values, scores["readability_trials"])
    stamps = [Stamp(epoch, 10 * epoch, "fit") for epoch in range(len(values))]
    top = torch.zeros(*values.shape, 10)
    return Written(ConceptHierarchy.flat(list(readability)), stamps, range(len(stamps)), scores, top)


@pytest.mark.parametrize(
    ("curve", "options", "story"),
    [
        ([0.5, 0.6, 0.8, 0.9], {}, [("emerged", 2)]),
        ([0.8, 0.8, 0.9], {}, [("start", 0)]),
        ([0.5, 0.8, 0.5, 0.5], {}, []),  # a blip
        ([0.9, 0.5, 0.5], {}, [("start", 0), ("lost", 1)]),  # pretrained, and destroyed in the first epoch
        ([0.9, 0.5, 0.5, 0.9], {}, [("start", 0), ("lost", 1), ("returned", 3)]),
        ([0.9, 0.5, 0.9, 0.9], {}, [("start", 0)]),
        ([0.8, 0.8, 0.5, 0.8, 0.8], {}, [("start", 0)]),
        ([0.8, 0.8, 0.67, 0.67], {}, [("start", 0)]),
        ([0.5, 0.8, 0.8, 0.6, 0.6, 0.8], {}, [("emerged", 1), ("lost", 3), ("returned", 5)]),
        ([0.5, 0.8, NAN, 0.8], {}, [("emerged", 1)]),
        ([NAN, NAN], {}, []),
        ([0.5, 0.8, 0.8], {"trials": 4.0}, []),  # too few images to tell
        ([0.8, 0.8, 0.9, 0.9], {"siblings": [0.5, 0.5, 0.8, 0.8]}, [("emerged", 2)]),
    ],
)
def test_the_rule(curve, options, story):
    assert [(event.kind, event.epoch) for event in find_events(curves(dog=curve, **options))] == story


@pytest.mark.parametrize(
    ("concepts", "trials", "is_present"), [(1, 10, False), (1, 12, True), (10, 26, False), (10, 28, True)]
)
def test_more_concepts_need_more_evidence(concepts, trials, is_present):
    """0.75 is sqrt(trials) / 2 standard errors above chance. One concept needs 1.645 of them, and ten need 2.576."""
    run = curves(float(trials), **{f"concept {number}": [0.75, 0.75] for number in range(concepts)})
    assert len(find_events(run)) == concepts * is_present


def test_runs_are_compared_by_concept():
    late, early, never, weak = [0.5, 0.5, 0.95, 0.95], [0.5, 0.95, 0.95, 0.95], [0.5] * 4, [0.5, 0.5, 0.75, 0.75]
    mine = curves(a=late, b=early, c=late, d=never, e=never, f=weak, only_mine=late)
    theirs = curves(f=late, e=never, d=late, c=never, b=late, a=early)
    assert {c.concept: (c.timing, c.strength) for c in compare_curves(mine, theirs)} == {
        "a": ("earlier", "alike"),
        "b": ("later", "alike"),
        "c": ("lost", "weaker"),
        "d": ("gained", "stronger"),
        "e": ("absent", "alike"),
        "f": ("same", "stronger"),
    }


def test_order_counts_every_nested_pair():
    soon, late = [0.5, 0.9, 0.9], [0.5, 0.5, 0.9]
    known = {"animal": soon, "pug": soon, "vehicle": [0.5] * 3}
    run = replace(curves(**{c: known.get(c, late) for c in tiny.HIERARCHY.concepts}), hierarchy=tiny.HIERARCHY)
    run.scores["readability_among_siblings"] = run.scores["readability"]
    # animal before dog, husky, bird, robin and owl; pug before dog; animal with pug, and dog or bird with the rest
    assert emergence_order(run) == Order(coarse_first=5, fine_first=1, together=4)


class Rising(Curves):
    def changes(self, since, until, among_siblings=False):
        ends = zip(self.hierarchy.concepts, *self.headline()[[since, until]].tolist(), strict=True)
        return {name: Change("stronger", before, after, 0, "") for name, before, after in ends}


@pytest.mark.parametrize(("power", "verdict"), [(0.5, "coarse first"), (1, "together"), (1.5, "fine first")])
def test_a_stronger_concept_is_not_taken_for_a_sooner_one(power, verdict):
    """Dogs end 3 deviations from chance, and pugs 0.8. By its area, the dog is halfway first in all three cases."""
    time = torch.linspace(0, 1, 21)
    areas = torch.special.ndtr(torch.stack([3 * time**power, 0.8 * time], dim=1))
    low, high = wilson_interval(areas, torch.tensor(1e4))
    scores = {"readability": areas, "readability_images": torch.ones_like(areas)}
    for start in ("readability", "readability_among_siblings"):
        scores |= {f"{start}_low": low, f"{start}_high": high}
    hierarchy = ConceptHierarchy.from_dict({"dog": ["pug", "husky"]}, ["pug", "husky", "car"]).restricted_to(
        ["dog", "pug"]
    )
    assert emergence_order(Rising(hierarchy, [], [], scores, None)).verdict == verdict


def test_turnover_is_the_share_of_new_neurons():
    run = curves(dog=[0.9] * 3)
    run.top[:, 0] = torch.stack([torch.arange(10), torch.arange(10).flip(0), torch.arange(3, 13)])
    assert run.turnover[1:, 0].tolist() == pytest.approx([0, 0.3])


GROUPS = {f"group {g}": [f"{g}{kind}" for kind in "abc"] for g in range(3)}
NESTED = ConceptHierarchy.from_dict(GROUPS, classes=[name for names in GROUPS.values() for name in names])


def signals(count, seed, labels=None):
    """200 channels of noise. Three carry the group loudly, and nine the class faintly."""
    labels = torch.arange(count) % 9 if labels is None else labels
    images = torch.randn(len(labels), 200, 2, 2, generator=torch.Generator().manual_seed(seed))
    images[torch.arange(len(labels)), labels // 3] += 2.0
    images[torch.arange(len(labels)), 3 + labels] += 1.0
    return TensorDataset(images, labels)


class Narrow(tiny.Module):
    """Its layer is too narrow to pass the signals by chance."""

    def __init__(self, seed=0, rate=0.03, decay=0.0):
        torch.manual_seed(seed)
        super().__init__(nn.Sequential(nn.Conv2d(200, 10, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(10, 9)))
        self.rate, self.decay = rate, decay

    def training_step(self, batch, batch_idx):
        return nn.functional.cross_entropy(self(batch[0]), batch[1])  # logging it would take longer than the step

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), self.rate, weight_decay=self.decay)


def batched(data, size, order=SequentialSampler):
    """It indexes a whole batch at once, which is several times faster than stacking its images."""
    return DataLoader(data, batch_size=None, sampler=BatchSampler(order(data), size, drop_last=False))


def train(folder, module, data, val, epochs):
    hint = HintCallback("net.2", NESTED, permutations=8, strict=True)
    trainer = tiny.trainer(folder, [hint], max_epochs=epochs)
    trainer.validate(module, batched(val, 512), verbose=False)
    trainer.fit(module, batched(data, 64, RandomSampler), batched(val, 512))
    return load_history(folder)


@pytest.fixture(scope="module")
def learned(tmp_path_factory):
    module = Narrow()
    return module, train(tmp_path_factory.mktemp("learned"), module, signals(1800, 0), signals(1800, 1), 20)


def test_coarse_concepts_are_seen_to_come_first(learned):
    _, history = learned
    epochs = history.emergence("net.2")
    assert None not in epochs.values()
    assert all(epochs[group] < epochs[name] for group, names in GROUPS.items() for name in names)
    assert history.order("net.2") == Order(9, 0, 0)
    assert all(history[-1].result.score(group).selectivity > history[0].result.score(group).high for group in GROUPS)


def test_a_withdrawn_group_is_reported_lost(learned, tmp_path):
    trained, before = learned
    module = Narrow(rate=0.2, decay=0.05)
    module.load_state_dict(trained.state_dict())
    after = train(tmp_path, module, signals(0, 2, torch.arange(3600) % 6), signals(1800, 1), 10)
    lost = {event.concept for event in after.events("net.2") if event.kind == "lost"}
    assert set(GROUPS["group 2"]) <= lost <= {"group 2", *GROUPS["group 2"]}
    assert {c.concept for c in before.compare(after, "net.2") if c.timing == "lost"} == lost


@pytest.mark.parametrize(("rate", "decay", "seed"), [(0.2, 0.05, 0), (1e-3, 0, 0), (1e-3, 0, 1), (1e-3, 0, 2)])
def test_hard_fine_tuning_on_four_classes_weakens_and_gentle_does_not(learned, tmp_path, rate, decay, seed):
    module = Narrow(seed, rate, decay)
    module.load_state_dict(learned[0].state_dict())
    history = train(tmp_path, module, signals(0, 2 + seed, torch.arange(9600) % 4), signals(1800, 1), 2)
    verdicts = [change.verdict for change in history.changes("net.2").values()]
    assert verdicts.count("weaker") >= len(verdicts) / 2 if decay else set(verdicts) == {"alike"}
    assert not [event for event in history.events("net.2") if event.kind == "emerged"]


@pytest.mark.parametrize(
    "seeds", [range(4), pytest.param(range(4, 20), marks=pytest.mark.release)], ids=["few", "many"]
)
def test_shuffled_labels_teach_nothing(tmp_path, seeds):
    emerged, beaten, means = [], [], []
    for seed in seeds:
        order = torch.randperm(480, generator=torch.Generator().manual_seed(seed))
        data = [
            TensorDataset(d.tensors[0], d.tensors[1][order])
            for d in (tiny.patches(480, seed=seed + s) for s in (0, 99))
        ]
        hint, module = tiny.hint(layers=["net.early", "net.late"], seed=seed), tiny.Module(tiny.network(seed=seed))
        tiny.trainer(tmp_path / str(seed), [hint], max_epochs=3).fit(module, *(tiny.loader(d, 48) for d in data))
        for layer, result in hint.history[-1].items():
            emerged.append(any(epoch is not None for epoch in hint.history.emergence(layer).values()))
            means.append(float(result.scores["readability"].mean()))
            beaten += [result.score(concept).beats_controls for concept in tiny.GROUPS]
    assert sum(means) / len(means) == pytest.approx(0.5, abs=0.03)
    assert sum(emerged) <= 0.05 * len(emerged)
    assert sum(beaten) <= 0.05 * len(beaten)


def test_controls_tell_a_learned_hierarchy_from_learned_classes():
    """Twelve classes each have a neuron. Only in the first case do a group's classes share another."""
    labels, generator = torch.arange(2400) % 12, torch.Generator().manual_seed(0)
    hierarchy = ConceptHierarchy.from_dict({"group": list("abcd")}, classes=list("abcdefghijkl"))
    model = nn.Sequential(nn.Identity(), nn.Linear(13, 12))
    for shared, beaten in ((2.0, True), (0.0, False)):
        rows = torch.randn(2400, 13, generator=generator) + 2 * torch.eye(13)[labels]
        rows[:, 12] += shared * (labels < 4)
        score = explain(model, [(rows, labels)], layers="0", hierarchy=hierarchy, progress=False).result.score("group")
        assert score.selectivity > 0.7
        assert score.beats_controls == beaten


def test_a_concept_that_was_never_seen_to_come_is_not_later():
    """Only the first run was measured before training."""
    mine, theirs = (
        curves(both=[0.9] * 3, late=[0.9] * 3, gap=[0.9] * 3),
        curves(both=[0.9] * 3, late=[0.5, 0.9, 0.9], gap=[NAN] * 3),
    )
    theirs = replace(theirs, stamps=[Stamp(epoch, 10 * epoch + 10, "fit") for epoch in range(3)])
    mine = replace(mine, stamps=[Stamp(0, 0), *theirs.stamps[:2]])
    assert [found.timing for found in compare_curves(mine, theirs)] == ["same", "later", "unknown"]
