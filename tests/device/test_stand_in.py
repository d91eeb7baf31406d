from pathlib import Path

import pytest
import torch

from tests import scripts, tiny


@pytest.mark.skipif(torch.__version__ < "2.9", reason="the stand-in needs torch 2.9")
def test_the_device_paths_in_a_process_of_their_own(request):
    """A backend must be registered before a process's first backward pass, and cannot be taken away again."""
    parts = ["", "shortcuts_", "patterns_"]
    if not tiny.ON_CUDA:  # a GPU takes the stand-in's place, and has its own rules
        parts.append("rules_")
    files = [f"tests/device/{part}on_stand_in.py" for part in parts]
    scripts.run(Path(pytest.__file__).with_name("__main__.py"), ["-q", *files], request.config.rootpath, timeout=900)
