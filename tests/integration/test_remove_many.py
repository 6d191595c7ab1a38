"""Batch behavior through the Python API, on small PDFs."""

import logging
import os
import stat
import subprocess
import sys
from pathlib import Path

import pages
import pdfs
import pikepdf
import pytest

from fewrnet import Options
from fewrnet.batch.journal import JOURNAL_FILE_NAME, open_journal
from fewrnet.errors import DamagedError, UsageError


@pytest.fixture(autouse=True)
def input_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in/sub").mkdir(parents=True)
    for seed, name in enumerate(("in/a.pdf", "in/sub/b.pdf")):
        pdfs.write_pdf(Path(name), pdfs.create_body(seed) + pdfs.SLANTED)
    previous_umask = os.umask(0o022)
    yield
    os.umask(previous_umask)


@pytest.fixture
def run_batch(remover):
    def run_and_get_statuses(**options):
        reports = remover.remove_many("in", "out", Options(**options), jobs=1)
        return {report.input.name: report.status for report in reports}

    return run_and_get_statuses


def has_mark(path):
    return "SPECIMEN" in "".join(pdfs.extract_text(Path(path)).split())


def test_clean_bytes_returns_content_and_report(remover):
    cleaned = remover.clean_bytes(Path("in/a.pdf").read_bytes())
    assert cleaned == remover.remove("in/a.pdf").output.read_bytes()
    assert (cleaned.report.status, [mark.text for mark in cleaned.report.marks]) == ("cleaned", ["SPECIMEN"])
    assert remover.clean_bytes(cleaned) == cleaned
    with pytest.raises(DamagedError, match=r"^the file is empty"):
        remover.clean_bytes(b"")
    with pytest.raises(TypeError, match="clean_bytes"):
        remover.remove(cleaned)


def test_script_needs_no_main_guard():
    Path("script.py").write_text(
        "import fewrnet\nprint(*(r.output for r in fewrnet.Remover().remove_many(['in/a.pdf'], 'out')))"
    )
    assert subprocess.check_output([sys.executable, "script.py"], text=True) == "out/a.pdf\n"


def test_closing_generator_leaves_no_temporary_file(remover):
    reports = remover.remove_many("in", "out", jobs=1)
    next(reports)
    reports.close()
    assert {path.name for path in Path("out").rglob("*") if path.is_file()} == {JOURNAL_FILE_NAME, "a.pdf"}


@pytest.mark.parametrize("name", ["keep", "only", "text"])
def test_unmatched_selection_writes_nothing(run_batch, name):
    with pytest.raises(UsageError, match="0badc0de"):
        run_batch(**{name: ["0badc0de"]})
    assert not Path("out").exists()


def test_id_in_last_file_applies_to_that_file_only(run_batch, remover):
    (mark,) = remover.inspect("in/sub/b.pdf")
    assert run_batch(keep=[mark.id]) == {"a.pdf": "cleaned", "b.pdf": "unchanged"}


def test_outputs_are_no_more_accessible_than_inputs(run_batch):
    Path("in/sub/open").mkdir()
    Path("in/sub/b.pdf").rename("in/sub/open/b.pdf")
    modes = {".": 0o750, "sub": 0o700, "sub/open": 0o755, "a.pdf": 0o640, "sub/open/b.pdf": 0o644}
    for name, mode in modes.items():
        Path("in", name).chmod(mode)
    run_batch()
    expected = modes | {JOURNAL_FILE_NAME: 0o600}
    assert {name: stat.S_IMODE(Path("out", name).stat().st_mode) for name in expected} == expected


def test_only_links_inside_input_directory_are_followed(run_batch):
    Path("in/sub").rename("external")
    Path("in/directory").symlink_to("../external")
    Path("in/file.pdf").symlink_to("../external/b.pdf")
    Path("in/inner.pdf").symlink_to("a.pdf")
    expected = {"a.pdf": "cleaned", "inner.pdf": "cleaned", "directory": "skipped", "file.pdf": "skipped"}
    assert run_batch(copy_others=True) == expected
    assert {path.name for path in Path("out").iterdir()} == {JOURNAL_FILE_NAME, "a.pdf", "inner.pdf"}


def test_compare_can_be_added_to_finished_batch(run_batch):
    run_batch()
    assert set(run_batch(compare=True).values()) == {"cleaned"}
    assert Path("out/sub/b.pdf.compare.png").is_file()
    assert set(run_batch(compare=True).values()) == set(run_batch().values()) == {"done before"}


def test_copy_others_completes_directory_and_rerun_replaces_copies(run_batch):
    Path("in/notes.txt").write_text("first")
    with pikepdf.open("in/sub/b.pdf", allow_overwriting_input=True) as pdf:
        pdf.save(encryption=pikepdf.Encryption(user="secret", owner="secret"))
    for _ in range(2):
        statuses = run_batch(copy_others=True)
        assert (statuses["notes.txt"], statuses["b.pdf"]) == ("skipped", "failed")
    assert len(Path("out", JOURNAL_FILE_NAME).read_text().splitlines()) == 3
    assert all(Path("out", name).read_bytes() == Path("in", name).read_bytes() for name in ("notes.txt", "sub/b.pdf"))
    Path("in/notes.txt").write_text("second")
    assert run_batch(copy_others=True, password="secret")["b.pdf"] == "cleaned"
    assert Path("out/notes.txt").read_text() == "second"


def test_rerun_keeps_choices_of_review(run_batch, remover):
    Path("in/empty.pdf").touch()
    run_batch()
    with open_journal(Path("out")) as journal:
        entries = {entry.output_path.name: entry for entry in journal.read_latest_entries()}
        assert entries["empty.pdf"].report.status == "failed"
        entry = entries["a.pdf"]
        assert entry.input_path.samefile("in/a.pdf")
        options = Options(keep=[entry.report.marks[0].id], overwrite=True)
        journal.append(remover.remove(entry.input_path, entry.output_path, options), batch_options={})
    assert run_batch()["a.pdf"] == "done before"
    Path("out/a.pdf").unlink()
    assert run_batch()["a.pdf"] == "unchanged" and has_mark("out/a.pdf")
    assert run_batch()["a.pdf"] == "done before"


def test_same_mark_group_is_solved_once(remover, caplog):
    Path("scans").mkdir()
    for seed in range(6):
        page = pages.create_page(70, seed)
        pages.blend_mark(page, pages.create_diagonal_mask(page.size)).save(f"scans/{seed}.png")
    caplog.set_level(logging.INFO, "fewrnet")
    reports = list(remover.remove_many("scans", "out", Options(same_mark=True), jobs=2))
    assert [mark.method for report in reports for mark in report.marks] == ["solved"] * 6
    assert sum("repeated marks" in message for message in caplog.messages) == 1
