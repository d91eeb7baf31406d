"""Pictures and tables are drawn beside the training. Nothing here is timed: the threads wait for each other."""

import threading

import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback
from lightning.pytorch.loggers import TensorBoardLogger

from hint_lightning import HintWarning
from hint_lightning.callbacks.parts import publisher
from hint_lightning.reporting import worker
from tests import tiny
from tests.contract.conftest import NAMES, Case
from tests.reporting.test_loggers import Scalars


class Held(Scalars):
    """Takes no picture until it is released."""

    def __init__(self):
        super().__init__()
        self.released, self.steps, self.threads = threading.Event(), [], set()

    def log_image(self, key, images, step):
        assert self.released.wait(60)
        self.steps.append(step)
        self.threads.add(threading.current_thread())


def test_training_goes_on_meanwhile_and_all_have_arrived_when_it_returns(tmp_path):
    logger, seen, hints = Held(), [], [tiny.hint(strict=True), tiny.hint(strict=True, name="other")]

    def look(trainer, module):
        seen.append((len(logger.steps), "hint/selectivity" in logger.metrics, len(list(tmp_path.rglob("*-0*.safet*")))))
        logger.released.set()

    trainer = tiny.fit(tmp_path, [LambdaCallback(on_train_end=look), *hints], logger=logger)
    assert seen == [(0, True, 4)]  # no picture yet, while scalars and snapshots are there
    assert logger.steps == [2] * 10 + [5] * 10
    for count, evaluate in enumerate([trainer.validate, trainer.test], start=3):
        evaluate(trainer.lightning_module, tiny.loader(), verbose=False)
        assert len(logger.steps) == 10 * count
    (thread,) = logger.threads
    assert thread is not threading.current_thread()


def test_the_queue_is_bounded():
    backlog, released, added = worker.HandedOver(), threading.Event(), threading.Semaphore(0)

    def fill():
        for _ in range(worker.MAX_WAITING + 2):
            backlog.add(released.wait)
            added.release()

    (filler := threading.Thread(target=fill)).start()
    assert all(added.acquire(timeout=60) for _ in range(worker.MAX_WAITING + 1))
    assert not added.acquire(timeout=0.2)
    released.set()
    filler.join()
    backlog.finish()


def test_a_failure_there_is_a_warning_or_with_strict_an_error(tmp_path):
    logger = Scalars()
    logger.log_image = lambda **picture: 1 / 0
    with pytest.warns(HintWarning, match="could not log a picture.*ZeroDivisionError") as caught:
        assert tiny.fit(tmp_path, [tiny.hint()], logger=logger).global_step == 6
    assert sum("ZeroDivisionError" in str(warning.message) for warning in caught) == 2
    with pytest.raises(ZeroDivisionError):
        tiny.fit(tmp_path / "strict", [tiny.hint(strict=True)], logger=logger)


def stopping_with(error, before=lambda: None):
    def stop(trainer, module):
        if trainer.current_epoch == 2:
            before()
            raise error

    return LambdaCallback(on_train_epoch_start=stop)


def test_the_pictures_of_a_run_that_fails_still_arrive(tmp_path):
    logger = Held()
    with pytest.raises(FloatingPointError):
        tiny.fit(
            tmp_path, [tiny.hint(), stopping_with(FloatingPointError, logger.released.set)], logger=logger, max_epochs=3
        )
    assert logger.steps == [2] * 5 + [5] * 5


def test_ctrl_c_does_not_wait_for_a_logger_that_hangs(tmp_path, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *handler: None)  # Lightning would leave Ctrl-C ignored
    monkeypatch.setattr(publisher, "_SECONDS_AFTER_CTRL_C", 0.1)
    logger = Held()
    with pytest.raises(SystemExit):
        tiny.fit(tmp_path, [tiny.hint(), stopping_with(KeyboardInterrupt)], logger=logger, max_epochs=3)
    assert logger.steps == []
    logger.released.set()
    (backlog := worker.HandedOver()).add(lambda: None)
    backlog.finish()
    assert logger.steps == [2] * 5  # what had not begun was given up


@pytest.mark.parametrize("name", NAMES)
def test_drawing_shares_no_state_with_a_training_step(name, tmp_path):
    """True half precision changes torch's default type during each step, for all threads."""
    case = Case(name, tmp_path)
    case.fit(callback := case.callback(), max_epochs=1, logger=TensorBoardLogger(tmp_path))
    pictures, generator = callback.report(callback.history[-1]).pictures.values(), torch.get_rng_state()
    expected = [picture.draw() for picture in pictures]
    torch.set_default_dtype(torch.bfloat16)
    try:
        assert [picture.draw() for picture in pictures] == expected
    finally:
        torch.set_default_dtype(torch.float32)
    assert torch.get_rng_state().equal(generator)
