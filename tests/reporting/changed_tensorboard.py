"""Ways in which a later TensorBoard might change the private writer that the package guards.

Under each, the user's events must reach the file as they do without the package.
"""

import errno
from pathlib import Path

import pytest
from lightning.pytorch.loggers import TensorBoardLogger
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.compat.tensorflow_stub.io.gfile import GFile
from tensorboard.summary.writer import event_file_writer
from tensorboard.summary.writer.record_writer import RecordWriter

from hint_lightning.reporting.event_file import SharedEventFile
from hint_lightning.reporting.loggers import check_event_files, log_report
from hint_lightning.reporting.report import Picture, Report, Table

Thread = event_file_writer._AsyncWriterThread
REPORT = Report({"value": 1.0}, {"picture": Picture(lambda: Image.new("RGB", (9, 9)))}, {"table": Table(["a"], [[1]])})


def thread_writes_by(patch, write):
    def run(thread):
        while (record := thread._queue.get()) is not thread._shutdown_signal:
            write(thread, record)
            thread._queue.task_done()

    patch.setattr(Thread, "_run", run)


def unchanged(patch):
    pass


def attribute_renamed(patch):
    def init(thread, queue, record_writer, flush_secs, original=Thread.__init__):
        original(thread, queue, record_writer, flush_secs)
        thread._sink = vars(thread).pop("_record_writer")

    patch.setattr(Thread, "__init__", init)
    thread_writes_by(patch, lambda thread, record: thread._sink.write(record))


def attribute_read_only(patch):
    def set_once(thread, value):
        if "_sink" in vars(thread):
            raise RuntimeError("read-only")
        thread._sink = value

    patch.setattr(Thread, "_record_writer", property(lambda thread: thread._sink, set_once), raising=False)


def another_class(patch):
    class Callable(RecordWriter):
        __call__ = RecordWriter.write

    patch.setattr(event_file_writer, "RecordWriter", Callable)
    thread_writes_by(patch, lambda thread, record: thread._record_writer(record))


def another_signature(patch):
    write = RecordWriter.write
    patch.setattr(RecordWriter, "write", lambda self, *, data, sync: write(self, data))
    thread_writes_by(patch, lambda thread, record: thread._record_writer.write(data=record, sync=True))


def records_are_no_events(patch):
    write = RecordWriter.write
    patch.setattr(RecordWriter, "write", lambda self, data: write(self, data[3:]))
    thread_writes_by(patch, lambda thread, record: thread._record_writer.write(b"\xff\xff\xff" + record))


def state_on_the_writer(patch):
    write = RecordWriter.write
    patch.setattr(RecordWriter, "write", lambda self: write(self, self.pending))

    def set_and_write(thread, record):
        thread._record_writer.pending = record
        thread._record_writer.write()

    thread_writes_by(patch, set_and_write)


def buffered_and_ours_refused(patch):
    """The user's records reach the file only while one of ours fails. They must not be taken back with it."""
    write = RecordWriter.write
    held = []

    def hold(self, data):
        if b"hint/" not in data:
            held.append(data)
            return
        flush(self)
        raise OSError(errno.EDQUOT, "Disk quota exceeded")

    def flush(self):
        while held:
            write(self, held.pop(0))

    patch.setattr(RecordWriter, "write", hold)
    patch.setattr(RecordWriter, "flush", flush)


def ours_breaks_off(patch):
    write = GFile.write

    def write_half(file, content):
        if b"hint/" not in content:
            return write(file, content)
        write(file, content[: len(content) // 2])
        raise OSError(errno.EDQUOT, "Disk quota exceeded")

    patch.setattr(GFile, "write", write_half)


CHANGES = [unchanged, attribute_renamed, attribute_read_only, another_class, another_signature]
CHANGES += [records_are_no_events, state_on_the_writer, buffered_and_ours_refused, ours_breaks_off]


def check(change, folder):
    is_refused = change in (buffered_and_ours_refused, ours_breaks_off)
    with pytest.MonkeyPatch.context() as patch:
        change(patch)
        logger = TensorBoardLogger(folder, name=change.__name__)
        for step in range(6):
            logger.log_metrics({"loss": 10.0 - step}, step)
            try:
                log_report([logger], REPORT, prefix="hint", step=step)
            except OSError:
                assert is_refused
        logger.experiment.flush()
        if change is unchanged:
            assert SharedEventFile.of(logger.experiment, "hint") is not None, "the guard no longer finds its place"
        if is_refused:
            with pytest.raises(OSError, match="quota"):
                check_event_files([logger], "hint")
        logger.finalize("success")
    events = EventAccumulator(logger.log_dir).Reload()
    assert [(event.step, event.value) for event in events.Scalars("loss")] == [(step, 10 - step) for step in range(6)]
    assert ("hint/picture" in events.Tags()["images"]) != is_refused
    assert len(list(Path(logger.log_dir).glob("*tfevents*"))) == 1
