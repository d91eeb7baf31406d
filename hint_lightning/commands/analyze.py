"""``hint-lightning analyze``: the history that the callback would have made, from saved checkpoints."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml
from lightning.pytorch.loggers import TensorBoardLogger
from tqdm.auto import tqdm

from hint_lightning.commands.loading import (
    build_model,
    choose_device,
    import_object,
    load_data,
    load_weights,
    read_checkpoint,
)
from hint_lightning.core.errors import ConfigurationError, check_choice, warn
from hint_lightning.hint import History, explain
from hint_lightning.hint.history.profiles import first_profiled
from hint_lightning.language.model import DEFAULT_MODEL, LanguageModel
from hint_lightning.reporting.hint import layer_scalars, report
from hint_lightning.reporting.loggers import SHOW_IMAGES, log_report
from hint_lightning.reporting.moments import full_moment
from hint_lightning.reporting.report import printable
from hint_lightning.storage.snapshot import Snapshot, Stamp
from hint_lightning.storage.store import Series

_CHECKPOINT_SUFFIXES = (".ckpt", ".pt", ".pth")


def run(
    *,
    checkpoints: Path,
    model: str,
    data: str,
    logdir: Path,
    options: Path | None,
    images: bool,
    image_size: int,
    batch_size: int,
    device: str | None,
    mean: Sequence[float] | None,
    std: Sequence[float] | None,
    **flags: Any,
) -> None:
    """Analyse each checkpoint in the order of training, and store and log the snapshots as one run."""
    given_flags = {name: value for name, value in flags.items() if value is not None}
    settings = _read_options(options) | given_flags
    show_images = settings.pop("show_images", "local")
    check_choice("show_images", show_images, SHOW_IMAGES)
    if not images:
        show_images = "nowhere"
    if settings.get("concepts") == ["all"]:
        settings["concepts"] = "all"
    stamps = _in_training_order(checkpoints)
    first_checkpoint = next(iter(stamps))
    network = build_model(model, read_checkpoint(first_checkpoint))
    network.to(choose_device(device))
    loader = load_data(data, image_size, batch_size, mean, std)
    if settings.get("names") or settings.get("phrases"):  # all the checkpoints share one cache of embeddings
        settings["language_model"] = LanguageModel(settings.get("language_model") or DEFAULT_MODEL)

    logger = TensorBoardLogger(logdir, name="analyze", default_hp_metric=False)
    history = History()
    history.allows_images = show_images != "nowhere"
    history.move_to(Series(Path(logger.log_dir, History.method), History.method))
    for path, stamp in tqdm(stamps.items(), desc="Checkpoints", unit="checkpoint"):
        load_weights(network, path)
        found = explain(network, loader, progress=False, **settings)
        snapshot = Snapshot(found, replace(stamp, seconds=found.stamp.seconds, notes=found.stamp.notes))
        history.append(snapshot)
        first = first_profiled(history)
        whole_layers = layer_scalars(snapshot, first.profile if first else None)
        dated = report(snapshot, history, whole_layers).dated(full_moment(snapshot.stamp, history.stamps))
        log_report([logger], dated, prefix=History.method, step=snapshot.step, show_images=show_images)
    history.store_last_in_full()
    logger.finalize("success")
    print(printable(history.summary()))


def _in_training_order(source: Path) -> dict[Path, Stamp]:
    """Order by step, or else by the numbers in the names. Copies of one step, such as last.ckpt, count once."""
    paths: dict[int, Path] = {}
    stamps: dict[int, Stamp] = {}
    first_runs: dict[str, tuple[Path, str]] = {}
    for index, path in enumerate(_checkpoint_files(source)):
        try:
            checkpoint = read_checkpoint(path)
        except ConfigurationError as error:
            warn(f"{error} It is left out.")
            continue
        for callback, run_id in _run_ids(checkpoint).items():
            first_path, first_id = first_runs.setdefault(callback, (path, run_id))
            if first_id != run_id:
                raise ConfigurationError(f"{first_path} and {path} are of two runs. Give the checkpoints of one run.")
        step = checkpoint.get("global_step", index + 1)
        if step not in paths:
            paths[step] = path
            stamps[step] = Stamp(checkpoint.get("epoch", index), step, "fit")
        elif paths[step].parent != path.parent:
            raise ConfigurationError(f"{paths[step]} and {path} are of the same step. Give the checkpoints of one run.")
    if not stamps:
        raise ConfigurationError(f"Found no readable .ckpt, .pt or .pth file in {source}.")
    return {paths[step]: stamps[step] for step in sorted(stamps)}


def _checkpoint_files(source: Path) -> list[Path]:
    """The file itself, or the checkpoints in and below a folder, with ``epoch=2`` before ``epoch=10``."""
    if source.is_file():
        return [source]
    files = [path for path in source.rglob("[!.]*") if path.suffix in _CHECKPOINT_SUFFIXES and path.is_file()]
    return sorted(files, key=lambda path: [part.zfill(20) for part in re.split(r"(\d+)", str(path))])


def _run_ids(checkpoint: dict[str, Any]) -> dict[str, str]:
    """The training run that wrote a checkpoint, as each of this package's callbacks in it recorded it."""
    ids = {}
    for callback, state in checkpoint.get("callbacks", {}).items():
        if isinstance(state, dict) and "lineage" in state:
            ids[callback] = state["lineage"]["run"]
    return ids


def _read_options(path: Path | None) -> dict[str, Any]:
    """Read the ``--options`` file, and import the functions that it names."""
    if path is None:
        return {}
    try:
        options = yaml.safe_load(path.read_bytes()) or {}
    except yaml.YAMLError as error:
        raise ConfigurationError(f"{path} is not valid YAML: {error}") from error
    if not isinstance(options, dict):
        raise ConfigurationError(f"{path} must map option names to values, as in 'max_images: 512'.")
    for name in ("batch_fn", "logits_fn"):
        if options.get(name):
            options[name] = import_object(options[name])
    return options
