"""Private temporary directories that are deleted even if their process is killed.

A killed process runs no cleanup, so each directory has a monitor process. The monitor blocks on a pipe from the owner,
and deletes the directory when the operating system closes that pipe.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import portalocker

DIRECTORY_PREFIX = "fewrnet-"
LOCK_FILE_NAME = ".fewrnet-temp.lock"
LOCK_FLAGS = portalocker.LOCK_EX | portalocker.LOCK_NB
MIN_ABANDONED_AGE_SECONDS = 5  # The owner of a newer lock file may be about to lock it.
# The deletion is repeated, because the owner's worker processes can write to the directory until they have exited too.
MONITOR_SCRIPT = """
import _signal, os, time
for number in (_signal.SIGINT, _signal.SIGTERM):
    _signal.signal(number, _signal.SIG_IGN)
path = os.fsdecode(open(0, "rb").read())
import shutil
for _ in range(50):
    shutil.rmtree(path, ignore_errors=True)
    time.sleep(0.1)
"""


@contextmanager
def create_temp_directory() -> Iterator[Path]:
    """Yield a directory that only this user can read, and delete it when the block ends or this process dies.

    It also deletes the directories whose owner and monitor both died, as in a power failure.
    """
    _delete_abandoned_directories()
    command = [sys.executable, "-I", "-S", "-X", f"utf8={sys.flags.utf8_mode}", "-c", MONITOR_SCRIPT]
    # In a session of its own, the monitor survives a signal to the owner's process group.
    with subprocess.Popen(
        command, 0, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, start_new_session=True
    ) as monitor:
        try:
            with (
                tempfile.TemporaryDirectory(prefix=DIRECTORY_PREFIX, ignore_cleanup_errors=True) as directory,
                Path(directory, LOCK_FILE_NAME).open("wb") as lock_file,
            ):
                portalocker.lock(lock_file, LOCK_FLAGS)
                assert monitor.stdin
                monitor.stdin.write(os.fsencode(directory))
                yield Path(directory)
        finally:
            monitor.kill()


def _delete_abandoned_directories() -> None:
    for lock_path in Path(tempfile.gettempdir()).glob(f"{DIRECTORY_PREFIX}*/{LOCK_FILE_NAME}"):
        with suppress(OSError, portalocker.LockException):
            if time.time() - lock_path.stat().st_mtime >= MIN_ABANDONED_AGE_SECONDS:
                with lock_path.open("r+b") as lock_file:
                    portalocker.lock(lock_file, LOCK_FLAGS)
                shutil.rmtree(lock_path.parent)
