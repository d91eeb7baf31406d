"""Choose a network's layers when the user names none."""

from itertools import groupby, takewhile

from torch import nn

from hint_lightning.core.errors import ConfigurationError
from hint_lightning.model.hooks import split_call
from hint_lightning.model.layout.layers import LayerInfo, Trace

_CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)
_POOLINGS = (nn.AdaptiveAvgPool1d, nn.AdaptiveAvgPool2d, nn.AdaptiveAvgPool3d, nn.AdaptiveMaxPool2d)
_NAME_ONE = "Name one with layers=[...], and give its layout with layouts= if asked to."


def last_stages(trace: Trace, count: int = 3, *, with_others: bool = False) -> list[str]:
    """Name the outputs of the last ``count`` stages, and ``with_others`` of the earlier ones too.

    A stage is a stretch of the main path that has weights and keeps one resolution. Where the last stage is a stack
    of like blocks and there are too few stages, as in a vision transformer, that stack is cut into equal parts.
    """
    usable = [info for info in trace.layers if info.maps and info.has_gradient and info.view == 0]
    spatial = [info for info in usable if _grid(info) != (1, 1)]
    hidden = [info for info in usable if info.maps != (trace.logits, 1, 1)]
    if spatial:
        path = _main_path(spatial)
        path += [info for info in _shrunk_stage(hidden) if info.is_cut or not path[-1].is_cut]
        stages = [list(run) for _, run in groupby(path, key=_grid)]
    else:
        path = _main_path(hidden)
        stages = [list(run) for _, run in groupby(path, key=lambda info: info.maps)]
    ends: list[LayerInfo] = []
    for index, stage in enumerate(stages):
        if index == 0 or any(_has_weights(info.module) for info in stage if not _holds(info, ends)):
            ends.append(_stage_end([info for info in stage if not _holds(info, ends)] or stage))
    if not ends:
        raise ConfigurationError(f"Found no hidden layer that the logits depend on. {trace.obstacle or _NAME_ONE}")
    ends[-1:] = _in_parts(stages[-1], count - len(ends) + 1) or ends[-1:]
    names = [_outermost(info, ends[-count:], path).name for info in ends[-count:]]
    if with_others:
        others = {_outermost(info, ends, path).name for info in ends[:-count]}
        others.update(info.name for info in _blocks_after_stem(stages))
        names = [info.name for info in path if info.name in others or info.name in names]
    return names


def largest_stages(trace: Trace, count: int = 3, *, with_others: bool = False, needs_grid: bool = False) -> list[str]:
    """Name the outputs of the ``count`` stages with the most weights, for a model whose output is not read.

    In a backbone these are the last stages, and in a U-Net those around its narrowest point. A model with a
    ``backbone`` keeps to that. Here a stage is a stretch of modules whose outputs have one shape.

    Args:
        trace: The model's.
        count: How many.
        with_others: Name the smaller stages too, all in the order in which they run.
        needs_grid: Pass over a stage that has shrunk to one position.
    """
    layers = [info for info in trace.layers if info.view == 0]
    for part in ("backbone", "backbone.body"):
        layers = [info for info in layers if f".{part}." in f".{info.name}" and info.maps] or layers
    usable = [info for info in layers if info.maps]
    shrunk = [] if needs_grid else _shrunk_stage(usable)
    usable = [info for info in usable if _grid(info) != (1, 1)] + shrunk or usable
    stages = [list(run) for _, run in groupby(_outer_parts(usable), key=lambda info: info.maps)]
    stages = [stage for stage in stages if _weights(stage)] or stages
    others = _blocks_after_stem(stages)
    if len(stages) > 1 and len(stages[-1]) == 1 and not _is_block(stages[-1][0]):
        (lone,) = stages.pop()  # a lone layer at the end gives the model's answer,
        if _products(layers[layers.index(lone) + 1 :]):  # or else it is no more than a small stage
            others.append(lone)
    if not stages:
        raise ConfigurationError(f"Found no hidden layer with a known layout. {trace.obstacle or _NAME_ONE}")
    stages.sort(key=_weights)
    largest = stages[-count:]
    ends = [_stage_end(stage) for stage in largest[:-1]]
    inner = [info for part in largest[-1] for info in (*_inside(part, usable[: usable.index(part)]), part)]
    alike = [info for info in inner if info.maps == inner[-1].maps]
    ends += _in_parts(alike, count - len(ends)) or [_stage_end(largest[-1])]
    if with_others:
        ends += [*map(_stage_end, stages[:-count]), *others]
    return [info.name for info in usable if any(info is end for end in ends)]


def _blocks_after_stem(stages: list[list[LayerInfo]]) -> list[LayerInfo]:
    """The end of the blocks that keep the shape of the stem's output, as in ConvNeXt, where the stem ends the stage."""
    if len(stages) < 2:
        return []
    stem = _stage_end(stages[0])
    later = stages[0][stages[0].index(stem) + 1 :]
    blocks = [info for info in later if _is_block(info) and info.maps == stem.maps and not _holds(info, [stem])]
    return [_stage_end(blocks)] if blocks else []


def _shrunk_stage(layers: list[LayerInfo]) -> list[LayerInfo]:
    """The layers of a last stage whose grid has shrunk to one position, as on small images; usually none.

    It differs from a head in that it still convolves over neighbours, or is built of the same blocks as the rest.
    """
    spatial = [place for place, info in enumerate(layers) if _grid(info) != (1, 1)]
    if not spatial:
        return []
    earlier = layers[: spatial[-1] + 1]
    blocks = {type(info.module) for info in earlier if _is_block(info)} - {nn.Sequential}
    stage: list[LayerInfo] = []
    for info in layers[spatial[-1] + 1 :]:
        is_head = info.layout.kind == "flat" or isinstance(info.module, _POOLINGS)
        if is_head and stage and info.is_cut:
            break
        if not is_head and not _holds(info, earlier[:1]):
            stage.append(info)
    own = [place for place, info in enumerate(stage) if _sees_neighbours(info.module) or type(info.module) in blocks]
    if not own:
        return []
    width = stage[own[-1]].maps
    is_in_block = [_holds(info, [stage[own[-1]]]) for info in stage]
    end = max(place for place in range(len(stage)) if place == own[-1] or is_in_block[place])
    return stage[: end + 1] + list(takewhile(lambda info: info.maps == width, stage[end + 1 :]))


def _sees_neighbours(module: nn.Module) -> bool:
    return isinstance(module, _CONVOLUTIONS) and max(module.kernel_size) > 1


def _outer_parts(layers: list[LayerInfo]) -> list[LayerInfo]:
    """The outermost modules, but in place of one that holds several stages or nearly all weights, those inside it."""
    parts: list[LayerInfo] = []
    total = _weights(layers)
    for place, info in enumerate(layers):
        inside = _inside(info, layers[:place])
        is_whole = _weights([info]) >= 0.9 * total and _products(inside) > 1
        if len({_grid(other) for other in (*inside, info)}) < 3 and not is_whole:
            parts = [part for part in parts if not any(part is other for other in inside)] + [info]
    return parts


def _inside(info: LayerInfo, earlier: list[LayerInfo]) -> list[LayerInfo]:
    """The calls that ran within one, which are those that finished just before it."""
    prefix = f"{split_call(info.name)[0]}."
    return list(takewhile(lambda other: other.name.startswith(prefix), reversed(earlier)))[::-1]


def _weights(layers: list[LayerInfo]) -> int:
    return sum(weight.numel() for weight in {weight for info in layers for weight in info.module.parameters()})


def _products(layers: list[LayerInfo]) -> int:
    return sum(any(weight.ndim > 1 for weight in info.module.parameters(recurse=False)) for info in layers)


def _in_parts(stage: list[LayerInfo], count: int) -> list[LayerInfo]:
    """The ends of up to ``count`` equal parts of a stack of like blocks; none if there is nothing to cut."""
    blocks = _repeated_blocks(stage)
    parts = min(count, len(blocks))
    return [blocks[len(blocks) * (part + 1) // parts - 1] for part in range(parts)] if parts > 1 else []


def _stage_end(stage: list[LayerInfo]) -> LayerInfo:
    """The last of the outermost blocks, which passes over a final norm, a permutation or the next stage's start."""
    blocks = [info for info in stage if _is_block(info)]
    return min(reversed(blocks or stage), key=lambda info: info.name.count("."))


def _outermost(end: LayerInfo, ends: list[LayerInfo], path: list[LayerInfo]) -> LayerInfo:
    """Prefer the name of a module that finishes with ``end`` and holds none of the other ends."""
    others = [info for info in ends if info is not end]
    for info in path[path.index(end) + 1 :]:
        if not _holds(info, [end]) or _holds(info, others) or info.maps != end.maps:
            break
        end = info
    return end


def _main_path(layers: list[LayerInfo]) -> list[LayerInfo]:
    cuts = [info for info in layers if info.is_cut]
    return cuts if any(_has_weights(info.module) for info in cuts) else layers


def _grid(info: LayerInfo) -> tuple[int, ...]:
    return (info.maps or ())[1:]


def _has_weights(module: nn.Module) -> bool:
    return next(module.parameters(), None) is not None


def _is_block(info: LayerInfo) -> bool:
    return next(info.module.children(), None) is not None and _has_weights(info.module)


def _holds(info: LayerInfo, others: list[LayerInfo]) -> bool:
    return any(other.name.startswith(f"{info.name}.") for other in others)


def _repeated_blocks(stage: list[LayerInfo]) -> list[LayerInfo]:
    families: dict[tuple[str, type], list[LayerInfo]] = {}
    for info in stage:
        if _is_block(info):
            families.setdefault((info.name.rpartition(".")[0], type(info.module)), []).append(info)
    return max(families.values(), key=len, default=[])
