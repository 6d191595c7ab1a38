"""The commit sequence. It imports no image library, because the parent of the worker processes runs it."""

from collections.abc import Callable, Iterator, Set
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from fewrnet.atomic_write import OutputTransaction
from fewrnet.options import Options
from fewrnet.paths import FileId, check_not_input, get_file_id
from fewrnet.report import Report
from fewrnet.selection import check_mark_ids, check_text_match


@dataclass(frozen=True)
class FileResult:
    """A report, the uncommitted outputs and the options that produced them. It can be pickled."""

    report: Report
    transaction: OutputTransaction
    options: Options


def commit_output(
    result: FileResult,
    protected_inputs: Set[FileId | None] = frozenset(),
    *,
    check_ids: bool = True,
    before_commit: Callable[[Report], None] | None = None,
) -> Report:
    """Validate a result, rename its temporary files to their final paths, and return its report.

    Args:
        result: The result of `process_file`, possibly from another process.
        protected_inputs: The `get_file_id` values of files that must not be replaced. The result's own input is
            always protected.
        check_ids: Whether `keep`, `only` and `text` must match in this file. A batch checks them across its files.
        before_commit: Called with the report after validation and before any rename, to write a journal entry.

    Raises:
        UsageError: A mark ID is unknown, or `text` matches nothing.
        OutputError: An output is an input, exists or cannot be written. Any error deletes the temporary files.
    """
    report, transaction = result.report, result.transaction
    with discard_on_error(transaction, report.output):
        if check_ids:
            check_mark_ids(result.options, [report])
            check_text_match(result.options, [report])
        for output_path in transaction.temp_paths:
            check_not_input({get_file_id(report.input)}, output_path)
            check_not_input(protected_inputs, output_path)
        if before_commit:
            before_commit(report)
        transaction.commit()
    return report


@contextmanager
def discard_on_error(transaction: OutputTransaction, output_path: Path | None) -> Iterator[None]:
    """Delete the temporary files of `transaction` if the block raises an exception."""
    try:
        yield
    except BaseException:
        if output_path and transaction.temp_paths:
            transaction.discard(output_path.parent)
        raise
