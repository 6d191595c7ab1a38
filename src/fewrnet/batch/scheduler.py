"""The order in which tasks are submitted to an executor."""

import logging
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Protocol

from fewrnet.batch.planner import FileTask
from fewrnet.batch.worker import TaskRequest, TaskResult
from fewrnet.errors import CrashError

logger = logging.getLogger(__name__)


class TaskExecutor(Protocol):
    """Runs `run_task` in other processes."""

    def get_capacity(self) -> int:
        """Return the number of requests that may be pending at once."""

    def submit(self, request: TaskRequest) -> None:
        """Start `request`."""

    def wait_for_result(self) -> tuple[TaskRequest, TaskResult]:
        """Return a pending request that has completed, and its result. A crash gives a "failed" result."""


def schedule_tasks(
    tasks: Sequence[FileTask],
    executor: TaskExecutor,
    create_request: Callable[[FileTask], TaskRequest],
    should_stop: Callable[[], bool] = lambda: False,
) -> Iterator[tuple[TaskRequest, TaskResult]]:
    """Run `tasks`, and yield each request with its result, in order of completion.

    The files of a `--same-mark` group run one at a time until one of them has solved for the shared marks. The others
    then run in parallel with that solution, so each group is solved once. Once `should_stop` returns true, only the
    pending tasks complete.
    """
    groups: dict[object, deque[FileTask]] = {}
    for index, task in enumerate(tasks):
        groups.setdefault(task.group_paths or index, deque()).append(task)
    ready: deque[tuple[FileTask, bytes | None]] = deque((group.popleft(), None) for group in groups.values())
    pending_count = 0

    def submit_ready_tasks() -> None:
        nonlocal pending_count
        while ready and pending_count < executor.get_capacity() and not should_stop():
            task, solution = ready.popleft()
            executor.submit(replace(create_request(task), group_solution=solution))
            pending_count += 1

    submit_ready_tasks()
    while pending_count:
        request, result = executor.wait_for_result()
        pending_count -= 1
        task, waiting = request.task, groups.get(request.task.group_paths)
        is_retried = False
        # Tasks go to the front of the queue, so that few solutions are in memory at once.
        if waiting and result.group_solution:
            ready.extendleft((member, result.group_solution) for member in reversed(waiting))
            waiting.clear()
        elif waiting and result.file_result.report.exit_code == CrashError.exit_code:
            # Solving reads every file of the group, so the file that crashed may be another one.
            logger.warning("%s: its --same-mark group crashed a worker; processing each file alone", task.input_path)
            ready.extendleft((replace(member, group_paths=()), None) for member in reversed([task, *waiting]))
            waiting.clear()
            is_retried = True
        elif waiting:
            ready.appendleft((waiting.popleft(), None))
        submit_ready_tasks()
        if not is_retried:
            yield request, result
