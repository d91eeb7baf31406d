"""What would cost time on a GPU."""

import inspect
from collections import Counter


class Meter:
    """Waits by the package's line that caused them, multiplications in products by type, and the device's own clock."""

    def __init__(self):
        self.waits, self.multiplications, self.clock = Counter(), Counter(), 0.0

    def wait(self, unless_in=None):
        frame = inspect.currentframe()
        while frame and not _is_a_cause(frame):
            frame = frame.f_back
        if frame and frame.f_code.co_name != unless_in:
            self.waits[f"{frame.f_globals['__name__']}:{frame.f_lineno}"] += 1


def _is_a_cause(frame):
    is_the_packages = frame.f_globals.get("__name__", "").startswith("hint_lightning")
    return is_the_packages and frame.f_code.co_name != "__torch_function__"  # that only hands a call on


meter = Meter()
