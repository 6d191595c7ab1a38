import json
import os
import resource
import subprocess
import sys
import termios
import time

import numpy as np
import pdfs
import pikepdf
import pytest
from PIL import Image


@pytest.fixture
def marked_png(tmp_path, sample):
    sample.marked.save(tmp_path / "scan.png")
    return tmp_path / "scan.png"


def test_remove_writes_clean_image_next_to_input(run_cli, marked_png, sample):
    process = run_cli("remove", "scan.png")
    assert (process.stdout, "removed 1 mark" in process.stderr) == ("", True)
    sample.assert_removed(sample.marked, Image.open(marked_png.with_name("scan.clean.png")))
    assert "--overwrite" in run_cli("remove", "scan.png", code=7).stderr
    assert run_cli("remove", "scan.png", "--overwrite", "-q").stderr == ""


def test_remove_writes_json_mask_and_comparison(run_cli, marked_png, sample, tmp_path):
    (tmp_path / "out").mkdir()
    report = json.loads(run_cli("remove", marked_png, "-o", "out", "--json", "--save-mask", "--compare").stdout)
    assert (report["status"], report["output"]) == ("cleaned", "out/scan.png")
    assert report["marks"][0].keys() >= {"id", "page", "box", "kind", "method", "confidence", "text"}
    change_mask = (np.asarray(Image.open(tmp_path / "out/scan.png")) != np.asarray(sample.marked)).any(2)
    assert np.array_equal(Image.open(tmp_path / "out/scan.png.mask.png"), change_mask)
    assert Image.open(tmp_path / "out/scan.png.compare.png").width > 2 * sample.marked.width


def test_unmarked_page_has_empty_mask(run_cli, tmp_path, sample):
    sample.clean.save(tmp_path / "a.tif")
    run_cli("remove", "a.tif", "--save-mask")
    assert Image.open(tmp_path / "a.clean.tif.mask.png").getbbox() is None


def test_keep_accepts_id_from_inspect(run_cli, marked_png, tmp_path):
    mark_id = run_cli("inspect", marked_png).stdout.splitlines()[1].split()[0]
    assert list(tmp_path.iterdir()) == [marked_png]
    run_cli("remove", marked_png, "--keep", mark_id)
    assert (tmp_path / "scan.clean.png").read_bytes() == marked_png.read_bytes()


@pytest.mark.parametrize(
    ("content", "exit_code", "cause"),
    [
        (None, 3, "No such file"),
        (b"", 5, "empty"),
        (b"plain text", 4, "unsupported"),
        (b"\xff\xd8\xff\xe0", 5, "truncated"),
    ],
)
def test_invalid_input_prints_one_line_and_sets_exit_code(run_cli, tmp_path, content, exit_code, cause):
    if content is not None:
        (tmp_path / "bad\x1b[2J\n.png").write_bytes(content)
    (line,) = run_cli("remove", "bad\x1b[2J\n.png", "-q", code=exit_code).stderr.splitlines()
    assert "bad\\x1b[2J\\n.png" in line and cause in line
    assert len(list(tmp_path.iterdir())) == (content is not None)


@pytest.mark.parametrize(
    ("arguments", "exit_code"),
    [(["--region", "1,2"], 2), (["--pages", "2"], 2), (["--only", "nothing"], 2), (["--kind", "logo"], 2),
     (["-v", "-q"], 2), (["-o", "s3://bucket/a.png"], 2), (["-"], 2), (["-o", "-", "--compare"], 2),
     (["--model", "scan.png"], 8), (["--device", "cuda"], 8), (["-o", "scan.png/a.png"], 7)],
)  # fmt: skip
def test_invalid_arguments_write_nothing(run_cli, marked_png, tmp_path, arguments, exit_code):
    run_cli("remove", marked_png, *arguments, code=exit_code)
    assert list(tmp_path.iterdir()) == [marked_png]


def test_failed_write_leaves_no_file(run_cli, marked_png, tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))

    assert "cannot be written" in run_cli("remove", marked_png, code=7, preexec_fn=limit_file_size).stderr
    assert list(tmp_path.iterdir()) == [marked_png]


def run_with_pipes(directory, input_bytes, *arguments):
    command = [sys.executable, "-m", "fewrnet", *arguments]
    return subprocess.run(
        command, cwd=directory, input=input_bytes, capture_output=True, env=os.environ | {"TMPDIR": str(directory)}
    )


def test_standard_streams_carry_whole_file(tmp_path, remover):
    input_path = pdfs.write_pdf(tmp_path / "a.pdf", pdfs.create_body() + pdfs.SLANTED)
    process = run_with_pipes(tmp_path, input_path.read_bytes(), "remove", "-", "--json")
    assert process.stdout == remover.clean_bytes(input_path.read_bytes()) != input_path.read_bytes()
    report = json.loads(process.stderr)
    assert (report["input"], report["output"], report["status"]) == ("-", "-", "cleaned")
    assert list(tmp_path.iterdir()) == [input_path]


def test_invalid_standard_input_writes_nothing(tmp_path):
    process = run_with_pipes(tmp_path, b"plain text", "remove", "-")
    assert (process.returncode, process.stdout) == (4, b"")
    assert process.stderr.startswith(b"error: -: unsupported")


def test_parent_process_imports_no_image_library(marked_png):
    script = (
        "import sys, fewrnet.cli\ntry: fewrnet.cli.main()\nfinally: print({'numpy', 'cv2', 'PIL'} & set(sys.modules))"
    )
    process = subprocess.run([sys.executable, "-c", script, "remove", marked_png], capture_output=True, text=True)
    assert (process.returncode, process.stdout) == (0, "set()\n")


@pytest.mark.parametrize("command", ["remove", "inspect"])
def test_crash_on_single_file_gives_error(run_cli, marked_png, tmp_path, command):
    (tmp_path / "modules").mkdir()
    (tmp_path / "modules/onnxruntime.py").write_text("import os; os.abort()")
    python_path = os.pathsep.join([str(tmp_path / "modules"), *sys.path])
    process = run_cli(command, "scan.png", code=9, env=os.environ | {"PYTHONPATH": python_path})
    assert "scan.png: crashed" in process.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["modules", "scan.png"]


def test_terminal_prompts_for_password(tmp_path):
    with pikepdf.open(pdfs.write_pdf(tmp_path / "plain.pdf", pdfs.create_body() + pdfs.SLANTED)) as pdf:
        pdf.save(tmp_path / "a.pdf", encryption=pikepdf.Encryption(user="secret", owner="secret"))
    controller, terminal = os.openpty()
    command = [sys.executable, "-m", "fewrnet", "remove", "-q", "a.pdf"]
    process = subprocess.Popen(
        command, cwd=tmp_path, stdin=terminal, stdout=terminal, stderr=terminal, start_new_session=True
    )
    os.close(terminal)
    with os.fdopen(controller, "r+b", buffering=0) as stream:
        output = b""
        while b"Password" not in output:
            output += stream.read(100)
        while termios.tcgetattr(controller)[3] & termios.ECHO:  # Turning echo off discards pending input.
            assert process.poll() is None
            time.sleep(0.01)
        stream.write(b"secret\n")
        assert process.wait(60) == 0
    assert (tmp_path / "a.clean.pdf").exists()
