"""Standard input and output as a command's files. The formats need to seek, so both go through temporary files."""

import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from fewrnet.atomic_write import translate_write_errors
from fewrnet.errors import UsageError
from fewrnet.options import Options
from fewrnet.report import Report
from fewrnet.temp_directory import create_temp_directory

STREAM_ARGUMENT = "-"


@dataclass(frozen=True)
class StreamFiles:
    """The temporary files that stand for standard input and standard output, where a command uses them."""

    input_path: Path | None = None
    output_path: Path | None = None

    def finish_report(self, report: Report) -> Report:
        """Write `report`'s output to standard output if it belongs there, and return the report with "-" as paths."""
        if self.output_path and report.output:
            with translate_write_errors(Path(STREAM_ARGUMENT)), self.output_path.open("rb") as output_file:
                shutil.copyfileobj(output_file, sys.stdout.buffer)
                sys.stdout.buffer.flush()
            report = replace(report, output=Path(STREAM_ARGUMENT))
        if self.input_path:
            error = report.error and report.error.replace(str(self.input_path), STREAM_ARGUMENT)
            report = replace(report, input=Path(STREAM_ARGUMENT), error=error)
        return report


@contextmanager
def open_streams(inputs: list[str], output: str | None, options: Options) -> Iterator[StreamFiles]:
    """Copy standard input to a private temporary directory, if `inputs` is "-", and delete that at the end.

    Raises:
        UsageError: "-" is combined with arguments that need several files or a file name, or is a terminal.
    """
    uses_stdin, uses_stdout = STREAM_ARGUMENT in inputs, output == STREAM_ARGUMENT
    if not (uses_stdin or uses_stdout):
        yield StreamFiles()
        return
    if len(inputs) > 1 or (not uses_stdin and Path(inputs[0]).is_dir()):
        raise UsageError(f"'-' requires exactly one input file, got {' '.join(inputs)}")
    if uses_stdout and (options.save_mask or options.compare):
        raise UsageError("--save-mask and --compare write beside the output, so -o must name a file, got '-'")
    if uses_stdout and sys.stdout.isatty():
        raise UsageError("standard output is a terminal; redirect it, or name a file with -o")
    with create_temp_directory() as directory:
        input_path = Path(directory, "stdin") if uses_stdin else None
        if input_path:
            with translate_write_errors(input_path), input_path.open("wb") as input_file:
                shutil.copyfileobj(sys.stdin.buffer, input_file)
        yield StreamFiles(input_path, Path(directory, "stdout") if uses_stdout else None)
