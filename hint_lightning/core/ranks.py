"""Collective calls that cannot hang when one process fails."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from hint_lightning.core.errors import describe

T = TypeVar("T")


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

        Every collective call starts with a roll call. A rank that fails answers the next one with its error.
        """
        try:
            yield
        except RankError:
            raise
        except Exception as error:
            self._exchange(None, describe(error))
            raise
        self.gather(None)

    def gather(self, value: T) -> list[T]:
        """Collect a picklable value, with any tensors on the CPU, from every rank."""
        answers = self._exchange(value, None)
        for rank, (_, failure) in enumerate(answers):
            if failure:
                raise RankError(f"rank {rank} failed with {failure}")
        return [answer for answer, _ in answers]

    def sum(self, tensor: Tensor) -> Tensor:
        """Add up a tensor that has one shape on all ranks."""
        if self.size == 1:
            return tensor
        total = tensor.to(self.device, copy=True, memory_format=torch.contiguous_format)
        self.gather(None)
        dist.all_reduce(total)
        return total.to(tensor.device)

    def _exchange(self, value: Any, failure: str | None) -> list[tuple[Any, str | None]]:
        answers = [(value, failure)] * self.size
        if self.size > 1:
            dist.all_gather_object(answers, (value, failure))
        return answers
