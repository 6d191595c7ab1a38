"""Assembles the FastAPI application."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any, override

from fastapi import FastAPI, Request, Response, status
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles

from fewrnet.errors import FewrnetError
from fewrnet.server import routes
from fewrnet.server.security import SecurityMiddleware
from fewrnet.server.store import DocumentStore

STATIC_DIRECTORY = Path(__file__).parent / "static"
IDLE_CHECK_INTERVAL_SECONDS = 60
MEDIA_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}


class _PageFiles(StaticFiles):
    """Serves fixed media types. On Windows, `mimetypes` reads the registry, which can map .js to text/plain."""

    @override
    def file_response(self, full_path: str | os.PathLike[str], *arguments: Any, **keywords: Any) -> Response:
        response = super().file_response(full_path, *arguments, **keywords)
        response.headers["Content-Type"] = f"{MEDIA_TYPES.get(Path(full_path).suffix, 'text/plain')}; charset=utf-8"
        return response


def create_app(store: DocumentStore, token: str | None, hostname: str) -> FastAPI:
    """Create the application that serves the review page and the HTTP API.

    Args:
        store: The documents. The application closes it on shutdown.
        token: The secret that each request must present, or None.
        hostname: The address that the server is bound to, as it appears in a URL.
    """

    @asynccontextmanager
    async def manage_store(_: FastAPI) -> AsyncIterator[None]:
        cleanup_task = asyncio.create_task(_delete_idle_documents(store))
        yield
        cleanup_task.cancel()
        store.close()

    # The interactive documentation pages are disabled because they load scripts from a CDN.
    app = FastAPI(
        title="fewrnet",
        version=version("fewrnet"),
        lifespan=manage_store,
        openapi_url="/api/openapi.json",
        docs_url=None,
        redoc_url=None,
    )
    app.state.store = store
    app.add_middleware(SecurityMiddleware, token=token, hostname=hostname)

    @app.exception_handler(FewrnetError)
    def handle_invalid_request(_: Request, error: FewrnetError) -> Response:
        return JSONResponse(
            {"detail": error.cause, "exit_code": error.exit_code}, status.HTTP_422_UNPROCESSABLE_CONTENT
        )

    @app.exception_handler(FileNotFoundError)
    def handle_deleted_file(_: Request, __: FileNotFoundError) -> Response:
        return JSONResponse({"detail": "the file was deleted or replaced"}, status.HTTP_409_CONFLICT)

    app.include_router(routes.router)
    app.mount("/", _PageFiles(directory=STATIC_DIRECTORY, html=True))
    return app


async def _delete_idle_documents(store: DocumentStore) -> None:
    while True:
        await asyncio.sleep(IDLE_CHECK_INTERVAL_SECONDS)
        store.delete_idle_documents()
