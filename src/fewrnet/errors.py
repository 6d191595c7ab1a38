"""The exceptions that fewrnet raises. Each class has its own exit code."""

import logging
from pathlib import Path

logger = logging.getLogger(__name__)


class FewrnetError(Exception):
    """The base class of fewrnet's errors, and the class of an internal error.

    Attributes:
        cause: A one-line description, without the path.
        path: The file that the error concerns, if any. `str(error)` is "path: cause".
        exit_code: The exit code of the command line for this class.
    """

    exit_code = 1

    def __init__(self, cause: str, path: Path | None = None) -> None:
        self.cause, self.path = " ".join(cause.split()), path
        super().__init__(self.cause)

    def __str__(self) -> str:
        return self.cause if self.path is None else f"{self.path}: {self.cause}"


def wrap_internal_error(error: Exception, path: Path | None = None) -> FewrnetError:
    """Log the traceback of an unexpected exception at DEBUG level, and return the error that reports it as a bug."""
    logger.debug("traceback of the internal error", exc_info=error)
    return FewrnetError(f"internal error in fewrnet ({type(error).__name__}: {error}); -vv logs the traceback", path)


class UsageError(FewrnetError):
    """An option is invalid, or conflicts with another option or with the input."""

    exit_code = 2


class InputError(FewrnetError):
    """The input does not exist or cannot be read."""

    exit_code = 3


class UnsupportedError(FewrnetError):
    """The input has an unsupported format."""

    exit_code = 4


class DamagedError(FewrnetError):
    """The input is empty, truncated or corrupt."""

    exit_code = 5


class LimitError(FewrnetError):
    """The input exceeds a documented limit or the available memory."""

    exit_code = 6


class OutputError(FewrnetError):
    """The output exists, is an input, or cannot be written."""

    exit_code = 7


class SetupError(FewrnetError):
    """A model, checkpoint, device, extra or the training material is missing or unusable."""

    exit_code = 8


class CrashError(FewrnetError):
    """The worker process crashed or timed out on the file."""

    exit_code = 9


class LockedError(FewrnetError):
    """The PDF requires a password, or its permissions forbid changes."""

    exit_code = 10


class SignedError(FewrnetError):
    """Removing the document's marks would invalidate its signatures."""

    exit_code = 11
