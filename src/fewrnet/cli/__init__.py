"""The entry point of the command line."""

import logging
import os
import signal
import sys
from contextlib import nullcontext

from fewrnet.cli.console import print_error
from fewrnet.errors import FewrnetError
from fewrnet.isolation import preload_worker

logger = logging.getLogger(__name__)

SIGNAL_EXIT_CODE_BASE = 128
WORKER_COMMAND_NAMES = {"remove", "inspect"}


def _handle_termination(signal_number: int, _frame: object) -> None:
    """Unwind the stack, which deletes temporary files. Ignore a second signal, which would interrupt that."""
    signal.signal(signal_number, signal.SIG_IGN)
    sys.exit(SIGNAL_EXIT_CODE_BASE + signal_number)


def main() -> None:
    """Run the command in `sys.argv`, and exit with the exit code of any `FewrnetError`."""
    signal.signal(signal.SIGTERM, _handle_termination)
    os.environ.setdefault("SVT_LOG", "1")  # Silences the AV1 encoder, which has no option for it.
    needs_worker = not WORKER_COMMAND_NAMES.isdisjoint(sys.argv[1:3])
    try:
        # The worker imports NumPy and OpenCV while this process imports Typer and parses the arguments.
        with preload_worker("fewrnet.batch.worker", "fewrnet.pipeline.file") if needs_worker else nullcontext():
            from fewrnet.cli.application import app

            app(prog_name="fewrnet", windows_expand_args=False)  # Typer would expand $, % and [] in arguments.
    except FewrnetError as error:
        logger.debug("the command failed", exc_info=True)
        print_error(str(error))
        sys.exit(error.exit_code)
