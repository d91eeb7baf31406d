"""Every public name, parameter, default and flag in interface.json must stay.

After adding to the interface, record it with ``python -m tests.compatibility.test_interface``.
"""

import dataclasses
import importlib
import inspect
import json
from pathlib import Path

import hint_lightning
from hint_lightning.cli import build_parser

RECORD = Path(__file__).with_name("interface.json")
MODULES = ["", ".causal", ".bottleneck", ".min_entropy", ".hint", ".shortcuts", ".language", ".metrics"]


def parameters(function):
    """Each as "name" or "name=default", with "*" in front if it can be given by keyword only."""
    if not callable(function):
        return []
    return [
        "*" * (p.kind is p.KEYWORD_ONLY) + p.name + ("" if p.default is p.empty else f"={p.default!r}")
        for p in inspect.signature(function).parameters.values()
        if p.name != "self"
    ]


def members(owner):
    own = [base for base in owner.__mro__ if base.__module__.startswith("hint_lightning")]
    names = {name for base in own for name in vars(base)}
    names |= {field.name for field in dataclasses.fields(owner)} if dataclasses.is_dataclass(owner) else set()
    return sorted(name for name in names if not name.startswith(("_", "on_")))


def interface():
    found, seen = {}, set()
    for module in (importlib.import_module(f"hint_lightning{name}") for name in MODULES):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            is_error = isinstance(value, type) and issubclass(value, Exception)
            found[path] = [] if is_error else parameters(value)
            if isinstance(value, type) and value not in seen:
                seen.add(value)
                methods = {member: getattr(value, member, None) for member in members(value)}
                found |= {f"{path}.{m}": parameters(f) if inspect.isroutine(f) else [] for m, f in methods.items()}
    for command, parser in build_parser()._subparsers._group_actions[0].choices.items():
        for action in parser._actions:
            for flag in action.option_strings or [action.dest]:
                found[f"hint-lightning {command} {flag}"] = [f"={action.default}", *(action.choices or ())]
    return found


def test_nothing_recorded_has_changed_and_nothing_new_is_unrecorded():
    recorded, current = json.loads(RECORD.read_text()), interface()
    for name, before in recorded.items():
        now = current[name]
        positional = [[part for part in parts if not part.startswith("*")] for parts in (before, now)]
        assert set(before) <= set(now), name
        assert positional[1][: len(positional[0])] == positional[0], name
    assert current == recorded


def test_the_top_level_holds_only_its_public_names():
    assert [name for name in dir(hint_lightning) if not name.startswith("_")] == sorted(hint_lightning.__all__)


if __name__ == "__main__":
    lines = (f"{json.dumps(name)}: {json.dumps(parts)}" for name, parts in interface().items())
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")
