"""The `fewrnet serve` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from fewrnet.cli.console import print_message
from fewrnet.cli.extras import require_extra
from fewrnet.cli.parameters import DeviceChoice, DeviceOption, ModelOption


def serve(
    directory: Annotated[
        Path | None, Argument(help="The output directory of a finished batch to review.", show_default=False)
    ] = None,
    host: Annotated[
        str, Option(help="The address to listen on. Any address but loopback requires a token.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="The port to listen on. 0 selects a free port.")] = 8765,
    token: Annotated[
        str | None,
        Option(
            envvar="FEWRNET_TOKEN",
            help="The secret for clients.  [default: random, but none for uploads on loopback]",
        ),
    ] = None,
    browser: Annotated[bool, Option(help="Open the page in a browser.")] = True,
    model: ModelOption = None,
    device: DeviceOption = DeviceChoice.cpu,
) -> None:
    """Open a local page for reviewing marks, and an HTTP API."""
    with require_extra("web"):
        from fewrnet.batch.worker import RuntimeConfig
        from fewrnet.server.lifecycle import run_server

    def announce_url(url: str) -> None:
        import sys
        import webbrowser

        print_message(f"fewrnet is at {url} (Ctrl-C stops it)")
        if browser and sys.stderr.isatty():
            webbrowser.open(url)

    run_server(RuntimeConfig(model, str(device)), directory, host, port, token, announce_url)
