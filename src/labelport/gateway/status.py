"""The routes that tell how the endpoint is."""

from dataclasses import asdict

from fastapi import FastAPI, Response
from fastapi.responses import JSONResponse

from labelport_client import ModelInfo, Unavailable, contract

from . import schemas, telemetry
from .board import Board
from .upstream import NOT_RUNNING, Upstream


def add_routes(app: FastAPI, upstream: Upstream, board: Board) -> None:
    @app.head(contract.LIVE_ROUTE, include_in_schema=False)
    @app.get(contract.LIVE_ROUTE, tags=["Status"])
    async def live() -> dict[str, str]:
        """The gateway is running."""
        return {"service": contract.SERVICE, "status": "live"}

    @app.head("/v1/ready", include_in_schema=False)
    @app.get("/v1/ready", tags=["Status"], responses={503: {"model": schemas.Failure}})
    async def ready() -> dict[str, str]:
        """An image can be classified right now."""
        if not await upstream.is_ready():
            raise Unavailable("the gateway is stopping" if board.draining else NOT_RUNNING)
        return {"status": "ready"}

    @app.get("/v1/model", tags=["Status"], response_model=ModelInfo, openapi_extra=schemas.SECURITY)
    async def model() -> Response:
        """The model, its version, and the server's limits."""
        try:
            info = await upstream.client.model_info()
        except Unavailable:
            raise Unavailable(NOT_RUNNING) from None
        return JSONResponse(asdict(info) if info else {})

    @app.get("/v1/statistics", tags=["Status"], openapi_extra=schemas.SECURITY)
    async def statistics() -> Response:
        """Triton's statistics for each step, as it gives them."""
        if (told := await upstream.statistics()) is None:
            raise Unavailable(NOT_RUNNING)
        return Response(told, media_type="application/json")

    @app.get("/metrics", tags=["Status"], response_class=Response, openapi_extra=schemas.SECURITY)
    async def metrics() -> Response:
        """The gateway's Prometheus metrics, and Triton's."""
        await upstream.limits()
        ours = telemetry.exposition(
            ready=await upstream.is_ready(), in_flight=sum(board.requests), model=upstream.model
        )
        tritons = await upstream.metrics() or b""
        return Response(ours + tritons, media_type="text/plain; version=0.0.4")
