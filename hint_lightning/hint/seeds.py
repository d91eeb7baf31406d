"""Groups of runs that differ only in their seed. Is a difference between groups more than seeds make?"""

import warnings
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import numpy as np
import torch

from hint_lightning.core.errors import ConfigurationError, warn
from hint_lightning.hint.changes import ALIKE_WITHIN, LEAST_CHANGE, discoveries
from hint_lightning.hint.curves import WITHOUT_READABILITY, Curves
from hint_lightning.hint.history import History

if TYPE_CHECKING:
    import pandas

Groups = Mapping[str, History | Iterable[History]]


def grouped_curves(groups: Groups, layer: str) -> tuple[dict[str, list[Curves]], str]:
    """Give each run's curves, and the measure that all of them have."""
    if not isinstance(groups, Mapping) or not groups:
        raise ConfigurationError(f"groups must map names to lists of histories, one for each seed; got {groups!r:.80}.")
    curves = {}
    for name, runs in groups.items():
        runs = list(runs) if isinstance(runs, Iterable) and not isinstance(runs, History | str) else [runs]
        if not runs or not all(isinstance(run, History) for run in runs):
            raise ConfigurationError(
                f"Group {name!r} must list HINT histories, as load_history gives; got {runs!r:.80}."
            )
        curves[str(name)] = [run.curves(layer, baseline=True) for run in runs]
    if all(run.measure == "readability" for runs in curves.values() for run in runs):
        return curves, "readability"
    warn(WITHOUT_READABILITY)
    return curves, "selectivity"


def values_of(curves: Curves, measure: str, concepts: list[str]) -> np.ndarray:
    """``(snapshots, concepts)``: a run's scores for these concepts, with NaN for those that it lacks."""
    columns = {name: column for column, name in enumerate(curves.hierarchy.concepts)}
    padded = np.pad(curves.scores[measure].double().numpy(), ((0, 0), (0, 1)), constant_values=np.nan)
    return padded[:, [columns.get(name, -1) for name in concepts]]


def all_concepts(curves: Mapping[str, list[Curves]]) -> list[str]:
    """The concepts of any run."""
    return list(dict.fromkeys(name for runs in curves.values() for run in runs for name in run.hierarchy.concepts))


def compare_runs(groups: Groups, layer: str) -> "pandas.DataFrame":
    """Say for each concept whether groups of runs end with different readability, beyond what seeds explain.

    The test is a one-way analysis of variance with a run as its unit, and the false discovery rate over the concepts
    is held at 5%. Runs that share their validation images give a verdict about those images.

    Args:
        groups: Maps a name to the histories of its seeds, as in ``{"adam": [a0, a1, a2], "sgd": [s0, s1, s2]}``.
        layer: The layer's name in all of them.

    Returns:
        A row for each concept, with each group's ``"<name> mean"``, ``"<name> std"`` and ``"<name> seeds"``; the
        ``best`` group; the ``difference`` between the best and the worst; ``seed_std``, the spread within groups; the
        ``p_value``; a ``verdict`` of ``"different"``, ``"alike"`` or ``"unknown"``; and its ``reason``.

    Example:
        >>> from hint_lightning import HintCallback, compare_runs
        >>> from hint_lightning.synthetic import toy
        >>> def run(rate, seed):
        ...     hint = HintCallback("net.colours", dirpath=f"runs/{rate}-{seed}", every_n_epochs=2, baseline=False)
        ...     toy.fit(hint, learning_rate=rate, seed=seed)
        ...     return hint.history
        >>> groups = {"trained": [run(0.05, 0), run(0.05, 1)], "frozen": [run(0, 0), run(0, 1)]}
        >>> compare_runs(groups, "net.colours").loc["red", ["best", "verdict"]].tolist()
        ['trained', 'different']
    """
    import pandas
    from scipy import stats

    curves, measure = grouped_curves(groups, layer)
    if len(curves) < 2:
        raise ConfigurationError(f"compare_runs needs at least two groups; got only {next(iter(curves))!r}.")
    concepts = all_concepts(curves)
    last = {name: np.stack([values_of(run, measure, concepts)[-1] for run in runs]) for name, runs in curves.items()}
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # what is undefined becomes "unknown"
        counts = np.stack([(~np.isnan(values)).sum(0) for values in last.values()])
        means = np.stack([np.nanmean(values, 0) for values in last.values()])
        spreads = np.stack([np.nanstd(values, 0, ddof=1) for values in last.values()])
        freedom = counts.sum(0) - len(last)
        within = np.where(counts.min(0) > 1, np.sqrt(((counts - 1) * spreads**2).sum(0) / freedom), np.nan)
        between = (counts * (means - (counts * means).sum(0) / counts.sum(0)) ** 2).sum(0) / (len(last) - 1)
        p_values = stats.f.sf(between / np.maximum(within, 1e-12) ** 2, len(last) - 1, freedom)
        margins = stats.t.ppf(0.975, freedom) * within * np.sqrt(2 / counts.min(0))
    differences, found = means.max(0) - means.min(0), discoveries(torch.from_numpy(p_values)).tolist()
    verdicts, reasons = zip(*map(_verdict, differences, within, margins, found, counts.min(0)), strict=True)
    columns = {
        f"{name} {what}": values[row]
        for row, name in enumerate(last)
        for what, values in (("mean", means), ("std", spreads), ("seeds", counts))
    }
    best = [None if np.isnan(own).any() else list(last)[own.argmax()] for own in means.T]
    columns |= {"best": best, "difference": differences, "seed_std": within, "p_value": p_values}
    return pandas.DataFrame(columns | {"verdict": verdicts, "reason": reasons}, pandas.Index(concepts, name="concept"))


def _verdict(difference: float, within: float, margin: float, is_discovery: bool, fewest: int) -> tuple[str, str]:
    if fewest < 2:
        return (
            "unknown",
            "a group has only one seed, so their spread is unknown" if fewest else "a group did not measure it",
        )
    course = f"the groups differ by {difference:.3f}, and seeds by {within:.3f}"
    if is_discovery and difference >= LEAST_CHANGE:
        return "different", f"{course}: more than seeds would give"
    if difference + margin > ALIKE_WITHIN:
        return "unknown", f"{course}: too few seeds to tell"
    return "alike", f"{course}: " + (f"less than {LEAST_CHANGE}" if is_discovery else "as seeds might give")
