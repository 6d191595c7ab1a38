import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import tarfile
import time

import pdfs
import pytest

from fewrnet import Options
from fewrnet.atomic_write import OutputTransaction
from fewrnet.batch.journal import JOURNAL_FILE_NAME, open_journal
from fewrnet.batch.planner import FileTask
from fewrnet.batch.process_pool import open_process_pool
from fewrnet.batch.scheduler import schedule_tasks
from fewrnet.batch.worker import RuntimeConfig, TaskRequest

REMOVE_COMMAND = sys.executable, "-m", "fewrnet", "remove"
DOCUMENT_NAMES = {"a.PNG", "深い/b.jpg", "no suffix"}


@pytest.fixture
def input_directory(tmp_path, sample):
    (tmp_path / "in/深い").mkdir(parents=True)
    sample.marked.save(tmp_path / "in/a.PNG")
    sample.marked.save(tmp_path / "in/深い/b.jpg")
    sample.clean.save(tmp_path / "in/no suffix", "TIFF")
    (tmp_path / "in/notes.txt").write_text("text")
    return tmp_path / "in"


def parse_json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def parse_statuses(process):
    return {os.path.relpath(report["input"], "in"): report["status"] for report in parse_json_lines(process.stdout)}


def read_files(directory):
    return {
        str(path.relative_to(directory)): path.read_bytes()
        for path in directory.rglob("*")
        if path.is_file() and path.name != JOURNAL_FILE_NAME
    }


def test_directory_is_mirrored_and_recorded(run_cli, input_directory, tmp_path):
    process = run_cli("remove", "in", "-o", "out", "--json")
    expected = {"a.PNG": "cleaned", "深い/b.jpg": "cleaned", "no suffix": "unchanged", "notes.txt": "skipped"}
    assert parse_statuses(process) == expected
    assert "4 files: 2 cleaned, 1 skipped" in process.stderr
    assert read_files(tmp_path / "out").keys() == DOCUMENT_NAMES
    entries = {entry["input"]: entry for entry in parse_json_lines((tmp_path / "out" / JOURNAL_FILE_NAME).read_text())}
    assert len(entries) == 4
    assert all(entries["in/a.PNG"][key] for key in ("input_sha256", "output_sha256", "model", "marks"))
    run_cli("remove", "in", "-o", "serial", "--jobs", "1")
    assert read_files(tmp_path / "serial") == read_files(tmp_path / "out")


def test_rerun_processes_only_unfinished_files(run_cli, input_directory, tmp_path):
    run_cli("remove", "in", "-o", "out")
    output_directory = (tmp_path / "out").rename(tmp_path / "moved")
    (output_directory / "深い/b.jpg").unlink()
    (output_directory / "no suffix").write_text("edited by the user")
    with (output_directory / JOURNAL_FILE_NAME).open("a") as journal_file:
        journal_file.write('{"version": 1, "inp')
    expected = {"a.PNG": "done before", "深い/b.jpg": "cleaned", "no suffix": "failed", "notes.txt": "skipped"}
    assert parse_statuses(run_cli("remove", "in", "-o", "moved", "--json", code=7)) == expected
    assert (output_directory / "no suffix").read_text() == "edited by the user"
    assert len(parse_json_lines((output_directory / JOURNAL_FILE_NAME).read_text())) == 5
    arguments = "remove", "in", "-o", "moved", "--kind", "stamp"
    assert "other input, options or model" in run_cli(*arguments, code=7).stderr
    assert parse_statuses(run_cli(*arguments, "--overwrite", "--json"))["a.PNG"] == "unchanged"


def test_failed_file_does_not_stop_other_files(run_cli, input_directory, tmp_path):
    (input_directory / "0 empty.png").touch()
    assert "0 empty.png" in run_cli("remove", "in", code=5).stderr
    assert len(read_files(tmp_path / "in.clean")) == 3
    run_cli("remove", "in", "absent.png", code=1)


def test_logs_and_tracebacks_arrive_from_workers(run_cli, input_directory, tmp_path):
    (input_directory / "empty\x1b.png").touch()
    info_lines = run_cli("inspect", "in", "-v", "--jobs", 1, code=5).stderr.splitlines()
    assert any(line.startswith("info: in/a.PNG: ") and "confidence" in line for line in info_lines)
    process = subprocess.run(
        [*REMOVE_COMMAND, "in/empty\x1b.png", "in/notes.txt", "-vv"], cwd=tmp_path, capture_output=True
    )
    assert b"in process_file" in process.stderr and b"\x1b" not in process.stderr


def test_walk_skips_link_cycles_and_output_directory(run_cli, input_directory):
    (input_directory / "深い/loop").symlink_to(input_directory)
    os.mkfifo(input_directory / "pipe")
    for _ in range(2):
        run_cli("remove", "in", "-o", "in/out")
    assert read_files(input_directory / "out").keys() == DOCUMENT_NAMES
    run_cli("remove", "in", "-o", "in", "--overwrite", code=2)


def test_inaccessible_directories_give_clear_errors(input_directory, tmp_path):
    def run_unprivileged(*arguments):
        prefix = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
        return subprocess.run([*prefix, *REMOVE_COMMAND, *arguments], cwd=tmp_path, capture_output=True, text=True)

    input_files = read_files(input_directory)
    (tmp_path / "read-only").mkdir(0o555)
    input_directory.chmod(0o555)
    for arguments in (["in/a.PNG"], ["in", "-o", "read-only"], ["in", "-o", "read-only/out"]):
        process = run_unprivileged(*arguments)
        assert (process.returncode, process.stderr.count("Permission denied"), process.stderr.count("\n")) == (7, 1, 1)
    (input_directory / "深い").chmod(0)
    process = run_unprivileged("in", "-o", "out")
    assert process.returncode == 3 and "深い" in process.stderr
    (input_directory / "深い").chmod(0o755)
    assert read_files(tmp_path / "out").keys() == {"a.PNG", "no suffix"}
    assert read_files(input_directory) == input_files and not list((tmp_path / "read-only").iterdir())


def test_second_input_with_same_output_path_fails(run_cli, input_directory, tmp_path):
    shutil.copy(input_directory / "no suffix", tmp_path / "a.PNG")
    assert "is also that of" in run_cli("remove", "in/a.PNG", "a.PNG", "-o", "out", "--overwrite", code=7).stderr
    assert (tmp_path / "out/a.PNG").read_bytes().startswith(b"\x89PNG")


def test_output_never_replaces_another_input(run_cli, input_directory):
    shutil.copy(input_directory / "no suffix", input_directory / "a.clean.PNG")
    run_cli("remove", "in/a.PNG", "in/a.clean.PNG", "--overwrite", code=7)
    assert (input_directory / "a.clean.PNG").read_bytes() == (input_directory / "no suffix").read_bytes()


def test_second_run_into_locked_directory_is_rejected(run_cli, input_directory, tmp_path):
    with open_journal(tmp_path / "out"):
        assert "another fewrnet run" in run_cli("remove", "in", "-o", "out", code=7).stderr


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGINT])
def test_interrupted_run_resumes(run_cli, input_directory, tmp_path, signal_number):
    copy_names = [f"{index}.png" for index in range(8)]
    for name in copy_names:
        shutil.copy(input_directory / "a.PNG", input_directory / name)
    process = subprocess.Popen(
        [*REMOVE_COMMAND, "in", "-o", "out", "--jobs", "2"],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while not list(tmp_path.glob("out/*.png")):
        assert process.poll() is None
        time.sleep(0.01)
    process.send_signal(signal_number)
    assert b"Traceback" not in process.communicate()[1]  # This returns only after the workers have exited too.
    assert set(parse_statuses(run_cli("remove", "in", "-o", "out", "--json")).values()) >= {"done before", "cleaned"}
    outputs = read_files(tmp_path / "out")
    assert outputs.keys() == {*DOCUMENT_NAMES, *copy_names}
    assert {outputs[name] for name in copy_names} == {outputs["a.PNG"]}


class AbortOnUnpickle:
    def __reduce__(self):
        return os.abort, ()


def test_crash_fails_only_one_file(input_directory):
    tasks = [FileTask(input_directory / "notes.txt", skip_reason="test")] * 3
    runtimes = iter([RuntimeConfig(), AbortOnUnpickle(), RuntimeConfig()])
    with open_process_pool(1) as pool:
        results = schedule_tasks(
            tasks, pool, lambda task: TaskRequest(task, Options(), next(runtimes), OutputTransaction())
        )
        assert [result.file_result.report.exit_code for _, result in results] == [0, 9, 0]


def test_files_that_only_contain_document_signatures_are_skipped(run_cli, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/notes.txt").write_text("The free movement of goods")
    with tarfile.open(tmp_path / "in/bundle.tar", "w", format=tarfile.USTAR_FORMAT) as archive:
        archive.add(pdfs.write_pdf(tmp_path / "a.pdf", pdfs.create_body() + pdfs.SLANTED), "a.pdf")
    assert parse_statuses(run_cli("remove", "in", "--json")) == {"notes.txt": "skipped", "bundle.tar": "skipped"}


def test_directory_count_may_exceed_open_file_limit(run_cli, tmp_path):
    for index in range(110):
        (tmp_path / str(index)).mkdir()
        (tmp_path / f"{index}/notes.txt").write_text("text")
    run_cli("remove", *range(110), "--jobs", 1, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (90, 90)))
    assert len(list(tmp_path.glob(f"*.clean/{JOURNAL_FILE_NAME}"))) == 110
