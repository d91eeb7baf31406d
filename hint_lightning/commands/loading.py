"""Find the user's model, checkpoints and data from what they typed."""

import inspect
import pickle
import pkgutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

from hint_lightning.core.errors import ConfigurationError, describe
from hint_lightning.core.folders import MEAN, STD, image_folder
from hint_lightning.core.hooks import plain_name


def imported(target: str) -> Any:
    """Import ``package.module:name`` or ``path/to/file.py:name``."""
    place, _, name = target.rpartition(":")
    file = Path(place) if place.endswith(".py") else None
    sys.path.insert(0, str(file.parent.resolve() if file else Path.cwd()))
    try:
        return pkgutil.resolve_name(f"{file.stem}:{name}" if file else target)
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
    return dict(content) if "state_dict" in content else {"state_dict": content}


def build_model(target: str, checkpoint: Mapping[str, Any]) -> nn.Module:
    """Build a model; a class gets those of the checkpoint's hyperparameters that it takes."""
    model = imported(target)
    if callable(model) and not isinstance(model, nn.Module):
        parameters = inspect.signature(model).parameters
        takes_any = isinstance(model, type) and any(p.kind is p.VAR_KEYWORD for p in parameters.values())
        saved = checkpoint.get("hyper_parameters", {})
        try:
            model = model(**{k: v for k, v in saved.items() if k in parameters or (takes_any and k[0] != "_")})
        except TypeError as error:
            raise ConfigurationError(
                f"Could not build {target} ({error}). Let --model name a function that returns the model."
            ) from error
    if not isinstance(model, nn.Module):
        raise ConfigurationError(f"--model must give an nn.Module; {target} gives a {type(model).__name__}.")
    getattr(model, "configure_model", lambda: None)()  # where sharded strategies have the layers built
    return model


def load_weights(model: nn.Module, path: Path) -> None:
    """Put a checkpoint's weights into the model, whether or not either was compiled."""
    own = {plain_name(key): key for key in model.state_dict()}
    saved = read_checkpoint(path)["state_dict"]
    try:
        model.load_state_dict({own.get(plain_name(key), key): value for key, value in saved.items()})
    except RuntimeError as error:
        raise ConfigurationError(f"{path} does not fit the model. {' '.join(str(error).split())[:400]}") from error


def load_data(data: str, size: int, batch_size: int, mean: Sequence[float] | None, std: Sequence[float] | None) -> Any:
    """Give a loader for a folder of class folders, or for the ``module:name`` of a loader, data set or DataModule."""
    is_path = Path(data).exists() or ":" not in data
    source = image_folder(Path(data), size, mean=mean or MEAN, std=std or STD) if is_path else imported(data)
    source = source() if callable(source) else source
    if hasattr(source, "val_dataloader"):
        source.prepare_data()
        source.setup("validate")
        source = source.val_dataloader()
    return DataLoader(source, batch_size=batch_size) if isinstance(source, Dataset) else source
