"""Choose a network's layers when the user names none."""

from itertools import groupby, takewhile

from torch import nn

from hint_lightning.core.errors import ConfigurationError
from hint_lightning.core.hooks import split_call
from hint_lightning.core.trace import LayerInfo, Trace


def last_stages(trace: Trace, count: int = 3) -> list[str]:
    """Name the outputs of the last ``count`` stages.

    A stage is a stretch of the main path that has weights and keeps one resolution. Where the last stage is a stack
    of like blocks and there are too few stages, as in a vision transformer, that stack is cut into equal parts.
    """
    usable = [info for info in trace.layers if info.maps and info.has_gradient]
    spatial = [info for info in usable if _grid(info) != (1, 1)]
    hidden = [info for info in usable if info.maps != (trace.logits, 1, 1)]
    path = _main_path(spatial) or _main_path(hidden)
    stages = [list(run) for _, run in groupby(path, key=_grid if spatial else lambda info: info.maps)]
    ends: list[LayerInfo] = []
    for index, stage in enumerate(stages):
        if index == 0 or any(_has_weights(info.module) for info in stage if not _holds(info, ends)):
            ends.append(_stage_end([info for info in stage if not _holds(info, ends)] or stage))
    if not ends:
        advice = trace.obstacle or "Name one with layers=[...], and give its layout with layouts= if asked to."
        raise ConfigurationError(f"Found no hidden layer that the logits depend on. {advice}")
    ends[-1:] = _in_parts(stages[-1], count - len(ends) + 1) or ends[-1:]
    return [_outermost(info, ends[-count:], path).name for info in ends[-count:]]


def largest_stages(trace: Trace, count: int = 3) -> list[str]:
    """Name the outputs of the ``count`` stages with the most weights, for a model whose output is not read.

    In a backbone these are the last stages, and in a U-Net those around its narrowest point. A model with a
    ``backbone`` keeps to that. Here a stage is a stretch of modules whose outputs have one shape.
    """
    layers = list(trace.layers)
    for part in ("backbone", "backbone.body"):
        layers = [info for info in layers if f".{part}." in f".{info.name}" and info.maps] or layers
    usable = [info for info in layers if info.maps]
    usable = [info for info in usable if _grid(info) != (1, 1)] or usable
    stages = [list(run) for _, run in groupby(_outer_parts(usable), key=lambda info: info.maps)]
    stages = [stage for stage in stages if _weights(stage)] or stages
    if len(stages) > 1 and len(stages[-1]) == 1 and not _is_block(stages[-1][0]):
        stages.pop()  # a lone layer at the end gives the model's answer
    if not stages:
        advice = trace.obstacle or "Name one with layers=[...], and give its layout with layouts= if asked to."
        raise ConfigurationError(f"Found no hidden layer with a known layout. {advice}")
    largest = sorted(stages, key=_weights)[-count:]
    ends = [_stage_end(stage) for stage in largest[:-1]]
    inner = [info for part in largest[-1] for info in (*_inside(part, usable[: usable.index(part)]), part)]
    ends += _in_parts([info for info in inner if info.maps == inner[-1].maps], count - len(ends)) or [
        _stage_end(largest[-1])
    ]
    return [info.name for info in usable if any(info is end for end in ends)]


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
