"""Send a report to Lightning loggers: scalars to all, pictures and tables to those that take them.

Loggers are told apart by what they offer, because ``pytorch_lightning`` has its own copy of each class.
"""

import io
import math
import re
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

from PIL import Image
from tensorboard.compat.proto.summary_pb2 import Summary
from torch.utils.tensorboard import SummaryWriter

from hint_lightning.reporting.report import Report, Table

_CHART_COLOURS = 8192
_ENCODERS = 3

Draw = Callable[[], Image.Image]


def log_report(loggers: Iterable[Any], report: Report, *, prefix: str, step: int) -> None:
    """Log everything in a report under ``prefix/``."""
    loggers = [logger for logger in loggers if type(logger).__name__ != "DummyLogger"]
    log_scalars(loggers, report.scalars, prefix=prefix, step=step)
    for tag, table in report.tables.items():
        for logger in loggers:
            _log_table(logger, f"{prefix}/{tag}", table, step)
    pictures = {f"{prefix}/{tag}": cache(picture.draw) for tag, picture in report.pictures.items()}
    for logger in loggers:
        _log_pictures(logger, pictures, step)


def log_scalars(loggers: Iterable[Any], scalars: Mapping[str, float], *, prefix: str, step: int) -> None:
    """Log the values that are defined; the others leave a gap."""
    defined = {f"{prefix}/{tag}": float(value) for tag, value in scalars.items() if math.isfinite(value)}
    for logger in loggers if defined else ():
        rename = _mlflow_key if _is_mlflow(logger) else str
        logger.log_metrics({rename(tag): value for tag, value in defined.items()}, step=step)


def _log_pictures(logger: Any, pictures: Mapping[str, Draw], step: int) -> None:
    experiment: Any = getattr(logger, "experiment", None)
    if isinstance(experiment, SummaryWriter):
        _log_to_tensorboard(experiment, pictures, step)
    elif hasattr(logger, "log_image"):
        for tag, draw in pictures.items():
            logger.log_image(key=tag, images=[draw()], step=step)
    elif _is_mlflow(logger):
        for tag, draw in pictures.items():
            experiment.log_image(logger.run_id, draw(), artifact_file=_artifact(tag, step, "png"))


def _log_to_tensorboard(writer: SummaryWriter, pictures: Mapping[str, Draw], step: int) -> None:
    """Encode each picture while the next is drawn. Write last, as the writer's thread would hold up the drawing."""
    encoding = []
    try:
        with ThreadPoolExecutor(_ENCODERS) as pool:
            for tag, draw in pictures.items():
                encoding.append(pool.submit(_image_summary, tag, draw()))
    finally:  # a picture that fails does not take the earlier ones with it
        for summary in encoding:
            writer._get_file_writer().add_summary(summary.result(), step)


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
    elif _is_mlflow(logger):
        logger.experiment.log_text(logger.run_id, table.to_markdown(), _artifact(tag, step, "md"))


def _is_mlflow(logger: Any) -> bool:
    return hasattr(logger, "run_id") and hasattr(getattr(logger, "experiment", None), "log_artifact")


def _mlflow_key(tag: str) -> str:
    return re.sub(r"[^a-zA-Z0-9_/. -]|(?<=/)\.|\.(?=\.)", lambda match: f"_{ord(match[0]):x}", tag)


def _artifact(tag: str, step: int, suffix: str) -> str:
    return f"{_mlflow_key(tag)}/{step:08d}.{suffix}"
