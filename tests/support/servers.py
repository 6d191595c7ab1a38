"""Helpers for the tests of `fewrnet serve`."""

import os
import re
import shlex
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

MARKUP_NAME = '<img src=x onerror="window.hit=1">;\r\n é.pdf'


@contextmanager
def run_server(temp_directory, *arguments):
    """Yield the URL of a new server. On exit, assert that it logged no traceback and deleted its files."""
    command = [sys.executable, "-m", "fewrnet", "serve", "--port", "0", *map(str, arguments)]
    environment = os.environ | {"TMPDIR": str(temp_directory)}
    existing_paths = set(temp_directory.glob("fewrnet-*"))
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as server:
        try:
            yield re.search(r"http://\S+", server.stderr.readline())[0]
        finally:
            server.send_signal(signal.SIGTERM)
            assert "Traceback" not in server.stderr.read()
    assert set(temp_directory.glob("fewrnet-*")) <= existing_paths


def upload_document(client, content, name="scan.png"):
    """Upload `content`, wait for its processing, and return its URL and state."""
    state = client.post("/api/documents", params={"name": name, "wait": 1}, content=content).raise_for_status().json()
    return f"/api/documents/{state['id']}", state


def run_shown_command(run_cli, directory, command):
    """Run a `command` from a document's state in `directory`, and return the bytes that it writes."""
    run_cli("remove", "-o", "command-output", "--overwrite", *shlex.split(command)[2:])
    return (directory / "command-output").read_bytes()


def crash_process(*_):
    """Stand in for a native library that crashes."""
    os.kill(os.getpid(), signal.SIGKILL)


def wait_until(condition, timeout_seconds=60):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)
