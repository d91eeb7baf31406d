import subprocess
import sys
import zipfile

import pytest


@pytest.mark.slow
def test_the_wheel_holds_every_file_and_both_entry_points(request, tmp_path):
    root = request.config.rootpath
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, root], check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        files = {str(path.relative_to(root)) for path in root.glob("hint_lightning/**/*.*") if path.suffix != ".pyc"}
        assert files <= set(wheel.namelist())
        entry_points = wheel.read(next(name for name in wheel.namelist() if name.endswith("entry_points.txt"))).decode()
    assert "[console_scripts]" in entry_points
    assert "[tensorboard_plugins]" in entry_points
