"""Parallel execution of tasks in local worker processes."""

from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager

from fewrnet.batch.worker import TaskRequest, TaskResult, create_failed_result, run_task
from fewrnet.errors import FewrnetError
from fewrnet.isolation import ProgressCallback, WorkerProcess


class ProcessPool:
    """A `TaskExecutor` in which a crash or a timeout fails one task. `ProcessPoolExecutor` fails every pending one."""

    def __init__(
        self, workers: list[WorkerProcess], threads: ThreadPoolExecutor, on_progress: ProgressCallback | None
    ) -> None:
        self._idle_workers = list(workers)
        self._threads = threads
        self._on_progress = on_progress
        self._pending: dict[Future[TaskResult], tuple[WorkerProcess, TaskRequest]] = {}

    def get_capacity(self) -> int:
        """Return the number of workers."""
        return len(self._idle_workers) + len(self._pending)

    def submit(self, request: TaskRequest) -> None:
        """Start `request` in the most recently used idle worker."""
        worker = self._idle_workers.pop()
        self._pending[self._threads.submit(self._run_request, worker, request)] = worker, request

    def wait_for_result(self) -> tuple[TaskRequest, TaskResult]:
        """Return a completed request and its result."""
        future = wait(self._pending, return_when=FIRST_COMPLETED).done.pop()
        worker, request = self._pending.pop(future)
        self._idle_workers.append(worker)
        return request, future.result()

    def _run_request(self, worker: WorkerProcess, request: TaskRequest) -> TaskResult:
        try:
            return worker.call(run_task, request, on_progress=self._on_progress, log_context=request.task.input_path)
        except FewrnetError as error:
            return create_failed_result(request, error)


@contextmanager
def open_process_pool(process_count: int, on_progress: ProgressCallback | None = None) -> Iterator[ProcessPool]:
    """Yield a pool whose workers start on first use, and are killed when the block ends."""
    with ThreadPoolExecutor(process_count) as threads, ExitStack() as stack:
        yield ProcessPool([stack.enter_context(WorkerProcess()) for _ in range(process_count)], threads, on_progress)
