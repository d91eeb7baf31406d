"""Matplotlib figures for a paper. They are made without pyplot, so the user's backend is not involved."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, fontManager
from matplotlib.text import Text
from matplotlib.ticker import MaxNLocator

from hint_lightning.core.errors import ConfigurationError, unknown_name
from hint_lightning.hint import Curves, History
from hint_lightning.hint.history.seeds import Groups, all_concepts, grouped_curves, values_of
from hint_lightning.reporting.drawing import shortened
from hint_lightning.reporting.fonts import drawable, font_with
from hint_lightning.reporting.hint import shown_columns
from hint_lightning.reporting.report import counted

_PANELS = 12
_IN_A_ROW = 4
_COLOURS = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"  # safe for the colour-blind


def plot_history(
    history_or_groups: History | Groups, layer: str, concepts: str | Sequence[str] | None = None
) -> Figure:
    """Draw readability over training, with a panel for each concept.

    One run is drawn with its 95% intervals. A group is drawn as its mean, in a band from its lowest to its highest
    seed, at the times that all its seeds have.

    Args:
        history_or_groups: A history, or a mapping from a group's name to the histories of its seeds.
        layer: The layer's name.
        concepts: By default, the twelve broadest.

    Example:
        >>> from hint_lightning import HintCallback, plot_history
        >>> from hint_lightning.synthetic import toy
        >>> hint = HintCallback("net.colours", toy.HIERARCHY)
        >>> toy.fit(hint)
        >>> figure = plot_history(hint.history, "net.colours", ["warm", "cool"])
        >>> len(figure.axes)
        2
        >>> figure.savefig("readability.png")
    """
    if isinstance(history_or_groups, History):
        groups = grouped_curves({"": history_or_groups}, layer)
    else:
        groups = grouped_curves(history_or_groups, layer)
    runs = [run for own in groups.values() for run in own]
    measure = "readability" if all(run.has_readability for run in runs) else "selectivity"
    unit = "epoch" if all(map(_ends_epochs, runs)) else "step"
    names = _chosen(runs[0], concepts)
    known = all_concepts(groups)
    for name in names:
        if name not in known:
            raise unknown_name("concept", name, known)
    across = min(_IN_A_ROW, len(names))
    down = math.ceil(len(names) / across)
    figure = Figure(figsize=(max(4.5, 2.3 * across), 1.8 * down + 1.1), layout="constrained")
    panels = [figure.add_subplot(down, across, place + 1) for place in range(len(names))]
    lowest = 0.5
    for place, (group, own) in enumerate(groups.items()):
        times, middle, low, high = _band(group, own, measure, names, unit)
        colour = _COLOURS[place % len(_COLOURS)]
        dashes = ("-", "--", ":")[place // len(_COLOURS) % 3]
        marker = "." if len(times) < 20 else None
        lowest = np.fmin.reduce(low, axis=None, initial=lowest)
        for column, panel in enumerate(panels):
            panel.plot(times, middle[:, column], marker=marker, color=colour, ls=dashes)
            panel.fill_between(times, low[:, column], high[:, column], color=colour, alpha=0.2, lw=0)
    for place, (panel, name) in enumerate(zip(panels, names, strict=True)):
        _finish(panel, name, lowest, is_first_in_row=place % across == 0)
    figure.supxlabel(f"{unit}s trained", fontsize=10)
    figure.supylabel(f"{measure} in {layer}", fontsize=10, parse_math=False)
    if not isinstance(history_or_groups, History):
        _add_legend(figure, [f"{name} ({counted(len(own), 'seed')})" for name, own in groups.items()])
    for text in figure.findobj(Text):
        _find_fonts(text)
    return figure


def _add_legend(figure: Figure, labels: list[str]) -> None:
    lines = figure.axes[0].lines[: len(labels)]
    legend = figure.legend(lines, labels, loc="outside upper center", ncols=3, frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)


def _find_fonts(text: Text) -> None:
    """Let a name that DejaVu Sans cannot spell fall back on the fonts that the logged pictures use."""
    if text.get_text().isascii():
        return
    words = drawable(text.get_text())
    text.set_text(words)
    known = {entry.fname for entry in fontManager.ttflist}
    paths = sorted({str(font_with(letter)) for letter in words})
    for path in set(paths) - known:  # matplotlib's own list may be older than the font
        fontManager.addfont(path)
    text.set_fontfamily([*text.get_fontfamily(), *(FontProperties(fname=path).get_name() for path in paths)])


def _chosen(first: Curves, concepts: str | Sequence[str] | None) -> list[str]:
    if concepts is None:
        return [first.hierarchy.concepts[column] for column in shown_columns(first, _PANELS)]
    if not len(concepts):
        raise ConfigurationError("concepts must name at least one concept, or be None.")
    names = [concepts] if isinstance(concepts, str) else concepts
    return [first.hierarchy.resolve(name) if name in first.hierarchy else name for name in names]


def _band(group: str, runs: list[Curves], measure: str, names: list[str], unit: str) -> tuple[np.ndarray, ...]:
    """The times, and the ``(times, concepts)`` middle, lower and upper lines."""
    rows = [{_time(run, row, unit): row for row in range(len(run.stamps))} for run in runs]
    times = sorted(set(rows[0]).intersection(*rows))
    if not times:
        raise ConfigurationError(f"The runs of group {group!r} have no snapshot after the same number of {unit}s.")
    shared_rows = [[own[time] for time in times] for own in rows]
    if len(runs) == 1:
        lines = [measure, "low", "high"]
        if measure == "readability":
            lines = [measure, "readability_low", "readability_high"]
        return np.array(times), *(values_of(runs[0], line, names)[shared_rows[0]] for line in lines)
    values = np.stack([values_of(run, measure, names)[own] for run, own in zip(runs, shared_rows, strict=True)])
    return np.array(times), values.mean(0), values.min(0), values.max(0)


def _ends_epochs(run: Curves) -> bool:
    """Whether each snapshot came after whole epochs, all of one length."""
    trained = [stamp for stamp, index in zip(run.stamps, run.indices, strict=True) if stamp.step and index >= 0]
    return len({stamp.step / (stamp.epoch + 1) for stamp in trained}) <= 1


def _time(run: Curves, row: int, unit: str) -> int:
    """How much training came before a row. A snapshot of ``fit`` follows its epoch, and the baseline does not."""
    stamp = run.stamps[row]
    if unit == "step":
        return stamp.step
    if stamp.step > 0 and run.indices[row] >= 0:
        return stamp.epoch + 1
    return stamp.epoch


def _finish(panel: Axes, name: str, lowest: float, *, is_first_in_row: bool) -> None:
    panel.set_title(shortened(name, 28), fontsize=10, parse_math=False)
    panel.axhline(0.5, color="0.6", lw=0.8, ls=":")
    panel.set_ylim(lowest - 0.02, 1.02)
    panel.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    panel.tick_params(labelsize=8, labelleft=is_first_in_row)
    panel.spines[["top", "right"]].set_visible(False)
