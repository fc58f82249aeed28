"""One worker's web application."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from pathlib import Path
from typing import NoReturn

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException

from labelport_client import BadRequest

from . import drop_in, routes, status, telemetry
from .board import Board
from .failures import NotFound, WrongMethod
from .guard import DOCS_STATIC, STATIC, Guard
from .settings import GatewaySettings
from .upstream import Upstream

_FILES = Path(__file__).with_name("static")
_POLICY = "default-src 'self'; img-src 'self' blob:; frame-ancestors 'none'; base-uri 'none'"


def create_app(settings: GatewaySettings, board: Board, worker: int) -> FastAPI:
    upstream = Upstream(settings, board)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        board.up[worker] = 1
        async with upstream.client:
            yield

    app: FastAPI = FastAPIOffline(
        title="labelport",
        summary="Send a picture, and get its labels.",
        version=version("labelport"),
        static_url=DOCS_STATIC,
        redoc_url=None,
        # Its badge would be fetched from another host.
        swagger_ui_parameters={"validatorUrl": None},
        lifespan=lifespan,
        exception_handlers={HTTPException: _as_ours, RequestValidationError: _as_ours},
    )
    routes.add_routes(app, upstream)
    drop_in.add_routes(app, upstream)
    status.add_routes(app, upstream, board)

    @app.get("/", include_in_schema=False)
    async def page() -> FileResponse:
        return FileResponse(_FILES / "index.html", headers={"Content-Security-Policy": _POLICY})

    app.mount(STATIC, StaticFiles(directory=_FILES))
    app.add_middleware(Guard, settings, board, worker)
    # FastAPI keeps the document that it has made, so this change lasts.
    app.openapi()["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    telemetry.start_at_zero("/v1/classify")
    return app


async def _as_ours(request: Request, error: Exception) -> NoReturn:
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        raise BadRequest(f"{first['loc'][-1]}: {first['msg']}")
    if isinstance(error, HTTPException) and error.status_code == WrongMethod.status:
        raise WrongMethod(f"this route does not take {request.method}; /docs lists the routes")
    raise NotFound("there is no such route; /docs lists them")
