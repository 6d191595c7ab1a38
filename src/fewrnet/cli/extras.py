"""Error handling for commands whose dependencies are not in the base install."""

from collections.abc import Iterator
from contextlib import contextmanager

from fewrnet.errors import SetupError


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Convert a failed import in the block to a `SetupError` that names the `extra` to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise SetupError(f"this command needs fewrnet's `{extra}` extra ({error.name} is missing)") from error
