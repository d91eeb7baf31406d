"""`ablate` by either ranking and with either fill, against a plain hook."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import TensorDataset

from hint_lightning import ConceptHierarchy, ConfigurationError, LayerResult, ablate
from hint_lightning.storage.snapshot import Record
from tests import tiny, wired

pytestmark = pytest.mark.filterwarnings("ignore::hint_lightning.HintWarning")
IMAGES, LABELS = wired.DATA.tensors


def ablated(model, result, concept="dog", data=wired.DATA, **options):
    return ablate(model, tiny.loader(data, 50), result, concept, controls=1, progress=False, **options)[concept]


def margins(logits):
    own = logits.softmax(1)[torch.arange(len(LABELS)), LABELS]
    return own.logit()


@pytest.mark.parametrize(
    ("model", "layer", "options"),
    [
        (tiny.network(), "early", {"neurons": [1, 2, 4, 7]}),
        (tiny.network(), "early", {"saliency": "guided_backprop"}),
        (wired.Tokens(), "first", {"layouts": {"first": "tokens:1"}}),
        (wired.Tokens(batch_first=False), "first", {"layouts": {"first": "tokens_first:1"}}),
    ],
)
def test_the_margin_lost_to_means_is_that_of_a_plain_hook(model, layer, options):
    result = wired.explained(model, layer, **options)
    by = "reliance" if result.has_reliance else "shapley"
    found = ablated(model, result, top=2, by=by, fill="mean")
    assert (list(found.neurons), found.by, found.fill) == (result.top_neurons("dog", 2, by), by, "mean")
    whole, without = (margins(wired.replaced(model, layer, own, IMAGES).double()) for own in ([], found.neurons))
    expected = [float((whole - without)[side].mean()) for side in (LABELS < 2, LABELS >= 2)]
    assert [found.margin_lost, found.margin_lost_on_others] == pytest.approx(expected, rel=1e-3, abs=1e-6)
    assert abs(found.margin_lost) > 1e-4


def test_the_control_is_the_mean_over_random_sets_of_as_many_neurons():
    model = wired.network()
    result, generator = wired.explained(model, "colours"), np.random.default_rng(0)
    options = {"top": 2, "controls": 3, "by": "reliance", "fill": "mean", "progress": False}
    found = ablate(model, tiny.loader(wired.DATA, 50), result, ["dog", "car"], **options)
    sets = [[], *(generator.choice(8, 2, replace=False).tolist() for _ in range(3))]
    whole, *without = (margins(wired.replaced(model, "colours", own, IMAGES).double()) for own in sets)
    lost = whole - torch.stack(without).mean(0)
    for concept, own in (("dog", LABELS < 2), ("car", LABELS == 4)):
        pair = found[concept].random_margin_lost, found[concept].random_margin_lost_on_others
        assert pair == pytest.approx((float(lost[own].mean()), float(lost[~own].mean())), rel=1e-3)


def test_an_unused_neuron_costs_nothing_and_the_relied_on_ones_cost_the_concept():
    model = wired.network()
    result = wired.explained(model, "colours")
    readable, relied_on = ablated(model, result, top=1, fill="mean"), ablated(model, result, top=2, by="reliance")
    assert (readable.neurons, readable.margin_lost, readable.lost) == ((wired.UNUSED,), 0, 0)
    assert relied_on.margin_lost > 2 > 0.2 > relied_on.margin_lost_on_others
    record = replace(result, ablations={"dog": relied_on}).to_record()
    stored = LayerResult.from_record(Record(json.loads(json.dumps(record.meta)), record.tensors))
    assert stored.ablations == {"dog": relied_on}


def test_a_single_logit_is_its_own_margin():
    model, data = wired.network(), TensorDataset(IMAGES, (LABELS == 2).long())
    model.head = nn.Linear(7, 1, bias=False)
    model.head.weight.data = torch.eye(7)[2:3]
    result = wired.explained(model, "colours", data, hierarchy=ConceptHierarchy.flat(["other", "robin"]))
    found = ablated(model, result, "robin", data, top=1, by="reliance")
    assert found.margin_lost == pytest.approx(float(model(IMAGES[LABELS == 2]).detach().mean()))


def test_a_result_from_before_reliance_takes_the_means_of_its_fit_images():
    model = wired.network()
    result = wired.explained(model, "colours")
    now, then = (ablated(model, own, top=3, fill="mean") for own in (result, replace(result, use=None)))
    assert then.margin_lost == pytest.approx(now.margin_lost, rel=0.05)
    with pytest.raises(ConfigurationError, match="no ranking by reliance"):
        ablated(model, replace(result, use=None), by="reliance")
    with pytest.raises(ConfigurationError, match="fill must be one of 'zero', 'mean'"):
        ablated(model, result, fill="noise")
    tokens = wired.explained(wired.Tokens(), "first", layouts={"first": "tokens:1"})
    with pytest.raises(ConfigurationError, match="lacks the means"):
        ablated(wired.Tokens(), replace(tokens, use=None), fill="mean")
