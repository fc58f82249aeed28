"""Past the calls that Triton can use, a flood over gRPC is refused without it."""

import socket
import time
from contextlib import contextmanager, suppress
from itertools import pairwise

import numpy as np
import pytest
import tritonclient.grpc as stock
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from benchmarks.flood import flood
from benchmarks.flood_grpc import FIELDS, framed
from benchmarks.load import Generator, Shape
from benchmarks.payloads import Traffic, requests_for
from benchmarks.photos import answers_at_rest
from benchmarks.serving import Server, free_ports, wait_for
from labelport.errors import CannotRun
from labelport.server import http2, relay, screening
from labelport.server.addresses import Addresses
from labelport.server.http2 import DATA, END_HEADERS, END_STREAM, HEADERS, RESET, SETTINGS, frame
from labelport.server.screening import Places, Screening
from labelport_client import Client

from .support import Stock, frozen, jpeg

CALL = http2.spelled(FIELDS)
HEALTH = http2.spelled(FIELDS | {":path": "/inference.GRPCInferenceService/ServerLive"})
HELLO = http2.PREFACE + frame(SETTINGS, 0, 0)
AGREED = frame(SETTINGS, http2.ACKNOWLEDGED, 0)
LIMIT = 64
SMALL = jpeg(0, 64, 64)


@pytest.fixture(scope="module")
def server(tiny_repository):
    with Server(tiny_repository, "--layout=fused", f"--max-queue={LIMIT}") as running:
        yield running


def call(stream, body=b"body", fields=CALL):
    return frame(HEADERS, END_HEADERS, stream, fields) + frame(DATA, END_STREAM, stream, body)


def frames_in(data):
    found = []
    while len(data) >= http2.HEAD.size:
        length_and_kind, flags, stream = http2.HEAD.unpack_from(data)
        end = http2.HEAD.size + (length_and_kind >> 8)
        found.append((length_and_kind & 0xFF, flags, stream, bytes(data[http2.HEAD.size : end])))
        data = data[end:]
    return found


@contextmanager
def raw_connection(server):
    with socket.create_connection(("127.0.0.1", server.grpc_port), timeout=20) as connection:
        connection.sendall(HELLO)
        connection.recv(4096)
        connection.sendall(AGREED)
        yield connection


def read_until(connection, sign):
    received = b""
    while sign not in received:
        received += (more := connection.recv(4096))
        assert more, "the connection closed"
    return received


def refused_when_triton_is_frozen(server, count):
    """Only a relay can answer then. The rest get Triton's answers afterwards."""
    caller = Stock(server)
    caller.probabilities(SMALL)
    with frozen(server.triton()):
        futures = [caller.start(SMALL) for _ in range(count)]
        wait_for(lambda: sum(each.done() for each in futures) >= count - LIMIT, "the refusals")
        time.sleep(0.2)
        refused = [each.exception() for each in futures if each.done()]
    assert None in [each.exception() for each in futures]
    return refused


def test_calls_past_the_limit_are_refused_and_every_place_comes_back(server):
    for _ in range(2):
        refused = refused_when_triton_is_frozen(server, LIMIT + 50)
        assert len(refused) == 50
        assert {(each.status(), each.message().partition(":")[0]) for each in refused} == {
            ("StatusCode.UNAVAILABLE", "overloaded")
        }
    assert "Overloaded: gRPC calls past the 64 in flight" in server.log


def test_the_limit_is_for_all_callers_together_and_health_checks_pass_it(server):
    caller = Stock(server)
    expected = caller.probabilities(SMALL)
    with raw_connection(server) as other, frozen(server.triton()):
        futures = [caller.start(b"text") for _ in range(LIMIT + 1)]
        wait_for(lambda: any(each.done() for each in futures), "the first refusal")
        time.sleep(0.2)
        other.sendall(call(1, bytes(30_000)))
        assert b"overloaded: " in read_until(other, b"grpc-message")
        with pytest.raises(stock.InferenceServerException, match="Deadline"):
            caller.client.is_server_live(client_timeout=0.2)
    assert all(each.exception() for each in futures)
    assert caller.probabilities(SMALL) == pytest.approx(expected, abs=1e-5)


def test_cancelled_calls_and_lost_callers_give_their_places_back(server):
    caller = Stock(server)
    caller.probabilities(SMALL)
    with raw_connection(server) as lost, frozen(server.triton()):
        assert all(
            each.exception()
            for each in [caller.start(b"x", timeout=0.3) for _ in range(LIMIT // 2)]
        )
        lost.sendall(b"".join(call(2 * n + 1, framed(b"")) for n in range(LIMIT // 2)))
        time.sleep(0.2)
    assert len(refused_when_triton_is_frozen(server, LIMIT + 5)) == 5


def test_a_caller_that_stalls_in_its_uploads_holds_up_the_others_only_briefly(server):
    with raw_connection(server) as stalled:
        stalled.sendall(
            b"".join(frame(HEADERS, END_HEADERS, 2 * n + 1, CALL) for n in range(2 * LIMIT))
        )
        read_until(stalled, b"overloaded")
        other = Stock(server)
        wait_for(lambda: other.start(SMALL).exception() is None, "the others' turn", 10)
        stalled.sendall(call(4001))
        read_until(stalled, frame(RESET, 0, 4001, bytes(4)))


def test_the_compressed_method_name_is_the_one_that_triton_knows(server, tmp_path):
    (tmp_path / "photo.jpg").write_bytes(SMALL)
    (request,) = requests_for(Traffic("grpc", (tmp_path / "photo.jpg",)))
    path = b"\0\5:path%c%s" % (0x80 | len(screening._HUFFMAN), screening._HUFFMAN)
    fields = CALL.replace(http2.spelled({":path": screening.INFER}), path)
    assert fields != CALL
    with raw_connection(server) as connection:
        connection.sendall(call(1, framed(request.wire), fields))
        assert b"PROBABILITIES" in read_until(connection, b"grpc-status")


def test_a_stream_and_large_messages_pass_whole(server):
    caller, answers = Stock(server), []
    padded = np.frombuffer(SMALL.ljust(20 << 20, b"\0"), np.uint8)[np.newaxis]
    image = stock.InferInput("IMAGE", padded.shape, "UINT8").set_data_from_numpy(padded)
    caller.client.start_stream(lambda result, error: answers.append(error or result))
    for _ in range(3):
        caller.client.async_stream_infer("classify", [image])
    caller.client.stop_stream()
    expected = caller.probabilities(SMALL)
    assert [each.as_numpy("PROBABILITIES") for each in answers] == [
        pytest.approx(expected, abs=1e-5)
    ] * 3
    large = SMALL[:-2] + np.random.default_rng(0).bytes(20 << 20) + SMALL[-2:]
    assert caller.start(large, model="admit").result().as_numpy("ENCODED").tobytes() == large


def test_every_caller_in_a_rush_gets_the_right_answer_or_overloaded(server, tmp_path):
    files = tuple(tmp_path / f"{seed}.jpg" for seed in range(4))
    for seed, file in enumerate(files):
        file.write_bytes(jpeg(seed))
    traffic = Traffic("grpc", files, answers_at_rest(server.http_url, files))
    with Generator(1) as generator:
        run = generator.run(server.grpc_port, traffic, Shape(1, 4 * LIMIT, warm_up=0), flood)
    assert set(run.counts()) == {"ok", "overloaded"}


@pytest.mark.parametrize("junk", [b"GET / HTTP/1.1\r\nHost: here\r\n\r\n", HELLO + b"\xff" * 99])
def test_what_is_not_grpc_harms_nobody(server, junk):
    caller, relays = Stock(server), relays_of(server)
    expected = caller.probabilities(SMALL)
    with socket.create_connection(("127.0.0.1", server.grpc_port), timeout=20) as connection:
        connection.sendall(junk)
        connection.shutdown(socket.SHUT_WR)
        with suppress(ConnectionError):
            while connection.recv(4096):
                pass
    assert caller.probabilities(SMALL) == pytest.approx(expected, abs=1e-5)
    assert relays_of(server) == relays


def relays_of(server):
    return [each for each in server.family() if relay.__name__ in each.cmdline()]


def test_a_relay_that_has_died_is_replaced_and_its_places_come_back(server):
    caller, triton = Stock(server), server.triton()
    caller.probabilities(SMALL)
    with frozen(triton):
        futures = [caller.start(b"text") for _ in range(LIMIT + 1)]
        wait_for(lambda: any(each.done() for each in futures), "the first refusal")
        for each in relays_of(server):
            each.kill()
        assert {each.exception().status() for each in futures} == {"StatusCode.UNAVAILABLE"}
    with Client(server.grpc_url) as client:
        wait_for(client.is_ready, "a new relay")
        assert client.classify(SMALL)
    assert server.triton() == triton


def test_a_port_that_was_taken_during_the_start_is_named():
    addresses = Addresses("127.0.0.1", *free_ports(3))
    with addresses.listen_for_grpc(), pytest.raises(CannotRun, match=r"in use.*--grpc-port"):
        addresses.listen_for_grpc()


@pytest.mark.skipif(not socket.has_dualstack_ipv6(), reason="needs IPv6")
def test_every_address_includes_ipv6():
    with Addresses("0.0.0.0", *free_ports(3)).listen_for_grpc() as listener:
        assert listener.family == socket.AF_INET6
        socket.create_connection(("127.0.0.1", listener.getsockname()[1])).close()


def screened(sent, limit, cuts=(), skips=False):
    """What Triton gets and what the caller gets, with `sent` read in pieces."""
    screen, passed = Screening(Places([0], 0, limit)), b""
    cuts = sorted({0, len(sent), *(cut % len(sent) for cut in cuts)})
    for start, end in pairwise(cuts):
        skipped = min(screen.unwanted, end - start) if skips else 0
        screen.unwanted -= skipped
        passed += b"".join(screen.from_caller(memoryview(sent)[start + skipped : end]))
    return passed, frames_in(screen.for_caller())


@settings(
    max_examples=300, derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
@given(st.lists(st.integers(0, 5000), max_size=60), st.booleans())
def test_only_refused_calls_are_left_out_wherever_the_reads_end(cuts, skips):
    lookalike = call(99)
    before = HELLO + AGREED + call(1, lookalike)
    refused = frame(HEADERS, END_HEADERS, 3, CALL) + frame(DATA, 0, 3, lookalike)
    between = frame(http2.PING, 0, 0, bytes(8)) + call(5, fields=HEALTH)
    rest = frame(DATA, END_STREAM, 3, bytes(300)) + frame(RESET, 0, 3, bytes(4))
    after = frame(RESET, 0, 1, bytes(4)) + call(7)
    passed, replies = screened(before + refused + between + rest + after, 1, cuts, skips)
    assert passed == before + between + after
    assert [(kind, stream) for kind, _, stream, _ in replies[:2]] == [(HEADERS, 3), (RESET, 3)]
    assert [int.from_bytes(payload) for *_, payload in replies[2:]] == [len(lookalike), 300]


def test_nothing_is_refused_before_the_caller_has_given_up_its_header_table():
    sent = HELLO + call(1) + call(3)
    assert screened(sent, 1) == (sent, [])


def test_a_refusal_waits_for_the_end_of_tritons_frame_and_of_its_headers():
    screen = Screening(Places([0], 0, 0))
    (greeting,) = frames_in(screen.for_caller(frame(SETTINGS, 0, 0)))
    assert http2.SETTING.unpack(greeting[3]) == (http2.TABLE_SIZE, 0)
    first, second = frame(HEADERS, 0, 1, b"ab"), frame(http2.CONTINUATION, END_HEADERS, 1, b"cd")
    assert screen.for_caller(first + second[:5]) == first
    screen.from_caller(memoryview(HELLO + AGREED + call(3)))
    assert not screen.for_caller()
    kinds = [kind for kind, *_ in frames_in(screen.for_caller(second[5:]))]
    assert kinds == [http2.CONTINUATION, HEADERS, RESET, http2.WINDOW_UPDATE]
