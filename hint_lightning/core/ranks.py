"""Collective calls that cannot hang when one process fails."""

import io
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from hint_lightning.core.errors import describe

T = TypeVar("T")

_BYTES_IN_A_ROLL_CALL = 2**16
_BYTES_AT_ONCE = 2**24  # all that a gather needs of a GPU's memory


class RankError(RuntimeError):
    """Another process failed, so this one gives up the same work."""


@dataclass(frozen=True)
class Ranks:
    """This process among those of a run. ``Ranks()`` is a process on its own.

    Make collective calls inside `together`, the same ones in the same order on every rank.
    """

    rank: int = 0
    size: int = 1
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))

    @contextmanager
    def together(self) -> Iterator[None]:
        """Run a block that succeeds on all ranks or raises on all. Do not nest these.

        Every collective call starts with a roll call, once it has the memory that it needs. A rank that fails answers
        the next one with its error.
        """
        try:
            yield
        except RankError:
            raise
        except Exception as error:
            self._exchange(None, describe(error))
            raise
        self._roll_call()

    def gather(self, value: T) -> list[T]:
        """Collect a picklable value, with any tensors on the CPU, from every rank."""
        if self.size == 1:
            return [value]
        own = pickled(value)
        is_small = len(own) <= _BYTES_IN_A_ROLL_CALL
        messages = self._roll_call(own if is_small else len(own))
        lengths = {rank: length for rank, length in enumerate(messages) if isinstance(length, int)}
        for rank, message in self._large_messages(own, lengths).items():
            messages[rank] = message
        return [pickle.loads(message) for message in messages]

    def sum(self, tensor: Tensor) -> Tensor:
        """Add up a tensor that has one shape on all ranks."""
        if self.size == 1:
            return tensor
        total = tensor.to(self.device, copy=True, memory_format=torch.contiguous_format)
        self._roll_call()
        dist.all_reduce(total)
        return total.to(tensor.device)

    def _large_messages(self, own: bytearray, lengths: dict[int, int]) -> dict[int, bytearray]:
        """Let those ranks send in turn, a piece at a time. Nothing is allocated once the first piece is on its way."""
        if not lengths:
            return {}
        staging = torch.empty(min(_BYTES_AT_ONCE, max(lengths.values())), dtype=torch.uint8, device=self.device)
        messages = {rank: own if rank == self.rank else bytearray(length) for rank, length in lengths.items()}
        self._roll_call()
        for sender, message in messages.items():
            for piece in torch.frombuffer(message, dtype=torch.uint8).split(len(staging)):
                staged = staging[: len(piece)]
                if sender == self.rank:
                    staged.copy_(piece)
                dist.broadcast(staged, sender)
                if sender != self.rank:
                    piece.copy_(staged)
        return messages

    def _roll_call(self, answer: Any = None) -> list[Any]:
        """Give each rank's small answer, or raise if one has failed."""
        answers = self._exchange(answer, None)
        for rank, (_, failure) in enumerate(answers):
            if failure:
                raise RankError(f"rank {rank} failed with {failure}")
        return [found for found, _ in answers]

    def _exchange(self, value: Any, failure: str | None) -> list[tuple[Any, str | None]]:
        answers = [(value, failure)] * self.size
        if self.size > 1:
            dist.all_gather_object(answers, (value, failure))
        return answers


class _ViewPickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if type(value) is not Tensor or value.untyped_storage().nbytes() <= value.nbytes:
            return NotImplemented
        return value.clone().__reduce_ex__(pickle.DEFAULT_PROTOCOL)


def pickled(value: Any) -> bytearray:
    """Pickle a value. Of a tensor that is a view, only its own elements are written, and not all that it looks into."""
    file = io.BytesIO()
    _ViewPickler(file).dump(value)
    return bytearray(file.getbuffer())
