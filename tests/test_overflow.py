"""Past the connections that Triton can use, a flood is refused without it."""

import http.client
import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, closing, contextmanager

import numpy as np
import pytest
import tritonclient.http as stock
from tritonclient.utils import InferenceServerException

from benchmarks.flood import flood
from benchmarks.load import Generator, Shape
from benchmarks.payloads import Traffic
from benchmarks.serving import Server, free_ports, wait_for
from labelport.machine import open_files
from labelport.machine.gpus import Gpu
from labelport.repository import tuning
from labelport.server import refuser, steering
from labelport.server.addresses import Addresses
from labelport.server.connections import Connections
from labelport.server.pressure import LEAST_CONNECTIONS, Pressure
from labelport.spec import Limits
from labelport_client import Client
from labelport_client.errors import Overloaded

from .support import Stock, frozen, jpeg, one_line_error

needs_steering = pytest.mark.skipif(not steering.works(), reason="needs a Linux kernel")
POST = b"POST /v2/models/classify/infer HTTP/1.1\r\nHost: here\r\n"


@pytest.fixture(scope="module")
def server(tiny_repository):
    open_files.allow_the_most()
    with Server(tiny_repository, "--layout=fused", "--max-queue=8") as running:
        yield running


def status(server, path):
    with closing(http.client.HTTPConnection("127.0.0.1", server.http_port, timeout=20)) as link:
        link.request("GET", path)
        return link.getresponse().status


@contextmanager
def idle_connections(server):
    """A few more than the limit, since Triton's own may be fewer than when it started."""
    time.sleep(1)  # Earlier work would make these a rush.
    with ExitStack() as stack:
        for _ in range(LEAST_CONNECTIONS + 20):
            stack.enter_context(socket.create_connection(("127.0.0.1", server.http_port)))
        yield


@contextmanager
def backlog(server):
    caller, engine = Stock(server), server.backend("fused")
    with frozen(engine):
        waiting = caller.start(*[jpeg()] * 8)
        yield
    waiting.exception()


def overflows(server):
    return status(server, "/v2") == 503


@needs_steering
def test_new_connections_are_refused_only_while_there_are_many_and_a_backlog(server):
    data = np.frombuffer(jpeg(), np.uint8)[np.newaxis]
    image = stock.InferInput("IMAGE", data.shape, "UINT8").set_data_from_numpy(data)
    with stock.InferenceServerClient(f"127.0.0.1:{server.http_port}") as known:
        expected = known.infer("classify", [image]).as_numpy("PROBABILITIES").argmax()
        with backlog(server):
            assert not overflows(server)
        with idle_connections(server):
            with backlog(server):
                wait_for(lambda: overflows(server), "the overflow")
                with Client(server.http_url, retries=0) as late, pytest.raises(Overloaded):
                    late.classify(jpeg())
                with stock.InferenceServerClient(f"127.0.0.1:{server.http_port}") as plain:
                    assert plain.is_server_ready()
                    with pytest.raises(InferenceServerException, match="overloaded: "):
                        plain.infer("classify", [image])
                assert known.get_server_metadata()["name"] == "triton"
            wait_for(lambda: not overflows(server), "the calm")
            with Client(server.http_url, retries=0) as late:
                assert late.classify(jpeg())[0].index == expected
    assert server.log.count("Overloaded: ") == 1


@needs_steering
def test_a_refuser_that_has_died_is_replaced(server):
    (dead,) = (each for each in server.family() if refuser.__name__ in each.cmdline())
    dead.kill()
    with idle_connections(server), backlog(server):
        assert wait_for(lambda: overflows(server), "the overflow")
    wait_for(lambda: not overflows(server), "the calm")


@needs_steering
def test_every_caller_in_a_rush_gets_an_answer_or_overloaded(server, tmp_path):
    (tmp_path / "photo.jpg").write_bytes(jpeg())
    traffic = Traffic("http", (tmp_path / "photo.jpg",))
    with Generator(1) as generator:
        run = generator.run(server.http_port, traffic, Shape(1, 1800, warm_up=0), flood)
    assert set(run.counts()) == {"ok", "overloaded"}


def test_a_second_server_cannot_share_a_port_that_the_first_has_yet_to_open(tiny_repository):
    addresses = Addresses("127.0.0.1", *free_ports(3))
    flags = [f"--{name}-port={getattr(addresses, f'{name}_port')}" for name in ("http", "grpc")]
    flags += [f"--metrics-port={addresses.metrics_port}", "--no-gateway"]
    with addresses.claim_http_port():
        line = one_line_error("serve", "--repository", tiny_repository, *flags)
    assert f"port {addresses.http_port} is in use" in line


class Refuser:
    def __init__(self, listener, process):
        self.address, self.process = listener.getsockname(), process

    def tell(self, order):
        self.process.stdin.write(order)

    def connect(self):
        return socket.create_connection(self.address, timeout=20)


@pytest.fixture
def refusing():
    with steering.join("127.0.0.1", 0) as listener:
        command = [sys.executable, "-m", refuser.__name__, str(listener.fileno())]
        options = {"stdin": subprocess.PIPE, "bufsize": 0, "pass_fds": [listener.fileno()]}
        with subprocess.Popen(command, **options) as process:
            running = Refuser(listener, process)
            running.tell(refuser.OVERFLOWING)
            yield running
    assert process.returncode == 0


def reply_on(connection):
    reply = http.client.HTTPResponse(connection)
    reply.begin()
    return reply.status, reply.will_close, reply.read()


def is_closed(connection):
    try:
        return not connection.recv(1)
    except ConnectionResetError:
        return True


def test_the_refuser_keeps_its_place_among_requests_of_any_size(refusing):
    with refusing.connect() as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for size, piece in [(0, 1), (7, 3), (1024, 5000), (110_000, 999), (30 << 20, 1 << 20)]:
            body = (b"GET /v2/health/live HTTP/1.1\r\n\r\n" * (size // 30 + 1))[:size]
            head = b"Inference-Header-Content-Length: 5\r\ncontent-LENGTH: %d\r\n\r\n" % size
            request = POST + head + body
            for at in range(0, len(request), piece):
                connection.sendall(request[at : at + piece])
            code, closing_, told = reply_on(connection)
            assert (code, closing_) == (503, False)
            assert told.startswith(b'{"error": "overloaded: ')
        for path, code in [(b"/v2/health/ready", 200), (b"/v2/models/x", 503), (b"/livez", 404)]:
            connection.sendall(b"GET %s HTTP/1.1\r\n\r\n" % path)
            assert reply_on(connection)[0] == code


@pytest.mark.parametrize(
    "rest",
    [
        b"Expect: 100-continue\r\nContent-Length: 5000\r\n\r\n",
        b"Transfer-Encoding: chunked\r\n\r\n" + b"1\r\na\r\n" * 100_000,
        b"Connection: close\r\nContent-Length: 3000000\r\n\r\n" + bytes(3_000_000),
    ],
    ids=["expect", "chunked", "close"],
)
def test_a_request_that_the_refuser_cannot_see_the_end_of_is_the_last(refusing, rest):
    with refusing.connect() as connection:
        connection.sendall(POST + rest)
        assert reply_on(connection)[:2] == (503, True)
        assert is_closed(connection)


def test_an_endless_head_loses_its_connection_and_harms_nobody(refusing):
    with refusing.connect() as endless, refusing.connect() as other:
        endless.sendall(POST + b"a" * 20_000)
        assert is_closed(endless)
        other.sendall(POST + b"\r\n")
        assert reply_on(other)[0] == 503


def test_in_a_calm_the_refuser_ends_its_connections_between_requests(refusing):
    with refusing.connect() as idle, refusing.connect() as busy:
        idle.sendall(POST + b"\r\n")
        busy.sendall(POST + b"\r\n" + POST + b"Content-Length: 4\r\n\r\nab")
        assert reply_on(idle)[:2] == reply_on(busy)[:2] == (503, False)
        refusing.tell(refuser.CALM)
        assert is_closed(idle)
        busy.sendall(b"cd")
        assert reply_on(busy)[:2] == (503, True)
    with refusing.connect() as late:
        assert is_closed(late)


def on_an_h100(**limits):
    gpus = (Gpu("H100", 80 << 30),)
    return Pressure(tuning.for_gpus(16, gpus, fused=True), Limits(**limits), fused=True)


def test_idle_connections_that_come_slowly_are_no_pressure():
    pressure = on_an_h100()
    assert not any(pressure.is_full(tick / 100, 100, 5 * tick) for tick in range(2000))


def test_a_rush_of_connections_that_bring_no_work_is_no_pressure():
    pressure = on_an_h100()
    assert not any(pressure.is_full(tick / 100, 0, 300 * tick) for tick in range(50))


def test_a_rush_is_pressure_before_any_backlog_forms_and_then_passes():
    pressure = on_an_h100()
    full = [pressure.is_full(tick / 100, 1, min(300 * tick, 1500)) for tick in range(200)]
    assert full.index(True) == 4
    assert not full[-1]


def test_a_longer_queue_gets_the_connections_to_fill_it():
    pressure = on_an_h100(max_queue=3000)
    assert [pressure.is_full(0, 512, count) for count in (2999, 3000)] == [False, True]


@needs_steering
def test_connections_that_wait_to_be_accepted_are_counted():
    with ExitStack() as stack:
        ours, other = (stack.enter_context(steering.join("127.0.0.1", 0)) for _ in range(2))
        connections = Connections(os.getpid(), ours.getsockname()[1])
        for listener in (ours, ours, ours, other):
            stack.enter_context(socket.create_connection(listener.getsockname()))
        assert connections.count() == 4 + 3
