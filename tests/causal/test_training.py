import logging
import os
import random
import signal
import threading
import warnings

import numpy as np
import pytest
import torch
from lightning.pytorch.utilities import rank_zero_only
from torch import nn

from hint_lightning.causal.discovery import minimise


def process_state():
    return {
        "environment": dict(os.environ),
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "random": (torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()),
        "flags": (torch.are_deterministic_algorithms_enabled(), torch.backends.cudnn.benchmark),
        "threads": (torch.get_num_threads(), threading.active_count()),
        "rank": rank_zero_only.rank,
        "silenced": (logging.root.manager.disable, list(warnings.filters)),
    }


@pytest.fixture
def weight():
    minimise(lambda step: (warm_up**2).sum(), [warm_up := nn.Parameter(torch.ones(1))], steps=1)  # lazy imports
    return nn.Parameter(torch.zeros(1))


def test_it_finds_the_minimum_even_inside_inference_mode(weight):
    with torch.inference_mode():
        minimise(lambda step: ((weight - 0.2) ** 2).sum(), [weight], steps=150)
    assert weight.item() == pytest.approx(0.2, abs=0.01)


def test_it_leaves_no_trace_in_a_seeded_cluster_job(weight, monkeypatch, tmp_path, capfd, caplog):
    job = {"SLURM_NTASKS": "4", "SLURM_JOB_NAME": "train", "SLURM_PROCID": "3", "WORLD_SIZE": "4", "LOCAL_RANK": "3"}
    for name, value in {**job, "PL_GLOBAL_SEED": "1", "PL_SEED_WORKERS": "1"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.INFO, "lightning.pytorch")
    before, during = process_state(), []

    def loss(step):
        during.append((step, signal.getsignal(signal.SIGTERM)))
        return (weight * torch.rand(1)).sum()

    minimise(loss, [weight], steps=3)
    assert process_state() == before
    assert during == [(step, before["signals"][1]) for step in range(3)]
    assert (list(tmp_path.iterdir()), *capfd.readouterr(), caplog.text) == ([], "", "", "")


def test_an_error_reaches_the_caller(weight):
    before = process_state()
    with pytest.raises(ZeroDivisionError):
        minimise(lambda step: weight.sum() * (1 / (step - 2)), [weight], steps=5)
    assert process_state() == before


@pytest.mark.skipif(os.name == "nt", reason="needs pthread_kill")
def test_ctrl_c_stops_it_and_stays_a_keyboard_interrupt(weight):
    steps, previous = [], signal.signal(signal.SIGINT, signal.default_int_handler)

    def loss(step):
        steps.append(step)
        if step == 2:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return weight.sum()

    try:
        with pytest.raises(KeyboardInterrupt):
            minimise(loss, [weight], steps=20_000)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, previous)
    assert len(steps) < 20_000
