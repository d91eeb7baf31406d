"""How to call a model on a batch: which module, with which arguments, and what follows it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from lightning_utilities.core.apply_func import apply_to_collection
from torch import Tensor, nn

from hint_lightning.core.errors import ConfigurationError
from hint_lightning.data.subclasses import Subclass
from hint_lightning.model.arguments import Arguments, Images
from hint_lightning.model.layout.layouts import Layout

LogitsFn = Callable[[Any, Any], Any]

# What a step may do to one module's output before it calls the next.
JOINS: dict[str, Callable[[Tensor], Tensor]] = {
    "as it is": lambda output: output,
    "flattened": lambda output: output.flatten(1),
    "mean of the positions": lambda output: output.flatten(2).mean(2),
    "first token": lambda output: output[:, 0],
    "mean of the tokens": lambda output: output.mean(1),
    "mean of the patches": lambda output: output[:, 1:].mean(1),
}


@dataclass(frozen=True)
class NextModule:
    """A module that gets the output of the one before it, as a head gets a backbone's.

    Attributes:
        path: The module's.
        item: Which of that output's `tensors_in` it gets; None for the whole output.
        join: What is done to that tensor first; one of `JOINS`.
    """

    path: str
    item: int | None = None
    join: str = "as it is"

    def argument(self, output: Any) -> Any:
        """Make the module's argument."""
        return output if self.item is None else JOINS[self.join](tensors_in(output)[self.item])


@dataclass(frozen=True, eq=False)
class ModelCall:
    """One way to call a model. By default it is ``model(images, *extras)``. Only `Network` runs one.

    Attributes:
        path: The submodule to call; "" for the model itself.
        arguments: Its arguments, where they were recorded.
        links: The modules that follow it.
        logits_fn: The user's function, which replaces those three.
        subclass: That of the images, if the model is used to one.
        follows_forward: Whether the model's own ``forward`` was seen to make this call. It then takes new images.
    """

    path: str = ""
    arguments: Arguments | None = None
    links: tuple[NextModule, ...] = ()
    logits_fn: LogitsFn | None = None
    subclass: Subclass | None = None
    follows_forward: bool = False

    @property
    def paths(self) -> list[str]:
        """The modules that are called, in order."""
        return [self.path, *(link.path for link in self.links)]

    def run(self, model: nn.Module, images: Images, extras: tuple[Tensor, ...]) -> Any:
        """Call the model, and give whatever it returns."""
        if self.subclass is not None:
            images = apply_to_collection(images, Tensor, self.subclass.wrap)
        if self.logits_fn is not None:
            return self.logits_fn(model, (images, *extras) if extras else images)
        if self.arguments is None:
            output = submodule(model, self.path)(images, *extras)
        else:
            args, kwargs = self.arguments.filled(images, extras)
            output = submodule(model, self.path)(*args, **kwargs)
        for link in self.links:
            output = submodule(model, link.path)(link.argument(output))
        return output

    def __str__(self) -> str:
        if self.logits_fn is not None:
            return "logits_fn"
        return ", then ".join(path or "forward" for path in self.paths)


def submodule(model: nn.Module, path: str) -> nn.Module:
    """Look up a dotted path, where "" is the model itself."""
    return model.get_submodule(path) if path else model


def tensors_in(value: Any) -> list[Tensor]:
    """The tensors in an output of any form, in order."""
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in tensors_in(item)]
    return []


def check_access(batch_fn: object, logits_fn: object = None, layouts: Mapping[str, str] | None = None) -> None:
    """Check the options that say how to read batches, logits and layers."""
    for option, function in {"batch_fn": batch_fn, "logits_fn": logits_fn}.items():
        if function is not None and not callable(function):
            raise ConfigurationError(f"{option} must be a function; got {function!r}.")
    for layout in (layouts or {}).values():
        Layout.parse(layout)
