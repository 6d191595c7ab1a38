"""The record of what was detected in a file and what was removed. The field names are a stored format."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from fewrnet.geometry import Box

REPORT_VERSION = 1
UNEXAMINED_PAGE_EXIT_CODE = 12

Kind = Literal["watermark", "stamp", "banner"]
Method = Literal["object", "solved", "network", "erase", "color"]
Status = Literal["cleaned", "partial", "unchanged", "inspected", "done before", "skipped", "failed"]


@dataclass(frozen=True)
class Mark:
    """One watermark, stamp or banner on one page.

    Attributes:
        id: The ID for `Options.keep` and `Options.only`. It is stable for the same file and model.
        page: The page number, from 1.
        box: (x0, y0, x1, y1), in fractions of the displayed page from its top left corner.
        kind: "watermark", "stamp", or "banner" for anything else that was added to a finished page.
        method: How it is removed: by deleting a PDF "object", by inverting a mark that was "solved" across pages or
            frames, by the "network", or in pixels as the options "erase" and "color" request.
        confidence: From 0 to 1.
        text: The text of a PDF object, if it has any.
        doubtful: Whether the confidence is too low to remove the mark by default.
        content_may_be_missing: Whether the mark is opaque pixels, so that content under it cannot be recovered.
        seconds: In a video, the times at which the mark is first and last visible.
        group: One ID for the same mark on all pages of the file. None in reports from before version 0.6.
        remains: Whether the mark was selected but is still visible in the output.
    """

    id: str
    page: int
    box: Box
    kind: Kind
    method: Method
    confidence: float
    text: str | None = None
    doubtful: bool = False
    content_may_be_missing: bool = False
    seconds: tuple[float, float] | None = None
    group: str | None = None
    remains: bool = False

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Mark:
        """Create a mark from its object in a report's JSON."""
        values: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value for name, value in record.items()
        }
        return cls(**values)


@dataclass
class Report:
    """The outcome for one file.

    Attributes:
        input: The input path.
        output: The output path. None on inspection or failure.
        status: "cleaned" if the selected marks are gone, "partial" if one remains or a page could not be examined,
            "unchanged" or "inspected". The command line also has "done before", "skipped" and "failed".
        pages: The number of pages in the file.
        marks: The marks that were removed, or on inspection, those that would be.
        left: The marks that were detected but not selected.
        notes: Warnings about the file or the result.
        error: The message of a failure.
        exit_code: The exit code of a failure, UNEXAMINED_PAGE_EXIT_CODE if a page could not be examined, or 0.
        input_sha256: The hexadecimal SHA-256 of the input.
        output_sha256: The hexadecimal SHA-256 of the output.
        model: The ID of the model.
        options: The options that were set, without `password` and `overwrite`.
    """

    input: Path
    output: Path | None = None
    status: Status = "inspected"
    pages: int = 0
    marks: list[Mark] = field(default_factory=list)
    left: list[Mark] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    error: str | None = None
    exit_code: int = 0
    input_sha256: str | None = None
    output_sha256: str | None = None
    model: str | None = None
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def all_marks(self) -> list[Mark]:
        """`marks` and `left` together, in page order."""
        return sorted(self.marks + self.left, key=lambda mark: mark.page)

    def to_json(self) -> dict[str, Any]:
        """Return the JSON-serializable object that `--json` prints."""
        paths = {"input": str(self.input), "output": self.output and str(self.output)}
        return {"version": REPORT_VERSION} | asdict(self) | paths

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Report:
        """Create a report from the result of `to_json`."""
        marks = {name: [Mark.from_json(mark) for mark in record[name]] for name in ("marks", "left")}
        paths = {"input": Path(record["input"]), "output": record["output"] and Path(record["output"])}
        values: dict[str, Any] = record | marks | paths
        del values["version"]
        return cls(**values)
