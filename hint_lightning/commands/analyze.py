"""``hint-lightning analyze``: the history that the callback would have made, from saved checkpoints."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import yaml
from lightning.pytorch.loggers import TensorBoardLogger
from tqdm.auto import tqdm

from hint_lightning.commands.loading import build_model, imported, load_data, load_weights, read_checkpoint
from hint_lightning.core.errors import ConfigurationError, warn
from hint_lightning.core.snapshot import Snapshot, Stamp
from hint_lightning.core.store import Series
from hint_lightning.hint import History, explain
from hint_lightning.language.model import DEFAULT_MODEL, LanguageModel
from hint_lightning.reporting import hint_tables
from hint_lightning.reporting.hint import report
from hint_lightning.reporting.loggers import log_report
from hint_lightning.reporting.moments import full_moment


def run(
    *,
    checkpoints: Path,
    model: str,
    data: str,
    logdir: Path,
    options: Path | None,
    image_size: int,
    batch_size: int,
    device: str | None,
    mean: Sequence[float] | None,
    std: Sequence[float] | None,
    **flags: Any,
) -> None:
    """Analyse each checkpoint in the order of training, and store and log the snapshots as one run."""
    settings = _read_options(options) | {name: value for name, value in flags.items() if value is not None}
    if settings.get("concepts") == ["all"]:
        settings["concepts"] = "all"
    stamps = _in_training_order(checkpoints)
    network = build_model(model, read_checkpoint(next(iter(stamps))))
    network.to(device or ("cuda" if torch.cuda.is_available() else "cpu"))
    loader = load_data(data, image_size, batch_size, mean, std)
    if settings.get("names") or settings.get("phrases"):  # one memory for all the checkpoints
        settings["language_model"] = LanguageModel(settings.get("language_model") or DEFAULT_MODEL)
    logger, history = TensorBoardLogger(logdir, name="analyze", default_hp_metric=False), History()
    history.move_to(Series(Path(logger.log_dir, History.method), History.method))
    for path, stamp in tqdm(stamps.items(), desc="Checkpoints", unit="checkpoint"):
        load_weights(network, path)
        found = explain(network, loader, progress=False, **settings)
        snapshot = Snapshot(found, replace(stamp, seconds=found.stamp.seconds, notes=found.stamp.notes))
        history.append(snapshot)
        dated = report(snapshot, history).dated(full_moment(snapshot.stamp, history.stamps))
        log_report([logger], dated, prefix=History.method, step=snapshot.step)
    logger.finalize("success")
    print(hint_tables.emergence(history, history.layers[-1]).to_text())


def _in_training_order(source: Path) -> dict[Path, Stamp]:
    """Order by step, or else by the numbers in the names. Copies of one step, such as last.ckpt, count once."""
    files = [source] if source.is_file() else [p for p in source.rglob("[!.]*") if p.suffix in (".ckpt", ".pt", ".pth")]
    files.sort(key=lambda path: [part.zfill(20) for part in re.split(r"(\d+)", str(path))])
    stamps: dict[int, tuple[Path, Stamp]] = {}
    runs: dict[str, tuple[Path, str]] = {}
    for index, path in enumerate(filter(Path.is_file, files)):
        try:
            checkpoint = read_checkpoint(path)
        except ConfigurationError as error:
            warn(f"{error} It is left out.")
            continue
        for key, state in checkpoint.get("callbacks", {}).items():
            if isinstance(state, dict) and "lineage" in state:
                other, known = runs.setdefault(key, (path, state["lineage"]["run"]))
                if known != state["lineage"]["run"]:
                    raise ConfigurationError(f"{other} and {path} are of two runs. Give the checkpoints of one run.")
        step = checkpoint.get("global_step", index + 1)
        first, _ = stamps.setdefault(step, (path, Stamp(checkpoint.get("epoch", index), step, "fit")))
        if first.parent != path.parent:
            raise ConfigurationError(f"{first} and {path} are of the same step. Give the checkpoints of one run.")
    if not stamps:
        raise ConfigurationError(f"Found no readable .ckpt, .pt or .pth file in {source}.")
    return dict(stamps[step] for step in sorted(stamps))


def _read_options(path: Path | None) -> dict[str, Any]:
    try:
        options = {} if path is None else yaml.safe_load(path.read_bytes()) or {}
    except yaml.YAMLError as error:
        raise ConfigurationError(f"{path} is not valid YAML: {error}") from error
    if not isinstance(options, dict):
        raise ConfigurationError(f"{path} must map option names to values, as in 'max_images: 512'.")
    return options | {name: imported(options[name]) for name in ("batch_fn", "logits_fn") if options.get(name)}
