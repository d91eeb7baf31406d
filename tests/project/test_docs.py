"""Each page's ``python`` blocks run in order, as one program. ``py`` blocks need the reader's own code."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = {
    str(path.relative_to(ROOT)): path.read_text() for path in sorted([ROOT / "README.md", *ROOT.glob("docs/**/*.md")])
}
PROGRAMS = {name: "\n".join(re.findall(r"^```python\n(.*?)^```", text, re.M | re.S)) for name, text in PAGES.items()}


@pytest.mark.slow
@pytest.mark.parametrize("page", [name for name, program in PROGRAMS.items() if program])
def test_the_code_runs_without_a_failed_snapshot(page, tmp_path, monkeypatch, recwarn):
    monkeypatch.chdir(tmp_path)
    exec(compile(PROGRAMS[page], page, "exec"), {"__name__": "__main__"})
    assert not [str(w.message) for w in recwarn if "training goes on" in str(w.message)]


def test_troubleshooting_quotes_real_messages():
    source = " ".join(path.read_text() for path in ROOT.glob("hint_lightning/**/*.py"))
    source = re.sub(r'"\s+f?"', "", source)
    headings = re.findall(r"^### (.*)", PAGES["docs/troubleshooting.md"], re.M)
    assert len(headings) > 20
    assert [part for heading in headings for part in heading.split("...") if part.strip() not in source] == []
