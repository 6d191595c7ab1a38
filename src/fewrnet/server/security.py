"""Rejects requests from other sites, and requests without the token if the server has one."""

import secrets

from fastapi import Request, Response, status
from fastapi.responses import JSONResponse, RedirectResponse
from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.types import ASGIApp

LOOPBACK_HOSTNAMES = ("localhost", "127.0.0.1", "[::1]")
TOKEN_COOKIE_NAME = "fewrnet-token"
SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' blob:; frame-ancestors 'none'; base-uri 'none'; form-action 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class SecurityMiddleware(BaseHTTPMiddleware):
    """Checks the `Host` header, the `Origin` header and the token, and adds `SECURITY_HEADERS` to each response.

    Args:
        app: The application to protect.
        token: The secret that each request must present. With a token, any `Host` is accepted, because the machine's
            other names are unknown and the token already excludes other sites.
        hostname: The address that the server is bound to, as it appears in a URL.
    """

    def __init__(self, app: ASGIApp, token: str | None, hostname: str) -> None:
        super().__init__(app)
        self._token = token
        self._allowed_hostnames = (*LOOPBACK_HOSTNAMES, hostname)

    async def dispatch(self, request: Request, call_next: RequestResponseEndpoint) -> Response:
        """Pass `request` to the application unless a check answers it."""
        response = self._check_site(request) or self._check_token(request) or await call_next(request)
        response.headers.update(SECURITY_HEADERS)
        return response

    def _check_site(self, request: Request) -> Response | None:
        host = request.headers.get("host", "").lower()
        hostname = host if host.endswith("]") else host.rsplit(":", 1)[0]
        if self._token is None and hostname not in self._allowed_hostnames:
            detail = f"the Host header must be the server's own address, got '{host}'"
            return JSONResponse({"detail": detail}, status.HTTP_403_FORBIDDEN)
        origin = request.headers.get("origin", f"http://{host}").lower()
        if origin not in (f"http://{host}", f"https://{host}"):
            detail = f"the Origin header must be the server's own origin, got '{origin}'"
            return JSONResponse({"detail": detail}, status.HTTP_403_FORBIDDEN)
        return None

    def _check_token(self, request: Request) -> Response | None:
        """Exchange a token in the URL of the page for a cookie, and reject a request that has no valid token."""
        if self._token is None:
            return None
        expected_token = self._token.encode()
        cookie_name = f"{TOKEN_COOKIE_NAME}-{request.scope['server'][1]}"  # Servers on other ports share the cookies.

        def is_valid(candidate: str | None) -> bool:
            return secrets.compare_digest((candidate or "").encode(), expected_token)

        if request.scope["path"] == "/" and is_valid(request.query_params.get("token")):
            response = RedirectResponse("/", status.HTTP_303_SEE_OTHER)
            response.set_cookie(cookie_name, self._token, httponly=True, samesite="lax")
            return response
        bearer_token = request.headers.get("authorization", "").removeprefix("Bearer ")
        if is_valid(bearer_token) or is_valid(request.cookies.get(cookie_name)):
            return None
        detail = "the request must present the server's token"
        return JSONResponse({"detail": detail}, status.HTTP_401_UNAUTHORIZED, {"WWW-Authenticate": "Bearer"})
