"""The code blocks of the README and the manual."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = {
    str(path.relative_to(ROOT)): path.read_text() for path in sorted([ROOT / "README.md", *ROOT.glob("docs/**/*.md")])
}


def steps(page):
    """A page's blocks as (language, text), in order. Each line of a shell block is a step of its own."""
    for language, text in re.findall(r"^```(\w*)\n(.*?)^```", PAGES[page], re.M | re.S):
        lines = text.replace("\\\n", " ").splitlines()
        yield from [(language, line) for line in lines if line] if language == "bash" else [(language, text)]


COMMANDS = [text for page in PAGES for language, text in steps(page) if language == "bash"]


def example_commands(script, data):
    """The arguments that the manual gives a script of examples/, once for each place where it is run."""
    lines = [line for line in COMMANDS if line.split()[:2] == ["python", f"examples/{script}"]]
    return [shlex.split(line.replace("$HINT_LIGHTNING_DATA", str(data)), comments=True)[2:] for line in lines]
