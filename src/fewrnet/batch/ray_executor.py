"""Execution of tasks on a Ray cluster whose nodes have the files at the same paths."""

import io
import logging
import os
import secrets
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path
from typing import Any, TextIO, cast

from fewrnet.batch.worker import TaskRequest, TaskResult, create_failed_result, run_task
from fewrnet.errors import CrashError, SetupError
from fewrnet.isolation import exit_on_timeout, forward_log_records, handle_log_record, package_logger
from fewrnet.limits import PROGRESS_TIMEOUT_SECONDS

logger = logging.getLogger(__name__)

MAX_RETRY_COUNT = 2
PENDING_TASKS_PER_CORE = 2
DRIVER_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # Under `uv run`, Ray would upload the working directory to the cluster.
}


@contextmanager
def create_loopback_environment() -> Iterator[dict[str, str]]:
    """Yield the environment variables that confine a Ray cluster to the loopback interface, with no telemetry."""
    with socket.socket() as closed_socket:
        # Even with usage statistics off, Ray's head queries the cloud providers' metadata addresses. It uses HTTP, so a
        # proxy that refuses every connection keeps those requests on this machine.
        closed_socket.bind(("127.0.0.1", 0))
        proxy_url = f"http://127.0.0.1:{closed_socket.getsockname()[1]}"
        proxies = {"http_proxy": proxy_url, "https_proxy": proxy_url, "no_proxy": "127.0.0.1,localhost,::1"}
        yield (
            DRIVER_ENVIRONMENT
            | proxies
            | {name.upper(): value for name, value in proxies.items()}
            | {
                "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On every platform, this means loopback only.
                "RAY_AUTH_MODE": "token",
                "RAY_AUTH_TOKEN": secrets.token_hex(32),
            }
        )


class _StdoutFilter:
    """Standard output for the current thread only. Ray's threads print to it, which would corrupt JSON or a file."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._thread_id = threading.get_ident()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        if threading.get_ident() == self._thread_id:
            return self._stream.write(text)
        if text.strip():
            logger.debug("Ray: %s", text.strip())
        return len(text)


class RayExecutor:
    """A `TaskExecutor` that runs each task on one core of a Ray cluster."""

    def __init__(self, ray: Any) -> None:
        self._ray = ray
        # With any other `max_retries`, Ray retries without limit a task that it killed for its memory use.
        self._remote_function = ray.remote(num_cpus=1, max_retries=0)(_run_remote_task)
        self._pending: dict[Any, tuple[TaskRequest, int]] = {}

    def get_capacity(self) -> int:
        """Return a number of tasks that keeps the cluster's current cores busy."""
        return max(1, PENDING_TASKS_PER_CORE * int(self._ray.cluster_resources().get("CPU", 0)))

    def submit(self, request: TaskRequest, retry_count: int = 0) -> None:
        """Queue `request`, which has been retried `retry_count` times."""
        reference = self._remote_function.remote(request, Path.cwd(), package_logger.getEffectiveLevel())
        self._pending[reference] = request, retry_count

    def wait_for_result(self) -> tuple[TaskRequest, TaskResult]:
        """Return a completed request and its result. A task whose worker or node dies is retried first."""
        while True:
            (reference,), _ = self._ray.wait(list(self._pending))
            request, retry_count = self._pending.pop(reference)
            try:
                result, log_records = self._ray.get(reference)
            except self._ray.exceptions.RayError as error:
                logger.debug("%s: attempt %d failed", request.task.input_path, retry_count + 1, exc_info=True)
                if retry_count < MAX_RETRY_COUNT:
                    self.submit(request, retry_count + 1)
                    continue
                cause = f"{type(error).__name__}: {str(error).strip().splitlines()[-1]}"
                return request, create_failed_result(request, CrashError(f"failed on the Ray cluster ({cause})"))
            for record in log_records:
                handle_log_record(record, request.task.input_path)
            return request, result


@contextmanager
def open_ray_executor(address: str, core_count: int) -> Iterator[RayExecutor]:
    """Connect to a cluster for the duration of the block.

    Args:
        address: The address of the cluster's head, or "local" to start a cluster on this machine.
        core_count: The size of a local cluster.

    Raises:
        SetupError: Ray is not installed, or the cluster cannot be used.
    """
    with ExitStack() as stack:
        is_local = address == "local"
        # Ray reads some of these variables at import.
        os.environ.update(stack.enter_context(create_loopback_environment()) if is_local else DRIVER_ENVIRONMENT)
        stack.enter_context(redirect_stdout(cast(TextIO, _StdoutFilter(sys.stdout))))
        ray = _initialize_ray(address, {"num_cpus": core_count, "include_dashboard": False} if is_local else {})
        stack.callback(_shut_down_ray, ray)
        yield RayExecutor(ray)


def _initialize_ray(address: str, settings: dict[str, Any]) -> Any:
    try:
        import ray
    except ModuleNotFoundError as error:
        raise SetupError("--ray needs fewrnet's `ray` extra") from error
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **settings)
    except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise SetupError(f"cannot use the Ray cluster at {address}: {error}") from error
    logger.info("connected to the Ray cluster at %s, with %d cores", address, ray.cluster_resources().get("CPU", 0))
    return ray


def _shut_down_ray(ray: Any) -> None:
    with redirect_stdout(io.StringIO()):  # Ray prints the repeated messages that it has withheld.
        ray.shutdown()


def _run_remote_task(
    request: TaskRequest, working_directory: Path, log_level: int
) -> tuple[TaskResult, list[logging.LogRecord]]:
    os.chdir(working_directory)  # Relative paths must resolve, and appear in the report, as they do for the caller.
    log_records: list[logging.LogRecord] = []
    with forward_log_records(log_level, log_records.append), exit_on_timeout(PROGRESS_TIMEOUT_SECONDS):
        return run_task(request), log_records
