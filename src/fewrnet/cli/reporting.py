"""The text that `remove` and `inspect` print about each file, and about a batch."""

import json
import sys
from collections import Counter, defaultdict
from collections.abc import Sequence

from fewrnet.batch.summary import find_review_reasons, format_page_numbers
from fewrnet.cli.console import print_error, print_message, print_result
from fewrnet.report import Mark, Report

MAX_LISTED_GROUP_COUNT = 8
MIXED_FAILURES_EXIT_CODE = 1


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by the singular or plural of `noun`."""
    return f"{count} {noun}{'' if count == 1 else 's'}"


def format_groups(marks: Sequence[Mark]) -> list[str]:
    """Return one line for each group in `marks`. It starts with the group's ID, or with the ID of its only mark."""
    groups: dict[str, list[Mark]] = defaultdict(list)
    for mark in marks:
        groups[mark.group or mark.id].append(mark)
    return [_format_group(members[0].id if len(members) == 1 else key, members) for key, members in groups.items()]


def _format_group(group_id: str, marks: list[Mark]) -> str:
    first = marks[0]
    intervals = ", ".join(f"{mark.seconds[0]:.1f}-{mark.seconds[1]:.1f} s" for mark in marks if mark.seconds)
    confidences = [mark.confidence for mark in marks]
    columns = [
        group_id,
        intervals or format_page_numbers(mark.page for mark in marks),
        "/".join(dict.fromkeys(mark.kind for mark in marks)),
        "/".join(dict.fromkeys(mark.method for mark in marks)),
        "-".join(dict.fromkeys(f"{confidence:.2f}" for confidence in (min(confidences), max(confidences)))),
        ",".join(f"{coordinate:.2f}" for coordinate in first.box),
    ]
    if first.text:
        columns.append(f'"{first.text}"')
    for label, page_numbers in {
        "doubtful": [mark.page for mark in marks if mark.doubtful],
        "still visible": [mark.page for mark in marks if mark.remains],
        "content under it may be missing": [mark.page for mark in marks if mark.content_may_be_missing],
    }.items():
        if page_numbers:
            columns.append(
                label if len(page_numbers) == len(marks) else f"{label} on {format_page_numbers(page_numbers)}"
            )
    return "  ".join(columns)


def print_report(report: Report, as_json: bool, is_single_file: bool, is_stdout_in_use: bool = False) -> None:
    """Print the outcome for one file. In a batch of removals, only errors and notes are printed."""
    if report.error:
        print_error(report.error)
    if as_json:
        print(json.dumps(report.to_json()), file=sys.stderr if is_stdout_in_use else sys.stdout, flush=True)
        return
    if report.status == "inspected":
        _print_inspection(report)
    elif is_single_file and report.output and not report.error:
        _print_removal(report)
    if report.status != "done before":
        # The notes give the cause of a nonzero exit code, so --quiet does not hide them.
        is_error = report.exit_code and not report.error
        for note in report.notes:
            print_error(f"{report.input}: {note}") if is_error else print_message(f"note: {report.input}: {note}")


def _print_inspection(report: Report) -> None:
    marks = report.all_marks
    lines = format_groups(marks)
    group_count = f" in {format_count(len(lines), 'group')}" if len(lines) < len(marks) else ""
    print_result(f"{report.input}: {format_count(len(marks), 'mark')}{group_count}")
    for line in lines:
        print_result(f"  {line}")


def _print_removal(report: Report) -> None:
    remaining_count = sum(mark.remains for mark in report.marks)
    removed_count = len(report.marks) - remaining_count
    outcomes = ["partial"] if report.status == "partial" else []
    if removed_count:
        outcomes.append(f"removed {format_count(removed_count, 'mark')}")
    if remaining_count:
        outcomes.append(f"{format_count(remaining_count, 'selected mark')} still visible")
    if not report.marks:
        outcomes.append("nothing removed, copied as it was")
    if doubtful_count := sum(mark.doubtful for mark in report.left):
        outcomes.append(f"left {format_count(doubtful_count, 'doubtful mark')}, which `fewrnet inspect` lists")
    print_message(f"{report.input} -> {report.output}: {'; '.join(outcomes)}")
    lines = format_groups(report.marks)
    for line in lines[:MAX_LISTED_GROUP_COUNT]:
        print_message(f"  {line}")
    if len(lines) > MAX_LISTED_GROUP_COUNT:
        print_message(f"  and {len(lines) - MAX_LISTED_GROUP_COUNT} more, which --json lists")


class BatchSummary:
    """Collects the counts, the exit code and the files to check from a run's reports."""

    def __init__(self) -> None:
        self.status_counts: Counter[str] = Counter()
        self._exit_codes: set[int] = set()
        self._lines_by_reason: dict[str, list[str]] = defaultdict(list)

    @property
    def exit_code(self) -> int:
        """The nonzero exit code that the files share, `MIXED_FAILURES_EXIT_CODE` if they have several, or 0."""
        codes = self._exit_codes - {0}
        return MIXED_FAILURES_EXIT_CODE if len(codes) > 1 else max(codes, default=0)

    def add(self, report: Report) -> None:
        """Count `report`."""
        is_copy = report.status == "skipped" and report.output
        self.status_counts["copied" if is_copy else report.status] += 1
        self._exit_codes.add(report.exit_code)
        if report.status != "inspected":  # Each inspected file's marks have been listed.
            for reason in find_review_reasons(report):
                self._lines_by_reason[reason.label].append(f"  {report.input}{reason.format_pages()}")

    def print_totals(self) -> None:
        """Print how many files have each status, and name the files to check."""
        counts = ", ".join(f"{count} {status}" for status, count in sorted(self.status_counts.items()))
        print_message(f"{format_count(self.status_counts.total(), 'file')}{': ' if counts else ''}{counts}")
        for label, lines in sorted(self._lines_by_reason.items(), reverse=True):
            print_message(f"{label}, in {format_count(len(lines), 'file')}:")
            for line in sorted(lines):
                print_message(line)
