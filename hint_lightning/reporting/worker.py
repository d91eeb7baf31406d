"""One thread that draws and logs for all callbacks, beside the training."""

import os
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import cache

from PIL import Image

MAX_WAITING = 4  # each job holds one snapshot's results

Job = Callable[[], object]


class HandedOver:
    """The jobs that one callback has handed to the worker. Their failures are kept for the training thread."""

    def __init__(self) -> None:
        self._jobs: list[Future[None]] = []

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return HandedOver, ()  # a copy of the callback leaves the jobs with the original

    def add(self, job: Job) -> None:
        """Queue a job. If `MAX_WAITING` are queued already, wait for a place: none is dropped."""
        future: Future[None] = Future()
        self._jobs.append(future)
        _queue(os.getpid()).put((job, future))

    def failures(self) -> list[BaseException]:
        """Forget the jobs that have ended, and give the errors of those that failed."""
        ended = [job for job in self._jobs if job.done()]
        self._jobs = [job for job in self._jobs if job not in ended]
        errors = [job.exception() for job in ended if not job.cancelled()]
        return [error for error in errors if error is not None]

    def finish(self, seconds: float | None = None) -> None:
        """Wait for all jobs. Those that are not done after ``seconds`` are given up."""
        late = wait(self._jobs, seconds).not_done
        for job in late:
            job.cancel()
        wait([job for job in late if job.running()], seconds)
        self._jobs = [job for job in self._jobs if job not in late]


@cache
def _queue(process: int) -> "queue.Queue[tuple[Job, Future[None]]]":
    """Start this process's worker. It is a daemon, so that a logger that hangs cannot keep Python from ending."""
    Image.init()  # a loader's worker that is forked while the thread imports a codec would wait for it forever
    jobs: queue.Queue[tuple[Job, Future[None]]] = queue.Queue(MAX_WAITING)

    def work() -> None:
        while True:
            _run_next(jobs)

    threading.Thread(target=work, name="hint_lightning pictures", daemon=True).start()
    return jobs


def _run_next(jobs: "queue.Queue[tuple[Job, Future[None]]]") -> None:
    job, future = jobs.get()
    if future.set_running_or_notify_cancel():
        try:
            job()
            del job  # before anyone is told: freeing its tensors while Python ends would abort the process
            future.set_result(None)
        except BaseException as error:
            future.set_exception(error)
