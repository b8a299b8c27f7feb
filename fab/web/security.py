"""The checks that every request passes, and the headers that every response has."""

import base64
import hashlib
import secrets
from collections.abc import Collection
from contextlib import suppress
from urllib.parse import quote, urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fab.web.rendering import render_template

LOOPBACK_NAMES = ("127.0.0.1", "localhost", "::1")
_COOKIE_MAX_AGE_S = 30 * 86400
# The style sheet needs the token too, so the page that asks for the token has its own.
_LOGIN_STYLE = (
    "body{font:16px/1.6 system-ui,sans-serif;max-width:30rem;margin:15vh auto;padding:0 1rem}"
    "input,button{font:inherit;padding:.4rem .7rem}"
)
_LOGIN_STYLE_HASH = base64.b64encode(hashlib.sha256(_LOGIN_STYLE.encode()).digest()).decode()
_HEADERS = {
    "Content-Security-Policy": (
        f"default-src 'none'; script-src 'self'; style-src 'self' 'sha256-{_LOGIN_STYLE_HASH}'; "
        "img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
        "frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    # With `no-referrer`, a browser sends `Origin: null` with a form.
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class SecurityMiddleware:
    """Passes a request to `app` only if it has `token`, one of `host_names` and its own origin.

    The port is not checked, since an SSH tunnel changes it. `proxy_origin` is the origin that a
    browser sends through a reverse proxy that rewrites `Host`.
    """

    def __init__(
        self, app: ASGIApp, token: str, port: int, host_names: Collection[str], proxy_origin: str
    ) -> None:
        self._app, self._token = app, token
        self._host_names, self._proxy_origin = {*LOOPBACK_NAMES, *host_names}, proxy_origin
        # All ports of a host share their cookies.
        self._cookie_name = f"fab-{port}"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        handler = self._intercept_request(Request(scope)) or self._app
        await handler(scope, receive, send_with_headers)

    def _intercept_request(self, request: Request) -> Response | None:
        host, origin = request.headers.get("host", ""), request.headers.get("origin")
        if not self._is_known_host(host):
            remedy = "to use this host name, start the server with `fab web --url URL`"
            return PlainTextResponse(f"unexpected Host header; {remedy}\n", 400)
        is_read = request.method in ("GET", "HEAD")
        is_own_origin = origin and origin in (f"http://{host}", self._proxy_origin)
        if not (is_own_origin or (is_read and origin is None)):
            return PlainTextResponse("the Origin header is missing, or names another site\n", 403)
        if is_read and self._is_token(request.query_params.get("token", "").strip()):
            return self._move_token_to_cookie(request)
        if self._is_token(request.cookies.get(self._cookie_name, "")):
            return None
        return HTMLResponse(render_template("login.html", style=_LOGIN_STYLE), 401)

    def _is_known_host(self, host: str) -> bool:
        with suppress(ValueError):
            return urlsplit(f"//{host}").hostname in self._host_names and "@" not in host
        return False

    def _is_token(self, candidate: str) -> bool:
        return secrets.compare_digest(candidate.encode(errors="replace"), self._token.encode())

    def _move_token_to_cookie(self, request: Request) -> Response:
        # A path that starts with two slashes would name another host.
        path = "/" + quote(request.scope["path"].lstrip("/"))
        query = request.url.remove_query_params("token").query
        response = RedirectResponse(f"{path}?{query}" if query else path, 303)
        # With `strict`, a link in a notification would arrive without the cookie.
        response.set_cookie(
            self._cookie_name, self._token, _COOKIE_MAX_AGE_S, httponly=True, samesite="lax"
        )
        return response
