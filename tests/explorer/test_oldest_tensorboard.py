import json
import os
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from hint_lightning import load_history
from hint_lightning.reporting.explorer import STATIC


@pytest.mark.slow
def test_logging_and_the_tab_work_on_the_oldest_tensorboard_allowed(request, tmp_path):
    root, packages, logs = request.config.rootpath, tmp_path / "packages", tmp_path / "logs"
    needs = map(Requirement, tomllib.loads((root / "pyproject.toml").read_text())["project"]["dependencies"])
    ((floor,),) = (need.specifier for need in needs if need.name == "tensorboard" and need.marker.evaluate())
    install = ["pip", "install", "-q", "--no-deps", "--no-compile", "--target", packages]
    subprocess.run([sys.executable, "-m", *install, f"tensorboard=={floor.version}", "setuptools<82"], check=True)

    command = [sys.executable, "-m", "tests.explorer.oldest_tensorboard", logs]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(packages), str(root)])}
    output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout
    found, result = json.loads(output.splitlines()[-1]), load_history(logs)[0].result

    assert Version(found["version"]) == Version(floor.version)
    assert (found["tab"]["tab_name"], found["tab"]["enabled"]) == ("Concepts", True)
    assert found["script"] == (STATIC / "tensorboard.js").read_text()
    assert [[link[0] for link in top] for top in found["frame"]["top"]] == list(
        map(result.top_neurons, result.concepts)
    )
    assert all("hint/" in tags for tags in found["tags"].values()), found["tags"]
