"""The sentence with which each companion method's page opens."""

import math
from dataclasses import replace

import pytest
import torch

from hint_lightning import load_history
from hint_lightning.reporting import bottleneck, causal, min_entropy
from tests.compatibility.test_stored import STORED


def stored(method):
    return load_history(STORED / method, method)[0].result


def with_flips(result, chosen, share):
    """Let zeroing change nothing, but for one concept of the last layer."""
    layers = {name: replace(layer, flips=torch.zeros_like(layer.flips)) for name, layer in result.layers.items()}
    list(layers.values())[-1].flips[chosen] = share
    return replace(result, layers=layers, agreement=0.95)


@pytest.mark.parametrize("chosen", [0, 1])
def test_the_cause_is_the_concept_whose_zeroing_changes_most(chosen):
    result = with_flips(stored("causal"), chosen, 0.4)
    text = causal.finding(result).text
    assert f"most on concept c{chosen}" in text
    assert f"of {list(result.layers)[-1]}: zeroing it changes the class of 40.0%" in text


def test_no_cause_is_named_without_an_effect_or_without_agreement():
    result = stored("causal")
    assert causal.finding(with_flips(result, 0, 0.0)).text.startswith("No single concept decides")
    doubtful = causal.finding(replace(with_flips(result, 0, 0.4), agreement=0.6))
    assert doubtful.kind == "warning"
    assert doubtful.text.startswith("No cause can be named.")


@pytest.mark.parametrize(
    ("corloc", "ending"),
    [
        (0.8, "in 80.0% of the images (CorLoc). A random proposal scores 10.0%, and the whole image 30.0%."),
        (0.2, "So the regions find the objects no better than a guess does."),
        (math.nan, "is unknown, as no image has a true box."),
    ],
)
def test_regions_are_set_against_guesses(corloc, ending):
    result = stored("min_entropy")
    metrics = {"accuracy": 0.9, "corloc": corloc, "corloc_random_proposal": 0.1, "corloc_whole_image": 0.3}
    text = min_entropy.finding(replace(result, metrics=metrics)).text
    assert text.startswith("Accuracy is 90.0%.")
    assert text.endswith(ending)


def test_masks_get_a_number_only_if_they_can_be_trusted():
    result = replace(stored("bottleneck"), trusted=True, fidelity=0.9)
    result = replace(result, scores={name: replace(score, auc=0.75, iou=0.5) for name, score in result.scores.items()})
    text = bottleneck.finding(result).text
    assert "mean ROC area of 0.750" in text
    assert "mean IoU of 0.500" in text

    poor = bottleneck.finding(replace(result, trusted=False, fidelity=0.4))
    assert poor.kind == "warning"
    assert "IoU" not in poor.text
    only_an_encoder = replace(result, scores={}, label_accuracy=math.nan)
    assert bottleneck.finding(only_an_encoder).text == "The reconstructions have a fidelity of 0.900."
