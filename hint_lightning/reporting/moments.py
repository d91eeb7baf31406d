"""What a snapshot is called in a title or on an axis. A test run is not one more epoch."""

from collections.abc import Sequence

from hint_lightning.storage.snapshot import Stamp, time_unit


def moments(stamps: Sequence[Stamp]) -> list[str]:
    """Name each of a run's snapshots: "start", "epoch 3", "step 250", "test run" or "validation after training"."""
    unit = time_unit(stamps)
    names = []
    for stamp, is_apart in zip(stamps, apart_from_training(stamps), strict=True):
        if stamp.stage == "test":
            names.append("test run")
        elif is_apart:
            names.append("validation after training")
        elif stamp.step == 0:
            names.append("start")
        else:
            names.append(f"{unit} {getattr(stamp, unit)}")
    return names


def apart_from_training(stamps: Sequence[Stamp]) -> list[bool]:
    """Mark the test runs, and the validations after the last epoch."""
    last_fit = max((index for index, stamp in enumerate(stamps) if stamp.stage == "fit"), default=len(stamps))
    return [stamp.stage == "test" or index > last_fit for index, stamp in enumerate(stamps)]


def scalar_group(stamps: Sequence[Stamp]) -> str:
    """What the newest snapshot's scalars get before their tags, so that they do not join the curves of training."""
    is_apart = apart_from_training(stamps)
    if all(is_apart) or not is_apart[-1]:
        return ""
    return "test/" if stamps[-1].stage == "test" else "after_training/"


def full_moment(stamp: Stamp, stamps: Sequence[Stamp]) -> str:
    """Name one snapshot of a run with its epoch and its step, as in "epoch 3, step 250"."""
    if stamp not in stamps:
        stamps = [stamp]
    moment = moments(stamps)[stamps.index(stamp)]
    if moment.startswith("step"):
        moment = f"epoch {stamp.epoch}"
    return f"{moment}, step {stamp.step}"
