"""Share TensorBoard's event file with the user, without letting a failed write of ours break it.

TensorBoard writes from a thread, which dies of its first error and has it raised by whoever logs next. A file of our
own is no way out: once a folder has a newer event file, TensorBoard's Python loader stops reading the user's.
"""

import os
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event

from hint_lightning.core.private import wrap_record_writer


class SharedEventFile:
    """Stands between TensorBoard's thread and the file. A record of ours that does not fit is taken back whole."""

    def __init__(self, records: Any, path: Path) -> None:
        self._records, self._path = records, path
        self._prefixes: tuple[str, ...] = ()
        self._error: OSError | None = None

    @classmethod
    def of(cls, writer: Any, prefix: str) -> "SharedEventFile | None":
        """Guard a ``SummaryWriter``'s local file for the tags under ``prefix/``. None for any other writer."""
        shared = wrap_record_writer(writer, cls)
        if shared is not None and f"{prefix}/" not in shared._prefixes:
            shared._prefixes += (f"{prefix}/",)
        return shared

    def check(self) -> None:
        """Raise the error that a record of ours has met. It stays: the room that is left is the user's."""
        if self._error is not None:
            raise OSError(self._error.errno, f"{self._error.strerror}, so nothing more is added to {self._path}")

    def write(self, record: bytes) -> None:
        """Append a record, as TensorBoard's ``RecordWriter`` does."""
        tags = [value.tag for value in Event.FromString(record).summary.value]
        if not any(prefix in tag for tag in tags for prefix in self._prefixes):  # a logger may put its own in front
            self._records.write(record)
        elif self._error is None:
            size = self._path.stat().st_size if self._path.exists() else 0
            try:
                self._records.write(record)
            except OSError as error:
                self._error = error
                if self._path.exists():
                    os.truncate(self._path, size)  # half a record would hide all later ones

    def __getattr__(self, name: str) -> Any:
        return getattr(self._records, name)
