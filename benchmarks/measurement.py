"""Measures the time and memory of whole commands, and prints Markdown tables."""

import os
import re
import statistics
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

FEWRNET_EXECUTABLE = str(Path(sys.executable).with_name("fewrnet"))


class Measurement(NamedTuple):
    """A command's median wall-clock time, and the peak memory of its largest process."""

    seconds: float
    peak_megabytes: float


def measure_command(command, repeat_count=1, **environment):
    """Run `command` `repeat_count` times with the extra `environment` variables, and return a `Measurement`."""
    durations, peak_megabytes = [], 0
    for _ in range(repeat_count):
        start_time = time.perf_counter()
        # GNU time starts the command, because a direct child would inherit the peak memory of this large process.
        timed_command = ["time", "-f", "%M", *map(str, command)]
        process = subprocess.run(timed_command, check=True, capture_output=True, env=os.environ | environment)
        durations.append(time.perf_counter() - start_time)
        peak_megabytes = max(peak_megabytes, int(process.stderr.split()[-1]) / 1024)
    return Measurement(statistics.median(durations), peak_megabytes)


def measure_remove(input_path, *flags, repeat_count=1):
    """Return the `Measurement` of `fewrnet remove` on `input_path`."""
    return measure_command([FEWRNET_EXECUTABLE, "remove", input_path, "--overwrite", *flags], repeat_count)


@contextmanager
def run_server():
    """Run `fewrnet serve` on a free port, and yield its URL."""
    command = [FEWRNET_EXECUTABLE, "serve", "--port", "0", "--no-browser"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            yield re.search(r"http://[\d.:]+", server.stderr.readline())[0]
        finally:
            server.terminate()


def print_header(*headings):
    """Print a blank line and the header of a Markdown table."""
    print("\n| " + " | ".join(headings) + " |\n" + "|---" * len(headings) + "|")


def print_row(*cells):
    """Print one row of a Markdown table, without buffering."""
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
