import shutil
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest

from examples.benchmarks.browsing import chromium, tensorboard
from hint_lightning import ConceptHierarchy
from hint_lightning.cli import main
from hint_lightning.reporting.explorer import offline
from hint_lightning.reporting.explorer.catalogue import Catalogue
from tests import tiny
from tests.compatibility.test_stored import STORED
from tests.explorer.browser import Explorer
from tests.explorer.runs import analysed, write_runs

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>"
COMPARED = {"first", "other", "named", "released", "steps"}  # the runs that the site's file compares with the others
GROUPS = {"animal": ["dog", "bird"], "dog": ["husky", "pug"], "bird": ["robin", "owl"], MARKUP: ["car", "bus"]}


def train(folder, epochs=4, **options):
    hint = tiny.hint(layers=["net.early", "net.late"], hierarchy=ConceptHierarchy.from_dict(GROUPS, tiny.CLASSES))
    tiny.fit(folder, [hint], val=tiny.loader(tiny.patches(240, seed=1), 80), max_epochs=epochs, **options)
    return hint.history


@pytest.fixture(scope="session")
def logs(tmp_path_factory):
    """Two runs of HINT, of which "other" has a damaged file, and one of each companion."""
    folder = tmp_path_factory.mktemp("logs")
    train(folder / "other", module=tiny.Module(tiny.network(seed=1)))
    (folder / "other" / "hint" / "hint-000001.safetensors").write_bytes(b"cut off")
    train(folder / "first")
    for method in ("causal", "bottleneck", "min_entropy"):
        shutil.copytree(STORED / method, folder / "companions" / method)
    return folder


@pytest.fixture(scope="session")
def good():
    """A layer's result in which every concept is readable."""
    return analysed()


@pytest.fixture(scope="session")
def blind():
    """One of the same images in which none is."""
    return analysed(blind=True)


@pytest.fixture(scope="session")
def site(logs, good, blind, tmp_path_factory):
    """The ``folder`` of the runs in `write_runs`, the ``circuit`` of one, and all as a ``file``."""
    folder, file = tmp_path_factory.mktemp("site"), tmp_path_factory.mktemp("file") / "report.html"
    circuit = write_runs(folder, logs, good, blind)
    compared = {entry.id for entry in Catalogue({folder: ""}).scan() if entry.name in COMPARED}
    every_pair = offline._run_comparisons
    with pytest.MonkeyPatch.context() as patch:  # comparing all pairs would take most of the time
        patch.setattr(
            offline, "_run_comparisons", lambda runs: (r for r in every_pair(runs) if r[1]["run"] in compared)
        )
        assert main(["report", str(folder), "-o", str(file)]) == 0
    return SimpleNamespace(folder=folder, circuit=circuit, file=file)


@pytest.fixture(scope="package")
def server(site):
    with tensorboard(site.folder, "--path_prefix", "/behind/proxy", "--load_fast", "false") as address:
        yield address


@pytest.fixture(scope="package")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """A page that must raise no error, open no dialog and ask no other host for anything."""
    page, faults = browser.new_page(viewport={"width": 1280, "height": 720}), []
    page.set_default_timeout(60_000)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: faults.append(dialog.message))
    page.on("request", lambda r: urlsplit(r.url).hostname in (None, "localhost") or faults.append(r.url))
    yield page
    page.close()
    assert faults == []


@pytest.fixture
def file(page, site):
    return Explorer(page, site.file.as_uri())


@pytest.fixture
def report_of(page, tmp_path):
    """Write the runs in a folder into a file of their own, for a test that needs none of the site's."""

    def write(folder):
        offline.write_report([folder], tmp_path / "report.html")
        return Explorer(page, (tmp_path / "report.html").as_uri())

    return write


@pytest.fixture
def tab(page, server):
    """The tab inside TensorBoard's own page."""
    return Explorer(page, server, "concepts.", is_framed=True)


@pytest.fixture
def served(page, server):
    """The tab's frame alone, which opens several times faster."""
    return Explorer(page, f"{server}data/plugin_entry.html?name=concepts", "concepts.")
