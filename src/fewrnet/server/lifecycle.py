"""Binds the socket, and runs the server until it is interrupted."""

import ipaddress
import secrets
import socket
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import quote

import uvicorn

from fewrnet.batch.worker import RuntimeConfig
from fewrnet.errors import SetupError
from fewrnet.server.app import create_app
from fewrnet.server.batch_review import open_batch
from fewrnet.server.store import DocumentStore
from fewrnet.temp_directory import create_temp_directory

SHUTDOWN_TIMEOUT_SECONDS = 2


def run_server(
    runtime: RuntimeConfig,
    batch_directory: Path | None,
    host: str,
    port: int,
    token: str | None,
    on_listening: Callable[[str], None],
) -> None:
    """Serve the review page and the HTTP API until SIGINT or SIGTERM.

    Args:
        runtime: The model and the device.
        batch_directory: The output directory of a finished batch to review, or None.
        host: The address to listen on.
        port: The port to listen on. 0 selects a free port.
        token: The secret that each request must present. If it is None, a random one is generated, except on a
            loopback address without a batch. There, each upload is protected by its random ID.
        on_listening: Called with the URL of the page, which includes the token.

    Raises:
        SetupError: The socket cannot be bound, or the model cannot be used.
        InputError: `batch_directory` is not the output directory of a batch.
        OutputError: A batch is still running in `batch_directory`.
    """
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise SetupError(f"cannot listen on {host}, port {port}: {error.strerror}") from error
    bound_host, port = listener.getsockname()[:2]
    address = ipaddress.ip_address(bound_host)
    token = token or (None if address.is_loopback and not batch_directory else secrets.token_urlsafe(24))
    hostname = (
        socket.gethostname() if address.is_unspecified else f"[{address}]" if address.version == 6 else bound_host
    )
    with listener, ExitStack() as stack:
        batch = stack.enter_context(open_batch(batch_directory)) if batch_directory else None
        store = DocumentStore(runtime, stack.enter_context(create_temp_directory()), batch)
        config = uvicorn.Config(
            create_app(store, token, hostname),
            log_level="warning",
            access_log=False,  # It would contain the token and the document IDs.
            timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
            proxy_headers=False,
        )
        on_listening(f"http://{hostname}:{port}/" + (f"?token={quote(token)}" if token else ""))
        uvicorn.Server(config).run([listener])
