"""HINT's scalars, pictures and tables."""

from functools import partial
from itertools import compress

import numpy as np
import torch
from PIL import Image, ImageDraw

from hint_lightning.core.colours import resize
from hint_lightning.core.snapshot import Snapshot, time_unit
from hint_lightning.hint import Curves, History, LayerResult
from hint_lightning.hint.localization import METRICS
from hint_lightning.hint.names import neuron_label
from hint_lightning.reporting import hint_tables
from hint_lightning.reporting.drawing import heat_map, image_grid, overlays, to_image
from hint_lightning.reporting.hint_tables import indented
from hint_lightning.reporting.moments import full_moment
from hint_lightning.reporting.names import model_labelled, top_names
from hint_lightning.reporting.reliance import comparable_columns, onset_map, reliance_charts
from hint_lightning.reporting.report import Picture, Report, tag_part
from hint_lightning.reporting.sankey import sankey

HISTORY = History
_LOGGED = ("readability", "selectivity", "f1", *METRICS)
_ROWS, _COLUMNS, _MASK_ROWS, _TILE, _CHARTS = 64, 48, 12, 84, 12
_HOLDS = "#1a9f4b"


def report(snapshot: Snapshot[LayerResult], history: History | None = None) -> Report:
    """Everything to log for one snapshot; with the history that it ends, a picture of that too."""
    found = Report(summary(snapshot))
    for layer, result in snapshot.items():
        tag, title = tag_part(layer), f"{layer}, {full_moment(snapshot.stamp, history.stamps)}" if history else layer
        for name in _LOGGED:
            values = zip(result.concepts, result.scores[name].tolist(), strict=True)
            found.scalars.update({f"{tag}/{name}/{tag_part(concept)}": value for concept, value in values})
        for concept, ablation in result.ablations.items():
            found.scalars[f"{tag}/accuracy_lost/{tag_part(concept)}"] = ablation.lost
        if not result.shapley.isnan().all():
            found.pictures[f"{tag}/shapley"] = Picture(partial(shapley_map, result, title))
            found.pictures[f"{tag}/shapley_sankey"] = Picture(partial(sankey, result, shown_columns(result, 16), title))
        if result.gallery is not None:
            found.pictures[f"{tag}/masks"] = Picture(partial(mask_grid, result, title))
        if columns := shown_columns(result, _CHARTS, among=comparable_columns(result)):
            found.pictures[f"{tag}/reliance"] = Picture(partial(reliance_charts, result, columns, title))
        if history:
            curves = history.curves(layer, baseline=True)
            found.pictures[f"{tag}/history"] = Picture(partial(history_map, curves, layer))
            if result.has_reliance:
                onsets = partial(onset_map, curves, shown_columns(curves, _ROWS), layer)
                found.pictures[f"{tag}/reliance_history"] = Picture(onsets)
        found.tables[f"{tag}/top_neurons"] = hint_tables.top_neurons(result)
        if result.names:
            found.tables[f"{tag}/names"] = top_names(result)
        if result.ablations:
            found.tables[f"{tag}/ablation"] = hint_tables.ablations(result.ablations, layer)
    if len(snapshot) > 1:
        found.tables["by_layer"] = hint_tables.by_layer(snapshot)
    return found


def summary(snapshot: Snapshot[LayerResult]) -> dict[str, float]:
    """Means over the concepts: of the last layer without a layer's name, and of each layer with it."""
    means = {name: float(snapshot.result.scores[name].nanmean()) for name in _LOGGED}
    for layer, result in snapshot.items():
        means |= {f"{tag_part(layer)}/{name}": float(result.scores[name].nanmean()) for name in _LOGGED}
    return means


def readability(snapshot: Snapshot[LayerResult]) -> dict[str, float]:
    """The scalars of readability alone, with which the baseline starts those curves."""
    return {tag: value for tag, value in report(snapshot).scalars.items() if "readability" in tag.split("/")[:2]}


def shown_columns(result: LayerResult | Curves, limit: int, among: list[int] | None = None) -> list[int]:
    """Keep the broadest concepts, of all or ``among`` some, where a picture has no room for all."""
    sizes = result.hierarchy.membership(result.hierarchy.concepts).sum(0)
    columns = range(len(sizes)) if among is None else among
    return sorted(columns[place] for place in sizes[list(columns)].argsort(descending=True, stable=True)[:limit])


def shapley_map(result: LayerResult, title: str) -> Image.Image:
    """Concepts against their best neurons, grouped by the concept that each neuron matters most to."""
    columns = shown_columns(result, _ROWS)
    values = result.shapley[:, columns]
    shares = values / values.sum(0).clamp_min(1e-30)
    known = shares[:, ~shares.isnan().any(0)]
    by_rank = known.argsort(dim=0, descending=True, stable=True)[:_COLUMNS].flatten().tolist()
    rows = list(dict.fromkeys(by_rank))[:_COLUMNS]
    rows.sort(key=lambda row: (int(known[row].argmax()), -float(known[row].max())))
    signed = 100 * (shares * result.signs[:, columns])[rows].T
    limit = max(1e-3, float(signed.nan_to_num(0).abs().max())) if rows else 1.0
    return heat_map(
        signed,
        title=f"Shapley values: {title}",
        note=f"Columns are the top {len(rows)} of {len(result.neurons)} neurons by Shapley value, as channel indices. "
        f"Red speaks for a concept and blue against it.{_cut_note(columns, result)}",
        row_labels=indented(result.hierarchy, columns),
        column_labels=[neuron_label(result.neurons[row], result.names) for row in rows],
        limits=(-limit, limit),
        legend="% of the concept's total Shapley value",
        colours="RdBu_r",
        width=16 * _COLUMNS,
    )


def mask_grid(result: LayerResult, title: str) -> Image.Image:
    """Held-out images, their responsible regions, and a row of masks for each of the broadest concepts."""
    gallery = result.gallery
    if gallery is None:
        raise ValueError(f"{result.layer} has no masks.")
    images = [to_image(pixels, _TILE) for pixels in gallery.images]
    columns = shown_columns(result, _MASK_ROWS)
    size = images[0].height, images[0].width
    maps = torch.stack([resize(gallery.regions[None], size)[0], *(gallery.masks(column, size) for column in columns)])
    drawn = [overlays(image, own) for image, own in zip(images, maps.unbind(1), strict=True)]
    undefined = maps.sum((2, 3)).isnan().tolist()
    rows = [
        [None if gap else tiles[row] for gap, tiles in zip(gaps, drawn, strict=True)]
        for row, gaps in enumerate(undefined)
    ]
    labels, fires = indented(result.hierarchy, columns), "where each concept's classifier fires."
    if result.regions == "saliency":
        labels, fires = (
            ["responsible region", *labels],
            f"the region that the image's own label depends on (second row), and {fires}",
        )
    if result.regions != "saliency" and gallery.holds is not None:
        rows, fires = rows[1:], f"{fires} A green corner: the image's labels include the concept."
        for row, holds in zip(rows, gallery.holds[columns].tolist(), strict=True):
            for tile in filter(None, compress(row, holds)):
                ImageDraw.Draw(tile).polygon([(0, 0), (13, 0), (0, 13)], _HOLDS, "white")
    return image_grid(
        [images, *rows],
        title=f"Concept masks: {title}",
        note=f"Held-out images. Bright and outlined: {fires}{_cut_note(columns, result)}",
        row_labels=["image", *labels],
        column_labels=result.gallery_labels,
    )


def history_map(curves: Curves, layer: str) -> Image.Image:
    """Readability by concept and snapshot. It holds the whole run, as TensorBoard keeps only ten images a tag."""
    columns = shown_columns(curves, _ROWS)
    rows = np.linspace(0, len(curves.stamps) - 1, min(760, len(curves.stamps))).round().astype(int)
    return heat_map(
        curves.headline()[rows][:, columns].T,
        title=f"{curves.measure.capitalize()} by {time_unit(curves.stamps)}: {layer}",
        note="How well each concept can be told from the other classes by this layer. Grey is undefined."
        f"{_cut_note(columns, curves)}",
        row_labels=indented(curves.hierarchy, columns),
        column_labels=[curves.label(row) for row in rows.tolist()],
        limits=(0.5, 1),
        legend="held-out ROC area; 0.5 is chance",
    )


def _cut_note(columns: list[int], result: LayerResult | Curves) -> str:
    total = len(result.hierarchy.concepts)
    cut = f" The {len(columns)} broadest of {total} concepts are shown." if len(columns) < total else ""
    return cut + model_labelled(result)
