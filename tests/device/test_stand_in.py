import subprocess
import sys

import pytest
import torch


@pytest.mark.skipif(torch.__version__ < "2.9", reason="the stand-in needs torch 2.9")
def test_the_device_paths_in_a_process_of_their_own(request):
    """A backend must be registered before a process's first backward pass, and cannot be taken away again."""
    files = [f"tests/device/{part}on_stand_in.py" for part in ("", "shortcuts_", "patterns_", "rules_")]
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *files]
    done = subprocess.run(command, cwd=request.config.rootpath, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout[-6000:]
