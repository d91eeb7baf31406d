"""Find the user's model, checkpoints and data from what they typed."""

import inspect
import pickle
import pkgutil
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

from hint_lightning.core.errors import ConfigurationError, describe
from hint_lightning.data.folders import MEAN, STD, image_folder
from hint_lightning.model.hooks import plain_name


def import_object(target: str) -> Any:
    """Import ``package.module:name`` or ``path/to/file.py:name``."""
    place, _, name = target.rpartition(":")
    if place.endswith(".py"):
        folder = Path(place).parent.resolve()
        importable = f"{Path(place).stem}:{name}"
    else:
        folder = Path.cwd()
        importable = target
    sys.path.insert(0, str(folder))
    try:
        return pkgutil.resolve_name(importable)
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigurationError(
            f"Could not import {target!r} ({describe(error)}). Give module:name or file.py:name."
        ) from error


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Read a Lightning checkpoint or a bare state dict, without running any code that it holds."""
    try:
        content = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError) as error:
        raise ConfigurationError(
            f"Could not read {path} as a weights-only checkpoint ({describe(error).splitlines()[0][:200]})."
        ) from error
    if not isinstance(content, Mapping):
        raise ConfigurationError(f"{path} holds a {type(content).__name__}, not a checkpoint or a state dict.")
    if "state_dict" in content:
        return dict(content)
    return {"state_dict": content}


def build_model(target: str, checkpoint: Mapping[str, Any]) -> nn.Module:
    """Build a model; a class gets those of the checkpoint's hyperparameters that it takes."""
    model = import_object(target)
    if callable(model) and not isinstance(model, nn.Module):
        arguments = _accepted_arguments(model, checkpoint.get("hyper_parameters", {}))
        try:
            model = model(**arguments)
        except TypeError as error:
            raise ConfigurationError(
                f"Could not build {target} ({error}). Let --model name a function that returns the model."
            ) from error
    if not isinstance(model, nn.Module):
        raise ConfigurationError(f"--model must give an nn.Module; {target} gives a {type(model).__name__}.")
    configure_model = getattr(model, "configure_model", None)  # where sharded strategies have the layers built
    if configure_model is not None:
        configure_model()
    return model


def _accepted_arguments(builder: Callable[..., Any], saved: Mapping[str, Any]) -> dict[str, Any]:
    """Those saved hyperparameters that a class or function names. A class with ``**kwargs`` gets all public ones."""
    parameters = inspect.signature(builder).parameters
    has_kwargs = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    takes_any = isinstance(builder, type) and has_kwargs
    arguments = {}
    for name, value in saved.items():
        if name in parameters or (takes_any and not name.startswith("_")):
            arguments[name] = value
    return arguments


def choose_device(given: str | None) -> str:
    """The ``--device`` flag, or else the GPU if there is one."""
    if given:
        return given
    return "cuda" if torch.cuda.is_available() else "cpu"


def load_weights(model: nn.Module, path: Path) -> None:
    """Put a checkpoint's weights into the model, whether or not either was compiled."""
    model_keys = {plain_name(key): key for key in model.state_dict()}
    saved = read_checkpoint(path)["state_dict"]
    weights = {model_keys.get(plain_name(key), key): value for key, value in saved.items()}
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        one_line = " ".join(str(error).split())
        raise ConfigurationError(f"{path} does not fit the model. {one_line[:400]}") from error


def load_data(data: str, size: int, batch_size: int, mean: Sequence[float] | None, std: Sequence[float] | None) -> Any:
    """Give a loader for a folder of class folders, or for the ``module:name`` of a loader, data set or DataModule."""
    source: Any
    if Path(data).exists() or ":" not in data:
        source = image_folder(Path(data), size, mean=mean or MEAN, std=std or STD)
    else:
        source = import_object(data)
    if callable(source):
        source = source()
    if hasattr(source, "val_dataloader"):
        source.prepare_data()
        source.setup("validate")
        source = source.val_dataloader()
    if isinstance(source, Dataset):
        return DataLoader(source, batch_size=batch_size)
    return source
