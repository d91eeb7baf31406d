"""HINT's scalars, pictures and tables."""

import math
from collections.abc import Mapping
from functools import partial
from itertools import compress

import numpy as np
import torch
from PIL import Image, ImageDraw

from hint_lightning.data.colours import resize
from hint_lightning.hint import Curves, History, LayerResult
from hint_lightning.hint.history.layer_changes import has_diverged, layer_similarity
from hint_lightning.hint.measures.localization import METRICS
from hint_lightning.hint.result.profile import Profile
from hint_lightning.hint.stats.image_scores import have_same_images
from hint_lightning.language.naming.neuron_name import neuron_label
from hint_lightning.reporting import hint_tables
from hint_lightning.reporting.drawing import heat_map, image_grid, overlays, to_image
from hint_lightning.reporting.hint_tables import indented
from hint_lightning.reporting.moments import full_moment
from hint_lightning.reporting.names import model_labelled, top_names
from hint_lightning.reporting.reliance import comparable_columns, onset_map, reliance_charts
from hint_lightning.reporting.report import Chart, Picture, Report, Table, tag_part
from hint_lightning.reporting.sankey import sankey
from hint_lightning.storage.snapshot import Snapshot, time_unit

HISTORY = History
_LOGGED = ("readability", "selectivity", "f1", *METRICS)
_HEADLINES = ("probe_accuracy", "readability", "similarity")
_EVERY_TABLE_UP_TO = 30  # snapshots
_MOST_ROWS = 64
_MOST_COLUMNS = 48
_MOST_MASK_ROWS = 12
_MOST_CHARTS = 12
_TILE_SIDE = 84
_HOLDS = "#1a9f4b"


def report(
    snapshot: Snapshot[LayerResult], history: History | None = None, whole_layers: Mapping[str, float] | None = None
) -> Report:
    """Everything to log for one snapshot, given the history that it ends and its `layer_scalars`, if there are any."""
    found = Report({**summary(snapshot), **(whole_layers or {})})
    for layer, result in snapshot.items():
        tag = tag_part(layer)
        title = layer
        if history:
            title += f", {full_moment(snapshot.stamp, history.stamps)}"
        pictures = _pictures(result, title)
        if history:
            curves = history.curves(layer, baseline=True)
            pictures |= _history_pictures(curves, layer, has_reliance=result.has_reliance)
            if _is_emergence_due(curves, snapshot):
                found.slow_tables[f"{tag}/emergence"] = partial(hint_tables.emergence_from, curves, layer)
        found.scalars.update({f"{tag}/{name}": value for name, value in _scalars(result).items()})
        found.pictures.update({f"{tag}/{name}": picture for name, picture in pictures.items()})
        found.tables.update({f"{tag}/{name}": table for name, table in _tables(result, layer).items()})
    if len(snapshot) > 1:
        found.tables["by_layer"] = hint_tables.by_layer(snapshot)
    found.scalars.update(headlines(found.scalars))
    return found


def headlines(scalars: Mapping[str, float]) -> dict[str, float]:
    """Repeat each layer's main curves under tags that come first, since TensorBoard sorts its charts by tag."""
    repeated = {}
    for tag, value in scalars.items():
        layer, _, name = tag.partition("/")
        if name in _HEADLINES:
            repeated[f"_headline/{name}/{layer}"] = value
    return repeated


def _scalars(result: LayerResult) -> dict[str, float]:
    """Of the scores by concept only readability is logged. The others would bury the user's own charts."""
    scalars = {}
    for concept, value in zip(result.concepts, result.scores["readability"].tolist(), strict=True):
        scalars[f"readability/{tag_part(concept)}"] = value
    if result.ablations:
        losses = torch.tensor([ablation.lost for ablation in result.ablations.values()], device="cpu")
        scalars["accuracy_lost"] = float(losses.nanmean())
    return scalars


def _pictures(result: LayerResult, title: str) -> dict[str, Picture]:
    pictures: dict[str, Picture] = {}
    if not result.shapley.isnan().all():
        pictures["shapley"] = Chart(partial(shapley_map, result, title))
        pictures["shapley_sankey"] = Chart(partial(sankey, result, shown_columns(result, 16), title))
    if result.gallery is not None:
        pictures["masks"] = Picture(partial(mask_grid, result, title))
    columns = shown_columns(result, _MOST_CHARTS, among=comparable_columns(result))
    if columns:
        pictures["reliance"] = Chart(partial(reliance_charts, result, columns, title))
    return pictures


def _is_emergence_due(curves: Curves, snapshot: Snapshot[LayerResult]) -> bool:
    """The table takes longer as the run goes on, so a long run gets it less and less often."""
    count = len(curves.stamps)
    is_on_the_curves = curves.stamps[-1] == snapshot.stamp
    return is_on_the_curves and count > 1 and count % math.ceil(count / _EVERY_TABLE_UP_TO) == 0


def _history_pictures(curves: Curves, layer: str, *, has_reliance: bool) -> dict[str, Picture]:
    pictures: dict[str, Picture] = {"history": Chart(partial(history_map, curves, layer))}
    if has_reliance:
        pictures["reliance_history"] = Chart(partial(onset_map, curves, shown_columns(curves, _MOST_ROWS), layer))
    return pictures


def _tables(result: LayerResult, layer: str) -> dict[str, Table]:
    tables = {"top_neurons": hint_tables.top_neurons(result)}
    if result.names:
        tables["names"] = top_names(result)
    if result.ablations:
        tables["ablation"] = hint_tables.ablations(result.ablations, layer)
    return tables


def summary(snapshot: Snapshot[LayerResult]) -> dict[str, float]:
    """Means over the concepts: of the last layer without a layer's name, and of each layer with it."""
    means = {}
    for layer, result in snapshot.items():
        for name in _LOGGED:
            means[name] = means[f"{tag_part(layer)}/{name}"] = float(result.scores[name].nanmean())
    return means


def layer_scalars(snapshot: Snapshot[LayerResult], start: Profile | None) -> dict[str, float]:
    """Each whole layer's probe, dead neurons and similarity to the ``start``. The tags are as in `summary`."""
    profile = Profile.of(snapshot)
    if profile is None:
        return {}
    earlier = start.layers if start and have_same_images(start.images, profile.images) else {}
    scalars = {"model_accuracy": profile.model_accuracy}
    for layer, now in profile.layers.items():
        values = {"probe_accuracy": math.nan, "similarity": math.nan, "dead_neurons": math.nan}
        if not has_diverged(now):
            values["probe_accuracy"] = now.score
            values["dead_neurons"] = float(now.is_dead.sum())
        if layer in earlier:
            values["similarity"] = layer_similarity(earlier[layer], now)
        scalars |= values
        scalars |= {f"{tag_part(layer)}/{name}": value for name, value in values.items()}
    return scalars


def readability(snapshot: Snapshot[LayerResult]) -> dict[str, float]:
    """The scalars of readability alone, with which the baseline starts those curves."""
    return {tag: value for tag, value in report(snapshot).scalars.items() if "readability" in tag.split("/")[:2]}


def shown_columns(result: LayerResult | Curves, limit: int, among: list[int] | None = None) -> list[int]:
    """Keep the broadest concepts, of all or ``among`` some, where a picture has no space for all."""
    sizes = result.hierarchy.membership(result.hierarchy.concepts).sum(0)
    columns = range(len(sizes)) if among is None else among
    broadest = sizes[list(columns)].argsort(descending=True, stable=True)[:limit]
    return sorted(columns[place] for place in broadest)


def shapley_map(result: LayerResult, title: str) -> Image.Image:
    """Concepts against their best neurons, grouped by the concept that each neuron matters most to."""
    columns = shown_columns(result, _MOST_ROWS)
    values = result.shapley[:, columns]
    shares = values / values.sum(0).clamp_min(1e-30)
    known = shares[:, ~shares.isnan().any(0)]
    by_rank = known.argsort(dim=0, descending=True, stable=True)[:_MOST_COLUMNS].flatten().tolist()
    rows = list(dict.fromkeys(by_rank))[:_MOST_COLUMNS]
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
        width=16 * _MOST_COLUMNS,
    )


def mask_grid(result: LayerResult, title: str) -> Image.Image:
    """Held-out images, their responsible regions, and a row of masks for each of the broadest concepts."""
    gallery = result.gallery
    if gallery is None:
        raise ValueError(f"{result.layer} has no masks.")
    images = [to_image(pixels, _TILE_SIDE) for pixels in gallery.images]
    columns = shown_columns(result, _MOST_MASK_ROWS)
    size = images[0].height, images[0].width
    maps = torch.stack([resize(gallery.regions[None], size)[0], *(gallery.masks(column, size) for column in columns)])
    drawn = [overlays(image, own) for image, own in zip(images, maps.unbind(1), strict=True)]
    undefined = maps.sum((2, 3)).isnan().tolist()
    rows = []
    for row, gaps in enumerate(undefined):
        rows.append([None if gap else tiles[row] for gap, tiles in zip(gaps, drawn, strict=True)])
    labels = indented(result.hierarchy, columns)
    fires = "where each concept's classifier fires."
    if result.regions == "saliency":
        labels.insert(0, "responsible region")
        fires = f"the region that the image's own label depends on (second row), and {fires}"
    elif gallery.holds is not None:
        del rows[0]
        fires += " A green corner: the image's labels include the concept."
        for tiles, holds in zip(rows, gallery.holds[columns].tolist(), strict=True):
            for tile in filter(None, compress(tiles, holds)):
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
    columns = shown_columns(curves, _MOST_ROWS)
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
    if len(columns) == total:
        return model_labelled(result)
    return f" The {len(columns)} broadest of {total} concepts are shown.{model_labelled(result)}"
