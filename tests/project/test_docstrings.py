"""The examples in the docstrings run as a reader would paste them, and everything that a user calls has one."""

import doctest
import inspect
import re
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name

import pytest
import torch

from tests.compatibility.public import reference

ROOT = Path(__file__).parents[2]
# Examples in these packages may use their module's names. All others start with none, and import what they use.
WITH_MODULE_NAMES = ("bottleneck", "causal", "min_entropy")
# Users read these in results and never build them. Their attributes are described instead.
RECORDS = {
    *("Ablation", "Comparison", "Curves", "Edge", "Event", "Link", "Onset", "Order", "Score", "SharedNeuron"),
    *("Example", "Pattern", "PatternCurves", "PatternHistory", "PatternResult"),
    *("Accuracies", "Exhibit", "RepairReport", "ShortcutHistory", "ShortcutResult"),
    *("BottleneckHistory", "BottleneckResult", "ConceptScore", "Grounding", "Prediction"),
    *("CausalHistory", "CausalResult", "ConceptEffect", "ImageEffect", "KnownConcepts", "LayerConcepts"),
    *("RegionExample", "RegionExplanation", "RegionHistory", "RegionResult", "RegionScores"),
}
MAIN_METHODS = {
    "LayerResult": "score top_neurons concepts_of changes_since concept_maps locate to_dataframe",
    "History": "curves changes events emergence order onsets compare to_dataframe",
    "ConceptHierarchy": "from_dict from_file from_wordnet imagenet classes_of parents children membership",
}


def _examples():
    for path in sorted(ROOT.glob("hint_lightning/**/*.py")):
        if ">>>" in path.read_text():
            module = import_module(".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"))
            names = vars(module) if path.parent.name in WITH_MODULE_NAMES else {}
            yield from (test for test in doctest.DocTestFinder().find(module, globs=names) if test.examples)


def _public():
    members = {path.rpartition(".")[2]: resolve_name(path) for path in reference()}
    return {name: own for name, own in members.items() if inspect.isfunction(own) or inspect.isclass(own)}


def _code(*owners):
    parser = doctest.DocTestParser()
    return "".join(example.source for owner in owners for example in parser.get_examples(owner.__doc__ or ""))


@pytest.mark.parametrize("example", list(_examples()), ids=lambda example: example.name.removeprefix("hint_lightning."))
def test_the_example_prints_what_it_shows(example, tmp_path, monkeypatch, recwarn):
    monkeypatch.chdir(tmp_path)
    report = []
    with torch.random.fork_rng(devices=[]):
        outcome = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS).run(example, out=report.append)
    if outcome.failed:
        pytest.fail("".join(report), pytrace=False)
    assert not [str(w.message) for w in recwarn if "training goes on" in str(w.message)]


def test_every_public_function_and_class_has_an_example():
    public = _public()
    assert public.keys() > RECORDS
    assert [name for name, own in public.items() if name not in RECORDS and not _code(own)] == []


@pytest.mark.parametrize("name", MAIN_METHODS)
def test_the_main_methods_are_called_in_an_example(name):
    kind = _public()[name]
    methods = MAIN_METHODS[name].split()
    assert [own for own in methods if not re.search(rf"\.{own}\(", _code(kind, getattr(kind, own)))] == []
