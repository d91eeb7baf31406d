import subprocess
import sys

import pytest
import torch


@pytest.mark.slow
@pytest.mark.skipif(torch.__version__ < "2.9", reason="the stand-in needs torch 2.9")
def test_the_search_and_the_repair_in_a_process_of_their_own(request):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "tests/device/shortcuts_on_stand_in.py"]
    done = subprocess.run(command, cwd=request.config.rootpath, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout[-6000:]
