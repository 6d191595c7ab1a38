"""Helpers that the compatibility tests share. They use only fewrnet's console entry point."""

import contextlib
import io
import signal
import sys
from pathlib import Path
from unittest import mock

from fewrnet.cli import main

DATA_DIRECTORY = Path(__file__).parents[1] / "compatibility" / "data"
MODEL_PATH = DATA_DIRECTORY / "model-1.onnx"
REPOSITORY_ROOT = Path(__file__).parents[2]


def run_fewrnet(*arguments, expected_exit_code=0):
    """Run a command in this process, so that torch is imported only once, and return its standard output."""
    stdout, exit_code = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True), 0
    sigterm_handler = signal.getsignal(signal.SIGTERM)
    with mock.patch.object(sys, "argv", ["fewrnet", *map(str, arguments)]), contextlib.redirect_stdout(stdout):
        try:
            main()
        except SystemExit as error:
            exit_code = error.code or 0
        finally:
            signal.signal(signal.SIGTERM, sigterm_handler)
    assert exit_code == expected_exit_code
    return stdout.buffer.getvalue().decode()
