"""A patient's or a video's images stay in one fold."""

import pytest
import torch
from torch import nn

from hint_lightning import ConceptHierarchy, ConfigurationError, HintWarning, explain
from tests import tiny

MODEL = nn.Sequential(nn.Identity(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(96, 2))


def patients(seed=0, count=60, signal=0.0):
    """Six near-copies each. Without a signal, the label is only the patient's own."""
    generator, group = torch.Generator().manual_seed(seed), torch.arange(count).repeat_interleave(6)
    looks, labels = torch.randn(count, 96, 1, 1, generator=generator), torch.randint(2, (count,), generator=generator)
    looks[:, :8] += signal * labels[:, None, None, None]
    images = looks[group] + 0.2 * torch.randn(6 * count, 96, 5, 5, generator=generator)
    return {"image": images, "label": labels[group], "group": group}


def found(*batches, **options):
    options = {"layers": "0", "hierarchy": ConceptHierarchy.flat(["well", "ill"]), "permutations": 1, **options}
    return explain(MODEL, list(batches), progress=False, **options).result


@pytest.mark.parametrize("regions", ["image", "saliency"])
def test_near_copies_do_not_leak_with_their_group_or_without(regions):
    unnamed = found(patients() | {"group": None}, regions=regions).score("ill")
    assert unnamed.readability_low < 0.5 < unnamed.readability_high
    assert not unnamed.selectivity > 0.7
    scores = [found(patients(seed, count=200), regions=regions).score("ill") for seed in range(12)]
    assert sum(score.readability for score in scores) / 12 == pytest.approx(0.5, abs=0.06)
    assert sum(score.selectivity for score in scores) / 12 == pytest.approx(0.5, abs=0.1)
    assert sum(score.readability_low < 0.5 < score.readability_high for score in scores) >= 11


def test_a_real_signal_is_read_as_well_as_from_one_image_a_patient():
    batch = patients(count=120, signal=0.9)
    single = found({"image": batch["image"][::6], "label": batch["label"][::6]}).score("ill")
    score = found(batch).score("ill")
    assert score.readability == pytest.approx(single.readability, abs=0.04)
    assert score.readability_trials == pytest.approx(single.readability_trials, rel=0.4)


def test_groups_may_be_names_and_survive_batch_fn_and_any_batch_size():
    batch = patients()
    batch["group"] = [f"patient {number}" for number in batch["group"].tolist()]
    expected = found(batch)
    parts = [{key: value[start : start + 25] for key, value in batch.items()} for start in range(0, 360, 25)]
    tiny.assert_same_result(found(*parts, batch_fn=lambda own: (own["image"], own["label"])), expected)
    listed = (
        list(batch["image"]),
        [{"label": y, "group": g} for y, g in zip(batch["label"], batch["group"], strict=True)],
    )
    tiny.assert_same_result(found(listed), expected)
    assert expected.score("ill").readability < 0.75


def test_few_groups_and_wrong_ones_are_named():
    with pytest.warns(HintWarning, match='name 4 values of "group"'):
        found(patients(count=4))
    with pytest.raises(ConfigurationError, match="a name for each of its 360 images"):
        found(patients() | {"group": torch.arange(3)})
