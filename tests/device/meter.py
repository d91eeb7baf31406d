"""What would cost time on a GPU."""

import inspect
from collections import Counter


class Meter:
    """Waits by the package's line that caused them, multiplications in products by type, and the device's own clock."""

    def __init__(self):
        self.waits, self.multiplications, self.clock = Counter(), Counter(), 0.0

    def wait(self):
        frame = inspect.currentframe()
        while frame and not frame.f_globals.get("__name__", "").startswith("hint_lightning"):
            frame = frame.f_back
        if frame:
            self.waits[f"{frame.f_globals['__name__']}:{frame.f_lineno}"] += 1


meter = Meter()
