"""A bounded pool of worker processes, so that a file that crashes a native library cannot stop the server."""

import itertools
import queue
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from fewrnet.isolation import WorkerProcess


class WorkerPool:
    """Runs tasks in order of priority, each with exclusive use of one `WorkerProcess`."""

    def __init__(self, worker_count: int) -> None:
        self._workers = [WorkerProcess() for _ in range(worker_count)]
        # The most recently used worker goes first, so that the others start only when tasks overlap.
        self._idle_workers = queue.LifoQueue[WorkerProcess]()
        for worker in self._workers:
            self._idle_workers.put(worker)
        self._tasks = queue.PriorityQueue[tuple[bool, int, Callable[[WorkerProcess], Any], Future[Any]]]()
        self._sequence_numbers = itertools.count()
        self._executor = ThreadPoolExecutor(worker_count)

    def submit_task[T](self, task: Callable[[WorkerProcess], T], *, is_urgent: bool) -> Future[T]:
        """Queue `task`, which runs on a thread of this process. Urgent tasks start before all others."""
        future = Future[T]()
        self._tasks.put((not is_urgent, next(self._sequence_numbers), task, future))
        self._executor.submit(self._run_next_task)
        return future

    def close(self) -> None:
        """Kill the workers, which fails the running and the queued tasks, and wait for the threads."""
        for worker in self._workers:
            worker.close()
        self._executor.shutdown()

    def _run_next_task(self) -> None:
        *_, task, future = self._tasks.get()
        if not future.set_running_or_notify_cancel():
            return
        worker = self._idle_workers.get()
        try:
            future.set_result(task(worker))
        except Exception as error:
            future.set_exception(error)
        finally:
            self._idle_workers.put(worker)
