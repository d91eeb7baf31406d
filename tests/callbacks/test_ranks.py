import subprocess
import sys

import pytest
import torch

from hint_lightning import load_history
from tests import tiny
from tests.callbacks import ranks
from tests.callbacks.test_trainers import explained


@pytest.mark.filterwarnings("ignore::hint_lightning.HintWarning")
@pytest.mark.parametrize("strategy", ["ddp", pytest.param("ddp_spawn", marks=pytest.mark.slow)])
def test_two_processes_give_the_result_of_one(tmp_path, request, strategy):
    command = [sys.executable, "-m", ranks.__name__, strategy, str(tmp_path)]
    subprocess.run(command, check=True, timeout=600, cwd=request.config.rootpath)
    for situation in ranks.SITUATIONS if strategy == "ddp" else ["padded"]:
        (two,), one = load_history(tmp_path / situation), ranks.validate(tmp_path / "one", situation).history[0]
        tiny.assert_same_result(two.result, one.result, 1e-3)
        tiny.assert_same_ablations(two.result, one.result)
        for name in ("box_accuracy", "p_value"):
            torch.testing.assert_close(two.result.scores[name], one.result.scores[name], equal_nan=True)
    if strategy == "ddp":
        failed, recovered = load_history(tmp_path / "failure")
        assert "rank 1 failed with OutOfMemoryError" in failed.failure
        assert recovered.result.counts["probed"] == 73
        baseline = load_history(tmp_path / "failure").baseline  # put off until the run that worked
        tiny.assert_same_result(baseline.result, explained(tiny.Module()), 1e-3)
