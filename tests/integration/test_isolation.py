import logging
import os
import threading
import time
from pathlib import Path

import pytest

from fewrnet.errors import CrashError, FewrnetError, InputError
from fewrnet.isolation import WorkerProcess, preload_worker, report_progress
from fewrnet.paths import read_header


@pytest.fixture
def worker():
    with WorkerProcess() as worker:
        yield worker


def test_worker_is_reused_until_it_crashes(worker):
    process_id = worker.call(os.getpid)
    assert worker.call(os.getpid) == process_id != os.getpid()
    with pytest.raises(CrashError, match="Abort"):
        worker.call(os.abort)
    assert worker.call(os.getpid) != process_id


def test_only_first_worker_in_block_is_preloaded():
    expression = "'colorsys' in __import__('sys').modules"
    with preload_worker("colorsys"), WorkerProcess() as first, WorkerProcess() as second:
        assert (first.call(eval, expression), second.call(eval, expression)) == (True, False)
    with preload_worker("colorsys"):
        pass
    with WorkerProcess() as worker:
        assert not worker.call(eval, expression)


def test_call_without_progress_times_out():
    with WorkerProcess(timeout_seconds=0.2) as worker, pytest.raises(CrashError, match="timed out"):
        worker.call(time.sleep, 600)


def test_errors_keep_their_type_and_log_their_traceback(worker, caplog):
    caplog.set_level(logging.DEBUG, "fewrnet")
    with pytest.raises(InputError, match="absent"):
        worker.call(read_header, Path("absent"))
    with pytest.raises(FewrnetError, match="ZeroDivisionError") as error:
        worker.call(divmod, 1, 0)
    assert error.value.exit_code == 1
    assert "in read_header" in caplog.text


def test_output_of_library_does_not_corrupt_messages(worker):
    assert worker.call(os.write, 1, b"noise") == len(b"noise")


def test_progress_callback_receives_counts_and_can_cancel(worker):
    def cancel_call(*counts):
        raise InterruptedError(*counts)

    with pytest.raises(InterruptedError) as error:
        worker.call(report_progress, 1, 2, on_progress=cancel_call)
    assert error.value.args == (1, 2)
    assert worker.call(abs, -1) == 1


def test_close_interrupts_call_in_another_thread(worker):
    threading.Timer(0.2, worker.close).start()
    with pytest.raises(CrashError):
        worker.call(time.sleep, 600)
