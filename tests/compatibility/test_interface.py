"""What the user docs show, or once showed, must stay: every name, parameter, default and flag in interface.json.

After adding to the reference, record it with ``python -m tests.compatibility.test_interface``. That drops no name.
To break one on purpose, delete its line, and give the upgrade step in CHANGELOG.md.
"""

import ast
import json
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name

import pytest

import hint_lightning
from tests.compatibility.public import interface, parameters, reference
from tests.project.manual import PAGES, ROOT, steps

RECORD = Path(__file__).with_name("interface.json")
SUBPACKAGES = ["hint", "shortcuts", "language", "metrics", "causal", "bottleneck", "min_entropy"]


def is_compatible(before, now):
    """Whether calls that fitted the first parameters fit the second."""
    positional_before = [part for part in before if not part.startswith("*")]
    positional_now = [part for part in now if not part.startswith("*")]
    return set(before) <= set(now) and positional_now[: len(positional_before)] == positional_before


def broken(recorded, current):
    """The recorded names that are gone, or whose calls would no longer work."""
    names = []
    for name, before in recorded.items():
        try:
            now = parameters(resolve_name(name))
        except (ImportError, AttributeError, ValueError):  # a flag, or an attribute that only instances have
            now = current.get(name)
        if now is None or not is_compatible(before, now):
            names.append(name)
    return names


def test_nothing_recorded_is_broken():
    assert broken(json.loads(RECORD.read_text()), interface()) == []


@pytest.mark.parametrize(
    "entry",
    [
        {"hint_lightning.gone": []},
        {"hint_lightning.History.gone": []},
        {"hint-lightning demo --gone": ["=None"]},
        {"hint-lightning demo --seed": ["=1"]},
        {"hint_lightning.load_history": ["method='hint'", "log_dir"]},
    ],
)
def test_a_break_is_noticed(entry):
    assert broken(entry, interface()) == list(entry)


def test_all_that_the_reference_shows_is_recorded():
    recorded = json.loads(RECORD.read_text())
    assert [name for name, parts in interface().items() if recorded.get(name) != parts] == []


def test_every_exported_name_is_in_the_reference():
    shown = [resolve_name(path) for path in reference()]
    modules = [hint_lightning, *(import_module(f"hint_lightning.{name}") for name in SUBPACKAGES)]
    assert [name for module in modules for name in module.__all__ if getattr(module, name) not in shown] == []


def internal_imports(code, public):
    """What a program imports from the package, apart from the public names and their modules."""
    names = []
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.ImportFrom):
            names += [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
    allowed = {*public, *(name.rpartition(".")[0] for name in public)}
    return [name for name in names if name.startswith("hint_lightning") and name not in allowed]


def test_the_examples_and_the_manual_import_only_public_names():
    programs = [path.read_text() for path in ROOT.glob("examples/*.py")]
    programs += [text for page in PAGES for language, text in steps(page) if language == "python"]
    public = reference()
    assert len(programs) > 40
    assert [name for code in programs for name in internal_imports(code, public)] == []
    assert internal_imports("from hint_lightning.data.folders import MEAN", public)
    assert internal_imports("import hint_lightning.cli", public)


def test_the_top_level_holds_only_its_public_names():
    assert [name for name in dir(hint_lightning) if not name.startswith("_")] == sorted(hint_lightning.__all__)


if __name__ == "__main__":
    recorded = json.loads(RECORD.read_text())
    current = interface()
    if names := broken(recorded, current):
        raise SystemExit(f"These would break users' programs: {', '.join(names)}")
    lines = [f"{json.dumps(name)}: {json.dumps(parts)}" for name, parts in sorted((recorded | current).items())]
    RECORD.write_text("{\n" + ",\n".join(lines) + "\n}\n")
