import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pages
import pytest

from fewrnet.batch.journal import JOURNAL_FILE_NAME
from fewrnet.batch.ray_executor import create_loopback_environment

RAY_PATH = Path(sys.executable).with_name("ray")


@pytest.fixture
def expected(run_cli, tmp_path):
    (tmp_path / "in").mkdir()
    for seed in range(14):
        page = pages.create_page(60, seed)
        pages.blend_mark(page, pages.create_diagonal_mask(page.size)).save(tmp_path / f"in/{seed}.png")
    (tmp_path / "in/empty.png").touch()
    run_cli("remove", "in", "-o", "reference", code=5)
    return read_outputs(tmp_path / "reference")


def read_outputs(directory):
    lines = sorted((directory / JOURNAL_FILE_NAME).read_text().splitlines())
    files = {path.name: path.read_bytes() for path in directory.iterdir() if path.name != JOURNAL_FILE_NAME}
    return files, list(map(json.loads, lines))


def test_local_cluster_gives_same_outputs_journal_and_logs(run_cli, tmp_path, expected):
    assert "info: in/0.png: page 1" in run_cli("remove", "in", "-o", "ray", "--ray", "local", "-v", code=5).stderr
    assert read_outputs(tmp_path / "ray") == expected


def test_run_completes_after_one_of_two_nodes_is_killed(tmp_path, expected):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    nodes = []
    with create_loopback_environment() as variables:
        environment = (
            os.environ | variables | {"RAY_health_check_period_ms": "500", "RAY_health_check_initial_delay_ms": "0"}
        )

        def start_node(*role_arguments, **node_variables):
            log_path = tmp_path / f"node{len(nodes)}.log"
            command = [RAY_PATH, "start", *role_arguments, "--block", "--num-cpus=1", "--object-store-memory=100000000"]
            nodes.append(
                subprocess.Popen(
                    command,
                    env=environment | node_variables | {"PYTHONUNBUFFERED": "1"},
                    stdout=log_path.open("w"),
                    stderr=subprocess.STDOUT,
                    start_new_session=True,
                )
            )
            while "Ray runtime started" not in log_path.read_text():
                assert nodes[-1].poll() is None, log_path.read_text()
                time.sleep(0.1)

        try:
            start_node("--head", f"--port={port}", "--node-ip-address=127.0.0.2", "--include-dashboard=false")
            start_node(
                f"--address=127.0.0.2:{port}", "--node-ip-address=127.0.0.3", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="1"
            )
            command = [sys.executable, "-m", "fewrnet", "remove", "in", "-o", "ray", "--ray", f"127.0.0.2:{port}"]
            process = subprocess.Popen(command, cwd=tmp_path, env=environment, stderr=subprocess.PIPE, text=True)
            while len(list(tmp_path.glob("ray/*.png"))) < 3:
                assert process.poll() is None, process.stderr.read()
                time.sleep(0.01)
            os.killpg(nodes[1].pid, signal.SIGKILL)
            assert len(list(tmp_path.glob("ray/*.png"))) < 14
            assert process.wait(200) == 5, process.stderr.read()
        finally:
            for node in nodes:
                with suppress(ProcessLookupError):
                    os.killpg(node.pid, signal.SIGKILL)
                node.wait()
    assert read_outputs(tmp_path / "ray") == expected


RETRY_SCRIPT = """
import os, sys
from pathlib import Path
from fewrnet import Options
from fewrnet.atomic_write import OutputTransaction
from fewrnet.batch.planner import FileTask
from fewrnet.batch.ray_executor import open_ray_executor
from fewrnet.batch.worker import RuntimeConfig, TaskRequest

class CrashingTask(FileTask):
    def __getattribute__(self, name):
        if name == "planning_error" and Path(sys.argv[0]).name != "script.py":
            with open("attempts", "a") as file:
                file.write(".")
            os._exit(1)
        return object.__getattribute__(self, name)

with open_ray_executor("local", 1) as executor:
    import ray  # As in the command line, only after the executor has set the environment.
    executor.submit(TaskRequest(CrashingTask(Path("a.png")), Options(), RuntimeConfig(), OutputTransaction()))
    print(executor.wait_for_result()[1].file_result.report.exit_code, dict(ray.get_runtime_context().runtime_env))
"""


def test_retries_are_bounded_and_uv_run_uploads_nothing(tmp_path):
    (tmp_path / "script.py").write_text(RETRY_SCRIPT)
    command = [Path(sys.executable).with_name("uv"), "run", "--no-project", sys.executable, "script.py"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert process.stdout == "9 {}\n", process.stderr
    assert (tmp_path / "attempts").read_text() == "..."
