"""Files that a release wrote. They are never written again: a new format version adds a folder beside them."""

import json
from pathlib import Path

import pytest
import torch
from safetensors import safe_open

from hint_lightning import load_history
from hint_lightning.reporting import bottleneck, causal, hint, min_entropy
from tests import tiny

STORED = Path(__file__).with_name("v1")
REPORTS = {
    "hint": hint.report,
    "causal": lambda snapshot: causal.report(snapshot.result),
    "bottleneck": lambda snapshot: bottleneck.report(snapshot.result),
    "min_entropy": lambda snapshot: min_entropy.report(snapshot.result),
}


@pytest.mark.parametrize("method", REPORTS)
def test_a_stored_result_loads_whole_and_can_be_drawn(method):
    (snapshot,), (path,) = load_history(STORED / method, method), (STORED / method).iterdir()
    record = snapshot.result.to_record()
    with safe_open(path, "pt") as file:
        (meta,) = json.loads(file.metadata()["results"]).values()
        tensors = {key.removeprefix("0/"): file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
    assert json.dumps({key: record.meta[key] for key in meta}) == json.dumps(meta)
    torch.testing.assert_close({key: record.tensors[key] for key in tensors}, tensors, rtol=0, atol=0, equal_nan=True)
    assert min(picture.draw().width for picture in REPORTS[method](snapshot).pictures.values()) > 200


def test_a_stored_hint_result_still_finds_its_concept():
    result, data = load_history(STORED / "hint")[0]["0"], tiny.patches(6, seed=5)
    assert (result.top_neurons("vehicle", 1), result.ablations["vehicle"].lost) == ([2], 1)
    maps = result.concept_maps(torch.nn.Sequential(torch.nn.ReLU()), data.tensors[0], "vehicle", top=2)
    assert (maps > 0.5).flatten(1).sum(1).gt(20).tolist() == [False] * 4 + [True] * 2
