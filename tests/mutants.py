"""Break the numerical core on purpose, one place at a time, and see whether the quick tests notice.

    python -m tests.mutants               # all of them
    python -m tests.mutants ridge seeds   # those in modules whose path holds one of these words

It works on a copy of the checkout, and fails if a mutant survives.
"""

import importlib
import importlib.util
import multiprocessing
import os
import re
import shutil
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import pytest

ROOT = Path(__file__).parents[1]
LIBRARIES = "torchvision", "lightning.pytorch", "sklearn.linear_model", "scipy.stats", "pandas", "matplotlib.figure"


class Mutant(NamedTuple):
    """A fault, made by replacing ``right`` with ``wrong`` in a module, and the test files that should notice it."""

    module: str
    fault: str
    right: str
    wrong: str
    tests: str

    def source(self, root):
        return root / "hint_lightning" / f"{self.module}.py"

    def test_files(self):
        return [f"tests/{name}.py" for name in self.tests.split()]


# fmt: off
MUTANTS = [
    Mutant("hint/measures/moments", "class sums stay centred on the first batch's mean",
           "offset.to(self._class_sum))", "offset.to(self._class_sum), value=0)", "hint/test_moments"),
    Mutant("hint/measures/moments", "the noise is added to its own mean",
           "total, value=-1)", "total, value=1)", "hint/test_moments"),
    Mutant("hint/measures/shapley", "exact weights have the wrong denominator",
           "1 / (neurons + 1) / math.comb", "1 / neurons / math.comb", "hint/test_shapley"),
    Mutant("hint/measures/shapley", "every size of subset weighs the same, however often it is drawn",
           "widths / 2 / (neurons + 1)", "np.full(pairs, 0.5 / pairs)", "hint/test_shapley"),
    Mutant("hint/measures/classifiers", "the discriminant's offset has the wrong sign",
           "- (1 - 2 * q) * explained / 2", "+ (1 - 2 * q) * explained / 2", "hint/test_classifiers"),
    Mutant("hint/pipeline/analysis", "selectivity and F1 are scored on the fit images",
           "rows = self._held_out\n", "rows = self._fit_rows\n", "hint/test_pipeline"),
    Mutant("hint/pipeline/analysis", "cut-offs are chosen on the held-out images",
           "rows = self._fit_rows\n        parts", "rows = self._held_out\n        parts", "hint/test_pipeline"),
    Mutant("hint/stats/roc", "the best cut-off ignores missed rows",
           "(found + false + found[:, :1])", "(found + false)", "hint/test_scores"),
    Mutant("hint/stats/roc", "the jackknife lacks its factor (n - 1) / n",
           " * (1 - 1 / max(1, len(numbers)))", "", "hint/test_scores"),
    Mutant("hint/stats/ridge", "a fold is scored by a probe that saw it",
           "weights[:, columns] - _influence(", "weights[:, columns] - 0 * _influence(", "hint/test_readability"),
    Mutant("hint/stats/ridge", "the ridge is chosen by the error of the fit itself",
           " / (1 - leverage[:, None]))", ")", "hint/test_readability"),
    Mutant("hint/measures/readability", "the rows of one group fall into several folds",
           "numbers = clusters[rows]", "numbers = rows", "hint/test_groups"),
    Mutant("hint/measures/readability", "the interval does not allow for cross-validation",
           " / widening(found, own, others)", "", "hint/test_readability"),
    Mutant("hint/stats/image_scores", "ties count as wins",
           "below.gather(1, first) + below", "below.gather(1, last) + below", "hint/test_readability"),
    Mutant("hint/stats/image_scores", "siblings come from the largest parent",
           "columns[min(hierarchy.parents", "columns[max(hierarchy.parents", "hint/test_readability"),
    Mutant("hint/stats/changes", "the p-value is one-sided",
           "2 * special.stdtr", "special.stdtr", "hint/test_readability"),
    Mutant("hint/stats/changes", "Benjamini and Hochberg's ranks are one too high",
           "torch.ones_like(ranked).cumsum(0)]", "(torch.ones_like(ranked).cumsum(0) + 1)]", "hint/test_readability"),
    Mutant("hint/stats/changes", "a significant change counts however small it is",
           "is_discovery and abs(moved) >= LEAST_CHANGE", "is_discovery", "hint/test_changes"),
    Mutant("hint/stats/paired", "McNemar's test is not corrected for continuity",
           "total.abs() - one_image", "total.abs()", "hint/test_layer_changes"),
    Mutant("hint/measures/layer_probe", "a class's share of the images plays no part in the guess",
           "(scores + folded.own.float().mean(0))", "scores", "hint/test_layer_changes"),
    Mutant("hint/measures/controls", "p-values are not corrected for the number of concepts",
           ".amax(1, keepdim=True)", "", "hint/test_scores"),
    Mutant("hint/history/emergence", "presence is not corrected for the number of concepts",
           "0.05 / values.shape[1]", "0.05", "hint/test_emergence"),
    Mutant("hint/history/emergence", "the margin for a loss has the wrong sign",
           "self.threshold - HYSTERESIS", "self.threshold + HYSTERESIS", "hint/test_emergence"),
    Mutant("hint/history/order", "halfway is measured in areas, not in deviations",
           "torch.special.ndtr(torch.special.ndtri(ends).mean(1))", "ends.mean(1)", "hint/test_emergence"),
    Mutant("hint/measures/reliance", "the other images' effect has the wrong denominator",
           "(1 - inside) / others.clamp_min(1)", "(1 - inside) / (images + others)", "hint/test_reliance"),
    Mutant("hint/measures/effects", "class tokens count as positions in the mean",
           ".numel() - layout.extra_tokens", ".numel()", "hint/test_reliance"),
    Mutant("hint/circuits/edges", "activations are not centred",
           "output.detach() - spread_means(layout, means[lower], output)", "output.detach()", "hint/test_circuit"),
    Mutant("hint/measures/ablation", "the random sets' mean takes in a concept's set",
           "lost[len(self._silenced) :]", "lost[len(self._silenced) - 1 :]", "hint/test_ablation"),
    Mutant("hint/regions", "saliency is scaled to its maximum",
           "place = 0.99 *", "place = 1.0 *", "hint/test_saliency"),
    Mutant("hint/history/seeds", "the margin is that of one mean, not of a difference",
           "np.sqrt(2 / counts.min(0))", "np.sqrt(1 / counts.min(0))", "hint/test_seeds"),
    Mutant("hint/history/seeds", "the spread of seeds lacks Bessel's correction",
           "ddof=1", "ddof=0", "hint/test_seeds"),
    Mutant("language/naming/fitting", "held-out images help to choose the name that they score",
           "other.T, alpha=-1)", "other.T, alpha=0)", "language/test_naming"),
    Mutant("language/describer", "the terms count among the unrelated words",
           "std_mean(similarities[:, len(terms) :]", "std_mean(similarities", "language/test_phrases"),
    Mutant("data/selection", "a stretch's ends are rounded down",
           "-(-edge * self.total // self.limit)", "edge * self.total // self.limit", "core/test_selection"),
    Mutant("shortcuts/verdict", "the control's share is not taken off",
           " - np.nan_to_num(self.control)", "", "shortcuts/test_verdict"),
    Mutant("shortcuts/verdict", "a patch need not be missed to raise the alarm",
           "is_clear and self.losses", "is_clear or self.losses", "shortcuts/test_verdict"),
    Mutant("shortcuts/trials", "a background's control leaves each host its own background",
           "np.roll(self.hosts, 1)", "self.hosts", "shortcuts/test_verdict"),
    Mutant("causal/effects", "evidence from the concept's own layer is dropped",
           "graph.depth(node) <= depth", "graph.depth(node) < depth", "causal/test_effects"),
    Mutant("causal/graph", "doing is seeing",
           "message.sum(_axis(node), keepdim=True) * _indicator", "message * _indicator", "causal/test_graph"),
    Mutant("min_entropy/losses", "the local loss is not halved",
           "max(2 * len(logits), 1)", "max(len(logits), 1)", "min_entropy/test_losses"),
    Mutant("bottleneck/grounding", "a mask needs one vote too many",
           "votes >= options.votes", "votes > options.votes", "bottleneck/test_grounding"),
    Mutant("bottleneck/grounding", "differences are on twice the scale",
           "changes = 127.5 *", "changes = 255 *", "bottleneck/test_floor"),
]
# fmt: on


@contextmanager
def applied(mutant, root):
    """Python takes a source of the same size and second for unchanged, so its compiled form is removed."""
    source = mutant.source(root)
    compiled, text = Path(importlib.util.cache_from_source(source)), source.read_text()
    compiled.unlink(missing_ok=True)
    source.write_text(text.replace(mutant.right, mutant.wrong))
    yield
    compiled.unlink(missing_ok=True)
    source.write_text(text)


def run_tests(arguments, root):
    """Give pytest's exit code and output, from a fork of this process, which has the libraries but not the package."""
    output = root / "output.txt"

    def child():
        os.chdir(root)
        sys.path[0] = os.environ["PYTHONPATH"] = str(root)
        del sys.modules["tests"]
        with output.open("w") as sys.stdout:
            code = pytest.main(["-q", "--tb=line", f"--basetemp={root / 'temporary'}", *arguments])
        sys.stdout = sys.__stdout__
        sys.exit(code)

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    return process.exitcode, output.read_text()


def is_caught(mutant, root):
    with applied(mutant, root):
        code, output = run_tests(["-x", *mutant.test_files()], root)
    if code not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
        sys.exit(f"The tests did not run:\n{output}")
    failed = re.findall(r"^(?:FAILED|ERROR) (tests/.*?)(?: - .*)?$", output, re.M)
    print(f"{mutant.module}: {mutant.fault}\n    {f'caught by {failed[0]}' if failed else 'SURVIVED'}", flush=True)
    return bool(failed)


def main(words):
    chosen = [mutant for mutant in MUTANTS if not words or any(word in mutant.module for word in words)]
    if not chosen:
        sys.exit(f"No mutant is in such a module. There are: {', '.join(sorted({m.module for m in MUTANTS}))}.")
    for library in LIBRARIES:
        importlib.import_module(library)
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        for part in ("hint_lightning", "tests", "pyproject.toml", "README.md"):
            (shutil.copytree if (ROOT / part).is_dir() else shutil.copy)(ROOT / part, root / part)
        code, output = run_tests(["-x", *sorted({name for mutant in chosen for name in mutant.test_files()})], root)
        if code:
            sys.exit(f"The tests must pass without a mutant:\n{output}")
        caught = sum(is_caught(mutant, root) for mutant in chosen)
    print(f"{caught} of {len(chosen)} caught")
    return caught < len(chosen)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
