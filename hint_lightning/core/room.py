"""Leave the last room on a disk to the user's checkpoints and logs. Remote storage is taken to have no end."""

import errno
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from hint_lightning.core.files import Place

FOR_LOGS = 64 * 2**20


@dataclass(frozen=True)
class Reserve:
    """The bytes that must stay free: `FOR_LOGS` on every disk, and ``size`` more on the one that holds ``folder``."""

    folder: Place | None = None
    size: int = 0

    def check(self, place: Place, size: int) -> None:
        """Raise an `OSError` if ``size`` more bytes in that place would eat into the reserve."""
        if not isinstance(place, Path):
            return
        disk, needed = _existing(place), FOR_LOGS
        if isinstance(self.folder, Path) and _existing(self.folder).stat().st_dev == disk.stat().st_dev:
            needed += self.size
        usage = shutil.disk_usage(disk)
        if usage.total and usage.free - size < needed:  # some mounts report no size at all
            raise OSError(
                errno.ENOSPC,
                f"The disk of {place} is nearly full, and its last {needed / 2**20:,.0f} MiB are left to your "
                f"checkpoints and logs. Free some room, or give dirpath= and the logger a folder on another disk.",
            )


def check_file_limit(folder: Place, size: int) -> None:
    """Raise an `OSError` if ``size`` more bytes would take a log in the folder past half the limit on a file's size."""
    if sys.platform == "win32" or not isinstance(folder, Path):
        return
    import resource

    limit = resource.getrlimit(resource.RLIMIT_FSIZE)[0]
    if limit != resource.RLIM_INFINITY:
        logs = [*folder.glob("events.out.tfevents.*"), *folder.glob("*.csv")]
        if max((log.stat().st_size for log in logs), default=0) + size > limit / 2:
            raise OSError(
                errno.EFBIG,
                f"Files may grow to {limit:,} bytes only (ulimit -f), and that room in {folder} is left to your logs.",
            )


def _existing(path: Path) -> Path:
    return next(folder for folder in (path, *path.absolute().parents) if folder.exists())
