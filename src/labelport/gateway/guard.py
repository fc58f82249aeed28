"""What every request passes through: its id, its key, the limits, and the record of it."""

import math
import os
import re
import time
import traceback
from dataclasses import dataclass

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from labelport_client import LabelportError, Overloaded, RateLimited, Unauthorized, contract

from . import telemetry
from .board import Board
from .failures import Broken, reply_for
from .keys import Key, Keys
from .settings import GatewaySettings

_MOST_BYTES_HELD = 2 << 30
_USABLE_ID = re.compile(rb"[\w.:-]{1,128}")
_OPEN = {"/", contract.LIVE_ROUTE, "/v1/ready", "/ping", "/docs", "/openapi.json"}
_VERSION_HEADER = contract.VERSION_HEADER.lower().encode()
STATIC, DOCS_STATIC = "/static", "/static-docs"


@dataclass
class Visit:
    """One request, as the routes see it in `scope["visit"]`."""

    id: str
    headers: dict[bytes, bytes]
    board: Board
    worker: int
    key: Key | None = None
    status: int = 0
    code: str = telemetry.OK
    images: int = 0
    bytes: int = 0
    model_version: str = ""
    retry_after: int = 1

    def hold(self, size: int) -> None:
        """Count bytes of the upload, which stay in memory until the request ends."""
        self.bytes += size
        self.board.bytes[self.worker] += size
        if sum(self.board.bytes) > _MOST_BYTES_HELD:
            raise Overloaded("the gateway holds too many uploads; try again shortly")

    def count(self, images: int) -> None:
        """The first was paid for on the way in."""
        self.images = images
        if images > 1 and self.key and self.key.rate:
            self.board.spend(self.key.name, self.key.rate, images - 1, on_credit=True)


class Guard:
    def __init__(self, app: ASGIApp, settings: GatewaySettings, board: Board, worker: int) -> None:
        self._app, self._settings, self._board, self._worker = app, settings, board, worker
        self._keys = Keys(settings, lambda text: telemetry.log(level="error", message=text))
        self._open = _OPEN | ({"/metrics"} if settings.public_metrics else set())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        began, headers = time.perf_counter(), dict(scope["headers"])
        given = headers.get(b"x-request-id", b"")
        identity = given.decode() if _USABLE_ID.fullmatch(given) else os.urandom(8).hex()
        visit = scope["visit"] = Visit(identity, headers, self._board, self._worker)
        is_work = scope["method"] not in ("GET", "HEAD")

        async def stamped(message: Message) -> None:
            if message["type"] == "http.response.start":
                visit.status = message["status"]
                message["headers"] = [*message["headers"], *self._stamps(visit)]
            await send(message)

        self._board.requests[self._worker] += is_work
        try:
            self._let_in(visit, scope["path"], is_work)
            await self._app(scope, receive, stamped)
        except Exception as error:
            known = error if isinstance(error, LabelportError) else _unexpected(visit)
            visit.code = known.code
            if not visit.status:
                await reply_for(known, scope["path"], visit.retry_after)(scope, receive, stamped)
        finally:
            self._board.requests[self._worker] -= is_work
            self._board.bytes[self._worker] -= visit.bytes
        if is_work or visit.code == Unauthorized.code:
            self._record(scope, visit, time.perf_counter() - began)
        return None

    def _let_in(self, visit: Visit, path: str, is_work: bool) -> None:
        is_open = path in self._open or path.startswith((f"{STATIC}/", f"{DOCS_STATIC}/"))
        if self._settings.has_keys and (is_work or not is_open):
            visit.key = self._keys.find(visit.headers.get(b"authorization", b""))
            if visit.key is None:
                raise Unauthorized("send a valid API key, as `Authorization: Bearer KEY`")
        if not is_work:
            return
        if sum(self._board.requests) > self._settings.max_in_flight:
            raise Overloaded("the gateway has too many requests in flight; try again shortly")
        key = visit.key
        if key and key.rate and (wait := self._board.spend(key.name, key.rate, 1)):
            visit.retry_after = math.ceil(wait)
            raise RateLimited(f"this key may send {key.rate:g} images a second")

    def _stamps(self, visit: Visit) -> list[tuple[bytes, bytes]]:
        stamps = [(b"x-request-id", visit.id.encode()), (b"x-content-type-options", b"nosniff")]
        if visit.model_version:
            stamps.append((_VERSION_HEADER, visit.model_version.encode()))
        if self._board.draining:
            stamps.append((b"connection", b"close"))
        return stamps

    def _record(self, scope: Scope, visit: Visit, seconds: float) -> None:
        # A caller chooses the path, so only a route's own pattern becomes a label.
        route = getattr(scope.get("route"), "path", "none")
        telemetry.count_request(route, visit.code, seconds)
        if self._settings.access_log:
            telemetry.log(
                request_id=visit.id,
                client=(scope["client"] or [None])[0],
                key=visit.key and visit.key.name,
                method=scope["method"],
                path=scope["path"][:100],
                status=visit.status,
                code=visit.code,
                ms=round(seconds * 1000, 2),
                images=visit.images,
                bytes=visit.bytes,
                model_version=visit.model_version or None,
            )


def _unexpected(visit: Visit) -> LabelportError:
    telemetry.log(level="error", request_id=visit.id, message=traceback.format_exc()[-3000:])
    return Broken("the gateway failed; its log has the cause, under this request's id")
