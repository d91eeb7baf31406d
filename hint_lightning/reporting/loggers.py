"""Send a report to Lightning loggers: scalars to all, charts and tables to those that take them, images to few.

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

from hint_lightning.core.private import add_summary
from hint_lightning.reporting.event_file import SharedEventFile
from hint_lightning.reporting.report import Chart, Report, Table, encodable
from hint_lightning.storage.disk_space import Reserve, check_file_limit
from hint_lightning.storage.files import locate

SHOW_IMAGES = ("local", "everywhere", "nowhere")

_CHART_COLOURS = 8192
_MLFLOW_KEY_LENGTH = 200  # it takes 250, with the logger's own prefix

# Generous guesses at what a logger will write.
_SCALAR_BYTES = 2**8
_PICTURE_BYTES = 2**19


def log_report(loggers: Sequence[Any], report: Report, *, prefix: str, step: int, show_images: str = "local") -> None:
    """Log everything in a report under ``prefix/``."""
    log_scalars(loggers, report.scalars, prefix=prefix, step=step)
    log_pictures_and_tables(loggers, report, prefix=prefix, step=step, show_images=show_images)


def log_pictures_and_tables(
    loggers: Iterable[Any],
    report: Report,
    *,
    prefix: str,
    step: int,
    reserve: Reserve | None = None,
    show_images: str = "local",
) -> None:
    """Draw each picture once, if a logger takes it. One that fails costs only itself; the first error comes last."""
    drawings = {tag: cache(picture.draw) for tag, picture in report.pictures.items()}
    slow_tables = {tag: cache(make) for tag, make in report.slow_tables.items()}
    calls = []
    for logger in loggers:
        for tag, table in report.tables.items():
            calls.append((logger, partial(_log_table, logger, f"{prefix}/{tag}", table, step)))
        for tag, make in slow_tables.items():
            calls.append((logger, partial(_log_slow_table, logger, f"{prefix}/{tag}", make, step)))
        for tag, picture in report.pictures.items():
            if isinstance(picture, Chart) or _may_see_images(logger, show_images):
                calls.append((logger, partial(_log_picture, logger, f"{prefix}/{tag}", drawings[tag], step)))
    _send(calls, prefix=prefix, size=_PICTURE_BYTES, reserve=reserve)


def log_scalars(
    loggers: Iterable[Any], scalars: Mapping[str, float], *, prefix: str, step: int, reserve: Reserve | None = None
) -> None:
    """Log the values that are defined; the others leave a gap. A logger that fails costs the others nothing."""
    if not any(map(math.isfinite, scalars.values())):
        return
    tagged = {f"{prefix}/{tag}": float(value) for tag, value in scalars.items()}
    calls = [(logger, partial(_log_values, logger, tagged, step)) for logger in loggers]
    _send(calls, prefix=prefix, size=_SCALAR_BYTES * len(tagged), reserve=reserve)


def has_a_current_step(logger: Any) -> bool:
    """Say whether whatever is logged sets the step for the user's next values, as in Comet and W&B.

    Such a logger must get its pictures at once, and from the training thread.
    """
    experiment = getattr(logger, "experiment", None)
    return _is_comet(logger) or hasattr(experiment, "define_metric")


def check_event_files(loggers: Iterable[Any], prefix: str) -> None:
    """Raise the error, if any, that TensorBoard's thread has met with what was logged under ``prefix/``."""
    for logger in filter(_is_tensorboard, loggers):
        shared = SharedEventFile.of(logger.experiment, prefix)
        if shared is not None:
            shared.check()


def _may_see_images(logger: Any, show_images: str) -> bool:
    """Any logger but TensorBoard's may pass what it gets on to a server."""
    return show_images == "everywhere" or (show_images == "local" and _is_tensorboard(logger))


def _send(calls: Iterable[tuple[Any, Callable[[], None]]], *, prefix: str, size: int, reserve: Reserve | None) -> None:
    """Make each call, if its logger's disk has space for ``size`` more bytes."""
    errors = []
    for logger, call in calls:
        if type(logger).__name__ == "DummyLogger":
            continue
        try:
            check_event_files([logger], prefix)
            folder = getattr(logger, "log_dir", None) or getattr(logger, "save_dir", None)
            if reserve is not None and isinstance(folder, str | Path):
                reserve.check(locate(folder), size)
                check_file_limit(locate(folder), size)
            call()
        except Exception as error:
            errors.append(error)
    if errors:
        raise errors[0]


def _log_values(logger: Any, values: Mapping[str, float], step: int) -> None:
    keys = _keys_for(logger, values)
    logger.log_metrics({keys[tag]: value for tag, value in values.items() if math.isfinite(value)}, step=step)


def _keys_for(logger: Any, tags: Collection[str]) -> dict[str, str]:
    """Spell each tag so that the logger can store it."""
    if _is_mlflow(logger):
        store = str(getattr(logger.experiment, "tracking_uri", ""))
        if store.startswith("file:") or "://" not in store:
            return {tag: _mlflow_key(_beside_its_group(tag, tags)) for tag in tags}
        return {tag: _mlflow_key(tag) for tag in tags}
    # CSVLogger writes later, among the user's own values, and in the locale's encoding.
    is_csv = hasattr(getattr(logger, "experiment", None), "metrics_file_path")
    encoding = locale.getpreferredencoding(False) if is_csv else "utf-8"
    return {tag: encodable(tag, encoding) for tag in tags}


def _beside_its_group(tag: str, tags: Collection[str]) -> str:
    """MLflow's file store makes a file of each key, so ``f1`` cannot be the folder of ``f1/dog``: ``f1 - dog``."""
    return re.sub("/", lambda slash: " - " if tag[: slash.start()] in tags else "/", tag)


def _log_picture(logger: Any, tag: str, draw: Callable[[], Image.Image], step: int) -> None:
    experiment: Any = getattr(logger, "experiment", None)
    if _is_tensorboard(logger):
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


def _log_table(logger: Any, tag: str, table: Table, step: int) -> None:
    experiment: Any = getattr(logger, "experiment", None)
    if hasattr(experiment, "add_text"):
        experiment.add_text(tag, table.to_markdown(), step)
    elif hasattr(logger, "log_table"):
        logger.log_table(key=tag, columns=list(table.columns), data=table.cells(), step=step)
    elif _is_comet(logger):
        experiment.log_text(table.to_text(), step=step, metadata={"tag": tag})
    elif _is_mlflow(logger):
        logger.experiment.log_text(logger.run_id, table.to_markdown(), _artifact(tag, step, "md"))


def _log_slow_table(logger: Any, tag: str, make: Callable[[], Table], step: int) -> None:
    """Make the table only for a logger that takes one."""
    has_text = hasattr(getattr(logger, "experiment", None), "add_text")
    if has_text or hasattr(logger, "log_table") or _is_comet(logger) or _is_mlflow(logger):
        _log_table(logger, tag, make(), step)


def _is_tensorboard(logger: Any) -> bool:
    return isinstance(getattr(logger, "experiment", None), SummaryWriter)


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
