"""Pixels count against a limit until their caller has read them, on real HTTP and gRPC servers."""

import asyncio
import json
import socket
from contextlib import asynccontextmanager
from types import SimpleNamespace

import grpc
import httpx2 as httpx
import numpy as np
import pytest

from labelport.gateway.core import tracker
from labelport.gateway.core.answers import Answers, Described
from labelport.gateway.core.models import Models
from labelport.gateway.settings import GatewaySettings
from labelport.gateway.shared_state import SharedState
from labelport.gateway.workers.servers import serving
from labelport.runtime import names
from labelport_client import grpc_tensors
from labelport_client.tensors import Tensor, encode_request
from tests.support.servers import free_ports

SIDE = 1500
# Far more than a socket's buffers hold.
ANSWER_BYTES = SIDE * SIDE * 3 * 4
IMAGE = Tensor.of_strings(names.IMAGE, [1], [b"a file"])
PREVIEW = f"/v2/models/{names.PREVIEW}/infer"
# With its probe, gRPC could widen its window until a whole answer fits.
CHANNEL = [("grpc.max_receive_message_length", -1), ("grpc.http2.bdp_probe", 0)]


class Gateway:
    """One worker, whose model answers at once with blank pixels."""

    def __init__(self):
        settings = GatewaySettings(workers=1, access_log=False)
        self.state = SharedState.create(settings)
        self.models = Models(tracker.Worker(settings, self.state, 0), None)
        self.models.default.describe = self.describe
        self.models.default._run = self.run
        self.models.default.check_room = lambda *_: None
        self.http_port, self.grpc_port = free_ports(2)

    async def describe(self):
        info = SimpleNamespace(version="v", size=SIDE, width=SIDE, hardware_decoder=False)
        info.can_leak_pixels = False
        info.activation = "softmax"
        info.max_bytes = 1000
        info.max_images = 1
        return Described("1", info, [])

    async def run(self, ask, files, caller):
        pixels = np.zeros((1, 3, SIDE, SIDE), np.float32)
        return Answers(await self.describe(), [{names.PIXELS: pixels}])

    @asynccontextmanager
    async def running(self):
        listener = socket.create_server(("127.0.0.1", self.http_port))
        config = SimpleNamespace(
            settings=self.models.worker.settings,
            listeners={"--http-port": listener.detach()},
            grpc_addresses={"--grpc-port": f"127.0.0.1:{self.grpc_port}"},
        )
        async with (
            asyncio.timeout(60),
            serving(self.models, config),
            httpx.AsyncClient(base_url=f"http://127.0.0.1:{self.http_port}") as self.web,
            grpc.aio.insecure_channel(f"127.0.0.1:{self.grpc_port}", CHANNEL) as self.channel,
        ):
            yield

    async def until_held(self, size):
        while sum(self.state.pixel_bytes) != size:
            await asyncio.sleep(0.01)

    async def status_of_a_preview(self):
        body = encode_request([IMAGE], {})
        return (await self.web.post(PREVIEW, content=body.data, headers=body.headers)).status_code


@pytest.fixture
def gateway(monkeypatch):
    monkeypatch.setattr(tracker, "_MOST_PIXEL_BYTES", ANSWER_BYTES)
    return Gateway()


async def over_http(gateway):
    """Ask for pixels. Return one function that reads them, and one that hangs up."""
    request = gateway.web.build_request("POST", "/v1/pixels", content=b"a file")
    reply = await gateway.web.send(request, stream=True)
    return reply.aread, reply.aclose


async def over_grpc(gateway, method):
    call = gateway.channel.stream_stream(f"/inference.GRPCInferenceService/{method}")()
    await call.write(grpc_tensors.encode_request(names.PREVIEW, [IMAGE], {}).SerializeToString())
    await call.initial_metadata()

    async def hang_up():
        call.cancel()

    return call.read, hang_up


WAYS = {
    "http": over_http,
    "grpc": lambda gateway: over_grpc(gateway, "ModelInfer"),
    "grpc stream": lambda gateway: over_grpc(gateway, "ModelStreamInfer"),
}


@pytest.mark.parametrize("way", WAYS)
def test_more_pixels_are_refused_until_a_slow_caller_reads_or_hangs_up(gateway, way):
    async def check():
        async with gateway.running():
            read, hang_up = await WAYS[way](gateway)
            assert await gateway.status_of_a_preview() == 503
            assert len(await read()) > ANSWER_BYTES
            await gateway.until_held(0)
            await hang_up()

            _, hang_up = await WAYS[way](gateway)
            assert await gateway.status_of_a_preview() == 503
            await hang_up()
            await gateway.until_held(0)
            assert await gateway.status_of_a_preview() == 200

    asyncio.run(check())


def test_millions_of_values_are_not_written_as_json(gateway):
    image = {"name": names.IMAGE, "datatype": "BYTES", "shape": [1], "data": ["YQ=="]}

    async def check():
        async with gateway.running():
            reply = await gateway.web.post(PREVIEW, content=json.dumps({"inputs": [image]}))
            assert reply.status_code == 413
            assert "binary_data" in reply.text
            await gateway.until_held(0)

    asyncio.run(check())
