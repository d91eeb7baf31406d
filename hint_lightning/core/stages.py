"""Choose a network's layers when the user names none."""

from itertools import groupby

from torch import nn

from hint_lightning.core.errors import ConfigurationError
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
    if len(ends) < count and len(blocks := _repeated_blocks(stages[-1])) > 1:
        parts = min(count - len(ends) + 1, len(blocks))
        ends[-1:] = [blocks[len(blocks) * (part + 1) // parts - 1] for part in range(parts)]
    return [_outermost(info, ends[-count:], path).name for info in ends[-count:]]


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
