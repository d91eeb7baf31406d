"""Tensor subclasses, such as MONAI's. The model gets them as they came, and statistics get plain tensors."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor


@dataclass(frozen=True, eq=False)
class Subclass:
    """A subclass of ``Tensor``, with the attributes that one of its instances had."""

    kind: type[Tensor]
    attributes: dict[str, Any]

    @classmethod
    def of(cls, tensor: Tensor) -> "Subclass | None":
        """Describe a tensor's subclass. One that stands for the data itself, as a sharded tensor does, is none."""
        kind = type(tensor)
        if kind is Tensor or kind.__torch_dispatch__ is not Tensor.__torch_dispatch__:
            return None
        return cls(kind, dict(vars(tensor)))

    def wrap(self, tensor: Tensor) -> Tensor:
        """View a plain tensor as this subclass."""
        wrapped = Tensor.as_subclass(tensor, self.kind)
        vars(wrapped).update(self.attributes)
        return wrapped


def plain(tensor: Tensor) -> Tensor:
    """View a tensor without its subclass. Gradients pass through."""
    return tensor if Subclass.of(tensor) is None else Tensor.as_subclass(tensor, Tensor)
