"""Send a report to Lightning loggers: scalars to all, pictures and tables to those that take them.

Loggers are told apart by what they offer, because ``pytorch_lightning`` has its own copy of each class.
"""

import hashlib
import io
import locale
import math
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

from PIL import Image
from tensorboard.compat.proto.summary_pb2 import Summary
from torch.utils.tensorboard import SummaryWriter

from hint_lightning.core.files import locate
from hint_lightning.core.private import add_summary
from hint_lightning.core.room import Reserve, check_file_limit
from hint_lightning.reporting.event_file import SharedEventFile
from hint_lightning.reporting.report import Report, Table, encodable

_CHART_COLOURS = 8192
_SCALAR_BYTES, _PICTURE_BYTES = 2**8, 2**19  # generous guesses at what a logger will write
_MLFLOW_KEY_LENGTH = 200  # it takes 250, with the logger's own prefix


def log_report(loggers: Sequence[Any], report: Report, *, prefix: str, step: int) -> None:
    """Log everything in a report under ``prefix/``."""
    log_scalars(loggers, report.scalars, prefix=prefix, step=step)
    log_pictures_and_tables(loggers, report, prefix=prefix, step=step)


def log_pictures_and_tables(
    loggers: Iterable[Any], report: Report, *, prefix: str, step: int, reserve: Reserve | None = None
) -> None:
    """Draw each picture once, if a logger takes it. One that fails costs only itself; the first error comes last."""
    items: list[Callable[..., None]] = [partial(_log_table, f"{prefix}/{t}", v) for t, v in report.tables.items()]
    items += [partial(_log_picture, f"{prefix}/{tag}", cache(p.draw)) for tag, p in report.pictures.items()]
    _send(loggers, items, prefix, step, _PICTURE_BYTES, reserve)


def log_scalars(
    loggers: Iterable[Any], scalars: Mapping[str, float], *, prefix: str, step: int, reserve: Reserve | None = None
) -> None:
    """Log the values that are defined; the others leave a gap. A logger that fails costs the others nothing."""
    if any(map(math.isfinite, scalars.values())):
        tagged = {f"{prefix}/{tag}": float(value) for tag, value in scalars.items()}
        _send(loggers, [partial(_log_values, tagged)], prefix, step, _SCALAR_BYTES * len(tagged), reserve)


def check_event_files(loggers: Iterable[Any], prefix: str) -> None:
    """Raise the error, if any, that TensorBoard's thread has met with what was logged under ``prefix/``."""
    for logger in loggers:
        writer = getattr(logger, "experiment", None)
        if isinstance(writer, SummaryWriter) and (shared := SharedEventFile.of(writer, prefix)):
            shared.check()


def _send(
    loggers: Iterable[Any],
    items: Sequence[Callable[..., None]],
    prefix: str,
    step: int,
    size: int,
    reserve: Reserve | None,
) -> None:
    errors = []
    for logger in (logger for logger in loggers if type(logger).__name__ != "DummyLogger"):
        folder = getattr(logger, "log_dir", None) or getattr(logger, "save_dir", None)
        for log in items:
            try:
                check_event_files([logger], prefix)
                if reserve is not None and isinstance(folder, str | Path):
                    reserve.check(locate(folder), size)
                    check_file_limit(locate(folder), size)
                log(logger, step)
            except Exception as error:
                errors.append(error)
    if errors:
        raise errors[0]


def _log_values(values: Mapping[str, float], logger: Any, step: int) -> None:
    keys = _keys_for(logger, values)
    logger.log_metrics({keys[tag]: value for tag, value in values.items() if math.isfinite(value)}, step=step)


def _keys_for(logger: Any, tags: Collection[str]) -> dict[str, str]:
    """Spell each tag so that the logger can store it."""
    if _is_mlflow(logger):
        store = str(getattr(logger.experiment, "tracking_uri", ""))
        has_files = store.startswith("file:") or "://" not in store
        return {tag: _mlflow_key(_beside_its_group(tag, tags) if has_files else tag) for tag in tags}
    # CSVLogger writes later, among the user's own values, and in the locale's encoding.
    is_csv = hasattr(getattr(logger, "experiment", None), "metrics_file_path")
    return {tag: encodable(tag, locale.getpreferredencoding(False) if is_csv else "utf-8") for tag in tags}


def _beside_its_group(tag: str, tags: Collection[str]) -> str:
    """MLflow's file store makes a file of each key, so ``f1`` cannot be the folder of ``f1/dog``: ``f1 - dog``."""
    return re.sub("/", lambda slash: " - " if tag[: slash.start()] in tags else "/", tag)


def _log_picture(tag: str, draw: Callable[[], Image.Image], logger: Any, step: int) -> None:
    experiment: Any = getattr(logger, "experiment", None)
    if isinstance(experiment, SummaryWriter):
        add_summary(experiment, _image_summary(tag, draw()), step)
    elif hasattr(logger, "log_image"):
        logger.log_image(key=tag, images=[draw()], step=step)
    elif _is_comet(logger):
        experiment.log_image(draw(), name=tag, step=step)
    elif _is_mlflow(logger):
        experiment.log_image(logger.run_id, draw(), artifact_file=_artifact(tag, step, "png"))


def _image_summary(tag: str, image: Image.Image) -> Summary:
    """Encode a picture in few bytes. TensorBoard checksums each in Python, so ``add_image`` costs a second a photo."""
    buffer = io.BytesIO()
    if image.getcolors(_CHART_COLOURS) is None:
        image.save(buffer, "jpeg", quality=80)
    else:
        image.quantize(method=Image.Quantize.MAXCOVERAGE).save(buffer, "png")
    encoded = Summary.Image(
        height=image.height, width=image.width, colorspace=3, encoded_image_string=buffer.getvalue()
    )
    return Summary(value=[Summary.Value(tag=tag, image=encoded)])


def _log_table(tag: str, table: Table, logger: Any, step: int) -> None:
    experiment: Any = getattr(logger, "experiment", None)
    if hasattr(experiment, "add_text"):
        experiment.add_text(tag, table.to_markdown(), step)
    elif hasattr(logger, "log_table"):
        logger.log_table(key=tag, columns=list(table.columns), data=table.cells(), step=step)
    elif _is_comet(logger):
        experiment.log_text(table.to_text(), step=step, metadata={"tag": tag})
    elif _is_mlflow(logger):
        logger.experiment.log_text(logger.run_id, table.to_markdown(), _artifact(tag, step, "md"))


def _is_comet(logger: Any) -> bool:
    return all(hasattr(getattr(logger, "experiment", None), name) for name in ("log_image", "log_text", "log_asset"))


def _is_mlflow(logger: Any) -> bool:
    return hasattr(logger, "run_id") and hasattr(getattr(logger, "experiment", None), "log_artifact")


def _mlflow_key(tag: str) -> str:
    key = re.sub(r"[^a-zA-Z0-9_/. -]|(?<=/)\.|\.(?=\.)|/$", lambda match: f"_{ord(match[0]):x}", tag)
    if len(key) <= _MLFLOW_KEY_LENGTH:
        return key
    return f"{key[: _MLFLOW_KEY_LENGTH - 9]}_{hashlib.sha256(key.encode()).hexdigest()[:8]}"


def _artifact(tag: str, step: int, suffix: str) -> str:
    return f"{_mlflow_key(tag)}/{step:08d}.{suffix}"
