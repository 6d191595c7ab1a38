"""The JSON Lines file in a batch's output directory, from which a rerun learns which outputs are complete."""

import json
import os
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO

from fewrnet.atomic_write import (
    PRIVATE_FILE_MODE,
    TEMP_FILE_PATTERN,
    create_directory,
    delete_paths,
    translate_write_errors,
)
from fewrnet.errors import OutputError
from fewrnet.report import REPORT_VERSION, Report

JOURNAL_FILE_NAME = "fewrnet-report.jsonl"


@dataclass(frozen=True)
class JournalEntry:
    """One line of a journal. Its paths, except `report.input`, are valid in the current working directory.

    Attributes:
        report: The file's report.
        input_path: The input. None in a line from before version 0.6.
        output_path: The output, or for a file without one, the path that it would have had, if that is known.
        batch_options: For a review, the options of the run that it amends. `report.options` has the reviewer's.
    """

    report: Report
    input_path: Path | None = None
    output_path: Path | None = None
    batch_options: dict[str, Any] | None = None


class Journal:
    """An append-only list of reports, indexed by output path."""

    def __init__(self, output_directory: Path, file: BinaryIO) -> None:
        self._output_directory = output_directory
        self._file = file
        # The offset and length of each line, by output path or, for a line without an output, by input path. Offsets
        # take less memory than parsed reports.
        self._output_spans: dict[str, list[tuple[int, int]]] = defaultdict(list)
        self._input_spans: dict[str, list[tuple[int, int]]] = defaultdict(list)
        self._end_offset = 0
        file.seek(0)
        with open(file.fileno(), "rb", closefd=False) as lines:  # On Windows the lock excludes any other handle.
            for line in lines:
                if line.endswith(b"\n"):
                    self._index_line(line)

    def _index_line(self, line: bytes) -> None:
        with suppress(ValueError, KeyError, TypeError):
            record = json.loads(line)
            if int(record["version"]) > REPORT_VERSION:
                raise OutputError(
                    f"has report version {record['version']}, and this fewrnet reads versions up to {REPORT_VERSION}",
                    self._output_directory / JOURNAL_FILE_NAME,
                )
            index, key = self._get_index_and_key(record)
            index[key].append((self._end_offset, len(line)))
        self._end_offset += len(line)

    def _get_index_and_key(self, record: dict[str, Any]) -> tuple[dict[str, list[tuple[int, int]]], str]:
        return (
            (self._output_spans, record["output"]) if record["output_sha256"] else (self._input_spans, record["input"])
        )

    def _read_line(self, offset: int, length: int) -> bytes:
        self._file.seek(offset)
        return self._file.read(length)

    def _read_entry(self, span: tuple[int, int]) -> JournalEntry:
        record = json.loads(self._read_line(*span))
        input_path, planned_output, batch_options = (
            record.pop(key, None) for key in ("relative_input", "planned_output", "batch_options")
        )
        output_path = (relative_path := record["output"] or planned_output) and self._output_directory / relative_path
        report = replace(Report.from_json(record), output=output_path if record["output"] else None)
        return JournalEntry(report, input_path and self._output_directory / input_path, output_path, batch_options)

    def find_entries(self, output_path: Path) -> list[JournalEntry]:
        """Return the entries of the runs that wrote `output_path`, or were about to, oldest first."""
        return list(map(self._read_entry, self._output_spans.get(self._format_output_path(output_path), [])))

    def read_latest_entries(self) -> Iterator[JournalEntry]:
        """Yield the last entry of each file. A failure does not supersede an output that exists."""
        written_inputs = set()
        for spans in list(self._output_spans.values()):
            entry = self._read_entry(spans[-1])
            has_later_failure = self._input_spans.get(str(entry.report.input), [spans[-1]])[-1] > spans[-1]
            if not has_later_failure or (entry.output_path and entry.output_path.exists()):
                written_inputs.add(str(entry.report.input))
                yield entry
        for input_name, spans in list(self._input_spans.items()):
            entry = self._read_entry(spans[-1])
            has_output = entry.output_path and self.find_entries(entry.output_path) and entry.output_path.exists()
            if input_name not in written_inputs and not has_output:
                yield entry

    def append(
        self, report: Report, output_path: Path | None = None, batch_options: dict[str, Any] | None = None
    ) -> None:
        """Write `report` as one line and flush it to disk, unless it equals the file's last line.

        Args:
            report: The file's report.
            output_path: For a report without an output, the path that the output would have had.
            batch_options: For a review, the options of the run that it amends.
        """
        # These paths are relative to the output directory, so that it can be moved.
        record = report.to_json() | {
            "output": report.output and self._format_output_path(report.output),
            "relative_input": self._format_input_path(report.input),
        }
        if output_path and not report.output:
            record["planned_output"] = self._format_output_path(output_path)
        if batch_options is not None:
            record["batch_options"] = batch_options
        line = json.dumps(record).encode() + b"\n"
        index, key = self._get_index_and_key(record)
        if key in index and self._read_line(*index[key][-1]) == line:
            return
        with translate_write_errors(self._output_directory / JOURNAL_FILE_NAME):
            self._file.truncate(self._end_offset)  # A kill or a full disk may have left a partial line.
            unwritten = memoryview(line)
            while unwritten:
                unwritten = unwritten[self._file.write(unwritten) :]
            os.fsync(self._file.fileno())
        self._index_line(line)

    def _format_output_path(self, output_path: Path) -> str:
        return output_path.relative_to(self._output_directory).as_posix()

    def _format_input_path(self, input_path: Path) -> str:
        path = input_path.parent.resolve() / input_path.name
        with suppress(ValueError):  # On Windows, a path on another drive stays absolute.
            path = path.relative_to(self._output_directory.resolve(), walk_up=True)
        return path.as_posix()


@contextmanager
def open_journal(output_directory: Path, input_directories: Collection[Path] = ()) -> Iterator[Journal]:
    """Lock `output_directory` against other runs, delete a killed run's temporary files, and yield the journal.

    Only its owner can read the journal, because it holds the names and the marks' text of files with any permissions.

    Args:
        output_directory: Created if it does not exist.
        input_directories: A new output directory gets no more permissions than any of these has.

    Raises:
        OutputError: The directory cannot be written, or another run holds the lock.
    """
    import portalocker  # A run without a journal starts faster without it.

    journal_path = output_directory / JOURNAL_FILE_NAME
    with translate_write_errors(output_directory):
        create_directory(output_directory, input_directories)
        file = open(  # noqa: SIM115
            journal_path, "a+b", buffering=0, opener=lambda path, flags: os.open(path, flags, PRIVATE_FILE_MODE)
        )
    with file:
        try:
            portalocker.lock(file, portalocker.LOCK_EX | portalocker.LOCK_NB)
        except portalocker.LockException as error:
            raise OutputError("another fewrnet run is writing to this directory", output_directory) from error
        with suppress(OSError):  # Earlier releases created it with the default mode.
            journal_path.chmod(PRIVATE_FILE_MODE)
        delete_paths(output_directory.rglob(TEMP_FILE_PATTERN))
        yield Journal(output_directory, file)
