"""Run a script in a process of its own, forked from one that has already spent the seconds that importing takes."""

import multiprocessing
import os
import runpy
import sys
import tempfile

_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(["torchvision", "lightning.pytorch", "timm", "sklearn.linear_model", "pandas"])


def run(script, arguments, folder):
    """Give what it prints. It must end well."""
    with tempfile.NamedTemporaryFile("r") as output:
        process = _PROCESSES.Process(target=_as_main, args=(script, arguments, folder, output.name))
        process.start()
        process.join()
        printed = output.read()
    assert process.exitcode == 0, printed
    return printed


def _as_main(script, arguments, folder, output):
    os.chdir(folder)
    sys.argv, sys.path[0] = [str(script), *arguments], str(script.parent)
    with open(output, "w") as sys.stdout:  # noqa: PTH123
        runpy.run_path(str(script), run_name="__main__")
