"""``hint-lightning summary``."""

from hint_lightning.reporting.methods import load_history
from hint_lightning.reporting.report import printable


def run(*, folder: str, name: str | None, run: str | None) -> None:
    """Print the closing text of a run, as far as it has come."""
    print(printable(load_history(folder, name=name, run=run).summary()))
