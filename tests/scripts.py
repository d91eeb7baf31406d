"""Run code in processes of its own, forked from one that has already spent the seconds that importing takes."""

import gc
import multiprocessing
import os
import runpy
import sys
import tempfile
from multiprocessing.connection import wait

from lightning.fabric.plugins.environments.lightning import find_free_network_port
from lightning.fabric.utilities.rank_zero import rank_zero_only

PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["torchvision", "lightning.pytorch", "timm", "sklearn.linear_model", "pandas"])
_LONGEST = 900  # seconds


def run(script, arguments, folder):
    """Give what a script prints. It must end well."""
    with tempfile.NamedTemporaryFile("r") as output:
        codes = _run_together([(_as_script, script, arguments, folder, output.name)])
        printed = output.read()
    assert codes == [0], printed
    return printed


def run_ranks(module, *arguments):
    """Run a module as two ranks, as torchrun would."""
    port = find_free_network_port()
    assert _run_together([(_as_rank, module, arguments, rank, port) for rank in (0, 1)]) == [0, 0]


def _run_together(calls):
    """Give the exit codes. If one process fails, the others are stopped, as they might wait for it."""
    processes = [PROCESSES.Process(target=function, args=arguments) for function, *arguments in calls]
    for process in processes:
        process.start()
    while not any(process.exitcode for process in processes):
        running = [process.sentinel for process in processes if process.exitcode is None]
        if not running or not wait(running, _LONGEST):
            break
    for process in processes:
        process.kill()
        process.join()
    return [process.exitcode for process in processes]


def _as_script(script, arguments, folder, output):
    gc.freeze()  # or each collection would walk through all that was imported
    os.chdir(folder)
    sys.argv, sys.path[0] = [str(script), *arguments], str(script.parent)
    with open(output, "w") as sys.stdout:  # noqa: PTH123
        runpy.run_path(str(script), run_name="__main__")


def _as_rank(module, arguments, rank, port):
    gc.freeze()
    os.environ.update(LOCAL_RANK=str(rank), MASTER_PORT=str(port))
    rank_zero_only.rank = rank  # Lightning reads it when it is imported
    sys.argv = [module, *map(str, arguments)]
    runpy.run_module(module, run_name="__main__", alter_sys=True)
