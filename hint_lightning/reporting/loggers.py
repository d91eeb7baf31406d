"""Send a report to Lightning loggers: scalars to all, pictures and tables to those that take them.

Loggers are told apart by what they offer, because ``pytorch_lightning`` has its own copy of each class.
"""

import io
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, partial
from typing import Any

from PIL import Image
from tensorboard.compat.proto.summary_pb2 import Summary
from torch.utils.tensorboard import SummaryWriter

from hint_lightning.core.private import add_summary
from hint_lightning.reporting.report import Report, Table

_CHART_COLOURS = 8192


def log_report(loggers: Sequence[Any], report: Report, *, prefix: str, step: int) -> None:
    """Log everything in a report under ``prefix/``."""
    log_scalars(loggers, report.scalars, prefix=prefix, step=step)
    log_pictures_and_tables(loggers, report, prefix=prefix, step=step)


def log_pictures_and_tables(loggers: Iterable[Any], report: Report, *, prefix: str, step: int) -> None:
    """Draw each picture once, if a logger takes it. One that fails costs only itself; the first error comes last."""
    items: list[Callable[..., None]] = [partial(_log_table, f"{prefix}/{t}", v) for t, v in report.tables.items()]
    items += [partial(_log_picture, f"{prefix}/{tag}", cache(p.draw)) for tag, p in report.pictures.items()]
    errors = []
    for logger in (logger for logger in loggers if type(logger).__name__ != "DummyLogger"):
        for log in items:
            try:
                log(logger, step)
            except Exception as error:
                errors.append(error)
    if errors:
        raise errors[0]


def log_scalars(loggers: Iterable[Any], scalars: Mapping[str, float], *, prefix: str, step: int) -> None:
    """Log the values that are defined; the others leave a gap."""
    defined = {f"{prefix}/{tag}": float(value) for tag, value in scalars.items() if math.isfinite(value)}
    for logger in loggers if defined else ():
        rename = _mlflow_key if _is_mlflow(logger) else str
        logger.log_metrics({rename(tag): value for tag, value in defined.items()}, step=step)


def _log_picture(tag: str, draw: Callable[[], Image.Image], logger: Any, step: int) -> None:
    experiment: Any = getattr(logger, "experiment", None)
    if isinstance(experiment, SummaryWriter):
        add_summary(experiment, _image_summary(tag, draw()), step)
    elif hasattr(logger, "log_image"):
        logger.log_image(key=tag, images=[draw()], step=step)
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
    elif _is_mlflow(logger):
        logger.experiment.log_text(logger.run_id, table.to_markdown(), _artifact(tag, step, "md"))


def _is_mlflow(logger: Any) -> bool:
    return hasattr(logger, "run_id") and hasattr(getattr(logger, "experiment", None), "log_artifact")


def _mlflow_key(tag: str) -> str:
    return re.sub(r"[^a-zA-Z0-9_/. -]|(?<=/)\.|\.(?=\.)", lambda match: f"_{ord(match[0]):x}", tag)


def _artifact(tag: str, step: int, suffix: str) -> str:
    return f"{_mlflow_key(tag)}/{step:08d}.{suffix}"
