"""The package as its users get it: installed, and run outside the checkout."""

import json
import os
import re
import subprocess
import sys
import sysconfig
import venv
import zipfile
from urllib.request import urlopen

import pytest

from tests.project.manual import ROOT, steps

OUTSIDE = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PYTEST_XDIST_WORKER")}


def call(*command, folder):
    done = subprocess.run(list(map(str, command)), cwd=folder, env=OUTSIDE, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


def install(source, folder):
    """Into a new environment that borrows this one's dependencies. Its own packages come first on the path."""
    venv.create(folder / "env")
    own = sysconfig.get_path("purelib", vars={"base": folder / "env"})
    call(
        sys.executable,
        "-m",
        "pip",
        "--python",
        folder / "env/bin/python",
        "install",
        "--no-deps",
        source,
        folder=folder,
    )
    (folder / own / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    found = call(
        folder / "env/bin/python", "-c", "import hint_lightning; print(hint_lightning.__file__)", folder=folder
    )
    assert found.startswith(own)
    return folder / "env" / "bin"


def check_tab_and_report(programs, folder):
    call(programs / "hint-lightning", "report", "logs", folder=folder)
    assert (folder / "report.html").stat().st_size > 100_000
    command = [programs / "python", "-m", "tensorboard.main", "--logdir", "logs", "--port", "0", "--load_fast", "false"]
    with subprocess.Popen(command, cwd=folder, env=OUTSIDE, stderr=subprocess.PIPE, text=True) as server:
        try:
            address = next(found[0] for line in server.stderr if (found := re.search(r"http://localhost:\d+", line)))
            tab = json.load(urlopen(f"{address}/data/plugins_listing"))["concepts"]
            assert (tab["tab_name"], tab["enabled"]) == ("Concepts", True)
            assert urlopen(address + tab["loading_mechanism"]["module_path"]).read()
        finally:
            server.kill()


@pytest.fixture
def clone(tmp_path):
    call("git", "clone", "--quiet", ROOT, tmp_path / "clone", folder=tmp_path)
    return tmp_path / "clone"


@pytest.mark.slow
def test_the_wheel_holds_every_file_and_runs_the_demo_the_tab_and_the_report(tmp_path):
    call(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT, folder=tmp_path)
    with zipfile.ZipFile(path := next(tmp_path.glob("*.whl"))) as wheel:
        files = {str(path.relative_to(ROOT)) for path in ROOT.glob("hint_lightning/**/*.*") if path.suffix != ".pyc"}
        assert files <= set(wheel.namelist())
    programs = install(path, tmp_path)
    printed = call(programs / "hint-lightning", "demo", "--logdir", "logs", "--epochs", 2, folder=tmp_path)
    assert re.search(r"^  net.stage3 .* stronger", printed, re.M)
    assert re.search(r"^- In net.stage3, \d+ of 17 got stronger", printed, re.M)
    check_tab_and_report(programs, tmp_path)


@pytest.mark.release
def test_a_git_url_does_too(clone, tmp_path):
    programs = install(f"git+{clone.as_uri()}", tmp_path)
    call(programs / "hint-lightning", "demo", "--logdir", "logs", "--epochs", 1, folder=tmp_path)
    check_tab_and_report(programs, tmp_path)


@pytest.mark.release
def test_the_readmes_commands_pass_in_a_fresh_clone_and_a_new_environment(clone):
    demo, tests = (line for language, line in steps("README.md") if language == "bash")
    assert "net.stage3 got stronger" in call("bash", "-c", demo, folder=clone)
    check_tab_and_report(clone / ".venv" / "bin", clone)
    assert " passed" in call("bash", "-c", tests, folder=clone)
