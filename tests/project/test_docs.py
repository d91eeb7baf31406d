"""Every code block of the manual runs. A page's blocks run in order, in one folder and as one program.

Three kinds of shell line take minutes, so another test runs each: the scripts in examples/, through `run_documented`
with flags that shorten them; the demos, in their methods' tests; and the README's installations, in test_install.py.
"""

import re
import shlex
import subprocess
import sys

import pytest
import yaml
from jsonargparse import ArgumentParser
from lightning.pytorch import Trainer

from hint_lightning.cli import build_parser, main
from tests.project.manual import COMMANDS, PAGES, ROOT, steps

RUN_ELSEWHERE = ("python examples/", "hint-lightning demo", "python3 -m venv")


def own_steps(page):
    return [(kind, text) for kind, text in steps(page) if kind != "text" and not text.startswith(RUN_ELSEWHERE)]


def run_command(line):
    program, *arguments = shlex.split(line)
    assert program == "hint-lightning"
    assert main(arguments) == 0


def build_trainer(text):
    """As LightningCLI reads its file."""
    parser = ArgumentParser(exit_on_error=False)
    parser.add_class_arguments(Trainer, "trainer")
    trainer = parser.instantiate_classes(parser.parse_object(yaml.safe_load(text))).trainer
    assert any(type(callback).__module__.startswith("hint_lightning") for callback in trainer.callbacks)


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if own_steps(page)])
def test_the_code_runs_without_a_failed_snapshot(page, tmp_path, monkeypatch, recwarn):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    runners = {
        "python": lambda text: exec(compile(text, page, "exec"), names),
        "bash": run_command,
        "yaml": build_trainer,
    }
    for kind, text in own_steps(page):
        runners[kind](text)
    assert not [str(w.message) for w in recwarn if "training goes on" in str(w.message)]


def test_no_command_is_left_without_a_test_that_runs_it():
    tests = " ".join(path.read_text() for path in ROOT.glob("tests/**/test_*.py"))
    scripts = {line.split()[1].removeprefix("examples/") for line in COMMANDS if line.startswith("python examples/")}
    assert len(scripts) > 8
    assert scripts - set(re.findall(r'run_documented\(\s*"([^"]+)"', tests)) == set()
    for line in (line for line in COMMANDS if line.startswith("hint-lightning demo")):
        method = build_parser().parse_args(shlex.split(line)[1:]).method
        assert method == "hint" or f'"--method", "{method}"' in tests


def test_troubleshooting_quotes_real_messages():
    source = " ".join(path.read_text() for path in ROOT.glob("hint_lightning/**/*.py"))
    source = re.sub(r'"\s+f?"', "", source)
    headings = re.findall(r"^### (.*)", PAGES["docs/troubleshooting.md"], re.M)
    assert len(headings) > 20
    assert [part for heading in headings for part in heading.split("...") if part.strip() not in source] == []


@pytest.mark.release
def test_the_built_reference_shows_its_examples_as_code(tmp_path):
    pytest.importorskip("mkdocstrings")
    subprocess.run([sys.executable, "-m", "mkdocs", "build", "--quiet", "--site-dir", tmp_path], cwd=ROOT, check=True)
    page = (tmp_path / "reference" / "index.html").read_text()
    assert len(re.findall(r"<pre[^>]*>(?:<[^>]+>)*&gt;&gt;&gt;", page)) > 80
    assert "<blockquote>" not in page  # which is what Markdown makes of a prompt
