"""Request middleware: authorization, the body size limit, warning headers and metrics."""

import asyncio
import hmac
import logging
import time
from contextvars import ContextVar
from dataclasses import dataclass

from fastapi import HTTPException, Request
from fastapi.responses import JSONResponse, Response
from starlette.datastructures import QueryParams
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from recns.errors import format_values
from recns.server.draining import forward_request
from recns.server.schemas import MAX_BODY_BYTES
from recns.server.store_client import EventStoreClient

API_KEY_VARIABLE = "RECNS_API_KEY"
UNTRUSTED_CLIENT_MESSAGE = (
    "Other machines can reach this server, so it rejects writes and requests that name a user. "
    f"Start it with {API_KEY_VARIABLE} set."
)
PUBLIC_PATHS = "/", "/page.js", "/page.css", "/health", "/openapi.json"
MAX_WARNING_BYTES = 1000
_request_warnings: ContextVar[list[str] | None] = ContextVar("warnings", default=None)


@dataclass(frozen=True)
class AccessPolicy:
    api_key: str | None
    allowed_hosts: list[str] | None
    """The Host headers to accept on loopback, which prevents DNS rebinding."""
    proxy_hosts: list[str]

    @property
    def trusts_clients(self) -> bool:
        """Whether a client that passes `get_rejection` has the API key or is local."""
        return self.api_key is not None or (self.allowed_hosts is not None and not self.proxy_hosts)

    def get_rejection(self, path: str, headers: dict[bytes, bytes]) -> Response | None:
        host = headers.get(b"host", b"").decode("latin-1").lower()
        host_names = {host, host.rpartition(":")[0]}
        if self.allowed_hosts and host_names.isdisjoint(map(str.lower, self.allowed_hosts)):
            return to_error_response(400, "Unknown Host header. Start recns with --allow-host.")
        if self.api_key is None or path in PUBLIC_PATHS:
            return None
        scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
        if scheme.lower() == b"bearer" and hmac.compare_digest(token, self.api_key.encode()):
            return None
        detail = "This server requires its API key, in the header `Authorization: Bearer KEY`."
        return JSONResponse({"detail": detail}, 401, {"www-authenticate": "Bearer"})

    def authorize_user(self, user_id: str | int | None) -> None:
        """Any result for a named user reveals their history, if only by what it excludes."""
        if user_id is not None and not self.trusts_clients:
            raise HTTPException(403, UNTRUSTED_CLIENT_MESSAGE)

    def require_trusted_client(self, request: Request) -> None:
        """Authorize a write, or a request for users' ids or events."""
        if not self.trusts_clients:
            raise HTTPException(403, UNTRUSTED_CLIENT_MESSAGE)
        server_origin = f"http://{request.headers.get('host')}"
        if self.api_key is None and request.headers.get("origin", server_origin) != server_origin:
            raise HTTPException(403, "This route rejects cross-origin requests.")


class RequestMiddleware:
    def __init__(self, app: ASGIApp, policy: AccessPolicy, store_client: EventStoreClient) -> None:
        self.app, self.access_policy, self.store_client = app, policy, store_client
        for logger in map(logging.getLogger, ("recns.data", "recns.online.ingestion")):
            logger.handlers, logger.propagate = [_WarningHeaderHandler()], False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        start_time, body_size, status = time.perf_counter(), 0, 500
        warnings: list[str] = []
        _request_warnings.set(warnings)

        async def receive_bounded() -> Message:
            nonlocal body_size
            try:
                message = await receive()
            except asyncio.CancelledError:
                raise HTTPException(408, "The server stopped before the body arrived.") from None
            body_size += len(message.get("body", b""))
            if body_size > MAX_BODY_BYTES:
                raise HTTPException(413, f"The body exceeds the limit of {MAX_BODY_BYTES:,} bytes.")
            return message

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status, headers = message["status"], [*message["headers"]]
                if warnings:
                    text = " ".join(dict.fromkeys(warnings)).encode("ascii", "backslashreplace")
                    headers.append((b"recns-warning", text[:MAX_WARNING_BYTES].strip()))
                if self.store_client.is_draining:
                    headers.append((b"connection", b"close"))
                message["headers"] = headers
            await send(message)

        if self.store_client.is_draining:
            try:
                response = await forward_request(Request(scope, receive_bounded))
            except HTTPException as error:
                response = to_error_response(error.status_code, error.detail)
            except (OSError, ClientDisconnect):
                response = to_error_response(503, "The server is stopping. Retry the request.")
            return await response(scope, receive_bounded, send_with_headers)
        try:
            headers = dict(scope["headers"])
            rejection = self.access_policy.get_rejection(scope["path"], headers)
            app = rejection or _reject_ignored_input(scope, headers) or self.app
            return await app(scope, receive_bounded, send_with_headers)
        finally:
            seconds = time.perf_counter() - start_time
            self.store_client.metrics.count_request(scope["path"], status, seconds)


def _reject_ignored_input(scope: Scope, headers: dict[bytes, bytes]) -> Response | None:
    """GET routes read only the query string, and the other routes never read it."""
    method, query = scope["method"], scope["query_string"]
    if method not in ("GET", "HEAD") and query:
        names = format_values(QueryParams(query).keys())
        detail = f"{method} takes no query parameters, but got {names}. Use the JSON body."
        return to_error_response(422, detail)
    has_body = headers.get(b"content-length", b"0") != b"0" or b"transfer-encoding" in headers
    if method == "GET" and has_body:
        return to_error_response(422, "GET takes no body. Use query parameters, or POST.")
    return None


class _WarningHeaderHandler(logging.Handler):
    """Collects the messages logged during a request for its Recns-Warning header."""

    def emit(self, record: logging.LogRecord) -> None:
        if (warnings := _request_warnings.get()) is None:
            logging.getLogger("recns").handle(record)
        else:
            warnings.append(record.getMessage())


def to_error_response(status: int, detail: str) -> Response:
    return JSONResponse({"detail": detail}, status)
