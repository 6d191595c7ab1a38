"""Function calls in a worker process, so that a crash or a hang in a native library fails only that call.

The worker is a new interpreter that exchanges pickles with its parent over two pipes. Unlike `multiprocessing`, it does
not import the parent's `__main__` module, so scripts need no `if __name__ == "__main__"` guard.
"""

import faulthandler
import logging
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import IO, Any, Self, cast, override

from fewrnet.errors import CrashError, FewrnetError, wrap_internal_error
from fewrnet.limits import PROGRESS_TIMEOUT_SECONDS

logger = logging.getLogger(__name__)
package_logger = logging.getLogger("fewrnet")

type ProgressCallback = Callable[[int, int], None]

# The parent handles Ctrl-C for all workers, so SIGINT is ignored before the slow imports begin.
WORKER_SCRIPT = (
    "import signal, sys; signal.signal(signal.SIGINT, signal.SIG_IGN); sys.path[:] = sys.argv[2:]; "
    "from fewrnet.isolation import serve_calls; serve_calls(sys.argv[1].split())"
)
# The user's own environment overrides these.
WORKER_ENVIRONMENT = {
    # By default glibc returns freed images to the kernel, and faulting them in again takes a quarter of a page's time.
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(256 << 20),
    "OPENBLAS_NUM_THREADS": "1",  # The matrices have three rows, so further threads only spin.
}

_progress_callback: ProgressCallback | None = None
_spare_processes = queue.SimpleQueue[subprocess.Popen[bytes]]()


@contextmanager
def preload_worker(*module_names: str) -> Iterator[None]:
    """Start a process that imports `module_names`, for the first `WorkerProcess` in the block to use."""
    _spare_processes.put(_spawn_process(module_names))
    try:
        yield
    finally:
        with suppress(queue.Empty):
            _kill_process(_spare_processes.get_nowait())


def _spawn_process(module_names: Sequence[str] = ()) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-P", "-c", WORKER_SCRIPT, " ".join(module_names), *map(str, sys.path)]
    environment = WORKER_ENVIRONMENT | os.environ
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)


def _kill_process(process: subprocess.Popen[bytes]) -> None:
    with suppress(OSError), process:  # Closing a broken pipe raises an error.
        process.kill()
    process.wait()


class WorkerProcess:
    """A process that runs one call at a time. It starts on the first call, and again after a crash.

    The process exits when its parent does. Its log records are handled by the parent's loggers.

    Args:
        timeout_seconds: The longest time that a call may run without calling `report_progress`.
    """

    def __init__(self, timeout_seconds: float = PROGRESS_TIMEOUT_SECONDS) -> None:
        self._timeout_seconds = timeout_seconds
        self._process: subprocess.Popen[bytes] | None = None
        self._is_closed = False
        self._call_lock = threading.Lock()
        self._start_lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def call[T](
        self,
        function: Callable[..., T],
        *arguments: object,
        on_progress: ProgressCallback | None = None,
        log_context: object = None,
    ) -> T:
        """Return `function(*arguments)`, computed in the worker. Calls from several threads run in turn.

        Args:
            function: A module-level function. It, its arguments and its result must be picklable.
            *arguments: The positional arguments of `function`.
            on_progress: Called in this thread for each `report_progress` in the worker. If it raises an exception,
                the worker is killed and the exception propagates.
            log_context: Stored in the `context` attribute of the call's log records, such as the input's path.

        Raises:
            CrashError: The worker crashed, exceeded the timeout, or was closed.
            FewrnetError: `function` raised it, or raised another exception, which is an internal error.
        """
        message = pickle.dumps((function, arguments, self._timeout_seconds, package_logger.getEffectiveLevel()))
        with self._call_lock:
            process = self._start_process()
            try:
                result, error = self._exchange_messages(process, message, on_progress, log_context)
            except BaseException:
                self._stop_process()
                raise
        if error:
            raise error
        return cast(T, result)

    def close(self) -> None:
        """Kill the worker. A call in progress in another thread raises `CrashError`, as do later calls."""
        with self._start_lock:
            self._is_closed = True
            if process := self._process:
                process.kill()
        with self._call_lock:
            self._stop_process()

    def _start_process(self) -> subprocess.Popen[bytes]:
        with self._start_lock:
            if self._is_closed:
                raise CrashError("the worker process is closed")
            if self._process and self._process.poll() is not None:
                self._stop_process()  # It died while idle, which is no reason to fail this call.
            if not self._process:
                try:
                    self._process = _spare_processes.get_nowait()
                except queue.Empty:
                    self._process = _spawn_process()
            return self._process

    def _stop_process(self) -> None:
        process, self._process = self._process, None
        if process:
            _kill_process(process)

    def _exchange_messages(
        self, process: subprocess.Popen[bytes], message: bytes, on_progress: ProgressCallback | None, context: object
    ) -> tuple[object, FewrnetError | None]:
        assert process.stdin and process.stdout
        with suppress(OSError):  # If the worker is dead, the read below reports it.
            _send_message(process.stdin, message)
        last_progress_time = time.monotonic()
        while True:
            try:
                message_type, payload = pickle.load(process.stdout)
            except EOFError, OSError, pickle.UnpicklingError:
                raise self._create_crash_error(process.wait(), time.monotonic() - last_progress_time) from None
            if message_type == "result":
                return cast(tuple[object, FewrnetError | None], payload)
            if message_type == "log":
                handle_log_record(payload, context)
            else:
                last_progress_time = time.monotonic()
                if on_progress:
                    on_progress(*payload)

    def _create_crash_error(self, exit_code: int, elapsed_seconds: float) -> CrashError:
        if exit_code == 1 and elapsed_seconds >= self._timeout_seconds:
            return CrashError(f"timed out: no progress for {self._timeout_seconds:g} seconds")
        cause = signal.strsignal(-exit_code) if exit_code < 0 else f"exit code {exit_code}"
        return CrashError(f"crashed the worker process ({cause})")


def report_progress(completed_count: int, total_count: int) -> None:
    """Restart the timeout of the current call, and notify its `on_progress`. Outside a worker, do nothing."""
    if _progress_callback:
        _progress_callback(completed_count, total_count)


@contextmanager
def exit_on_timeout(timeout_seconds: float, on_progress: ProgressCallback | None = None) -> Iterator[None]:
    """Terminate this process if the block runs for `timeout_seconds` without a call to `report_progress`."""
    global _progress_callback
    with Path(os.devnull).open("w") as null_file:
        traceback_file = sys.stderr if faulthandler.is_enabled() else null_file

        def restart_timer() -> None:
            # This watchdog does not need the GIL, so it also terminates a process that hangs in native code.
            faulthandler.dump_traceback_later(timeout_seconds, exit=True, file=traceback_file)

        def handle_progress(completed_count: int, total_count: int) -> None:
            restart_timer()
            if on_progress:
                on_progress(completed_count, total_count)

        restart_timer()
        _progress_callback = handle_progress
        try:
            yield
        finally:
            _progress_callback = None
            faulthandler.cancel_dump_traceback_later()


class _ForwardingHandler(logging.Handler):
    def __init__(self, send_record: Callable[[logging.LogRecord], None]) -> None:
        super().__init__()
        self._send_record = send_record

    @override
    def emit(self, record: logging.LogRecord) -> None:
        """Send a picklable copy of `record`, with its arguments and traceback converted to text."""
        traceback_text = logging.Formatter().formatException(record.exc_info) if record.exc_info else None
        text_fields = {"msg": record.getMessage(), "args": None, "exc_info": None, "exc_text": traceback_text}
        self._send_record(logging.makeLogRecord(vars(record) | text_fields))


@contextmanager
def forward_log_records(level: int, send_record: Callable[[logging.LogRecord], None]) -> Iterator[None]:
    """In a worker, pass fewrnet's log records of `level` and above to `send_record`."""
    handler = _ForwardingHandler(send_record)
    package_logger.setLevel(level)
    package_logger.addHandler(handler)
    try:
        yield
    finally:
        package_logger.removeHandler(handler)


def handle_log_record(record: logging.LogRecord, context: object) -> None:
    """Log a worker's `record` in this process, with `context` as its `context` attribute."""
    record.context = context
    logging.getLogger(record.name).handle(record)


def serve_calls(module_names: Sequence[str]) -> None:
    """Import `module_names`, and run the main loop of a worker process."""
    request_pipe, response_pipe = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    with Path(os.devnull).open("r+b") as null_file:  # Libraries must not read or write the pipes.
        os.dup2(null_file.fileno(), 0)
        os.dup2(null_file.fileno(), 1)
    requests = queue.SimpleQueue[bytes]()
    threading.Thread(target=_receive_requests, args=(request_pipe, requests), daemon=True).start()
    for name in module_names:
        import_module(name)

    def send_response(message_type: str, payload: object) -> None:
        try:
            _send_message(response_pipe, (message_type, payload))
        except OSError:
            os._exit(1)

    while True:
        function, arguments, timeout_seconds, log_level = pickle.loads(requests.get())
        if log_level <= logging.DEBUG:
            faulthandler.enable()  # Prints the traceback of a crash.
        with (
            forward_log_records(log_level, lambda record: send_response("log", record)),
            exit_on_timeout(timeout_seconds, lambda *counts: send_response("progress", counts)),
        ):
            outcome = _call_function(function, arguments)
        send_response("result", outcome)


def _call_function(function: Callable[..., object], arguments: tuple[Any, ...]) -> tuple[object, FewrnetError | None]:
    try:
        return function(*arguments), None
    except Exception as error:
        logger.debug("the call failed", exc_info=True)
        return None, error if isinstance(error, FewrnetError) else wrap_internal_error(error)


def _receive_requests(pipe: IO[bytes], requests: queue.SimpleQueue[bytes]) -> None:
    """Queue each request, and terminate the process when the parent closes the pipe or dies."""
    try:
        while True:
            requests.put(pickle.load(pipe))
    finally:
        os._exit(1)


def _send_message(pipe: IO[bytes], message: object) -> None:
    pipe.write(pickle.dumps(message))  # One write, so that messages from several threads do not interleave.
    pipe.flush()
