"""What real accelerators do differently, put on the CPU."""

import datetime
import pickle

import pytest
import torch
import torch.distributed as dist
from torch import nn

from hint_lightning import explain
from hint_lightning.core import ranks
from hint_lightning.core.devices import full_precision
from hint_lightning.core.isolation import isolated
from hint_lightning.model.network import Network
from tests import scripts


class Recurrent(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.conv = nn.Conv1d(2, 8, 3, padding=1)
        self.rnn = kind(8, 8, batch_first=True)
        self.head = nn.Linear(8, 2)

    def forward(self, signals):
        assert torch.backends.cudnn.enabled  # the other layers keep it
        return self.head(self.rnn(self.conv(signals).relu().mT)[0].mean(1))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("kind", "kernel"), [(nn.LSTM, "lstm"), (nn.GRU, "gru"), (nn.RNN, "rnn_tanh")])
def test_recurrent_layers_are_differentiated_without_cudnn(kind, kernel, monkeypatch):
    had_cudnn = []

    def watched(*arguments):
        had_cudnn.append(torch.backends.cudnn.enabled)
        return getattr(torch, kernel)(*arguments)

    monkeypatch.setattr(torch._VF, kernel, watched)
    net = Recurrent(kind)
    explain(net, [(torch.randn(24, 2, 12), torch.arange(24) % 2)], layers="conv", permutations=4, progress=False)
    assert set(had_cudnn) == {False}
    net(torch.randn(1, 2, 12))
    assert had_cudnn[-1]


@pytest.mark.parametrize(
    ("message", "is_halved"),
    [
        ("GET was unable to find an engine to execute this computation", True),
        ("Unable to find a valid cuDNN algorithm to run convolution", True),
        (
            "cuDNN error: CUDNN_STATUS_NOT_SUPPORTED. This error may appear if you passed in a non-contiguous input.",
            True,
        ),
        ("cuDNN error: CUDNN_STATUS_BAD_PARAM", False),
    ],
)
def test_cudnns_words_for_no_memory_halve_the_micro_batch(message, is_halved):
    def work(rows):
        if rows.stop - rows.start > 2:
            raise RuntimeError(message)

    parts = Network(nn.Identity()).in_micro_batches(4, 4, work)
    if is_halved:
        assert [rows for rows, _ in parts] == [slice(0, 2), slice(2, 4)]
    else:
        with pytest.raises(RuntimeError, match="BAD_PARAM"):
            list(parts)


@pytest.mark.parametrize("overall", ["highest", "high", "medium"])
@pytest.mark.parametrize("allows_tf32", [False, True])
def test_each_mix_of_tf32_flags_is_put_back(overall, allows_tf32):
    try:
        torch.set_float32_matmul_precision(overall)
        torch.backends.cuda.matmul.allow_tf32 = allows_tf32
        with full_precision(torch.device("cpu")):
            assert not torch.backends.cuda.matmul.allow_tf32
        assert torch.backends.cuda.matmul.allow_tf32 == allows_tf32
    finally:
        torch.set_float32_matmul_precision("highest")


def test_a_macs_generator_is_put_back(monkeypatch):
    generator = torch.Generator()
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch.mps, "get_rng_state", generator.get_state)
    monkeypatch.setattr(torch.mps, "set_rng_state", generator.set_state)
    with isolated():
        inside = torch.rand(3, generator=generator)
    assert torch.rand(3, generator=generator).equal(inside)


def test_a_view_is_sent_without_the_rest_of_its_storage():
    views = torch.rand(64, 1024).split(2)
    message = ranks.pickled({"rows": views})
    assert len(message) < 1.1 * 64 * 1024 * 4
    assert all(map(torch.equal, pickle.loads(message)["rows"], views))


def full(*arguments, **options):
    raise torch.OutOfMemoryError("CUDA out of memory")


def gather_as(rank, store):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{store}", datetime.timedelta(seconds=60), world_size=2, rank=rank)
    own = ranks.Ranks(rank, 2)
    ranks._BYTES_AT_ONCE = 100_000
    for sizes in ([3, 70_000], [90_000, 70_000]):
        with torch.inference_mode(), isolated(), own.together():
            found = own.gather(torch.arange(sizes[rank]))
        assert all(map(torch.equal, found, map(torch.arange, sizes)))
    with pytest.MonkeyPatch.context() as patch:
        if rank == 1:
            patch.setattr(
                ranks, "bytearray", lambda given: full() if isinstance(given, int) else bytearray(given), raising=False
            )
        with pytest.raises(RuntimeError, match="out of memory"), own.together():
            own.gather(torch.zeros(2**19))
    assert own.sum(torch.ones(1)) == 2  # as the training's next step would


def test_large_gathers_arrive_whole_and_one_that_finds_no_memory_fails_on_both_ranks(tmp_path):
    assert scripts.run_together([(gather_as, rank, tmp_path / "store") for rank in (0, 1)]) == [0, 0]
