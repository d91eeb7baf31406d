"""Groups of runs that differ only in their seed. Is a difference between groups more than seeds make?"""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch

from hint_lightning.core.errors import ConfigurationError
from hint_lightning.hint.history.curves import Curves
from hint_lightning.hint.history.history import History
from hint_lightning.hint.stats.changes import ALIKE_WITHIN, LEAST_CHANGE, WITHOUT_READABILITY, discoveries

if TYPE_CHECKING:
    import pandas

Groups = Mapping[str, History | Iterable[History]]


def grouped_curves(groups: Groups, layer: str) -> dict[str, list[Curves]]:
    """Check what the user gave as groups, and give each run's curves, from its baseline on."""
    if not isinstance(groups, Mapping) or not groups:
        raise ConfigurationError(f"groups must map names to lists of histories, one for each seed; got {groups!r:.80}.")
    curves = {}
    for name, given in groups.items():
        runs: list[object] = [given]
        if isinstance(given, Iterable) and not isinstance(given, History | str):
            runs = list(given)
        histories = [run for run in runs if isinstance(run, History)]
        if not runs or len(histories) < len(runs):
            raise ConfigurationError(
                f"Group {name!r} must list HINT histories, as load_history gives; got {runs!r:.80}."
            )
        curves[str(name)] = [history.curves(layer, baseline=True) for history in histories]
    return curves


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

    curves = grouped_curves(groups, layer)
    if len(curves) < 2:
        raise ConfigurationError(f"compare_runs needs at least two groups; got only {next(iter(curves))!r}.")
    concepts = all_concepts(curves)
    ends = [np.stack([values_of(run, "readability", concepts)[-1] for run in runs]) for runs in curves.values()]
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # what is undefined becomes "unknown"
        test = _analyse_variance(ends)
    if all(run.has_readability for runs in curves.values() for run in runs):
        judged = [test.verdict(column) for column in range(len(concepts))]
    else:
        judged = [("unknown", WITHOUT_READABILITY)] * len(concepts)

    table = pandas.DataFrame(index=pandas.Index(concepts, name="concept"))
    for row, name in enumerate(curves):
        table[f"{name} mean"] = test.means[row]
        table[f"{name} std"] = test.spreads[row]
        table[f"{name} seeds"] = test.counts[row]
    table["best"] = [None if np.isnan(means).any() else list(curves)[means.argmax()] for means in test.means.T]
    table["difference"] = test.differences
    table["seed_std"] = test.within
    table["p_value"] = test.p_values
    table["verdict"] = [verdict for verdict, _ in judged]
    table["reason"] = [reason for _, reason in judged]
    return table


@dataclass(frozen=True)
class _GroupTest:
    """An analysis of variance for each concept. The first three fields are ``(groups, concepts)``.

    Attributes:
        counts: How many of a group's seeds measured the concept.
        means: Their mean.
        spreads: Their standard deviation.
        differences: The best group's mean less the worst's.
        within: The standard deviation of seeds, pooled over the groups.
        margins: Half the width of a difference's 95% interval.
        p_values: Before the correction for many concepts.
        is_discovery: Whether the p-value stands after that correction.
    """

    counts: np.ndarray
    means: np.ndarray
    spreads: np.ndarray
    differences: np.ndarray
    within: np.ndarray
    margins: np.ndarray
    p_values: np.ndarray
    is_discovery: np.ndarray

    def verdict(self, column: int) -> tuple[str, str]:
        """One concept's verdict, and its reason."""
        fewest = self.counts[:, column].min()
        if fewest == 0:
            return "unknown", "a group did not measure it"
        if fewest == 1:
            return "unknown", "a group has only one seed, so their spread is unknown"
        difference = self.differences[column]
        figures = f"the groups differ by {difference:.3f}, and seeds by {self.within[column]:.3f}"
        if self.is_discovery[column] and difference >= LEAST_CHANGE:
            return "different", f"{figures}: more than seeds would give"
        if difference + self.margins[column] > ALIKE_WITHIN:
            return "unknown", f"{figures}: too few seeds to tell"
        if self.is_discovery[column]:
            return "alike", f"{figures}: less than {LEAST_CHANGE}"
        return "alike", f"{figures}: as seeds might give"


def _analyse_variance(groups: list[np.ndarray]) -> _GroupTest:
    """Test groups of ``(seeds, concepts)`` values, in which NaN is a value that was not measured."""
    from scipy import stats

    counts = np.stack([(~np.isnan(values)).sum(0) for values in groups])
    means = np.stack([np.nanmean(values, 0) for values in groups])
    spreads = np.stack([np.nanstd(values, 0, ddof=1) for values in groups])
    freedom = counts.sum(0) - len(groups)
    within = np.where(counts.min(0) > 1, np.sqrt(((counts - 1) * spreads**2).sum(0) / freedom), np.nan)
    overall_mean = (counts * means).sum(0) / counts.sum(0)
    between = (counts * (means - overall_mean) ** 2).sum(0) / (len(groups) - 1)
    p_values = stats.f.sf(between / np.maximum(within, 1e-12) ** 2, len(groups) - 1, freedom)
    return _GroupTest(
        counts=counts,
        means=means,
        spreads=spreads,
        differences=means.max(0) - means.min(0),
        within=within,
        margins=stats.t.ppf(0.975, freedom) * within * np.sqrt(2 / counts.min(0)),
        p_values=p_values,
        is_discovery=discoveries(torch.from_numpy(p_values)).numpy(),
    )
