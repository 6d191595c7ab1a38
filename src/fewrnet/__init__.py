"""Removes visible watermarks and stamps from documents, and leaves all other content unchanged."""

from importlib import import_module
from typing import TYPE_CHECKING

from fewrnet.errors import FewrnetError
from fewrnet.options import Options
from fewrnet.report import Mark, Report

if TYPE_CHECKING:
    from fewrnet.api import CleanedBytes, Remover, Result, inspect, remove

__version__: str
__all__ = ["CleanedBytes", "FewrnetError", "Mark", "Options", "Remover", "Report", "Result", "inspect", "remove"]


def __getattr__(name: str) -> object:
    """Load `__version__` and the API on first use, so that `fewrnet --help` imports neither NumPy nor OpenCV."""
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name in __all__:
        return getattr(import_module("fewrnet.api"), name)
    raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
