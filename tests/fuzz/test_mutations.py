"""A short run of `fuzz_files.py`, in a subprocess that contains its resource limits and any crash."""

import random
import subprocess
import sys

import fuzz_files
import pytest


def test_mutated_files_produce_output_or_input_error():
    process = subprocess.run(
        [sys.executable, fuzz_files.__file__, "12"], capture_output=True, text=True, errors="replace"
    )
    assert process.returncode == 0, process.stdout[-2000:] + process.stderr[-2000:]
    assert "'cleaned'" in process.stdout and "DamagedError" in process.stdout


@pytest.mark.parametrize(("format_name", "seed"), [("png", 79), ("jpeg", 21), ("tiff-jpeg", 22)])
def test_corruption_found_while_encoding_is_reported_as_damage(tmp_path, remover, format_name, seed):
    content = fuzz_files.mutate_content(
        fuzz_files.INPUT_FACTORIES[format_name](tmp_path), random.Random(f"{format_name} {seed}")
    )
    assert fuzz_files.check_outcome(remover, tmp_path, content) in ("DamagedError", "unchanged")
