"""``hint-lightning report``."""

import sys
from pathlib import Path

from hint_lightning.core.errors import ConfigurationError
from hint_lightning.reporting.explorer.offline import MOST_COMPARISONS, write_report

_PARTS = {
    "frame": "sets of scores and top neurons",
    "matrix": "Shapley matrices",
    "reliance": "matrices of reliance",
    "pictures": "sets of masks and crops",
    "crops": "sets of every neuron's crops",
    "report": "sets of pictures and tables",
    "circuit": "circuits",
    "comparison": "comparisons",
    "seeds": "comparisons of groups of seeds",
}


def run(*, logdirs: list[Path], output: Path, max_mb: int, images: bool) -> None:
    """Write the explorer, with every run under the folders, as one file."""
    if output.is_dir() or output.suffix.lower() not in (".html", ".htm"):
        raise ConfigurationError(f"-o needs a file name that ends in .html; got {str(output)!r}.")
    written = write_report(logdirs, output, max_mb=max_mb, images=images)
    for problem in written.problems:
        print(f"hint-lightning: {problem}", file=sys.stderr)
    noun = "run" if written.runs == 1 else "runs"
    print(f"Wrote {output}: {written.runs} {noun}, {written.size / 1e6:.1f} MB.")
    if written.holds_images:
        print("It holds validation images, so share it as you would share those. --no-images leaves them out.")
    else:
        print("It holds none of your images.")
    if written.left_out:
        parts = ", ".join(f"{count} {_PARTS[name]}" for name, count in written.left_out.items())
        print(f"Left out to stay under {max_mb} MB: {parts}. The page shows the nearest snapshot's; see --max-mb.")
    if written.beyond_cap:
        print(f"A file holds {MOST_COMPARISONS} comparisons at most, so {written.beyond_cap} have no verdicts.")
