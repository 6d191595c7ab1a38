"""Terminal output. Results go to standard output, and everything else goes to standard error."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console


def escape_control_characters(text: str) -> str:
    """Escape unprintable characters, so that a file name or a mark's text cannot move the cursor or forge a line."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def is_quiet() -> bool:
    """Return whether `--quiet` was given."""
    return not logging.getLogger("fewrnet").isEnabledFor(logging.WARNING)


def print_message(line: str) -> None:
    """Print `line` to standard error, unless `--quiet` was given."""
    if not is_quiet():
        print(escape_control_characters(line), file=sys.stderr, flush=True)


def print_error(message: str) -> None:
    """Print `message` to standard error, at every verbosity."""
    print(escape_control_characters(f"error: {message}"), file=sys.stderr, flush=True)


def print_result(line: str) -> None:
    """Print `line` to standard output, with escapes for the characters that its encoding lacks."""
    encoding = sys.stdout.encoding
    print(escape_control_characters(line).encode(encoding, "backslashreplace").decode(encoding), flush=True)


def create_console() -> Console:
    """Return a Rich console on standard error that prints nothing if `--quiet` was given."""
    from rich.console import Console

    return Console(stderr=True, quiet=is_quiet())


@contextmanager
def show_progress_bar() -> Iterator[Callable[[int, int], None]]:
    """Yield a function of the completed count and the total count. The bar is shown only on a terminal."""
    if not sys.stderr.isatty() or is_quiet():
        yield lambda completed_count, total_count: None
        return
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    columns = BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    with Progress(*columns, console=create_console(), transient=True, redirect_stdout=sys.stdout.isatty()) as bar:
        task_id = bar.add_task("", total=None)
        yield lambda completed_count, total_count: bar.update(task_id, completed=completed_count, total=total_count)
