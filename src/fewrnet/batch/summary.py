"""The outcomes that a person should check, which a batch's summary and the OCRmyPDF plug-in both report."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby

from fewrnet.report import UNEXAMINED_PAGE_EXIT_CODE, Report


@dataclass(frozen=True)
class ReviewReason:
    """A reason to check a file, and the pages that it concerns, if they are known."""

    label: str
    page_numbers: list[int]

    def format_pages(self) -> str:
        """Return the pages as a suffix in parentheses, or an empty string."""
        return f" ({format_page_numbers(self.page_numbers)})" if self.page_numbers else ""


def find_review_reasons(report: Report) -> list[ReviewReason]:
    """Return the reasons to check `report`'s file. They do not depend on `status`, which a rerun replaces."""
    reasons = [
        ReviewReason(
            "partial: a selected mark is still visible", [mark.page for mark in report.all_marks if mark.remains]
        ),
        ReviewReason("doubtful marks were left", [mark.page for mark in report.left if mark.doubtful]),
        ReviewReason(
            "content may be missing under a removed mark",
            [mark.page for mark in report.marks if mark.content_may_be_missing],
        ),
    ]
    has_unexamined_page = report.exit_code == UNEXAMINED_PAGE_EXIT_CODE
    unexamined = [ReviewReason("partial: a page could not be examined", [])] if has_unexamined_page else []
    return unexamined + [reason for reason in reasons if reason.page_numbers]


def format_page_ranges(page_numbers: Iterable[int]) -> str:
    """Return `page_numbers` in the syntax of `--pages`, as in "1,4-6"."""
    ranges = []
    for _, members in groupby(enumerate(sorted(set(page_numbers))), lambda pair: pair[1] - pair[0]):
        first, *others = (page_number for _, page_number in members)
        ranges.append(f"{first}-{others[-1]}" if others else str(first))
    return ",".join(ranges)


def format_page_numbers(page_numbers: Iterable[int]) -> str:
    """Return `page_numbers` as "page 3" or "pages 1,4-6"."""
    ranges = format_page_ranges(page_numbers)
    return f"page {ranges}" if ranges.isdigit() else f"pages {ranges}"
