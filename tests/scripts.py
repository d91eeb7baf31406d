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

_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(["torchvision", "lightning.pytorch", "timm", "sklearn.linear_model", "pandas"])


def run(script, arguments, folder, timeout=None):
    """Give what a script prints. It must end well."""
    with tempfile.NamedTemporaryFile("r") as output:
        codes = run_together([(_as_script, script, arguments, folder, output.name)], timeout)
        printed = output.read()
    assert codes == [0], printed
    return printed


def run_ranks(module, *arguments):
    """Run a module as two ranks, as torchrun would."""
    port = find_free_network_port()
    assert run_together([(_as_rank, module, arguments, rank, port) for rank in (0, 1)], timeout=600) == [0, 0]


def run_together(calls, timeout=None):
    """Give the exit codes. If one process fails, the others are stopped, as they might wait for it."""
    processes = [_PROCESSES.Process(target=function, args=arguments) for function, *arguments in calls]
    for process in processes:
        process.start()
    while not any(process.exitcode for process in processes):
        running = [process.sentinel for process in processes if process.exitcode is None]
        if not running or not wait(running, timeout):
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
