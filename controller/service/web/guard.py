"""Who may ask what. Every request passes here first."""

import re
import secrets
from collections.abc import Iterable

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from qloop.controller.service import LARGEST_SCHEDULE
from qloop.controller.service.access import is_loopback

LARGEST = 16384  # bytes of a request's head, and of its body
# plotly.js writes styles of its own, and draws heat maps as images.
POLICY = (
    b"default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; "
    b"frame-ancestors 'none'; base-uri 'none'; form-action 'none'"
)
HEADERS = [
    (b"content-security-policy", POLICY),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"same-origin"),
    (b"cache-control", b"no-cache"),
]
NEEDS_TOKEN = "this needs the header 'Authorization: Bearer TOKEN', with the token in the run's folder"


class Guard:
    """Every change needs the token. If the service is `private`, so does every look at its data."""

    def __init__(self, app: ASGIApp, token: str, private: bool, hosts: Iterable[str]) -> None:
        self._app, self._token, self._private = app, token.encode(), private
        self._hosts = {host.lower() for host in hosts}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        status, cause = self._refusal(scope) or (None, "")

        async def stamp(message: Message) -> None:
            if message["type"] == "http.response.start":
                challenge = [(b"www-authenticate", b"Bearer")] if status == 401 else []
                message["headers"] = [*message["headers"], *HEADERS, *challenge]
                message["status"] = status or message["status"]
            await send(message)

        # The page holds no data, and is what asks for the token.
        if status is None or (status, scope["method"], scope["path"]) == (401, "GET", "/"):
            await self._app(scope, receive, stamp)
        else:
            await JSONResponse({"error": cause}, status)(scope, receive, stamp)

    def _refusal(self, scope: Scope) -> tuple[int, str] | None:
        headers = Headers(scope=scope)
        if len(scope["raw_path"] + scope["query_string"]) + sum(len(a + b) for a, b in headers.raw) > LARGEST:
            return 431, f"a request's head is at most {LARGEST:,} bytes"
        host = headers.get("host", "").lower()
        parts = re.fullmatch(r"(?:\[(.+)\]|([^:]+))(?::\d+)?", host)
        name = parts[1] or parts[2] if parts else ""
        if not (is_loopback(name) or name in self._hosts or name == scope["server"][0]):
            return 403, "this service does not go by that Host; if it should, start it with --allow-host NAME"
        if any(origin.lower() not in (f"http://{host}", f"https://{host}") for origin in headers.getlist("origin")):
            return 403, "requests from the pages of another Origin are refused"
        largest = LARGEST_SCHEDULE if scope["path"].startswith("/api/schedules/") else LARGEST
        if int(headers.get("content-length", 0)) > largest:
            return 413, f"a request's body is at most {largest:,} bytes"
        if "transfer-encoding" in headers:
            return 411, "a request must give its Content-Length"
        looking = scope["method"] in ("GET", "HEAD")
        if not looking or (self._private and not scope["path"].startswith("/static/")):
            scheme, _, token = headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not secrets.compare_digest(token.strip().encode(), self._token):
                return 401, NEEDS_TOKEN
        return None
