"""The `-v`, `-vv` and `-q` options, and the log handler that they configure."""

import inspect
import logging
import sys
from functools import wraps
from typing import Annotated, Any, override

from typer import Option

from fewrnet.cli.console import escape_control_characters
from fewrnet.cli.parameters import Command
from fewrnet.errors import UsageError

LOG_LEVELS = logging.WARNING, logging.INFO, logging.DEBUG  # By the count of `-v`.

VerboseOption = Annotated[
    int,
    Option(
        "--verbose",
        "-v",
        count=True,
        show_default=False,
        help="Log formats, methods, rules and timings. -vv adds details and tracebacks.",
    ),
]
QuietOption = Annotated[bool, Option("--quiet", "-q", help="Print only errors and results.")]


class _StderrHandler(logging.Handler):
    @override
    def emit(self, record: logging.LogRecord) -> None:
        """Print `record` to the current `sys.stderr`, which a progress bar replaces while it is shown."""
        message, context = record.getMessage(), str(getattr(record, "context", None) or "")
        if not message.startswith(context):  # The logs of parallel workers interleave, so each line names its input.
            message = f"{context}: {message}"
        lines = [f"{record.levelname.lower()}: {message}"]
        if logging.getLogger(record.name).isEnabledFor(logging.DEBUG):
            traceback_text = (
                logging.Formatter().formatException(record.exc_info) if record.exc_info else record.exc_text
            )
            lines += [f"  {line}" for line in (traceback_text or "").splitlines()]
        print("\n".join(map(escape_control_characters, lines)), file=sys.stderr, flush=True)


_handler = _StderrHandler()


def configure_logging(verbosity: int, is_quiet: bool) -> None:
    """Send fewrnet's logs to standard error, at the level that the count of `-v` or `-q` selects."""
    if verbosity and is_quiet:
        raise UsageError("--verbose and --quiet cannot be combined")
    package_logger = logging.getLogger("fewrnet")
    package_logger.addHandler(_handler)
    package_logger.setLevel(logging.ERROR if is_quiet else LOG_LEVELS[min(verbosity, len(LOG_LEVELS) - 1)])


def add_verbosity_options(command: Command) -> Command:
    """Return `command` with the options `--verbose` and `--quiet` added to its signature."""

    @wraps(command)
    def run_command(*, verbosity: int, is_quiet: bool, **arguments: Any) -> None:
        if verbosity or is_quiet:  # Otherwise those given before the command's name apply.
            configure_logging(verbosity, is_quiet)
        command(**arguments)

    signature = inspect.signature(command)
    parameters = [
        *signature.parameters.values(),
        inspect.Parameter("verbosity", inspect.Parameter.KEYWORD_ONLY, default=0, annotation=VerboseOption),
        inspect.Parameter("is_quiet", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=QuietOption),
    ]
    run_command.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    return run_command
