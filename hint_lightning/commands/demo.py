"""``hint-lightning demo``."""

from importlib import import_module
from pathlib import Path

from hint_lightning.core.errors import ConfigurationError, check_count


def run(*, logdir: Path, method: str, data: Path | None, epochs: int | None, seed: int) -> None:
    """Run one method's demo."""
    check_count("--seed", seed, minimum=0)
    if data is not None and method != "hint":
        raise ConfigurationError(f"--data works with --method hint; the {method} demo makes its own images.")
    logdir.mkdir(parents=True, exist_ok=True)
    demo = import_module(f"hint_lightning.demos.{method.replace('-', '_')}")
    if data is None:
        demo.run(logdir, epochs=epochs, seed=seed)
    else:
        demo.run(logdir, epochs=epochs, seed=seed, data=data)
