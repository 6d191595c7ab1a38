from dataclasses import replace
from pathlib import Path

from hypothesis import given, strategies

from fewrnet import Mark, Report
from fewrnet.batch.summary import format_page_ranges
from fewrnet.cli.remove import expand_wildcards
from fewrnet.cli.reporting import BatchSummary, print_report
from fewrnet.option_values import includes_page

MARK = Mark("1a", 1, (0, 0, 1, 1), "watermark", "object", 0.9, group="g1")


def summarize_reports(*reports):
    summary = BatchSummary()
    for report in reports:
        summary.add(report)
    return summary


def test_inspection_prints_one_line_for_each_group(capsys):
    marks = [replace(MARK, page=page) for page in (1, 2, 3, 7)]
    left = [replace(MARK, page=9, confidence=0.5, doubtful=True), replace(MARK, id="2b", page=2, group="g2")]
    print_report(Report(Path("a.pdf"), marks=marks, left=left), as_json=False, is_single_file=True)
    assert capsys.readouterr().out.splitlines() == [
        "a.pdf: 6 marks in 2 groups",
        "  g1  pages 1-3,7,9  watermark  object  0.50-0.90  0.00,0.00,1.00,1.00  doubtful on page 9",
        "  2b  page 2  watermark  object  0.90  0.00,0.00,1.00,1.00",
    ]


def test_mark_that_remains_is_not_counted_as_removed(capsys):
    report = Report(Path("a.png"), Path("b.png"), "partial", marks=[replace(MARK, remains=True)])
    print_report(report, as_json=False, is_single_file=True)
    assert capsys.readouterr().err.startswith("a.png -> b.png: partial; 1 selected mark still visible\n")


def test_summary_counts_and_names_files_to_check(capsys):
    summary = summarize_reports(
        Report(Path("a"), status="cleaned", marks=[MARK]),
        Report(Path("b"), status="partial", marks=[replace(MARK, remains=True)]),
        Report(Path("c"), status="done before", marks=[replace(MARK, page=4, remains=True)]),
        Report(Path("d"), status="unchanged", left=[replace(MARK, doubtful=True)]),
        Report(Path("e"), status="cleaned", marks=[replace(MARK, content_may_be_missing=True)]),
    )
    summary.print_totals()
    assert summary.exit_code == 0
    assert capsys.readouterr().err.splitlines() == [
        "5 files: 2 cleaned, 1 done before, 1 partial, 1 unchanged",
        "partial: a selected mark is still visible, in 2 files:",
        "  b (page 1)",
        "  c (page 4)",
        "doubtful marks were left, in 1 file:",
        "  d (page 1)",
        "content may be missing under a removed mark, in 1 file:",
        "  e (page 1)",
    ]


def test_unexamined_page_sets_exit_code():
    partial = Report(Path("a"), status="partial", exit_code=12)
    assert summarize_reports(partial, Report(Path("b"))).exit_code == 12
    assert summarize_reports(partial, Report(Path("b"), status="failed", exit_code=5)).exit_code == 1


@given(strategies.sets(strategies.integers(1, 30), min_size=1))
def test_page_ranges_round_trip(page_numbers):
    ranges = format_page_ranges(page_numbers)
    assert {number for number in range(1, 40) if includes_page(ranges, number)} == page_numbers


def test_wildcard_expansion_treats_other_characters_literally(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("[1] $HOME.pdf", "1 a.pdf"):
        Path(name).touch()
    assert expand_wildcards("[1]*.pdf") == expand_wildcards("[1] $HOME.pdf") == ["[1] $HOME.pdf"]
    assert expand_wildcards("*.png") == ["*.png"]
