"""What a snapshot is called in a title or on an axis. A test run is not one more epoch."""

from collections.abc import Sequence

from hint_lightning.core.snapshot import Stamp, time_unit


def moments(stamps: Sequence[Stamp]) -> list[str]:
    """Name each of a run's snapshots: "start", "epoch 3", "step 250", "test run" or "validation after training"."""
    unit = time_unit(stamps)
    return [
        ("test run" if stamp.stage == "test" else "validation after training")
        if is_apart
        else f"{unit} {getattr(stamp, unit)}"
        if stamp.step
        else "start"
        for stamp, is_apart in zip(stamps, apart_from_training(stamps), strict=True)
    ]


def apart_from_training(stamps: Sequence[Stamp]) -> list[bool]:
    """Mark the test runs, and the validations after the last epoch."""
    last_fit = max((index for index, stamp in enumerate(stamps) if stamp.stage == "fit"), default=len(stamps))
    return [stamp.stage == "test" or index > last_fit for index, stamp in enumerate(stamps)]


def full_moment(stamp: Stamp, stamps: Sequence[Stamp]) -> str:
    """Name one snapshot of a run with its epoch and its step, as in "epoch 3, step 250"."""
    moment = moments(stamps)[stamps.index(stamp)] if stamp in stamps else moments([stamp])[0]
    return f"{f'epoch {stamp.epoch}' if moment.startswith('step') else moment}, step {stamp.step}"
