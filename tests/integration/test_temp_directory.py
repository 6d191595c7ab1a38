import os
import signal
import stat
import subprocess
import sys
import tempfile

import pytest
from servers import wait_until

from fewrnet.temp_directory import LOCK_FILE_NAME, create_temp_directory


@pytest.fixture(autouse=True)
def redirect_temp_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("TMPDIR", str(tmp_path))


def test_only_abandoned_directories_are_deleted(tmp_path):
    with create_temp_directory() as directory:
        assert stat.S_IMODE(directory.stat().st_mode) == 0o700
        abandoned_lock, other_lock = tmp_path / "fewrnet-abandoned" / LOCK_FILE_NAME, tmp_path / "fewrnet-src/uv.lock"
        for lock_path in (abandoned_lock, other_lock, directory / LOCK_FILE_NAME):
            lock_path.parent.mkdir(exist_ok=True)
            lock_path.touch()
            os.utime(lock_path, (0, 0))
        with create_temp_directory():
            assert directory.exists() and not abandoned_lock.parent.exists()
    assert list(tmp_path.iterdir()) == [other_lock.parent]


def test_killed_command_leaves_no_copy_of_standard_input(tmp_path):
    command = [sys.executable, "-m", "fewrnet", "inspect", "-"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, process_group=0) as process:
        try:
            wait_until(lambda: list(tmp_path.glob("fewrnet-*/stdin")))
        finally:
            os.killpg(process.pid, signal.SIGKILL)
    wait_until(lambda: not list(tmp_path.glob("fewrnet-*")))
