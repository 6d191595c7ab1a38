from pathlib import Path

from fewrnet import Options, Report
from fewrnet.atomic_write import OutputTransaction
from fewrnet.batch.planner import FileTask
from fewrnet.batch.scheduler import schedule_tasks
from fewrnet.batch.worker import RuntimeConfig, TaskRequest, TaskResult, create_failed_result
from fewrnet.errors import CrashError
from fewrnet.pipeline.commit import FileResult

PATHS = tuple(map(Path, "abcd"))


class InlineExecutor:
    def __init__(self, run_request):
        self.run_request, self.pending = run_request, []

    def get_capacity(self):
        return 3

    def submit(self, request):
        self.pending.append(request)

    def wait_for_result(self):
        request = self.pending.pop(0)
        return request, self.run_request(request)


def create_result(request, solution=None):
    return TaskResult(FileResult(Report(request.task.input_path), request.transaction, request.options), solution)


def run_group(run_request):
    tasks = [FileTask(path, group_paths=PATHS) for path in PATHS]
    executor = InlineExecutor(run_request)
    return list(
        schedule_tasks(tasks, executor, lambda task: TaskRequest(task, Options(), RuntimeConfig(), OutputTransaction()))
    )


def test_first_solution_is_passed_to_remaining_files():
    results = run_group(
        lambda request: create_result(request, b"solved" if request.task.input_path.name == "b" else None)
    )
    assert [request.group_solution for request, _ in results] == [None, None, b"solved", b"solved"]


def test_crash_during_solve_fails_only_file_that_causes_it():
    def run_request(request):
        reads_bad_file = Path("c") in (request.task.input_path, *request.task.group_paths)
        return create_failed_result(request, CrashError("crashed")) if reads_bad_file else create_result(request)

    assert [result.file_result.report.exit_code for _, result in run_group(run_request)] == [0, 0, 9, 0]
